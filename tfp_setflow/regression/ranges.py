"""Finds each feature's range, which `within_range` holds later rows to."""

import numpy as np

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.privacy import inner_range
from tfp_setflow.networks.standardizing import power_of_two

_LONG_TAIL, _LINEAR = 4.5, 1e6  # in deviations
_CENTER_STEP = 2.0**-8  # of a column's spread


def ranges_of(features: np.ndarray, conceals: bool) -> np.ndarray:
    """[4, F]: the centre and width of each column's arcsinh, and the least and greatest value on that scale."""
    ranges = np.zeros((4, features.shape[1]))
    for at, column in enumerate(features.T):
        values = _known(column)
        center, width = _arcsinh_of(values, conceals)
        ends = np.array([values.min(), values.max()])
        ranges[:, at] = center, width, *np.arcsinh((ends - center) / width)
    return ranges


def with_inner_ends(ranges: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The ranges to store, whose ends are no single row's values."""
    stored = ranges.copy()
    for at, column in enumerate(features.T):
        values = _known(column)
        center, width = ranges[:2, at]
        if (values != np.median(values)).sum() < 2 * LEAST_OWNERS:  # Inner ends could meet, and silence the column.
            stored[2:, at] = power_of_two(np.sqrt(2) * ranges[2:, at])
        else:
            ends = np.array(inner_range(values, np.arange(len(values))))
            stored[2:, at] = np.arcsinh((ends - center) / width)
    return stored


def _known(column: np.ndarray) -> np.ndarray:
    values = column[~np.isnan(column)]
    return values if len(values) else np.zeros(1)


def _arcsinh_of(values: np.ndarray, conceals: bool) -> tuple[float, float]:
    """Its centre and its width. It is all but a line, unless the values have a long tail."""
    lower, center, upper = np.quantile(values, [0.25, 0.5, 0.75])
    deviation = values.std() or 1.0
    away = np.abs(values - center)
    is_long = away.max() > _LONG_TAIL * deviation
    spread = ((upper - lower) or np.median(away[away > 0])) if is_long else deviation
    if conceals:
        step = _CENTER_STEP * power_of_two(spread)
        center = step * np.round(center / step) if len(values) >= LEAST_OWNERS else power_of_two(center)
        if not is_long or np.count_nonzero(away) < LEAST_OWNERS:
            spread = power_of_two(spread)
    return float(center), float(spread if is_long else _LINEAR * spread)
