"""Reads the `given` argument of `sample`, by which a user fixes some of the new sets' own columns.

A value that the model cannot draw is refused. One that is possible, but unlike the fitted sets, gets a warning.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import cells_of
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import folded
from tfp_setflow.columns.values import read_values
from tfp_setflow.io.tables import naming
from tfp_setflow.tables.resampling import log_marginal
from tfp_setflow.tables.table_model import TableModel

_FALSE_ALARMS = 0.05  # the most probability of a warning about combinations that the model drew itself
_MOST_ESTIMATES = 200  # of probabilities, for that warning


def read_given(model: TableModel, given: object, count: int, size: int | None) -> Records:
    """The own columns and the sizes of `count` new sets. The model draws those that are not given, or are gaps.

    `given` has, by a column's name, one value for all sets or one for each.
    """
    if given is None:
        given = {}
    if not isinstance(given, Mapping | pd.DataFrame):
        raise ValueError(f"`given` must be a dict or a DataFrame of a set's own columns, not {type(given).__name__}")
    columns = model.schema.set_columns
    values = np.full((count, len(columns) + 1), np.nan)
    values[:, -1] = size or np.nan
    for name, fixed in given.items():
        index = _index_of(name, columns)
        cells = pd.Series([fixed] * count if np.ndim(fixed) == 0 else list(fixed))
        if len(cells) != count:
            raise ValueError(f"`given` has {len(cells):,} values of {name!r}, but there are {count:,} sets")
        values[:, index] = _possible_values(columns[index], cells)
    return Records.of(values).without_gaps()


def warn_if_outside(model: TableModel, given: Records) -> None:
    """Of each column whose given values the fitted sets did not reach, or else of values that do not go together."""
    messages = [
        _why_outside(column, values[~np.isnan(values)])
        for column, values in zip(model.schema.set_columns, given.values.T, strict=False)
    ]
    if not any(messages):
        messages.append(_why_not_together(model, given.values))
    messages.append(_why_size_is_outside(model.size, given.values[:, -1]))
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=4)


def _why_outside(column: Column, values: np.ndarray) -> str | None:
    if column.is_listed:
        return None
    least, greatest = column.fitted_range
    is_outside = (values < least) | (values > greatest)
    known = f"about {column.shown(least)} to {column.shown(greatest)}"
    if column.values:
        is_outside = ~np.isin(values.astype(np.float32), np.array(column.values, np.float32))
        known = f"only {len(column.values):,} different values, from {known}"
    is_outside &= ~np.isin(values, column.atoms)
    if not is_outside.any():
        return None
    return (
        f"`given` has {column.name}={column.shown(values[is_outside][0])}, which lies outside the data: "
        f"the fitted sets had {known}, so the other columns of such sets are a guess"
    )


def _why_size_is_outside(column: Column, sizes: np.ndarray) -> str | None:
    least, greatest = column.fitted_range
    outside = sizes[(sizes < least) | (sizes > greatest)]
    if not len(outside):
        return None
    known = f"{least:,.0f}" if least == greatest else f"about {least:,.0f} to {greatest:,.0f}"
    return f"the `size` {outside[0]:,.0f} lies outside the data: the fitted sets had {known} rows"


def _why_not_together(model: TableModel, given: np.ndarray) -> str | None:
    """It compares the probability of a set's given cells with the product of each one's own.

    In the model's own draws that ratio is below any r with a probability of at most r, by Markov's inequality.
    """
    least, greatest = model.size.fitted_range
    conditions = pd.DataFrame(given).drop_duplicates().to_numpy(copy=True)
    conditions[(conditions[:, -1] < least) | (conditions[:, -1] > greatest), -1] = np.nan
    counts = (~np.isnan(conditions)).sum(1)
    conditions = conditions[counts > 1][: _MOST_ESTIMATES // (1 + counts.max())]
    if not len(conditions):
        return None

    sets, places = np.nonzero(~np.isnan(conditions))
    singles = np.where(places[:, None] == np.arange(conditions.shape[1]), conditions[sets], np.nan)
    estimates = log_marginal(model.own_model, np.concatenate([conditions, singles]))
    log_ratios = estimates[: len(conditions)] - np.bincount(sets, estimates[len(conditions) :])
    if log_ratios.min() >= np.log(_FALSE_ALARMS / len(conditions)):
        return None
    cells = [
        f"{column.name}={column.names[int(value)] if column.is_listed else column.shown(value)}"
        for column, value in zip(model.own_model.columns, conditions[log_ratios.argmin()], strict=True)
        if not np.isnan(value)
    ]
    return (
        f"the condition {', '.join(cells)} lies outside the data: the fitted sets seldom or never had these together, "
        "so the other columns of such sets are a guess"
    )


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
