"""Nodes [count, D] of standard normal noise for one member of a mixture, and their weights in the whole mixture.

Members are alike, so each takes fewer nodes than a lone flow would, and other ones than its fellows.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.special
import scipy.stats

Rule: TypeAlias = Callable[[int, int, int], tuple[np.ndarray, np.ndarray]]  # of D, the member and their number

_REACH = 6.0


def evenly_spaced(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """For one target. Gauss-Hermite nodes would be too far apart in the middle, where a map jumps between modes."""
    count = max(320 // members, 64)
    nodes = _REACH * (2 * (np.arange(count) + (member + 0.5) / members) / count - 1)
    return nodes[:, None], scipy.special.softmax(-0.5 * nodes**2) / members


@functools.lru_cache(256)
def quasi_random(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Equally likely points whose mean and covariance are exact, so that those of a linear map are too."""
    power = int(np.ceil(np.log2(max(256 / members, 64, 4 * size))))
    half = scipy.stats.norm.ppf(scipy.stats.qmc.Sobol(size, rng=member).random_base2(power))
    nodes = np.concatenate([half, -half])
    nodes = nodes @ np.linalg.inv(np.linalg.cholesky(nodes.T @ nodes / len(nodes))).T
    return nodes, np.full(len(nodes), 1 / (members * len(nodes)))


@functools.lru_cache(256)
def shared_sequence(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Equally likely points for quantiles. Members take runs of one Sobol sequence, which fill each other's gaps."""
    count = 2 ** int(np.ceil(np.log2(max(256 / members, 32, 4 * size))))
    points = scipy.stats.qmc.Sobol(size, rng=0).random_base2(int(np.ceil(np.log2(count * members))))
    return scipy.stats.norm.ppf(points[member * count :][:count]), np.full(count, 1 / (members * count))
