"""What can be wrong with a scan [n, 3] in the unit sphere, with Z up. A fault of some points says which."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tfp_setflow.metrics import chamfer

_STRAYS, _STRAY_DISTANCE, _BULGING, _BULGE_HEIGHT = 10, 0.1, 50, 0.15
_LEG_HEIGHT, _KEPT_SPAN = 0.35, 0.6


def directions(count: int, rng: np.random.Generator) -> np.ndarray:
    vectors = rng.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def with_strays(scan: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    is_moved = np.arange(len(scan)) < _STRAYS
    return scan + _STRAY_DISTANCE * directions(len(scan), rng) * is_moved[:, None], is_moved


def with_bulge(scan: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The points around a random one move outward along their plane's normal, the middle ones farthest."""
    distances, near = KDTree(scan).query(scan[rng.integers(len(scan))], _BULGING + 1)
    patch = scan[near := near[:-1]]
    normal = np.linalg.svd(patch - patch.mean(0), full_matrices=False)[2][-1]
    heights = np.zeros(len(scan))
    heights[near] = _BULGE_HEIGHT * (1 - np.square(distances[:-1] / distances[-1]))
    return scan + heights[:, None] * np.copysign(1, normal @ patch.mean(0)) * normal, np.isin(range(len(scan)), near)


def without_leg(scan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Without the low points of one quarter."""
    is_low = scan[:, 2] < scan[:, 2].min() + _LEG_HEIGHT * np.ptp(scan[:, 2])
    middle = (scan[is_low].min(0) + scan[is_low].max(0)) / 2
    return scan[~(is_low & ((scan - middle)[:, :2] * rng.choice([-1, 1], 2) > 0).all(1))]


def without_wing_tip(scan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    across = np.argmin([chamfer(scan, scan * (1 - 2 * np.eye(3)[axis])) for axis in (0, 1)])
    span = scan[:, across] * rng.choice([-1, 1])
    return scan[span < _KEPT_SPAN * span.max()]


def in_any_pose(scan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return scan @ Rotation.random(rng=rng).as_matrix() + rng.normal(size=3)
