"""Chooses the `Design` of a start from the training rows. No end or centre in it is a single row's value."""

import dataclasses
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import scipy.stats

from tfp_setflow.columns.dates import YEAR_DAYS
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.networks.standardizing import power_of_two
from tfp_setflow.regression.design import Axis, Clock, Design, shares_of
from tfp_setflow.regression.structure import Feature, Structure

Logarithm: TypeAlias = Literal["never", "if skewed", "if positive"]  # when an axis is one

_LINEAR_WIDTH = 1e6  # times a large value: an arcsinh this wide is a line
_SKEWED = 1.0
_STEPS_IN_RANGE = 512
_FARTHEST_END = 0.25  # of the usual range, past the third most extreme row
_MOST_AXES = 128
_MOST_CURVED = 24
_MOST_VALUES = 60_000_000  # rows times fixed columns, roughly
_LEAST_CURVED_VALUES = 5
_MOST_STEPS = 160
_MOST_OWN_STEPS = 8
_MOST_OWN_SLOPES = 2
_MOST_COVARIANCES = 10_000_000  # numbers, of all entities together
_HARMONICS = {1.0: 4, 7.0: 3, YEAR_DAYS: 6}  # by the period in days


def axis_of(inputs: np.ndarray, place: int, logarithm: Logarithm = "if skewed") -> Axis | None:
    """None for a column that hardly varies."""
    values = inputs[~np.isnan(inputs[:, place]), place]
    if len(values) < LEAST_OWNERS or not np.ptp(values):
        return None
    has_many_values = len(np.unique(values)) >= _LEAST_CURVED_VALUES
    width = _width(values, logarithm if has_many_values else "never")
    low, high = _ends(values, width)
    if not low < high:
        return None
    axis = Axis(place, low, high, width)
    shares = shares_of([dataclasses.replace(axis, place=0)], values[:, None]).numpy().clip(0, 1)
    deviation = power_of_two(shares.std()) if shares.std() else 1.0
    return Axis(place, low, high, width, round(float(shares.mean()), 2), float(deviation), has_many_values)


def _width(values: np.ndarray, logarithm: Logarithm) -> float:
    wide = float(_LINEAR_WIDTH * power_of_two(np.quantile(np.abs(values[values != 0]), 0.9)))
    if logarithm == "never" or values.min() < 0:
        return wide
    is_positive = values.min() > 0
    narrow = float(
        power_of_two(np.quantile(values, 0.02) / 16 if is_positive else np.quantile(values[values > 0], 0.2))
    )
    if logarithm == "if positive" and is_positive:
        return narrow
    skew = scipy.stats.skew(values / wide * _LINEAR_WIDTH)
    return narrow if skew > _SKEWED and abs(scipy.stats.skew(np.arcsinh(values / narrow))) < skew else wide


def _ends(values: np.ndarray, width: float) -> tuple[float, float]:
    """Values that several rows share, or else round numbers just inside the range, which do not follow an outlier."""
    moved = np.arcsinh(values / width)
    ordered = np.sort(moved)
    rank = min(len(values) // 10, LEAST_OWNERS - 1)
    usual_width = ordered[-1 - rank] - ordered[rank]
    if not usual_width:
        return 0.0, 0.0
    step = power_of_two(usual_width / _STEPS_IN_RANGE)
    low = step * (np.floor(max(ordered[0], ordered[rank] - _FARTHEST_END * usual_width) / step) + 1)
    high = step * (np.ceil(min(ordered[-1], ordered[-1 - rank] + _FARTHEST_END * usual_width) / step) - 1)
    return (
        float(values.min() if ordered[0] == ordered[LEAST_OWNERS - 1] else width * np.sinh(low)),
        float(values.max() if ordered[-1] == ordered[-LEAST_OWNERS] else width * np.sinh(high)),
    )


def choose_design(
    inputs: np.ndarray, places: list[int], structure: Structure, logarithm: Logarithm, plain: int
) -> Design:
    """It may read these `places` of the inputs, the most useful first. After the `plain` ones come codes' effects."""
    entity, time, is_entity_measured = structure
    taken = [*(entity.places if entity and not is_entity_measured else []), *(time.places if time else [])]
    room = max(_MOST_VALUES // len(inputs) // 3, 8)
    wanted = [place for place in places if place not in taken][: min(_MOST_AXES, room)]
    axes = list(filter(None, (axis_of(inputs, place, logarithm) for place in wanted)))
    ids = entity.places if entity else []
    axes = [dataclasses.replace(axis, goes_on=axis.place < plain and axis.place not in ids) for axis in axes]
    for index in np.flatnonzero([axis.is_curved for axis in axes])[min(_MOST_CURVED, room // 5) :]:
        axes[index] = dataclasses.replace(axes[index], is_curved=False)

    clock = _clock(inputs, time, room) if time else None
    if entity is None:
        return Design(axes, clock)
    levels = entity.levels(inputs)
    rows_each = int(np.quantile(np.bincount(levels)[levels], 0.5))
    spare = min(rows_each - 2, int(np.sqrt(_MOST_COVARIANCES / (levels.max() + 1))) - 4)
    if clock and spare > 0 and clock.steps > 1:
        clock = dataclasses.replace(clock, own_steps=min(spare + 1, clock.steps, _MOST_OWN_STEPS))
    return Design(axes, clock, entity.places, _own_slopes(axes, inputs, levels)[: np.clip(spare, 0, _MOST_OWN_SLOPES)])


def _clock(inputs: np.ndarray, time: Feature, room: int) -> Clock | None:
    """Each step of its walk stands for several rows."""
    place = time.places[0]
    axis = axis_of(inputs, place, "never")
    if axis is None:
        return None
    times = inputs[~np.isnan(inputs[:, place]), place]
    distinct = np.unique(times)
    step = np.median(np.diff(distinct))
    turns = {period: _HARMONICS[period] for period in time.column.periods}
    is_in_years = time.column.is_numeric and 1800 < axis.low < axis.high - 2 < 2200
    if is_in_years:
        turns = {1.0: _HARMONICS[YEAR_DAYS]}
    frequencies = [turn / period for period, most in turns.items() for turn in range(1, most + 1)]
    shown = [frequency for frequency in frequencies if frequency * step < 0.52]
    steps = max(min(len(distinct) - 1, len(times) // LEAST_OWNERS, _MOST_STEPS, room), 1)
    return Clock(axis, steps, 0, shown)


def _own_slopes(axes: list[Axis], inputs: np.ndarray, levels: np.ndarray) -> list[int]:
    """The axes that vary within entities, in their own order."""
    shares = pd.DataFrame(shares_of(axes, inputs).numpy().clip(0, 1))
    within = (shares - shares.groupby(levels).transform("mean")).var() / shares.var()
    return [index for index, axis in enumerate(axes) if axis.is_curved and within[index] > 0.2]
