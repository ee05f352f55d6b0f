"""The sweep's tables and series as problems of prediction, and the four ways in which their rows are split."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from experiments.support.sweep_tables import HELD_OUT, TABLES, SweepTable, read_r_table

RANDOM_ROWS, LATER_ROWS, NEW_SETS, NEW_GAPS = SPLITS = ("random_rows", "later_rows", "new_sets", "new_gaps")
LEVELS = np.arange(1, 100) / 100  # Every model answers with its quantiles at these.

_TEST_SHARE = 0.2
_MOST_SETS = 320  # A table with more keeps a random choice of them, so that the sweep runs on a small machine.
# Columns that are the target in another form, or that only number the rows.
_LEFT_OUT = {
    "airfare": "lfare",
    "jtrain": "c?lemploy",
    "Crime": "lcrmrte",
    "Fatalities": r"[nsa]fatal|n?fatal\d+",
    "txhousing": "volume",
    "Chem97": "student",
    "Contraception": "woman",
    "VerbAgg": "r2",
}
_ANSWERS = {"N": 0, "Y": 1, "no": 0, "perhaps": 1, "yes": 2}


class Series(NamedTuple):
    name: str
    column: str = "value"

    @property
    def title(self) -> str:
        return self.name.partition("/")[2] if self.column == "value" else self.column


SERIES = (
    Series("fpp2/usmelec"),
    Series("fpp2/ausbeer"),
    Series("datasets/AirPassengers"),
    Series("datasets/nottem"),
    Series("datasets/Nile"),
    *(Series("ggplot2/economics", column) for column in ("pce", "pop", "psavert", "uempmed", "unemploy")),
)
_ALL: tuple[SweepTable | Series, ...] = (*TABLES, *SERIES)
SOURCES = {source.title: source for source in _ALL}
HELD_OUT_TITLES = [source.title for source in _ALL if source in (*HELD_OUT, *SERIES[2::3])]


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """Rows that all have a target. A series has no set column."""

    title: str
    rows: pd.DataFrame
    set_column: str | None
    time_column: str | None
    target: str

    @property
    def splits(self) -> list[str]:
        if self.set_column is None:
            return [RANDOM_ROWS, LATER_ROWS]
        return [split for split in SPLITS if self.time_column or split != LATER_ROWS]

    def times(self, rows: pd.DataFrame) -> np.ndarray:
        """As numbers. Dates are in years."""
        times = rows[self.time_column]
        if times.dtype.kind == "M":
            times = times.dt.year + (times.dt.month - 1) / 12
        return times.to_numpy(float)

    def divide(self, rows: pd.DataFrame, split: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows to fit, and the fifth to predict."""
        rng = np.random.default_rng(seed)
        if split == LATER_ROWS:
            times = self.times(rows)
            last_fitted = np.quantile(times, 1 - _TEST_SHARE, method="lower")
            is_asked = (times > last_fitted) | (times == times.max())
        elif split == NEW_SETS:
            sets = rng.permutation(rows[self.set_column].unique())
            is_asked = rows[self.set_column].isin(sets[: round(_TEST_SHARE * len(sets))]).to_numpy()
        else:
            is_asked = rng.permutation(len(rows)) < _TEST_SHARE * len(rows)
        return rows[~is_asked], rows[is_asked]

    def most_useful_feature(self, rows: pd.DataFrame) -> str:
        """By a forest, among those without gaps. It is never the set, and the time only if there is no other."""
        features = rows.drop(columns=[self.target, self.set_column]).dropna(axis=1)
        codes = features.apply(lambda column: pd.factorize(column, sort=True)[0])
        forest = ExtraTreesRegressor(30, min_samples_leaf=3, random_state=0).fit(codes, rows[self.target].rank())
        importances = pd.Series(forest.feature_importances_, features.columns)
        if len(importances) > 1 and self.time_column:
            importances = importances.drop(self.time_column, errors="ignore")
        return str(importances.idxmax())


def read_case(title: str) -> Case:
    source = SOURCES[title]
    return _read_series(source) if isinstance(source, Series) else _read_table(source)


def _read_table(table: SweepTable) -> Case:
    rows = table.read().dropna(subset=table.target)
    rows = rows.drop(columns=[name for name in rows if re.fullmatch(_LEFT_OUT.get(table.title, ""), name)])
    if not pd.api.types.is_numeric_dtype(rows[table.target]):
        rows[table.target] = rows[table.target].map(_ANSWERS)
    kept_sets = np.random.default_rng(0).permutation(rows[table.set_column].unique())[:_MOST_SETS]
    rows = rows[rows[table.set_column].isin(kept_sets)].reset_index(drop=True)
    return Case(table.title, rows, table.set_column, table.time_column, table.target)


def _read_series(series: Series) -> Case:
    table = read_r_table(series.name)
    if "date" in table:
        dates = pd.to_datetime(table["date"])
    else:
        months = (12 * table["time"]).round().astype(int)
        dates = pd.to_datetime({"year": months // 12, "month": months % 12 + 1, "day": 1})
    return Case(series.title, pd.DataFrame({"date": dates, "value": table[series.column]}), None, "date", "value")
