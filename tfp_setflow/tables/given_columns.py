"""Reads the `given` argument of `sample`, by which a user fixes some of the new sets' own columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import cells_of
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import folded
from tfp_setflow.columns.values import read_values
from tfp_setflow.io.tables import naming
from tfp_setflow.tables.table_model import TableModel


def read_given(model: TableModel, given: object, count: int) -> Records:
    """The own columns and the sizes of `count` new sets. The model draws those that are not given, or are gaps.

    `given` has, by a column's name, one value for all sets or one for each.
    """
    if given is None:
        given = {}
    if not isinstance(given, Mapping | pd.DataFrame):
        raise ValueError(f"`given` must be a dict or a DataFrame of a set's own columns, not {type(given).__name__}")
    columns = model.schema.set_columns
    values = np.full((count, len(columns) + 1), np.nan)
    for name, fixed in given.items():
        index = _index_of(name, columns)
        cells = pd.Series([fixed] * count if np.ndim(fixed) == 0 else list(fixed))
        if len(cells) != count:
            raise ValueError(f"`given` has {len(cells):,} values of {name!r}, but there are {count:,} sets")
        values[:, index] = _possible_values(columns[index], cells)
    return Records.of(values).without_gaps()


def _index_of(name: object, columns: Sequence[Column]) -> int:
    for index, column in enumerate(columns):
        if folded(column.name) == folded(str(name)):
            return index
    listed = ", ".join(column.name for column in columns) or "none"
    raise ValueError(f"`given` has {name!r}, but only a set's own columns can be fixed, and those are: {listed}")


def _possible_values(column: Column, cells: pd.Series) -> np.ndarray:
    """Reads the cells, and refuses any that the model could not have drawn."""
    with naming("`given`"):
        values = read_values(cells_of(cells.to_frame(column.name))[0], column)
    if column.is_listed:
        is_wrong = values >= len(column.categories)
    else:
        low, high = column.limits
        is_wrong = (values < low) | (values > high)
        if column.grid and column.grid.is_whole:
            is_wrong |= values % 1 > 0
    if is_wrong.any():
        raise ValueError(f"`given` has {column.name}={cells.iloc[is_wrong.argmax()]}, but the model has {column}")
    return values
