"""Distances between two clouds, each [points, D].

The Chamfer distance pairs each point with its nearest one in the other cloud. The earth mover's distance pairs the
points one to one, which costs far more, and also notices where two clouds differ in density.
"""

import numpy as np
import numpy.typing as npt
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

MAX_MATCHED_POINTS = 8192  # A matching holds n^2 costs and takes up to n^3 steps.


def chamfer(first: npt.ArrayLike, second: npt.ArrayLike) -> float:
    """The mean squared distance to the other cloud's nearest point, summed over both directions."""
    first, second = as_clouds(first=first, second=second)
    return chamfer_of_trees(KDTree(first), KDTree(second))


def chamfer_of_trees(first: KDTree, second: KDTree) -> float:
    to_first, _ = first.query(second.data)
    to_second, _ = second.query(first.data)
    return float(np.mean(to_first**2) + np.mean(to_second**2))


def emd(first: npt.ArrayLike, second: npt.ArrayLike) -> float:
    """The earth mover's distance: the mean distance between partners under the best one-to-one matching."""
    first, second = as_clouds(first=first, second=second)
    return float(np.linalg.norm(first - second[partners(first, second, "euclidean")], axis=-1).mean())


def partners(first: np.ndarray, second: np.ndarray, cost: str) -> np.ndarray:
    """The row of `second` that each row of `first` gets in the matching of least total `cost`, a SciPy metric."""
    if len(first) != len(second):
        raise ValueError(f"a matching needs sets of one size, but got {len(first)} and {len(second)}; take a subset")
    if len(first) > MAX_MATCHED_POINTS:
        raise ValueError(f"{len(first):,} points are past a matching's limit of {MAX_MATCHED_POINTS:,}; take a subset")
    _, rows_of_second = linear_sum_assignment(cdist(first, second, cost))
    return rows_of_second


def as_clouds(**named: npt.ArrayLike) -> list[np.ndarray]:
    """Checked float64 clouds with the same columns. An error names the keyword."""
    clouds = [np.asarray(cloud, np.float64) for cloud in named.values()]
    for name, cloud in zip(named, clouds, strict=True):
        if cloud.ndim != 2 or cloud.size == 0:
            raise ValueError(f"{name} has shape {list(cloud.shape)}, but must be [points, D] with some points")
        if cloud.shape[1] != clouds[0].shape[1]:
            raise ValueError(f"{name} has {cloud.shape[1]} columns, but {next(iter(named))} has {clouds[0].shape[1]}")
        if not np.isfinite(cloud).all():
            raise ValueError(f"{name} holds NaN or infinity; coordinates must be finite")
    return clouds
