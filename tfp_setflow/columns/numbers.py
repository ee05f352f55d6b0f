"""Describes a column of numbers in a table of sets: its grid, its bounds, its atoms and its scale."""

import dataclasses
import math
import re

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS, Grid, count_owners, robust_spread, round_step
from tfp_setflow.columns.schema import Bound, Column, Scale

_FEW_VALUES, _MOST_LISTED, _MOST_ATOMS, _SCALE_ROWS, _SCALE_GROUP = 16, 2000, 60, 5000, 32
_LEAST_TIES, _LEAST_SHARE = 5, 0.004  # that a value needs to be an atom, or to make a bound
_MOST_RARE = 0.1  # the share of the rows whose values few sets have, in a column that lists its values
_LINEAR, _LEAST_GAIN = 1e6, 0.04  # a width, in spreads; and the nats a value that another scale must gain over it
_CODE = re.compile(r"-9|-?(9+[6-9]|9{3,}[.]?[0-9]{0,2}|99[.]9+|([1-8])\2{2,})")  # such as 99, 998, -999.25 and 7777
_LEAST_CODE_ROWS, _FEW_MEASUREMENTS, _MANY_MEASUREMENTS = 3, 3, 10
_FAR, _VERY_FAR = 1.0, 10.0  # times the range of the measurements


def describe_numbers(
    name: str,
    values: np.ndarray,
    owners: np.ndarray,
    limits: tuple[float, float] | None = None,
    grid: Grid | bool = True,
) -> Column:
    """`owners` has each value's set. `limits` are declared ones, and `grid` is one or says whether to look for one."""
    is_there = ~np.isnan(values)
    values, owners, has_gaps = values[is_there], owners[is_there], not is_there.all()
    values = values + 0.0  # -0 is 0, whichever of them a processor sorts first.
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    found = Grid.as_written(values) if grid is True else grid or None
    is_shared = count_owners(values, owners)[1] >= LEAST_OWNERS
    is_tied = (counts >= _LEAST_TIES) & is_shared
    are_shared = bool(counts[~is_shared].sum() <= _MOST_RARE * len(values))
    is_few = are_shared and len(distinct) <= _FEW_VALUES and len(values) >= 20 * len(distinct)
    is_atom = is_few | (is_tied & (counts >= _LEAST_SHARE * len(values)) & _stand_out(distinct, counts, found))
    is_closed = (are_shared and _are_all_there_is(counts, found)) or (is_few and not (found and found.is_whole))
    if len(distinct) == 1 or (grid is True and limits is None and is_closed):
        atoms, listed = _commonest(distinct, counts, is_atom), tuple(distinct.tolist())
        return Column(
            name, has_gaps=has_gaps, scale=likeliest_scale(index * 1.0, owners, 1, is_few), atoms=atoms, values=listed
        )

    low, high = limits or _limits(distinct, is_shared & (is_few | (is_tied if found else is_atom)), counts, found)
    if found:
        steps, softness = np.round((values - found.least) / found.step), 1.0
    else:  # A density cannot reach its bounds.
        is_atom |= np.isin(distinct, [low, high])
        is_inner = ~is_atom[index] & (len(distinct) > is_atom.sum() + 1)
        inner, owners = values[is_inner], owners[is_inner]
        away = np.minimum(inner - low, high - inner)
        is_near = len(inner) and np.isfinite(away).all()
        softness = float(f"{min(np.quantile(away, 0.02), robust_spread(inner) / 2):.3g}") if is_near else 1.0
        steps = _unbounded(inner, low, high, softness)
    return Column(
        name,
        has_gaps=has_gaps,
        grid=found,
        low=Bound(float(low)) if math.isfinite(low) else None,
        high=Bound(float(high)) if math.isfinite(high) else None,
        softness=softness,
        seen=(float(distinct[0]), float(distinct[-1])),
        scale=likeliest_scale(steps, owners, bool(found), is_few, found.least / found.step if found else 0),
        atoms=_commonest(distinct, counts + len(values) * np.isin(distinct, [low, high]), is_atom),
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
    holders = counts if owners is None else count_owners(values[is_there], owners[is_there])[1]
    is_spelled = counts >= _LEAST_CODE_ROWS
    is_spelled[is_spelled] = [_CODE.fullmatch(f"{value:.12g}") is not None for value in distinct[is_spelled]]
    is_end = np.isin(np.arange(len(distinct)), [0, len(distinct) - 1]) & (holders >= LEAST_OWNERS) & (distinct != 0)
    rest = distinct[~is_spelled & ~is_end]
    if len(rest) < _FEW_MEASUREMENTS:
        return ()

    ranges_away = np.maximum(rest[0] - distinct, distinct - rest[-1]) / np.ptp(rest)
    is_code = is_spelled & (ranges_away > _VERY_FAR)
    if len(rest) >= _MANY_MEASUREMENTS:
        has_other_sign = (distinct < 0) & (distinct[~is_spelled][0] >= 0)
        is_code |= is_spelled & ((ranges_away > _FAR) | has_other_sign)
        is_code |= is_end & (ranges_away > _VERY_FAR)
    return tuple(distinct[is_code].tolist())


def _are_all_there_is(counts: np.ndarray, grid: Grid | None) -> bool:
    """Whether a new value is unlikely, as with doses, codes or working days: next to none was seen only once."""
    leaves_room = not grid or len(counts) < 0.75 * ((grid.greatest - grid.least) / grid.step + 1)
    is_repeated = counts.sum() >= 5 * len(counts) and (counts == 1).mean() <= 0.03
    return bool(leaves_room and is_repeated and len(counts) <= _MOST_LISTED)


def _stand_out(distinct: np.ndarray, counts: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Which values are far more common than the two on either side, as a round weight or zero spending is."""
    steps = np.round((distinct - grid.least) / grid.step) if grid else np.arange(len(distinct))
    totals = np.append(0, np.cumsum(counts))
    around = totals[np.searchsorted(steps, steps + 2, "right")] - totals[np.searchsorted(steps, steps - 2)] - counts
    usual = around / np.maximum(np.minimum(steps + 2, steps[-1]) - np.maximum(steps - 2, 0), 1)
    return counts > 2 * usual + 4 * np.sqrt(usual + 1)


def _commonest(distinct: np.ndarray, counts: np.ndarray, is_atom: np.ndarray) -> tuple[float, ...]:
    order = np.argsort(-counts, kind="stable")
    return tuple(distinct[order[is_atom[order]][:_MOST_ATOMS]].tolist())


def _limits(distinct: np.ndarray, is_common: np.ndarray, counts: np.ndarray, grid: Grid | None) -> tuple[float, float]:
    """An end at which the values stop short, not one to which they thin out. Otherwise a sign, and 1 for shares."""
    least, greatest = distinct[0], distinct[-1]
    is_steep = counts >= 0.2 * np.median(counts)
    # A code such as 1e30 is no bound, since distances from it would have no digits left.
    is_steep &= np.abs(distinct - np.median(distinct)) <= _LINEAR * robust_spread(distinct)
    low = least if is_common[0] and is_steep[0] else 0 if least >= 0 else -math.inf
    high = greatest if is_common[-1] and is_steep[-1] else 0 if greatest <= 0 else math.inf
    is_share = least >= 0 and 0.9 < greatest <= 1 and not (grid and grid.is_whole)
    return low, min(high, 1) if is_share else high


def _unbounded(values: np.ndarray, low: float, high: float, softness: float) -> np.ndarray:
    """As `Scales` moves a column without a grid to the whole line."""
    if math.isfinite(low) == math.isfinite(high):
        return np.log((values - low) / (high - values)) if math.isfinite(low) else values
    away = np.minimum(values - low, high - values) / softness
    return (away + np.log(-np.expm1(-away))) * (1 if math.isfinite(low) else -1)


def likeliest_scale(steps: np.ndarray, owners: np.ndarray, cell: float, is_linear: bool, origin: float = 0) -> Scale:
    """The one on which normal sets with normal rows are likeliest. Each value stands for a `cell` of that width.

    `origin` is what turns a step into a value over the cell's width. The centre is a round number of those, unless
    several owners lie there, since it would otherwise give one owner's value away.
    """
    if len(steps) < 2:
        return Scale()
    rng = np.random.default_rng(0)
    order = np.lexsort([steps, owners])[rng.permutation(len(steps))]  # whatever order the rows came in
    ranks = pd.Series(order).groupby(owners[order]).cumcount().to_numpy() // _SCALE_GROUP
    chosen = order[np.lexsort([rng.permutation(owners.max() + 1)[owners[order]], ranks])[:_SCALE_ROWS]]
    shown, starts = (
        steps[chosen] + cell * rng.uniform(-0.5, 0.5, len(chosen)),
        np.flatnonzero(np.diff(owners[chosen], prepend=-1)),
    )
    spread, middle = robust_spread(shown) or 1.0, float(np.median(shown))
    centers = middle, steps.min() - cell / 2, steps.max() + cell / 2, *np.quantile(shown, [0.01, 0.1, 0.25])
    widths = np.maximum(spread * np.array([0.01, 0.03, 0.1, 0.3, 1, 3]), cell / 2)
    candidates = np.array([(middle, _LINEAR * spread), *((center, width) for center in centers for width in widths)])
    centered, widths = shown - candidates[:, :1], candidates[:, 1:]
    moved = np.arcsinh(centered / widths)
    sizes, share = np.diff(starts, append=len(shown)), len(starts) / len(shown)
    within = (moved - np.repeat(np.add.reduceat(moved, starts, 1) / sizes, sizes, 1)).std(1)
    log_spreads = np.log(np.array([moved.std(1), within]) + 1e-300)
    scores = -np.array([share, 1 - share]) @ log_spreads - np.log(np.hypot(centered, widths)).mean(1)
    scores[0] += np.inf if is_linear else _LEAST_GAIN + 3 / len(shown)
    center, width = candidates[scores.argmax()]
    if len(np.unique(owners[np.abs(steps - center) <= 0.501 * cell])) < LEAST_OWNERS:
        unit = max(round_step(min(width, spread) / 4), 2 * cell * (width < spread))
        outward = math.floor if center <= middle else math.ceil
        center = unit * outward((center + origin) / unit) - origin
    places = np.arcsinh((shown - center) / width)
    return Scale(float(center), float(width), float(places.mean()), float(places.std() or 1 / _LINEAR))
