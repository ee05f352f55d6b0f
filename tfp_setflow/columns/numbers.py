"""Describes a column of numbers, so that a model can give it a law: its grid, bounds, atoms, codes and scale.

- A grid is the evenly spaced values that the numbers were rounded to.
- An atom is a value so much commoner than its neighbours that it gets a mass of its own, as a spending of 0 does.
- A code, such as -999, lies far from all measurements and says that there was none.
- A column lists its values if no others occur, as with doses of 0.5, 1 and 4.
- The scale is the arcsinh on which the column is about normal. `scales` has the formula.

A value's owners are the sets that have it, or in regression the rows. It is shared if it has `LEAST_OWNERS`.
"""

import dataclasses
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS, Grid, count_owners, robust_spread, round_step
from tfp_setflow.columns.schema import Bound, Column, Scale

_FEW_VALUES = 16  # In a column with no more, and many rows for each, every value is an atom.
_MOST_LISTED = 2000
_MOST_RARE = 0.1  # the share of the rows whose values are not shared, in a column that lists its values
_MOST_ATOMS = 60
_LEAST_TIES = 5  # the rows that a value needs to be an atom, or to make a bound
_LEAST_ATOM_SHARE = 0.004  # of the rows

_SCALE_ROWS = 5000  # from which the scale is chosen
_SCALE_ROWS_A_TURN = 32  # that one owner gives to those before the next has its turn
_LINEAR_WIDTH = 1e6  # in spreads: an arcsinh this wide is a straight line
_LEAST_GAIN = 0.04  # the nats a value that another scale must gain over the straight line

_CODE = re.compile(r"-9|-?(9+[6-9]|9{3,}[.]?[0-9]{0,2}|99[.]9+|([1-8])\2{2,})")  # such as 99, 998, -999.25 and 7777
_LEAST_CODE_ROWS = 3
_FEW_MEASUREMENTS = 3  # different ones, beside which a value may be very far
_MANY_MEASUREMENTS = 10  # beside which it may be far
_FAR = 1.0  # times the range of the measurements
_VERY_FAR = 10.0


class _Tally(NamedTuple):
    """A column's different values, in ascending order."""

    distinct: np.ndarray
    counts: np.ndarray
    is_shared: np.ndarray

    @property
    def is_tied(self) -> np.ndarray:
        return (self.counts >= _LEAST_TIES) & self.is_shared

    @property
    def is_mostly_shared(self) -> bool:
        return bool(self.counts[~self.is_shared].sum() <= _MOST_RARE * self.counts.sum())

    @property
    def has_few_values(self) -> bool:
        is_short = len(self.distinct) <= _FEW_VALUES and self.counts.sum() >= 20 * len(self.distinct)
        return bool(is_short and self.is_mostly_shared)


def describe_numbers(
    name: str,
    values: np.ndarray,
    owners: np.ndarray,
    limits: tuple[float, float] | None = None,
    grid: Grid | bool = True,
) -> Column:
    """All that a model needs to know of a column of numbers, but for its codes.

    Args:
        name: Of the column.
        values: Its numbers, with NaN in gaps.
        owners: The index of each value's set.
        limits: Its declared bounds. By default they are inferred.
        grid: Its grid, or whether to look for one.
    """
    is_there = ~np.isnan(values)
    has_gaps = not is_there.all()
    values = values[is_there] + 0.0  # -0 is 0, whichever of them a processor sorts first.
    owners = owners[is_there]
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    tally = _Tally(distinct, counts, count_owners(values, owners)[1] >= LEAST_OWNERS)
    may_list_values = grid is True and limits is None
    found_grid = Grid.as_written(values) if grid is True else grid or None
    is_atom = _are_atoms(tally, found_grid)
    is_linear = tally.has_few_values

    if len(distinct) == 1 or (may_list_values and _is_closed(tally, found_grid)):
        return Column(
            name,
            has_gaps=has_gaps,
            scale=likeliest_scale(index.astype(float), owners, 1, is_linear),
            atoms=_commonest(distinct, counts, is_atom),
            values=tuple(distinct.tolist()),
        )

    low, high = limits or _inferred_limits(tally, is_atom, found_grid)
    is_on_bound = np.isin(distinct, [low, high])
    if found_grid:
        softness = 1.0
        steps = np.round((values - found_grid.least) / found_grid.step)
        scale = likeliest_scale(steps, owners, 1, is_linear, origin=found_grid.least / found_grid.step)
    else:
        is_atom |= is_on_bound  # A density cannot reach its bounds.
        has_body = (~is_atom).sum() > 1
        in_body = ~is_atom[index] & has_body
        softness = _softness(values[in_body], low, high)
        scale = likeliest_scale(_unbounded(values[in_body], low, high, softness), owners[in_body], 0, is_linear)
    return Column(
        name,
        has_gaps=has_gaps,
        grid=found_grid,
        low=Bound(float(low)) if math.isfinite(low) else None,
        high=Bound(float(high)) if math.isfinite(high) else None,
        softness=softness,
        seen=(float(distinct[0]), float(distinct[-1])),
        scale=scale,
        atoms=_commonest(distinct, counts + len(values) * is_on_bound, is_atom),  # Those on a bound come first.
    )


def describe_measurements(
    name: str, values: np.ndarray, owners: np.ndarray, limits: tuple[float, float] | None, grid: Grid | bool
) -> Column:
    """As `describe_numbers`, but that far codes become atoms which have no say in the grid, the bounds or the scale."""
    codes = () if limits else far_codes(values, owners)
    is_kept = ~np.isin(values, codes)
    column = describe_numbers(name, values[is_kept], owners[is_kept], limits, grid)
    return dataclasses.replace(column, atoms=column.atoms + codes, codes=codes)


def far_codes(values: np.ndarray, owners: np.ndarray | None = None) -> tuple[float, ...]:
    """Repeated values, such as -999, that lie so far from all others that they say that nothing was measured.

    One that is spelled as codes are needs less distance, and none if it is the only negative number. Any other must
    be the least or the greatest value, and have several owners. Zero is never a code.
    """
    is_there = np.isfinite(values)
    distinct, counts = np.unique(values[is_there], return_counts=True)
    owner_counts = counts if owners is None else count_owners(values[is_there], owners[is_there])[1]
    is_spelled = counts >= _LEAST_CODE_ROWS
    is_spelled[is_spelled] = [_CODE.fullmatch(f"{value:.12g}") is not None for value in distinct[is_spelled]]
    is_extreme = np.isin(np.arange(len(distinct)), [0, len(distinct) - 1])
    is_shared_end = is_extreme & (owner_counts >= LEAST_OWNERS) & (distinct != 0)
    measurements = distinct[~is_spelled & ~is_shared_end]
    if len(measurements) < _FEW_MEASUREMENTS:
        return ()

    ranges_away = np.maximum(measurements[0] - distinct, distinct - measurements[-1]) / np.ptp(measurements)
    is_code = is_spelled & (ranges_away > _VERY_FAR)
    if len(measurements) >= _MANY_MEASUREMENTS:
        has_other_sign = (distinct < 0) & (distinct[~is_spelled][0] >= 0)
        is_code |= is_spelled & ((ranges_away > _FAR) | has_other_sign)
        is_code |= is_shared_end & (ranges_away > _VERY_FAR)
    return tuple(distinct[is_code].tolist())


def _is_closed(tally: _Tally, grid: Grid | None) -> bool:
    """Whether a new value is unlikely, as with doses, codes or working days: next to none was seen only once."""
    if tally.has_few_values and not (grid and grid.is_whole):
        return True
    counts = tally.counts
    leaves_room = not grid or len(counts) < 0.75 * ((grid.greatest - grid.least) / grid.step + 1)
    is_repeated = counts.sum() >= 5 * len(counts) and (counts == 1).mean() <= 0.03
    return bool(tally.is_mostly_shared and leaves_room and is_repeated and len(counts) <= _MOST_LISTED)


def _are_atoms(tally: _Tally, grid: Grid | None) -> np.ndarray:
    """Which values are far more common than the two on either side, as a round weight or zero spending is."""
    counts = tally.counts
    if tally.has_few_values:
        return np.ones(len(counts), bool)
    steps = np.round((tally.distinct - grid.least) / grid.step) if grid else np.arange(len(counts))
    running = np.append(0, np.cumsum(counts))
    in_window = running[np.searchsorted(steps, steps + 2, "right")] - running[np.searchsorted(steps, steps - 2)]
    neighbors = np.minimum(steps + 2, steps[-1]) - np.maximum(steps - 2, 0)
    usual = (in_window - counts) / np.maximum(neighbors, 1)
    stands_out = counts > 2 * usual + 4 * np.sqrt(usual + 1)
    return tally.is_tied & (counts >= _LEAST_ATOM_SHARE * counts.sum()) & stands_out


def _commonest(distinct: np.ndarray, counts: np.ndarray, is_atom: np.ndarray) -> tuple[float, ...]:
    order = np.argsort(-counts, kind="stable")
    atoms = order[is_atom[order]]
    return tuple(distinct[atoms[:_MOST_ATOMS]].tolist())


def _inferred_limits(tally: _Tally, is_atom: np.ndarray, grid: Grid | None) -> tuple[float, float]:
    """An end at which the values stop short, not one to which they thin out. Otherwise a sign, and 1 for shares."""
    distinct = tally.distinct
    is_common = tally.is_shared & (tally.has_few_values | (tally.is_tied if grid else is_atom))
    is_steep = tally.counts >= 0.2 * np.median(tally.counts)
    # A code such as 1e30 is no bound, since distances from it would have no digits left.
    is_near = np.abs(distinct - np.median(distinct)) <= _LINEAR_WIDTH * robust_spread(distinct)
    is_bound = is_common & is_steep & is_near

    least = distinct[0]
    greatest = distinct[-1]
    low = 0 if least >= 0 else -math.inf
    high = 0 if greatest <= 0 else math.inf
    if least >= 0 and 0.9 < greatest <= 1 and not (grid and grid.is_whole):
        high = 1
    return least if is_bound[0] else low, greatest if is_bound[-1] else high


def _softness(body: np.ndarray, low: float, high: float) -> float:
    """The distance from a bound within which the scale is logarithmic. Few values lie that near."""
    distances = np.minimum(body - low, high - body)
    if not len(body) or not np.isfinite(distances).all():
        return 1.0
    return float(f"{min(np.quantile(distances, 0.02), robust_spread(body) / 2):.3g}")


def _unbounded(values: np.ndarray, low: float, high: float, softness: float) -> np.ndarray:
    """As `Scales` moves a column without a grid to the whole line."""
    if math.isfinite(low) and math.isfinite(high):
        return np.log((values - low) / (high - values))
    if not math.isfinite(low) and not math.isfinite(high):
        return values
    distances = np.minimum(values - low, high - values) / softness
    inverse_softplus = distances + np.log(-np.expm1(-distances))
    return inverse_softplus if math.isfinite(low) else -inverse_softplus


def likeliest_scale(steps: np.ndarray, owners: np.ndarray, cell: float, is_linear: bool, origin: float = 0) -> Scale:
    """The scale on which normal sets with normal rows are likeliest.

    Its centre is a round number unless several owners lie there, since it would otherwise give one's value away.

    Args:
        steps: The values, counted on their grid or moved to the whole line.
        owners: The index of each value's set.
        cell: The width of the interval that each step stands for: 1 on a grid, and otherwise 0.
        is_linear: Whether only to centre and to standardise.
        origin: Added to a step, it gives the value in units of the grid's step.
    """
    if len(steps) < 2:
        return Scale()
    rng = np.random.default_rng(0)
    rows = _scale_rows(steps, owners, rng)
    sample = steps[rows] + cell * rng.uniform(-0.5, 0.5, len(rows))
    spread = robust_spread(sample) or 1.0
    median = float(np.median(sample))

    centers = [median, steps.min() - cell / 2, steps.max() + cell / 2, *np.quantile(sample, [0.01, 0.1, 0.25])]
    widths = np.maximum(spread * np.array([0.01, 0.03, 0.1, 0.3, 1, 3]), cell / 2)
    straight_line = (median, _LINEAR_WIDTH * spread)
    candidates = np.array([straight_line, *((center, width) for center in centers for width in widths)])
    scores = _log_likelihoods(sample, owners[rows], candidates)
    scores[0] += np.inf if is_linear else _LEAST_GAIN + 3 / len(sample)
    center, width = candidates[scores.argmax()]

    owners_at_center = np.unique(owners[np.abs(steps - center) <= 0.501 * cell])
    if len(owners_at_center) < LEAST_OWNERS:
        unit = max(round_step(min(width, spread) / 4), 2 * cell if width < spread else 0)
        outward = math.floor if center <= median else math.ceil
        center = unit * outward((center + origin) / unit) - origin
    arcsinh = np.arcsinh((sample - center) / width)
    return Scale(float(center), float(width), float(arcsinh.mean()), float(arcsinh.std() or 1 / _LINEAR_WIDTH))


def _scale_rows(steps: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The indices of random rows, in runs of one owner. They do not depend on the order that the rows came in."""
    shuffled = np.lexsort([steps, owners])[rng.permutation(len(steps))]
    turns = pd.Series(shuffled).groupby(owners[shuffled]).cumcount().to_numpy() // _SCALE_ROWS_A_TURN
    owner_ranks = rng.permutation(owners.max() + 1)[owners[shuffled]]
    return shuffled[np.lexsort([owner_ranks, turns])[:_SCALE_ROWS]]


def _log_likelihoods(sample: np.ndarray, owners: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each (center, width): the mean log-likelihood of the sample, but for a constant.

    One value of each run of an owner is scored by the spread of all values, and the others by that within the runs.
    """
    centered = sample - candidates[:, :1]  # [candidates, rows]
    widths = candidates[:, 1:]
    arcsinh = np.arcsinh(centered / widths)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    sizes = np.diff(starts, append=len(sample))
    run_means = np.add.reduceat(arcsinh, starts, 1) / sizes
    spread_within = (arcsinh - np.repeat(run_means, sizes, 1)).std(1)
    log_spreads = np.log(np.array([arcsinh.std(1), spread_within]) + 1e-300)
    share_of_firsts = len(starts) / len(sample)
    log_slopes = -np.log(np.hypot(centered, widths)).mean(1)
    return -np.array([share_of_firsts, 1 - share_of_firsts]) @ log_spreads + log_slopes
