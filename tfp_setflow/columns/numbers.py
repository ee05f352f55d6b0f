"""Describes a column of numbers in a table of sets: its grid, its bounds, its atoms and its scale."""

import math
import re

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import Grid, robust_spread
from tfp_setflow.columns.schema import Bound, Column, Scale

_FEW_VALUES, _MOST_LISTED, _MOST_ATOMS, _SCALE_ROWS, _SCALE_GROUP = 16, 2000, 60, 5000, 32
_LEAST_TIES, _LEAST_SETS, _LEAST_SHARE = 5, 3, 0.004  # that a value needs to be an atom, or to make a bound
_LINEAR, _LEAST_GAIN = 1e6, 0.04  # a width, in spreads; and the nats a value that another scale must gain over it
_CODE = re.compile(r"9+[0-9]|9{3,}[0-9]*|([1-8])\1+")  # digits such as 99, 998, 999.25 and 7777
_LEAST_CODE, _HUGE = 9.9, 1e20
_LEAST_CODE_ROWS, _LEAST_MEASUREMENTS = 3, 3
_CODE_DISTANCE = 1.0  # ranges of the measurements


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
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    found = Grid.as_written(values) if grid is True else grid or None
    sets = np.bincount(np.unique(index * (owners.max() + 1) + owners) // (owners.max() + 1))
    is_tied = (counts >= _LEAST_TIES) & (sets >= _LEAST_SETS)
    is_few = len(distinct) <= _FEW_VALUES and len(values) >= 20 * len(distinct)
    is_atom = is_few | (is_tied & (counts >= _LEAST_SHARE * len(values)) & _stand_out(distinct, counts, found))
    is_closed = _are_all_there_is(counts, found) or (is_few and not (found and found.is_whole))
    if len(distinct) == 1 or (grid is True and limits is None and is_closed):
        atoms, listed = _commonest(distinct, counts, is_atom), tuple(distinct.tolist())
        return Column(
            name, has_gaps=has_gaps, scale=likeliest_scale(index * 1.0, owners, 1, is_few), atoms=atoms, values=listed
        )

    low, high = limits or _limits(distinct, is_few | (is_tied if found else is_atom), counts, found)
    if found:
        steps, softness = np.round((values - found.least) / found.step), 1.0
    else:  # A density cannot reach its bounds.
        is_atom |= np.isin(distinct, [low, high])
        is_inner = ~is_atom[index] & (len(distinct) > is_atom.sum() + 1)
        inner, owners = values[is_inner], owners[is_inner]
        away = np.minimum(inner - low, high - inner)
        is_near = len(inner) and np.isfinite(away).all()
        softness = float(min(np.quantile(away, 0.02), robust_spread(inner) / 2)) if is_near else 1.0
        steps = _unbounded(inner, low, high, softness)
    return Column(
        name,
        has_gaps=has_gaps,
        grid=found,
        low=Bound(float(low)) if math.isfinite(low) else None,
        high=Bound(float(high)) if math.isfinite(high) else None,
        softness=softness,
        seen=(float(distinct[0]), float(distinct[-1])),
        scale=likeliest_scale(steps, owners, bool(found), is_few),
        atoms=_commonest(distinct, counts + len(values) * np.isin(distinct, [low, high]), is_atom),
    )


def far_codes(values: np.ndarray) -> tuple[float, ...]:
    """Repeated values such as -999 or 9999 that lie far from all others, and so stand for no measurement.

    A code is spelled as one, with nines or a repeated digit, or is huge. A ceiling such as 100 or a zero is no code.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_suspect = (counts >= _LEAST_CODE_ROWS) & (np.abs(distinct) >= _LEAST_CODE)
    is_suspect[is_suspect] = list(map(_is_spelled_as_code, distinct[is_suspect]))
    rest = distinct[~is_suspect]
    if len(rest) < _LEAST_MEASUREMENTS:
        return ()
    beyond = np.maximum(rest[0] - distinct, distinct - rest[-1])
    has_other_sign = (distinct < 0) & (rest[0] >= 0)
    is_far = beyond > np.where(has_other_sign, 0, _CODE_DISTANCE * np.ptp(rest))
    return tuple(distinct[is_suspect & is_far].tolist())


def _is_spelled_as_code(value: float) -> bool:
    return abs(value) >= _HUGE or _CODE.fullmatch(f"{abs(value):.15g}".replace(".", "")) is not None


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


def likeliest_scale(steps: np.ndarray, owners: np.ndarray, cell: float, is_linear: bool) -> Scale:
    """The one on which normal sets with normal rows are likeliest. Each value stands for a `cell` of that width."""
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
    best = scores.argmax()
    return Scale(*map(float, (*candidates[best], moved[best].mean(), moved[best].std() or 1 / _LINEAR)))
