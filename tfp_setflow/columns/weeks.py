"""Finds the weekly pattern of a column of dates: on which weekdays and at which hours they lie.

The week, from Monday at midnight, is cut into equal *slots*. A pattern has a weight for each, in proportion to how
common it is, and a slot of weight 0 is *closed*. `week_warp.py` makes a column's scale run by these weights.

The weights are a product of factors: of the weekday, of the time of day, and of the hour of the week. A factor is kept
only if it predicts the counts of each day from those of all other days. Days are the unit of evidence, since many rows
of one day may be a single event.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.schema import DAY_SECONDS

MONDAY = 4 * DAY_SECONDS  # the first of 1970
WEEK_SECONDS = 7 * DAY_SECONDS
_HOUR_SECONDS = 3600
_LEAST_SLOT_SECONDS = 900
_LEAST_DAYS = 7
_MOST_DAYS = 3660
_LEAST_EVIDENCE = 3.0  # standard errors, by which a factor must gain


def weekly_pattern(seconds: np.ndarray, step: float) -> tuple[float, ...]:
    """The weights of the slots, for dates on a grid of that `step`. It is empty if chance explains the dates."""
    slot = math.lcm(int(step), _LEAST_SLOT_SECONDS) if step < _LEAST_SLOT_SECONDS else int(step)
    seconds = seconds[~np.isnan(seconds)] - MONDAY
    if DAY_SECONDS % slot or not len(seconds):
        return ()
    counts, weekdays = _counts_by_day(seconds, slot)
    if counts.any(1).sum() < _LEAST_DAYS:
        return ()

    weekday, time_of_day = np.divmod(np.arange(0, WEEK_SECONDS, slot).reshape(7, -1), DAY_SECONDS)
    hour = time_of_day // _HOUR_SECONDS
    weights = np.ones(weekday.shape)
    for parts in (weekday, hour, 2 * time_of_day // _HOUR_SECONDS, time_of_day // slot, 24 * weekday + hour):
        expected = weights[weekdays] * counts.sum() / weights[weekdays].sum()
        weights *= _factor(*(_sums_by_part(each, parts[weekdays]) for each in (counts, expected)))[parts]
    if np.ptp(weights) == 0:
        return ()
    return tuple(float(f"{weight:.2g}") for weight in weights.ravel() / weights.max())


def next_open(seconds: np.ndarray, pattern: Sequence[float]) -> np.ndarray:
    """Each date, moved on by as many slots as it takes to reach one that is not closed."""
    slot = WEEK_SECONDS // len(pattern)
    slots = (seconds - MONDAY) % WEEK_SECONDS // slot
    open_slots = np.flatnonzero(np.tile(pattern, 2))
    return seconds + slot * (open_slots[np.searchsorted(open_slots, slots)] - slots)


def _counts_by_day(seconds: np.ndarray, slot: int) -> tuple[np.ndarray, np.ndarray]:
    """[days, slots of a day], and each day's weekday. The ends are left out, where dates are stray and days partial."""
    days, time_of_day = np.divmod(seconds, DAY_SECONDS)
    first, middle, last = np.quantile(days, [0.01, 0.5, 0.99]).round()
    kept = np.arange(max(first + 1, middle - _MOST_DAYS // 2), min(last, middle + _MOST_DAYS // 2))
    counts = np.zeros((len(kept), DAY_SECONDS // slot))
    is_kept = np.isin(days, kept)
    np.add.at(counts, (np.searchsorted(kept, days[is_kept]), (time_of_day[is_kept] // slot).astype(int)), 1)
    return counts, (kept % 7).astype(int)


def _sums_by_part(counts: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """[days, parts], from counts [days, slots of a day] and the part of the week that each belongs to."""
    sums = np.zeros((len(counts), parts.max() + 1))
    np.add.at(sums, (np.arange(len(counts))[:, None], parts), counts)
    return sums


def _factor(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each part, the ratio of its counts [days, parts] to the expected ones; or 1 without evidence."""
    totals = observed.sum(0)
    expected_totals = expected.sum(0)
    from_other_days = (totals - observed + 0.5) / (expected_totals - expected + 0.5)
    gains = (observed * np.log(from_other_days) - expected * (from_other_days - 1)).sum(1)  # of a Poisson likelihood
    if gains.mean() <= _LEAST_EVIDENCE * gains.std() / np.sqrt(len(gains)) + 1e-9:
        return np.ones(len(totals))
    # Rare parts share one ratio. That closes them only if all are empty, and tells nothing of a single row.
    is_rare = totals < LEAST_OWNERS
    totals[is_rare] = totals[is_rare].sum()
    expected_totals[is_rare] = expected_totals[is_rare].sum()
    return totals / np.maximum(expected_totals, 1e-300)
