"""What plain geometry does about scans."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from tfp_setflow.metrics import chamfer

_SIDE, _SHORT_LIST = 20, 24


def between_neighbors(observed: np.ndarray, count: int, neighbors: int, rng: np.random.Generator) -> np.ndarray:
    """Random points on the lines from observed points to their nearest `neighbors`."""
    starts = observed[np.arange(count) % len(observed)]
    near = KDTree(observed).query(starts, neighbors + 1)[1][np.arange(count), rng.integers(1, neighbors + 1, count)]
    return starts + rng.random((count, 1)) * (observed[near] - starts)


def isolation(scan: np.ndarray) -> np.ndarray:
    return KDTree(scan).query(scan, 5)[0][:, 1:].mean(1)


def distances_to(shape: np.ndarray, scan: np.ndarray) -> np.ndarray:
    return KDTree(shape).query(scan)[0]


class Library:
    """Finds the training shape that is nearest to a scan. Distances on a grid make a short list."""

    def __init__(self, shapes: np.ndarray) -> None:
        centers = (np.indices([_SIDE] * 3).reshape(3, -1).T + 0.5) * 2 / _SIDE - 1
        self._shapes, self._centers = shapes, centers
        self._fields = np.array([distances_to(shape, centers) ** 2 for shape in shapes], np.float32)
        self._cells = _cells(shapes)

    def nearest(self, scan: np.ndarray) -> np.ndarray:
        back = (distances_to(scan, self._centers) ** 2)[self._cells].mean(1)
        return self._best(self._fields[:, _cells(scan)].mean(1) + back, lambda shape: chamfer(shape, scan))

    def best_fit(self, part: np.ndarray) -> np.ndarray:
        return self._best(self._fields[:, _cells(part)].mean(1), lambda shape: np.mean(distances_to(shape, part) ** 2))

    def _best(self, rough: np.ndarray, distance: Callable[[np.ndarray], float]) -> np.ndarray:
        return min(self._shapes[np.argsort(rough)[:_SHORT_LIST]], key=distance)


def _cells(points: np.ndarray) -> np.ndarray:
    return np.clip((points + 1) * _SIDE / 2, 0, _SIDE - 1).astype(int) @ _SIDE ** np.arange(2, -1, -1)
