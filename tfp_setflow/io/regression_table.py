"""A user's table as the features and targets of a regressor."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.io.delimited import folded, unified
from tfp_setflow.io.tables import NOT_NUMBERS, Table

_FEW_TEXTS = 20


def choose_features(table: Table, besides: Sequence[str], categorical: Sequence[str]) -> tuple[list[str], list[str]]:
    """Numbers and categories; and a note on each column that is neither, such as a row's name."""
    numeric, reasons = table.measurements(besides)
    for name in [name for name in reasons if reasons[name] == NOT_NUMBERS]:
        distinct = len(set(map(folded, table.text(name))) - {""})
        reasons[name] = "empty" if not distinct else "names, not categories"
        if 0 < distinct <= max(_FEW_TEXTS, len(table) // 2) and distinct < len(table):
            del reasons[name]
            numeric.append(name)
    kept = {*numeric, *map(table.find, categorical)}
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items() if name not in kept]
    return [name for name in table.names if name in kept], notes


def read_features(table: Table, columns: Mapping[str, Iterable[str] | None]) -> pd.DataFrame:
    """`columns` has None for each of numbers, and for each other the categories whose spelling to use."""

    def read(name: str, known: Iterable[str] | None) -> np.ndarray | pd.Categorical:
        return table.numbers(name) if known is None else pd.Categorical(unified(table.text(name), known))

    return pd.DataFrame({name: read(name, known) for name, known in columns.items()})


def read_targets(
    table: Table, names: Sequence[str], drop_gaps: bool, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> tuple[pd.DataFrame, np.ndarray]:
    """The targets, and which rows have them all."""
    targets = pd.DataFrame({name: table.numbers(name) for name in names}, range(len(table)))
    for row, column in np.argwhere((targets < bounds[0]) | (targets > bounds[1]))[:1]:
        raise ValueError(
            f"column {names[column]!r} is {targets.iat[row, column]:g} in {table.place(row)}, outside --bounds"
        )
    if not drop_gaps:
        table.refuse_gaps(names, targets.to_numpy(float))
    if not (is_whole := targets.notna().all(axis=1).to_numpy()).any():
        raise ValueError(f"no row has a value for {' and '.join(names)}")
    return targets, is_whole
