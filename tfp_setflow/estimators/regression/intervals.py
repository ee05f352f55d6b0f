"""Central intervals, and their split-conformal calibration (Chernozhukov et al., Distributional Conformal Prediction).

An interval runs between the quantiles at the normal scores -reach and +reach. Calibration chooses only that reach,
so each row keeps its own width and skew.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfp_setflow.distributions import target_quantiles
from tfp_setflow.distributions.predictive import Predictive


def central(distribution: Predictive, reach: np.ndarray) -> np.ndarray:
    """The ends [2, rows, D], for one reach [1] or one for each target. An end beside a bound moves out to it."""
    ends = target_quantiles.quantiles(distribution, np.stack([-reach, reach])).numpy()
    snapped = distribution.support.snap(ends).numpy()
    return np.clip([np.minimum(ends[0], snapped[0]), np.maximum(ends[1], snapped[1])], *distribution.support.limits.T)


def least_reach(distribution: Predictive, targets: np.ndarray) -> np.ndarray:
    """The reach [rows, D] at which `central` first covers each value."""
    (low, high), (least, greatest) = distribution.support.edges.T, distribution.support.limits.T
    below = -target_quantiles.normal_scores(distribution, np.maximum(targets, low))
    above = target_quantiles.normal_scores(distribution, np.minimum(targets, high))
    return np.maximum(np.maximum(np.where(targets == greatest, 0, below), np.where(targets == least, 0, above)), 0)


def conformal_reach(sorted_reaches: Sequence[Sequence[float]], level: float) -> np.ndarray:
    """A new row that is exchangeable with the calibration rows is covered with probability at least `level`."""
    rows = len(sorted_reaches)
    if not rows:
        raise ValueError("a conformal interval needs calibration: call calibrate(X, y) with rows that fit did not see")
    rank = math.ceil(round((rows + 1) * level, 9))
    if rank > rows:
        needed = math.ceil(round(level / (1 - level), 6))
        raise ValueError(f"a conformal interval at level {level:g} needs {needed} calibration rows, but has {rows}")
    return np.array(sorted_reaches[max(rank, 1) - 1])
