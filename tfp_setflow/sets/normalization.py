"""Normalises each set before a model sees it, by taking out its position and perhaps its size and its rotation.

This is the `normalize` argument of `SetFlow`. A `Normalization` is the rule, and a `Frame` is the centre, the scale
and the rotation that the rule finds for one set. They depend on that set alone, and on no training.

In a shape's standard pose, the first axis is across its mirror plane, or along its thinnest direction if it has none.
The other two axes are turned until the points' coordinates have the least entropy, which lays flat faces and
straight legs along them.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import is_compiling
from tfp_setflow.networks.mirror import nearest
from tfp_setflow.networks.turns import on_points, turned

_POSE_POINTS = 1024  # A pose is found from at most this many points.
# The search for a mirror plane screens many directions on a few points, and refines the best on more.
_SCREENED_DIRECTIONS = 120
_SCREENING_POINTS = 48
_REFINED_PLANES = 3
_REFINING_POINTS = 256
_REFINING_ROUNDS = 16
# A plane is a mirror if images lie hardly farther from the points than the points' own neighbours do.
_MOST_MIRROR_MISFIT = 0.8  # in the mean logarithm of squared distances
# The turn within the plane is searched on ever finer grids.
_ANGLE_GRIDS = (np.arange(0, 90, 3.0), np.arange(-2.5, 3, 0.5), np.arange(-0.4, 0.5, 0.1))  # in degrees


class Frame(NamedTuple):
    """The affine map (rows - center) / scale @ turn, from a set's own coordinates to normalised ones."""

    center: np.ndarray  # [D]
    scale: np.ndarray  # [D]
    turn: np.ndarray | None = None  # [D, D], orthogonal

    def transform(self, rows: np.ndarray) -> np.ndarray:
        rows = (rows - self.center) / self.scale
        return rows if self.turn is None else rows @ self.turn

    def inverse_transform(self, rows: np.ndarray) -> np.ndarray:
        if self.turn is not None:
            rows = rows @ self.turn.T
        return self.center + self.scale * rows


@dataclasses.dataclass(frozen=True)
class Normalization:
    """How a model normalises each set.

    Attributes:
        how: With "center" a set's positions get the mean 0. With "scale" their mean squared distance from there also
            becomes 1. With "pose" they are also turned to their standard pose, and must be the first three columns.
        position_columns: The columns that are positions. By default all are.
        normals: The first of three columns that turn with the positions.
    """

    how: str | None = None
    position_columns: tuple[int, ...] | None = None
    normals: int | None = None

    @property
    def scales(self) -> bool:
        return self.how in ("scale", "pose")

    def moves(self, size: int) -> np.ndarray:
        """Whether each of `size` columns is centred."""
        if not self.how:
            return np.zeros(size, bool)
        return np.isin(range(size), self.position_columns or range(size))

    def of(self, rows: np.ndarray) -> Frame:
        """The frame of one set. A set whose positions are all equal keeps its scale."""
        is_position = self.moves(rows.shape[1])
        center = rows.mean(0) * is_position
        radius = 1.0
        if self.scales and np.ptp(rows[:, is_position], axis=0).any():
            squared_distances = np.square(rows - center)[:, is_position].sum(1)
            radius = np.sqrt(squared_distances.mean())
        frame = Frame(center, np.where(is_position, radius, 1.0))
        if self.how != "pose":
            return frame
        rotation = standard_rotation(frame.transform(rows)[:, :3]).numpy()
        return frame._replace(turn=on_points(rotation, rows.shape[1], self.normals))

    def apply(self, sets: tf.RaggedTensor) -> tf.RaggedTensor:
        """Puts every set in its own frame. This also works in a graph."""
        if self.how is None:
            return sets
        owners = sets.value_rowids()
        rows, scales = self.centered(sets)
        rows /= tf.gather(scales, owners)
        if self.how != "pose":
            return sets.with_values(rows)

        @tf.autograph.experimental.do_not_convert
        def rotation_of(span: tf.Tensor) -> tf.Tensor:
            return standard_rotation(rows[span[0] : span[1], :3])

        spans = tf.stack([sets.row_starts(), sets.row_limits()], -1)
        rotations = tf.map_fn(rotation_of, spans, fn_output_signature=tf.TensorSpec([3, 3], tf.float64))
        return sets.with_values(turned(rows, tf.gather(rotations, owners), self.normals))

    def apply_to_padded(self, values: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """`apply`, for sets [sets, n, D] with zeros as padding. XLA compiles all of it but the search for a pose."""
        if self.how is None:
            return values
        if self.how == "pose":
            if is_compiling():
                raise ValueError("XLA cannot compile normalize='pose': use a tf.function without jit_compile")
            posed = self.apply(tf.RaggedTensor.from_tensor(values, sizes))
            return tf.ensure_shape(posed.to_tensor(shape=tf.shape(values)), values.shape)
        count = tf.shape(values)[0]
        is_present = tf.sequence_mask(sizes, tf.shape(values)[1])
        owners = tf.reshape(tf.where(is_present, tf.range(count)[:, None], count), [-1])  # Padding is one more set.
        rows, scales = self._centered(tf.reshape(values, [-1, values.shape[-1]]), owners, count + 1)
        return tf.ensure_shape(tf.reshape(rows / tf.gather(scales, owners), tf.shape(values)), values.shape)

    def centered(self, sets: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rows less their frames' centres, and each frame's scale [sets, D]."""
        return self._centered(sets.values, sets.value_rowids(), sets.nrows())

    def _centered(self, rows: tf.Tensor, owners: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_position = self.moves(rows.shape[-1])
        centers = tf.math.unsorted_segment_mean(rows, owners, count)
        offsets = tf.where(is_position, rows - tf.gather(centers, owners), 0)
        scales = tf.ones_like(centers)
        if self.scales:
            greatest = tf.math.unsorted_segment_max(offsets, owners, count)
            least = tf.math.unsorted_segment_min(offsets, owners, count)
            is_spread = tf.reduce_any(greatest > least, -1, keepdims=True)
            squares = tf.math.unsorted_segment_mean(tf.reduce_sum(tf.square(offsets), -1), owners, count)
            scales = tf.sqrt(tf.where(is_spread & is_position, squares[:, None], scales))
        return tf.where(is_position, offsets, rows), scales


@tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64)], autograph=False)
def standard_rotation(points: tf.Tensor) -> tf.Tensor:
    """`points @ rotation` is the same for every pose of the centred `points` [n, 3], in any order."""
    squared_radii = tf.reduce_sum(tf.square(points), -1)
    points = tf.math.divide_no_nan(points, tf.sqrt(tf.reduce_mean(squared_radii)))
    principal = _completed_rotation(points, _principal_axes(points)[:, 1:])
    # Sorting by the radius makes the subset independent of the pose and of the order.
    points = _evenly_spaced(tf.gather(points, tf.argsort(squared_radii)), _POSE_POINTS) @ principal

    normal = _mirror_normal(points)
    _, eigenvectors = tf.linalg.eigh(-normal[:, None] * normal)
    plane = eigenvectors[:, 1:]  # [3, 2], perpendicular to the normal
    plane @= _principal_axes(points @ plane)
    for angles in map(np.radians, _ANGLE_GRIDS):
        turns = tf.constant(np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T)
        entropies = _entropy(tf.einsum("nd,ade->aen", points @ plane, turns))
        plane @= turns[tf.argmin(entropies)]
    spreads = tf.reduce_sum(tf.square(points @ plane), 0)
    plane = tf.gather(plane, tf.argsort(spreads), axis=1)
    return principal @ _completed_rotation(points, plane)


def _principal_axes(points: tf.Tensor) -> tf.Tensor:
    """The axes are columns, and the thinnest comes first."""
    return tf.linalg.eigh(tf.matmul(points, points, transpose_a=True))[1]


def _completed_rotation(points: tf.Tensor, plane: tf.Tensor) -> tf.Tensor:
    """A rotation whose last two axes are those of the `plane`, each pointing toward the points' longer tail."""
    skews = tf.reduce_sum((points @ plane) ** 3, 0)
    plane = tf.where(skews < 0, -plane, plane)
    return tf.concat([tf.linalg.cross(plane[:, 0], plane[:, 1])[:, None], plane], 1)


def _evenly_spaced(points: tf.Tensor, most: int) -> tf.Tensor:
    length = tf.shape(points, tf.int64)[0]
    count = tf.minimum(length, most)
    return tf.gather(points, (2 * tf.range(count) + 1) * length // (2 * count))


def _entropy(coordinates: tf.Tensor) -> tf.Tensor:
    """For each angle of [angles, 2, n], an estimate from the gaps between sorted values, up to a constant."""
    ordered = tf.sort(coordinates)
    lag = tf.shape(coordinates)[-1] // 50 + 1
    return tf.reduce_sum(tf.math.log(ordered[..., lag:] - ordered[..., :-lag] + 1e-3), [1, 2])


def _mirror_normal(points: tf.Tensor) -> tf.Tensor:
    """The normal of the plane in which the points are symmetric, or the first axis if there is none."""
    directions = tf.constant(np.vstack([np.eye(3), _fibonacci_hemisphere(_SCREENED_DIRECTIONS)]))
    _, squares = _nearest_points(points, _reflected(_evenly_spaced(points, _SCREENING_POINTS), directions, 0.0))
    best = tf.math.top_k(-tf.reduce_mean(tf.math.log(squares), -1), _REFINED_PLANES)

    probes = _evenly_spaced(points, _REFINING_POINTS)
    start = (tf.gather(directions, best.indices), tf.zeros([_REFINED_PLANES, 1, 3], tf.float64), best.values)

    def refine(normals: tf.Tensor, origins: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The planes that best reflect the probes onto their present partners, of which far ones count less."""
        partners, squares = _nearest_points(points, _reflected(probes, normals, origins))
        weights = tf.nn.softmax(-tf.math.log(squares + 0.01))[..., None]
        origins = tf.reduce_sum(weights * (probes + partners) / 2, 1, keepdims=True)
        products = tf.matmul(weights * (probes - origins), partners - origins, transpose_a=True)
        normals = tf.linalg.eigh(products + tf.linalg.matrix_transpose(products))[1][..., 0]
        refined = (normals, origins, tf.reduce_mean(tf.math.log(squares), -1))
        return tuple(tf.ensure_shape(new, old.shape) for new, old in zip(refined, start, strict=True))

    normals, _, misfits = tf.while_loop(lambda *_: True, refine, start, maximum_iterations=_REFINING_ROUNDS)
    _, to_neighbors = _nearest_points(points, probes[None], rank=tf.minimum(2, tf.shape(points)[0]))
    is_symmetric = tf.reduce_min(misfits) < tf.reduce_mean(tf.math.log(to_neighbors)) + _MOST_MIRROR_MISFIT
    return tf.where(is_symmetric, normals[tf.argmin(misfits)], directions[0])


def _fibonacci_hemisphere(count: int) -> np.ndarray:
    """[count, 3] unit vectors, spread evenly over half of the sphere."""
    height = (np.arange(count) + 0.5) / count
    azimuth = np.arange(count) * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])


def _reflected(points: tf.Tensor, normals: tf.Tensor, origins: tf.Tensor | float) -> tf.Tensor:
    """[planes, n, 3]: the points' images in each plane."""
    heights = tf.reduce_sum((points - origins) * normals[:, None], -1, keepdims=True)
    return points - 2 * heights * normals[:, None]


def _nearest_points(points: tf.Tensor, queries: tf.Tensor, rank: tf.Tensor | int = 1) -> tuple[tf.Tensor, tf.Tensor]:
    """The `rank`-th nearest point to each query [planes, n, 3], and the squared distance, kept away from 0."""
    flat_queries = tf.cast(tf.reshape(queries, [1, -1, 3]), tf.float32)
    is_candidate = tf.ones_like(points[:, 0], tf.bool)
    indices = nearest(flat_queries, tf.cast(points[None], tf.float32), is_candidate, rank)[0, :, -1]
    partners = tf.reshape(tf.gather(points, indices), tf.shape(queries))
    return partners, tf.reduce_sum(tf.square(partners - queries), -1) + 1e-4
