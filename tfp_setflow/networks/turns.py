"""The 24 turns of a cube, and how a turn or a reflection acts on a point that has a normal."""

import itertools

import numpy as np
import tensorflow as tf


def _turns_of_a_cube() -> np.ndarray:
    """The signed permutation matrices that are no reflections. The first is the identity."""
    orders = itertools.permutations(range(3))
    flips = itertools.product([1, -1], repeat=3)
    matrices = [np.eye(3)[list(order)] * signs for order, signs in itertools.product(orders, flips)]
    return np.array([matrix for matrix in matrices if np.linalg.det(matrix) > 0])


TURNS = _turns_of_a_cube()


def vector_columns(normals: int | None) -> list[slice]:
    """A point's position comes first. `normals` is the first of its normal's three columns."""
    return [slice(start, start + 3) for start in (0, normals) if start is not None]


def on_points(matrices: np.ndarray, size: int, normals: int | None) -> np.ndarray:
    """[..., 3, 3] as [..., size, size], which leaves colours and other columns as they are."""
    whole = np.tile(np.eye(size), (*matrices.shape[:-2], 1, 1))
    for vector in vector_columns(normals):
        whole[..., vector, vector] = matrices
    return whole


def turned(points: tf.Tensor, matrices: tf.Tensor, normals: int | None) -> tf.Tensor:
    """`points @ on_points(matrices)`, for [..., D] and [..., 3, 3]. It is elementwise, so no product is rounded."""
    columns = tf.unstack(points, axis=-1)
    for vector in vector_columns(normals):
        product = sum(column[..., None] * matrices[..., axis, :] for axis, column in enumerate(columns[vector]))
        columns[vector] = tf.unstack(product, 3, -1)
    return tf.stack(columns, -1)


def with_unit_normals(points: tf.Tensor, normals: int | None) -> tf.Tensor:
    if normals is None:
        return points
    unit_normals = tf.math.l2_normalize(points[..., normals : normals + 3], -1)
    return tf.concat([points[..., :normals], unit_normals, points[..., normals + 3 :]], -1)
