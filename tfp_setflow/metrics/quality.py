"""The quality of generated clouds beside real ones: minimum matching distance, coverage and 1-NNA.

All three need only each cloud's nearest sample and nearest reference. So cheap lower bounds on the distances rule most
pairs out, and the result is still exact.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import numpy.typing as npt
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tfp_setflow.metrics.distances import as_clouds, chamfer_of_trees, emd

Cloud = TypeVar("Cloud")

EMD_POINTS = 256
_ANCHORS = 16_384  # the most points by which the Chamfer distances are bounded


@dataclasses.dataclass(frozen=True)
class SampleQuality:
    """Shares are from 0 to 1."""

    mmd: float  # the mean, over references, of the distance to the nearest sample
    coverage: float  # the share of references that are some sample's nearest
    nearest_neighbor_accuracy: float  # 1-NNA: the share of clouds whose nearest is of their own kind; 0.5 is ideal


def sample_quality(
    samples: Iterable[npt.ArrayLike], references: Iterable[npt.ArrayLike], distance: str = "chamfer", *, seed: int = 0
) -> SampleQuality:
    """Compares equally many clouds by "chamfer", or by "emd" on 256 points of each that `seed` draws."""
    generated = {f"sample {index}": cloud for index, cloud in enumerate(samples)}
    real = {f"reference {index}": cloud for index, cloud in enumerate(references)}
    count = len(real)
    if len(generated) != count or count < 2:
        raise ValueError(f"there are {len(generated)} samples and {count} references; give equally many, at least 2")
    clouds = as_clouds(**generated, **real)
    if distance == "chamfer":
        trees = list(map(KDTree, clouds))
        distances = _pairwise(chamfer_of_trees, trees, _least_chamfer(trees))
    elif distance == "emd":
        rng = np.random.default_rng(seed)
        size = min(EMD_POINTS, *map(len, clouds))
        clouds = [rng.choice(cloud, size, replace=False) for cloud in clouds]
        distances = _pairwise(emd, clouds, _least_emd(clouds))
    else:
        raise ValueError(f"distance is {distance!r}, but must be 'chamfer' or 'emd'")
    across = distances[:count, count:]  # [samples, references]
    is_sample = np.arange(2 * count) < count
    return SampleQuality(
        mmd=float(across.min(0).mean()),
        coverage=len(set(across.argmin(1))) / count,
        nearest_neighbor_accuracy=float(np.mean(is_sample[distances.argmin(1)] == is_sample)),
    )


def _least_chamfer(trees: list[KDTree]) -> np.ndarray:
    """Lower bounds for all pairs: a point is no nearer to a cloud than an anchor is, less the way to that anchor."""
    points = np.concatenate([tree.data for tree in trees])
    sizes = [tree.n for tree in trees]
    cloud_of_point = np.repeat(np.arange(len(trees)), sizes)
    anchors = points[:: len(points) // _ANCHORS + 1]
    to_anchor, anchor_of_point = KDTree(anchors).query(points)
    one_way = []
    for tree in trees:
        from_anchors, _ = tree.query(anchors)
        least = (from_anchors[anchor_of_point] - to_anchor).clip(0)
        one_way.append(np.bincount(cloud_of_point, least**2) / sizes)
    return np.add(one_way, np.transpose(one_way))


def _least_emd(clouds: list[np.ndarray]) -> np.ndarray:
    """Lower bounds for all pairs: no matching moves points less along an axis than the one in sorted order does."""
    by_axis = np.sort(clouds, 1).transpose(2, 0, 1)  # [D, clouds, points]
    moves = [cdist(coordinates, coordinates, "cityblock") / len(clouds[0]) for coordinates in by_axis]
    return np.linalg.norm(moves, axis=0)


def _pairwise(distance: Callable[[Cloud, Cloud], float], clouds: list[Cloud], least: np.ndarray) -> np.ndarray:
    """The distances from each cloud to its nearest in either half of the list, and some others; the rest are infinite.

    `least` has lower bounds, by which pairs are ruled out. Each thread holds one pair at a time.
    """
    distances = np.full((len(clouds), len(clouds)), np.inf)

    def fill(row: int) -> None:
        for half in np.split(np.arange(len(clouds)), 2):
            for other in half[np.argsort(least[row, half])]:
                if least[row, other] > (1 + 1e-9) * distances[row, half].min():
                    break
                if other != row and np.isinf(distances[row, other]):
                    first, second = sorted((row, other))
                    distances[row, other] = distances[other, row] = distance(clouds[second], clouds[first])

    with ThreadPoolExecutor(os.cpu_count()) as threads:  # SciPy releases the interpreter's lock.
        list(threads.map(fill, range(len(clouds))))
    return distances
