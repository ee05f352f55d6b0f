"""Tells surfaces in space from other sets of three or more numbers, so that a fit can choose the model for them.

Sets are surfaces if they are large and come from files of geometry, or if their columns are named x, y and z and
their points lie in thin sheets. This file needs no TensorFlow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tfp_setflow.columns.positions import normal_columns, position_columns, standard_name
from tfp_setflow.io.sets import SetCollection

_LEAST_POINTS = 200  # in a set of the median size
_MOST_COLUMNS = 12
_MOST_THICKNESS = 0.65
_TESTED_SETS = 25
_TESTED_POINTS = 1024
_NEIGHBORS = 8
# A column of a few levels, or a long tail, makes neighbours look flat without any surface.
_FEW_LEVELS = 20
_LONG_TAIL_DEVIATIONS = 6.0


class Points(NamedTuple):
    """Says that the columns can be points in space: x, y and z, and then attributes."""

    normals: int | None  # the first of the three columns of a point's normal

    @classmethod
    def of(cls, data: SetCollection) -> "Points | None":
        sample = np.concatenate([rows[:100] for rows in data.arrays[:1000]])
        size = len(data.columns)
        if size == 3 or (3 < size <= _MOST_COLUMNS and position_columns(data.columns, sample) == (0, 1, 2)):
            return cls(normal_columns(data.columns, sample))
        return None


def are_surfaces(data: SetCollection) -> bool:
    """Whether sets whose columns can be `Points` are surfaces."""
    if np.median(data.sizes) < _LEAST_POINTS:
        return False
    if data.is_geometry:
        return True
    names = [standard_name(column) for column in data.columns[:3]]
    return names == ["x", "y", "z"] and thickness(data.arrays) < _MOST_THICKNESS


def thickness(sets: Sequence[np.ndarray]) -> float:
    """How far a point's neighbours spread across their best plane, as a share of what they do in a solid cloud.

    Each set is whitened first, so that correlated columns do not look flat. One with long tails, or with a column
    of a few levels, counts as solid.
    """
    rng = np.random.default_rng(0)
    large = [rows[:, :3] for rows in sets if len(rows) >= _LEAST_POINTS]
    shares = []
    for rows in large[:: math.ceil(len(large) / _TESTED_SETS)]:
        points = rng.permutation(np.unique(rows, axis=0))[:_TESTED_POINTS]
        whitened = np.linalg.svd(points - points.mean(0), full_matrices=False)[0] * np.sqrt(len(points))
        has_few_levels = min(len(np.unique(column)) for column in points.T) <= _FEW_LEVELS
        if has_few_levels or np.quantile(np.linalg.norm(whitened, axis=1), 0.995) > _LONG_TAIL_DEVIATIONS:
            shares.append(1.0)
        else:
            shares.append(_local_thickness(whitened) / _local_thickness(rng.normal(size=points.shape)))
    return float(np.median(shares))


def _local_thickness(points: np.ndarray) -> float:
    """The lower quartile, over the points, of the least spread of their neighbours divided by the greatest."""
    _, nearest = KDTree(points).query(points, _NEIGHBORS)
    neighborhoods = points[nearest]
    spreads = np.linalg.svd(neighborhoods - neighborhoods.mean(1, keepdims=True), compute_uv=False)
    return float(np.quantile(spreads[:, 2] / spreads[:, 0], 0.25))
