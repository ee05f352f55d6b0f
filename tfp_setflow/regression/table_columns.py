"""A user's table as the features and targets of a regressor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns import kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import TRUTHS, folded
from tfp_setflow.columns.values import read_values
from tfp_setflow.io.tables import Table
from tfp_setflow.regression.features import feature_kind, is_one_or_zero


class Censoring(NamedTuple):
    """The columns that say which targets were not observed. At most one is given."""

    event: str | None = None  # true where the target was observed, and false where it is greater
    upper: str | None = None  # the most that it can be


def choose_features(table: Table, besides: Sequence[str], declared: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Numbers, dates, categories and columns of `declared` kinds; and a note on each other, such as a row's name."""
    names = table.others(besides)
    reasons = {name: _why_no_feature(table.cells(name), declared.get(name)) for name in names}
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items() if reason]
    return [name for name in names if not reasons[name]], notes


def _why_no_feature(cells: Cells, declared: str | None) -> str | None:
    if declared:
        return "the schema says to ignore it" if declared == "ignore" else None
    if cells.written.is_mark.all():
        return "empty"
    if kinds.kind_of(cells) != "category":
        return kinds.why_no_numbers(cells)
    column = kinds.describe(cells, "category")
    return kinds.why_no_categories(column, read_values(cells, column), is_drawn=False)


def training_features(table: Table, names: Sequence[str], declared: Mapping[str, str]) -> pd.DataFrame:
    """A DataFrame that a regressor reads as it would the whole table, whichever of its rows it is given.

    The cells are checked here, where a row's line is known.
    """
    columns = {name: table.cells(name) for name in names}
    features = pd.DataFrame({name: _settled(cells, declared.get(cells.name)) for name, cells in columns.items()})
    marks = [
        cells.decimal() for name, cells in columns.items() if cells.written.holds_numbers and _is_text(features[name])
    ]
    features.attrs["decimal_mark"] = next(filter(None, marks), None)
    return features


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)


def _settled(cells: Cells, declared: str | None) -> np.ndarray | pd.Series:
    """Amounts and dates stay text, from which the regressor learns their spelling."""
    if declared == "ignore":
        return cells.texts()
    kind: Any = declared or feature_kind(cells)
    if kind == "boolean" and is_one_or_zero(cells):
        return read_values(cells, Column(cells.name, "boolean"))
    column = kinds.describe(cells, "number" if kind in ("real", "count") else kind)
    values = read_values(cells, column)
    if kind == "boolean":
        return np.where(np.isnan(values), "", cells.texts())
    if column.is_listed:
        places = np.where(np.isnan(values), -1, values).astype(int)
        return pd.Series(pd.Categorical.from_codes(places, pd.Index(column.categories, object)))
    return values if column.kind == "number" and not (column.unit or column.decimal) else cells.texts()


def later_features(table: Table, columns: Mapping[str, Column]) -> pd.DataFrame:
    """`columns` has the model's own description for each of the table's names."""

    def read(cells: Cells, column: Column) -> np.ndarray:
        if column.is_numeric:
            return read_values(cells, column)
        if column.kind in ("date", "time"):  # They are checked here, where a row's line is known.
            read_values(cells, column)
        return cells.texts()

    return pd.DataFrame({name: read(table.cells(name), column) for name, column in columns.items()})


def table_targets(
    table: Table,
    names: Sequence[str],
    drop_gaps: bool,
    censoring: Censoring,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The targets, the most that a censored one can be, and which rows have them all."""
    targets, uppers = pd.DataFrame({name: table.numbers(name) for name in names}, range(len(table))), None
    for row, column in np.argwhere((targets < bounds[0]) | (targets > bounds[1]))[:1]:
        raise ValueError(
            f"column {names[column]!r} is {targets.iat[row, column]:g} in {table.place(row)}, outside `bounds`"
        )
    if all(censoring) or (any(censoring) and len(names) > 1):
        raise ValueError("censoring takes one `target`, and either `event_column` or `upper_column`")
    if censoring.upper:  # A gap at one end leaves it open.
        lower, uppers = targets[names[0]].to_numpy(), table.numbers(censoring.upper)
        for row in np.flatnonzero(uppers < lower)[:1]:
            raise ValueError(f"column {censoring.upper!r} is less than column {names[0]!r} in {table.place(row)}")
        targets[names[0]] = np.where(np.isnan(lower) & ~np.isnan(uppers), -np.inf, lower)
        uppers = np.where(np.isnan(uppers), np.inf, uppers)
    if not drop_gaps:
        table.refuse_gaps(names, targets.isna().to_numpy())
    if not (is_whole := targets.notna().all(axis=1).to_numpy()).any():
        raise ValueError(f"no row has a value for {' and '.join(names)}")
    if censoring.event:
        uppers = np.where(_events(table, censoring.event, is_whole), targets[names[0]], np.inf)
    return targets, uppers, is_whole


def _events(table: Table, name: str, is_needed: np.ndarray) -> np.ndarray:
    """Other codes are refused, since 1 means an event in one program and none in another."""
    words = pd.Series(table.text(name)).map(folded)
    for row in np.flatnonzero(~words.isin(TRUTHS) & is_needed)[:1]:
        raise ValueError(
            f"column {name!r} must be 1, yes or true where the target was observed, and 0, no or false where it is "
            f"censored, but {table.place(row)} has {table.text(name)[row]!r}"
        )
    return words.isin(TRUTHS[1::2]).to_numpy()
