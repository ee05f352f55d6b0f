"""The means, deviations and correlations of features, in a form from which no row can be worked out.

Exact ones give a row away when it stands alone in some column, as the only member of a category does. That column's
mean then tells its value, and that column's correlations tell all the row's other features.
"""

import numpy as np
import numpy.typing as npt

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.networks.dense import center_and_deviation

_LEAST_VARIANCE = 1e-4  # of a direction that is whitened
_CENTER_STEP = 1 / 8  # of a deviation


def stand_alone(features: np.ndarray) -> np.ndarray:
    """Which rows are among fewer than three that have a value in some column, or that leave its one common value."""
    is_alone = np.zeros(len(features), bool)
    for column in features.T:
        is_apart = ~np.isnan(column)
        if is_apart.sum() >= LEAST_OWNERS:
            is_apart &= column != np.median(column[is_apart])
        if is_apart.sum() < LEAST_OWNERS:
            is_alone |= is_apart
    return is_alone


def power_of_two(values: npt.ArrayLike) -> np.ndarray:
    """The nearest, with each value's sign. It tells no more than the order of magnitude."""
    with np.errstate(divide="ignore"):
        return np.sign(values) * 2.0 ** np.round(np.log2(np.abs(values)))


def scales_of(features: np.ndarray, conceals: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre and deviation, which is infinite for a constant. They are rounded if a row stands alone."""
    center, deviation = center_and_deviation(features, constant=np.inf)
    if not (conceals and stand_alone(features).any()):
        return center, deviation
    deviation = power_of_two(deviation)
    varies = np.isfinite(deviation)
    step = np.where(varies, _CENTER_STEP * deviation, 1)
    return np.where(varies, step * np.round(center / step), 0), deviation


def whitening_of(standard: np.ndarray, is_left_out: np.ndarray) -> np.ndarray:
    """The symmetric matrix that makes the columns of the other rows uncorrelated, with deviations of 1."""
    if is_left_out.all():
        return np.zeros((standard.shape[1], standard.shape[1]))
    if is_left_out.any():
        standard = standard[~is_left_out] - standard[~is_left_out].mean(0)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    # Nothing can be learned of a direction in which no row differs, so it is left out.
    gains = np.where(variances > 1e-10, 1 / np.sqrt(np.maximum(variances, _LEAST_VARIANCE)), 0)
    return axes * gains @ axes.T


def exposed_rows(features: np.ndarray) -> np.ndarray:
    """Which rows must be left out of correlations: those that stand alone, and those that then would."""
    is_exposed = np.zeros(len(features), bool)
    while True:
        others = np.flatnonzero(~is_exposed)
        found = others[stand_alone(features[others])]
        if not len(found):
            return is_exposed
        is_exposed[found] = True
