"""Takes out of a column's description what only one or two of its owners have.

An owner is a set, or in regression a row. The result describes the same column with as many levels, so that a model
has the same weights either way: a rare text becomes a digest, and a rare or extreme number a round one nearby.
"""

import collections
import dataclasses
import hashlib
import math

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS, Grid, count_owners, round_step
from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Bound, Column, Schema
from tfp_setflow.columns.spelling import digests, folded

_OWNERS_A_RANK = 10  # Among fewer owners, the second or third most extreme one would be an ordinary one.
_STEPS_IN_RANGE = 20  # An end is rounded inward by at most this part of the range.
_MOST_CUT_SHARE = 0.05  # of the values, by that rounding
_MOST_REFINEMENTS = 12


def concealed_schema(schema: Schema, sets: TableSets) -> Schema:
    """Of a table of sets. Its label keeps the names of all its classes."""
    columns = [
        concealed(column, sets.rows.values[:, index], sets.rows.owner) for index, column in enumerate(schema.columns)
    ]
    own_columns = [
        concealed(column, sets.own.values[:, index], sets.own.owner)
        for index, column in enumerate(schema.own_columns, start=len(schema.features))
    ]
    return dataclasses.replace(schema, columns=tuple(columns), own_columns=tuple(own_columns))


def concealed_sizes(column: Column, sizes: np.ndarray) -> Column:
    """The upper bound of sets' sizes is twice the greatest, so it keeps only its first digit."""
    if column.high:
        step = round_step(column.high.at)
        column = dataclasses.replace(column, high=Bound(column.high.at // step * step))
    return concealed(column, sizes.astype(float), np.arange(len(sizes)))


def concealed(column: Column, values: np.ndarray, owners: np.ndarray) -> Column:
    """`values` are the fitted ones, with NaN in gaps; for a category they are indices in its list."""
    is_there = np.isfinite(values) & ~np.isin(values, column.codes)
    values = values[is_there]
    owners = owners[is_there]
    if column.kind == "boolean" or not len(values):
        return column
    if column.is_listed:
        return _with_digests(column, values, owners)
    return _with_inner_range(_with_round_values(column, values, owners), values, owners)


def revealed(column: Column, texts: np.ndarray) -> Column:
    """With the names of those hidden categories that the user's `texts` supply."""
    named = dict(zip(column.places(texts).tolist(), texts, strict=True))
    categories = list(column.categories)
    for index in named.keys() & set(column.hidden):
        categories[index] = named[index]
    hidden = tuple(index for index in column.hidden if index not in named)
    return dataclasses.replace(column, categories=tuple(categories), hidden=hidden)


def inner_range(values: np.ndarray, owners: np.ndarray) -> tuple[float, float]:
    """Ends within the range of the values, each of which is either a round number or a value that several owners have.

    An end is also no farther from the third most extreme owner than that is from the other end's, so it does not
    follow an outlier.
    """
    is_there = np.isfinite(values)
    values = values[is_there]
    owners = owners[is_there]
    distinct, owner_counts = count_owners(values, owners)
    by_owner = pd.Series(values).groupby(owners)
    rank = min(by_owner.ngroups // _OWNERS_A_RANK, LEAST_OWNERS - 1)
    usual_low = np.sort(by_owner.min())[rank]
    usual_high = np.sort(by_owner.max())[-1 - rank]
    usual_width = usual_high - usual_low
    low = max(distinct[0], usual_low - usual_width)
    high = min(distinct[-1], usual_high + usual_width)

    shared = distinct[owner_counts >= LEAST_OWNERS]
    step = round_step((high - low or abs(high) or 1) / _STEPS_IN_RANGE)
    if low not in shared:
        low = _rounded_up(low, step, values, owners)
    if high not in shared:
        high = 0.0 - _rounded_up(-high, step, -values, owners)
    return float(min(low, high)), float(max(low, high))


def _rounded_up(least: float, step: float, values: np.ndarray, owners: np.ndarray) -> float:
    """By a finer step if many owners' values would otherwise be cut off, as they are in a very skewed column."""
    for _ in range(_MOST_REFINEMENTS):
        end = _multiple(math.floor(least / step + 1e-6) + 1, step)
        is_cut = (values >= least) & (values < end)
        if is_cut.mean() <= _MOST_CUT_SHARE or len(np.unique(owners[is_cut])) <= 2 * LEAST_OWNERS:
            break
        step /= 10
    return end


def _with_digests(column: Column, indices: np.ndarray, owners: np.ndarray) -> Column:
    distinct, owner_counts = count_owners(indices, owners)
    shared = set(distinct[owner_counts >= LEAST_OWNERS].astype(int).tolist())
    hidden = tuple(index for index in range(len(column.categories)) if index not in shared)
    if column.is_declared or column.hidden or not hidden:
        return column

    # The salt follows from the texts, so that one seed gives one file. It keeps two models' digests apart.
    salt = int(hashlib.sha256(repr((column.name, column.categories)).encode()).hexdigest()[:12], 16)
    keys = list(map(folded, column.categories))
    spellings_of_key = collections.Counter(keys)
    of_key = digests(keys, salt, is_exact=False)
    of_text = digests(column.categories, salt, is_exact=True)
    categories = list(column.categories)
    for index in hidden:
        categories[index] = of_key[index] if spellings_of_key[keys[index]] == 1 else of_text[index]
    return dataclasses.replace(column, categories=tuple(categories), hidden=hidden, salt=salt)


def _with_round_values(column: Column, values: np.ndarray, owners: np.ndarray) -> Column:
    """A rare value that the column lists gives way to a round number, and then counts as one that was not seen."""
    distinct, owner_counts = count_owners(values, owners)
    listed = np.setdiff1d([*column.values, *column.atoms], [*column.codes, *column.limits])
    rare = np.intersect1d(listed, distinct[owner_counts < LEAST_OWNERS])
    if not len(rare):
        return column

    grid = column.grid or Grid.as_written(values)
    moved = {value: _round_neighbor(value, distinct, grid) for value in rare.tolist()}
    return dataclasses.replace(
        column,
        values=tuple(moved.get(value, value) for value in column.values),
        atoms=tuple(moved.get(value, value) for value in column.atoms),
    )


def _round_neighbor(value: float, distinct: np.ndarray, grid: Grid | None) -> float:
    """Another number on the `grid`, toward the middle, that keeps the value's rank among the `distinct` ones.

    Where the grid has no room for one, the value's neighbours tell it anyway, and it stays.
    """
    if len(distinct) == 1:
        return float(f"{value:.2g}")
    index = int(np.searchsorted(distinct, value))
    neighbor = distinct[index + 1] if index < len(distinct) / 2 else distinct[index - 1]
    step = round_step(abs(neighbor - value) / 5)
    direction = np.sign(neighbor - value)
    moved = _multiple(round(value / step) + direction, step)
    return _on_grid(moved, grid) if grid else moved


def _with_inner_range(column: Column, values: np.ndarray, owners: np.ndarray) -> Column:
    if not (column.grid or column.seen):
        return column
    low, high = inner_range(values, owners)
    grid = column.grid
    scale = column.scale
    if grid:
        low = _on_grid(low + 0.499 * grid.step, grid)
        high = _on_grid(high - 0.499 * grid.step, grid)
        low, high = sorted([low, high])
        if scale:  # It counts steps from the grid's least value.
            scale = dataclasses.replace(scale, center=scale.center - round((low - grid.least) / grid.step))
        grid = Grid(grid.step, low, high)
    return dataclasses.replace(column, grid=grid, scale=scale, seen=(low, high) if column.seen else ())


def _on_grid(value: float, grid: Grid) -> float:
    nearest = grid.least + grid.step * round((value - grid.least) / grid.step)
    # Without the last digits, whose rounding errors would tell of the grid's former least value.
    return float(round(nearest, 9 - math.floor(math.log10(grid.step)))) + 0.0


def _multiple(count: float, step: float) -> float:
    """0.3, not 0.30000000000000004."""
    return float(f"{count * step:.15g}")
