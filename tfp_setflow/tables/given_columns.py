"""Reads the own columns that a user fixes for new sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import cells_of
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import folded
from tfp_setflow.columns.values import read_values
from tfp_setflow.io.tables import naming
from tfp_setflow.tables.table_model import TableModel


def read_given(model: TableModel, given: Any, count: int) -> Records:
    """`given` has, by a column's name, one value for all sets or one for each. The model draws those that are gaps."""
    columns = model.schema.set_columns
    own = Records.unknown(np.ones(count, int), len(columns) + 1)
    if not isinstance(given, Mapping | pd.DataFrame | None):
        raise ValueError(f"`given` must be a dict or a DataFrame of a set's own columns, not {type(given).__name__}")
    for name, values in () if given is None else given.items():
        places = [at for at, column in enumerate(columns) if folded(column.name) == folded(str(name))]
        if not places:
            listed = ", ".join(column.name for column in columns) or "none"
            raise ValueError(
                f"`given` has {name!r}, but only a set's own columns can be fixed, and those are: {listed}"
            )
        cells = pd.Series([values] * count if np.ndim(values) == 0 else list(values))
        if len(cells) != count:
            raise ValueError(f"`given` has {len(cells):,} values of {name!r}, but there are {count:,} sets")
        own.values[:, places[0]] = _checked(columns[places[0]], cells)
    return Records(own.values, ~np.isnan(own.values), own.sizes)


def _checked(column: Column, cells: pd.Series) -> np.ndarray:
    with naming("`given`"):
        values = read_values(cells_of(cells.to_frame(column.name))[0], column)
    low, high = column.limits
    is_wrong, needed = (values < low) | (values > high), f"the model has {column}"
    if column.is_listed:
        is_wrong = values >= len(column.categories)
    elif column.grid and column.grid.is_whole:
        is_wrong |= values % 1 > 0
    for at in np.flatnonzero(is_wrong)[:1]:
        raise ValueError(f"`given` has {column.name}={cells.iloc[at]}, but {needed}")
    return values
