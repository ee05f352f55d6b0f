"""Simple surfaces, each as [triangles, 3, 3], from which the procedural shapes are assembled."""

from collections.abc import Sequence

import numpy as np

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)], axis=-1)
_SQUARE = np.array([[1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0]]) / 2

Point = Sequence[float]


def lathe(profile: Sequence[tuple[float, float]]) -> np.ndarray:
    """Turns a profile of (radius, height) pairs about the z axis; a radius of zero closes an end."""
    return _loft(np.array([radius * _CIRCLE + [0, 0, height] for radius, height in profile]))


def post(bottom: Point, top: Point, width: float, depth: float) -> np.ndarray:
    """A closed bar between two points, whose horizontal section is `width` (x) by `depth` (y)."""
    section = _SQUARE * [width, depth, 0]
    return _loft(np.array([0 * section + bottom, section + bottom, section + top, 0 * section + top]))


def wing(root: Point, tip: Point, root_chord: float, tip_chord: float) -> np.ndarray:
    """A thin tapered wing whose leading edge runs from `root` to `tip` and whose chord trails along -x."""
    normal = np.cross([1, 0, 0], np.subtract(tip, root))
    thickness = 0.04 * normal / np.linalg.norm(normal)
    section = np.array([[0, 0, 0], thickness - [0.3, 0, 0], [-1, 0, 0], -thickness - [0.3, 0, 0]])
    return _loft(np.array([root_chord * section + root, tip_chord * section + tip]))


def _loft(rings: np.ndarray) -> np.ndarray:
    """Joins successive closed rings, [rings, corners, 3], with triangles."""
    turned = np.roll(rings, 1, axis=1)
    lower = np.stack([rings[:-1], turned[:-1], turned[1:]], axis=2)
    upper = np.stack([rings[:-1], turned[1:], rings[1:]], axis=2)
    return np.concatenate([lower, upper]).reshape(-1, 3, 3)
