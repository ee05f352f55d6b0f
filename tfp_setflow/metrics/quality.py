"""MMD, coverage and 1-NNA between a collection of generated clouds and one of real clouds."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tfp_setflow.metrics.distances import as_clouds, chamfer_of_trees, emd

EMD_POINTS = 256
_ANCHORS = 16_384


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
        rng, size = np.random.default_rng(seed), min(EMD_POINTS, *map(len, clouds))
        clouds = [rng.choice(cloud, size, replace=False) for cloud in clouds]
        # No matching moves points less along an axis than the one in sorted order does.
        along = [cdist(own, own, "cityblock") / size for own in np.sort(clouds, 1).transpose(2, 0, 1)]
        distances = _pairwise(emd, clouds, np.linalg.norm(along, axis=0))
    else:
        raise ValueError(f"distance is {distance!r}, but must be 'chamfer' or 'emd'")
    across, is_sample = distances[:count, count:], np.arange(2 * count) < count
    return SampleQuality(
        mmd=float(across.min(0).mean()),
        coverage=len(set(across.argmin(1))) / count,
        nearest_neighbor_accuracy=float(np.mean(is_sample[distances.argmin(1)] == is_sample)),
    )


def _least_chamfer(trees: list[KDTree]) -> np.ndarray:
    """Lower bounds for all pairs: a point is no nearer to a cloud than an anchor is, less the way to that anchor."""
    points, sizes = np.concatenate([tree.data for tree in trees]), [tree.n for tree in trees]
    anchors, owners = points[:: len(points) // _ANCHORS + 1], np.repeat(np.arange(len(trees)), sizes)
    way, anchor = KDTree(anchors).query(points)
    one_way = [np.bincount(owners, (tree.query(anchors)[0][anchor] - way).clip(0) ** 2) / sizes for tree in trees]
    return np.add(one_way, np.transpose(one_way))


def _pairwise(distance: Callable[[Any, Any], float], clouds: list[Any], least: np.ndarray) -> np.ndarray:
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
