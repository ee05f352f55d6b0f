"""Describes a regressor's only target as a table's column of numbers is described, but with more caution.

A bound makes later values past it very unlikely, and an atom takes its rows away from the flow, so both must be plain
to see.
"""

import dataclasses
import math

import numpy as np
import scipy.stats

from tfp_setflow.columns.grids import LEAST_OWNERS, Grid, round_step
from tfp_setflow.columns.numbers import describe_numbers
from tfp_setflow.columns.schema import Column, Scale

_ATOM_SHARE, _FEW_VALUES, _LEAST_TIES, _LEAST_MISSING = 0.02, 16, 5, 3


def describe_lone_target(
    name: str,
    ends: np.ndarray,
    weights: np.ndarray,
    limits: tuple[float, float] | None,
    kind: str | None,
    unweighted: np.ndarray,
) -> Column:
    """`ends` [rows, 2] are equal for an exact value. `limits` and `kind` are declared ones.

    `unweighted` has the value of each row as it was given.
    """
    ends = np.repeat(ends, np.maximum(np.round(weights / weights.mean()), 1).astype(int), 0)
    is_exact = ends[:, 0] == ends[:, 1]
    exact, censored = ends[is_exact, 0], ends[~is_exact]
    values = np.append(exact, censored[np.isfinite(censored)])
    grid = None if kind == "real" or not len(exact) else Grid.as_written(values)
    if (
        grid
        and (count := round((span := grid.greatest - grid.least) / grid.step))
        and not math.isclose(count * grid.step, span)
    ):
        grid = dataclasses.replace(grid, step=span / count)  # such as a sixtieth, whose rounding would add up
    if kind == "count":
        grid, limits = Grid(1.0, float(values.min()), float(values.max())), limits or (0, math.inf)
    if len(censored):  # Where a study stopped is no bound.
        limits = limits or (0 if values.min() >= 0 and censored[:, 1].min() > 0 else -math.inf, math.inf)
    limits = limits or _shared(plain_limits(values, grid), unweighted, grid)
    column = describe_numbers(name, values, np.arange(len(values)), limits, grid or False)

    is_few = len(np.unique(values)) <= min(len(column.atoms), _FEW_VALUES) and not len(censored)
    least = [
        1 if is_few or atom in column.limits else max(_ATOM_SHARE * len(ends), _LEAST_TIES) for atom in column.atoms
    ]
    atoms = sorted(atom for atom, needed in zip(column.atoms, least, strict=True) if (exact == atom).sum() >= needed)
    column = dataclasses.replace(column, atoms=tuple(atoms), seen=(), is_censored=bool(len(censored)))
    is_duration = column.limits == (0, math.inf) and np.isinf(censored[:, 1]).any()
    return _logarithmic(column, values[values > 0]) if is_duration else column


def plain_limits(values: np.ndarray, grid: Grid | None) -> tuple[float, float]:
    """The ends that many values lie on, or past which a normal would have some; and 0 for counts."""
    low, high = describe_numbers("", values, np.arange(len(values)), None, grid or False).limits

    def is_plain(end: float) -> bool:
        missing = len(values) * scipy.stats.norm.sf(abs(end - values.mean()) / values.std())
        is_count = end == 0 and grid is not None and grid.is_whole
        return bool(is_count or missing >= _LEAST_MISSING or (values == end).sum() >= _LEAST_TIES)

    return low if is_plain(low) else -math.inf, high if is_plain(high) else math.inf


def _shared(limits: tuple[float, float], unweighted: np.ndarray, grid: Grid | None) -> tuple[float, float]:
    """A heavy weight does not make one row's value a bound."""
    is_rare = [end not in (0, 1) and 0 < (unweighted == end).sum() < LEAST_OWNERS for end in limits]
    return plain_limits(unweighted, grid) if any(is_rare) else limits


def _logarithmic(column: Column, values: np.ndarray) -> Column:
    """The data cannot choose the scale of a tail that it never saw. On this one, a normal is a log-normal duration."""
    if grid := column.grid:
        center, width, softness = -grid.least / grid.step, 0.5, 1.0
        moved = np.arcsinh(values / grid.step / width)
    else:
        center, width, softness = 0.0, 1e6, 1e7 * round_step(values.max())
        moved = np.arcsinh(np.log(values / softness) / width)
    scale = Scale(center, width, float(moved.mean()), float(moved.std()) or 1 / width)
    return dataclasses.replace(column, softness=softness, scale=scale)
