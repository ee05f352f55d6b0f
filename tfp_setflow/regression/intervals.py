"""Central intervals, and their split-conformal calibration (Chernozhukov et al., Distributional Conformal Prediction).

An interval runs between the quantiles at the normal scores -reach and +reach. Calibration chooses only that reach,
so each row keeps its own width and skew.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.regression import target_quantiles
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.target_cells import TargetCells
from tfp_setflow.regression.target_tails import Tails

_PAST = 1e-9


def central(distribution: Predictive, reach: np.ndarray) -> np.ndarray:
    """The ends [2, rows, D], for reaches that broadcast to [2, D]. An end beside a bound moves out to it."""
    ends = target_quantiles.quantiles(distribution, np.array([[-1], [1]]) * reach).numpy()
    snapped, support = distribution.support.snap(ends).numpy(), distribution.support
    is_rounded = np.abs(snapped - ends) <= support.steps / 2
    widest = np.array([np.minimum(ends[0], snapped[0]), np.maximum(ends[1], snapped[1])])
    return np.clip(np.where(is_rounded, snapped, widest), *support.limits.T)


def conformal(distribution: Predictive, reach: np.ndarray) -> np.ndarray:
    """As `central`, but an end goes past an inferred bound if the calibration rows call for that."""
    ends = central(distribution, reach)
    below, above = scipy.special.ndtr(-np.broadcast_to(reach, (2, distribution.size)))
    for at, column in enumerate(distribution.support.columns):
        sides = tf.constant([[below[at]], [1.0]], tf.float64), tf.constant([[1.0], [above[at]]], tf.float64)
        ends[..., at] = Tails(column).quantile(*sides, ends[..., at])
    return ends


def least_reaches(distribution: Predictive, ends: np.ndarray) -> np.ndarray:
    """The reaches [rows, 2, D], down and up, at which `conformal` first covers all within each target's `ends`."""
    (lower, upper), support = np.moveaxis(ends, -1, 0), distribution.support
    if isinstance(support, TargetCells):  # A quantile must be past the start of a value's mass to be that value.
        lower, upper = (each.reshape(-1, *distribution.event_shape) for each in (lower, upper))
        scores = -distribution.normal_score(lower), distribution.normal_score_below(upper)
        return np.maximum(np.stack(scores, 1)[..., None] + _PAST, 0)
    (low, high), (least, greatest) = support.edges.T, support.limits.T
    below = -target_quantiles.normal_scores(distribution, np.clip(lower, low, greatest))
    above = target_quantiles.normal_scores(distribution, np.clip(upper, least, high))
    for at, column in enumerate(support.columns):
        tails, values = Tails(column), lower[:, at]  # Several targets are never censored.
        is_under, is_over = values < least[at], values > greatest[at]
        below[is_under, at] = _PAST - scipy.special.ndtri(tails.below(tf.constant(values[is_under])))
        above[is_over, at] = _PAST - scipy.special.ndtri(tails.above(tf.constant(values[is_over])))
    return np.maximum(np.stack([np.where(lower >= greatest, 0, below), np.where(upper <= least, 0, above)], 1), 0)


def calibration(reaches: np.ndarray, is_censored: bool) -> list[list[float]]:
    """Sorted, as `conformal_reach` takes them. Censoring hides one side, so then each side is kept for itself."""
    return np.sort(reaches[..., 0] if is_censored else reaches.max(1), 0).tolist()


def conformal_reach(sorted_reaches: Sequence[Sequence[float]], level: float, size: int) -> np.ndarray:
    """A new row that is exchangeable with the calibration rows is covered with probability at least `level`."""
    rows = len(sorted_reaches)
    if not rows:
        raise ValueError("a conformal interval needs calibration: call calibrate(X, y) with rows that fit did not see")
    has_sides = len(sorted_reaches[0]) > size
    each = (1 + level) / 2 if has_sides else level
    rank = math.ceil(round((rows + 1) * each, 9))
    if rank > rows:
        needed = math.ceil(round(each / (1 - each), 6))
        raise ValueError(f"a conformal interval at level {level:g} needs {needed} calibration rows, but has {rows}")
    return np.reshape(sorted_reaches[max(rank, 1) - 1], (1 + has_sides, size))
