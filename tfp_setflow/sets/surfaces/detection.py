"""Tells surfaces in space from other sets of three or more numbers. It needs no TensorFlow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tfp_setflow.columns.positions import normal_columns, position_columns, standard_name
from tfp_setflow.io.sets import SetCollection

LEAST_POINTS = 200  # in a usual set
_MOST_COLUMNS, _TESTED_SETS, _TESTED_POINTS, _NEIGHBORS = 12, 25, 1024, 8
_FEW_LEVELS, _THICKEST, _FAR_DEVIATIONS = 20, 0.65, 6.0


class Points(NamedTuple):
    """Columns that can be points in space: x, y and z, and then attributes."""

    normals: int | None  # the first of the three columns of a point's normal

    @classmethod
    def of(cls, data: SetCollection) -> "Points | None":
        rows, size = np.concatenate([rows[:100] for rows in data.arrays[:1000]]), len(data.columns)
        if size == 3 or (3 < size <= _MOST_COLUMNS and position_columns(data.columns, rows) == (0, 1, 2)):
            return cls(normal_columns(data.columns, rows))
        return None


def are_surfaces(data: SetCollection) -> bool:
    """Of sets whose columns can be `Points`."""
    if np.median(data.sizes) < LEAST_POINTS:
        return False
    is_named = list(map(standard_name, data.columns[:3])) == list("xyz")
    return data.is_geometry or (is_named and thickness(data.arrays) < _THICKEST)


def thickness(sets: Sequence[np.ndarray]) -> float:
    """How far a point's neighbours spread across their best plane, as a share of what they do in a solid cloud.

    Each set is whitened first, so that correlated columns do not look flat. One with long tails, or with a column
    of a few levels, counts as solid.
    """
    rng, large = np.random.default_rng(0), [rows[:, :3] for rows in sets if len(rows) >= LEAST_POINTS]
    shares = []
    for rows in large[:: -(-len(large) // _TESTED_SETS)]:
        rows = rng.permutation(np.unique(rows, axis=0))[:_TESTED_POINTS]
        whitened = np.linalg.svd(rows - rows.mean(0), full_matrices=False)[0] * np.sqrt(len(rows))
        is_solid = min(len(np.unique(column)) for column in rows.T) <= _FEW_LEVELS
        is_solid = is_solid or np.quantile(np.linalg.norm(whitened, axis=1), 0.995) > _FAR_DEVIATIONS
        shares.append(1 if is_solid else _flatness(whitened) / _flatness(rng.normal(size=rows.shape)))
    return float(np.median(shares))


def _flatness(points: np.ndarray) -> float:
    near = points[KDTree(points).query(points, _NEIGHBORS)[1]]
    spreads = np.linalg.svd(near - near.mean(1, keepdims=True), compute_uv=False)
    return float(np.quantile(spreads[:, 2] / spreads[:, 0], 0.25))
