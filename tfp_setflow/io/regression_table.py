"""A user's table as the features and targets of a regressor."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import folded, unified
from tfp_setflow.io.tables import NOT_NUMBERS, Table

_FEW_TEXTS = 20


def choose_features(table: Table, besides: Sequence[str], categorical: Sequence[str]) -> tuple[list[str], list[str]]:
    """Numbers, dates and categories; and a note on each column that is none of those, such as a row's name."""
    usable, reasons = table.measurements(besides)
    for name in [name for name in reasons if reasons[name] == NOT_NUMBERS]:
        distinct = len(set(map(folded, pd.unique(table.text(name)))) - {""})
        reasons[name] = "empty" if not distinct else "names, not categories"
        is_category = 0 < distinct <= max(_FEW_TEXTS, len(table) // 2) and distinct < len(table)
        if is_category or dates.are_dates(table.text(name)):
            usable.append(name)
    kept = {*usable, *map(table.find, categorical)}
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items() if name not in kept]
    return [name for name in table.names if name in kept], notes


def training_features(table: Table, names: Sequence[str], categorical: Sequence[str]) -> pd.DataFrame:
    """With one spelling of each category."""
    codes = set(map(table.find, categorical))

    def read(name: str) -> np.ndarray | pd.Categorical:
        if table.find(name) not in codes:
            if table.is_numeric(name):
                return table.numbers(name)
            if dates.are_dates(table.text(name)):
                return _dates(table, name, None)
        return pd.Categorical(unified(table.text(name)))

    return pd.DataFrame({name: read(name) for name in names})


def later_features(table: Table, columns: Mapping[str, Column]) -> pd.DataFrame:
    """`columns` has the model's own description for each of the table's names."""

    def read(name: str, column: Column) -> np.ndarray:
        if column.kind == "category":
            return table.text(name)
        return _dates(table, name, column.is_day_first) if column.kind == "date" else table.numbers(name)

    return pd.DataFrame({name: read(name, column) for name, column in columns.items()})


def _dates(table: Table, name: str, is_day_first: bool | None) -> np.ndarray:
    """As text, from which a model learns their spelling. They are checked here, where a row's line is known."""
    texts, what = numerals.blank_gaps(table.text(name)), f"column {name!r}"
    dates.parse(texts, what, dates.day_first(texts, what, is_day_first), table.place)
    return texts


def table_targets(
    table: Table, names: Sequence[str], drop_gaps: bool, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> tuple[pd.DataFrame, np.ndarray]:
    """The targets, and which rows have them all."""
    targets = pd.DataFrame({name: table.numbers(name) for name in names}, range(len(table)))
    for row, column in np.argwhere((targets < bounds[0]) | (targets > bounds[1]))[:1]:
        raise ValueError(
            f"column {names[column]!r} is {targets.iat[row, column]:g} in {table.place(row)}, outside `bounds`"
        )
    if not drop_gaps:
        table.refuse_gaps(names, targets.to_numpy(float))
    if not (is_whole := targets.notna().all(axis=1).to_numpy()).any():
        raise ValueError(f"no row has a value for {' and '.join(names)}")
    return targets, is_whole
