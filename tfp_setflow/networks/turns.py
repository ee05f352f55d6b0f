"""The 24 turns of a cube, and how a turn or a reflection acts on a point that has a normal."""

import itertools

import numpy as np
import tensorflow as tf

_SIGNED = (
    np.eye(3)[list(order)] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product([1, -1], repeat=3)
)
TURNS = np.array([matrix for matrix in _SIGNED if np.linalg.det(matrix) > 0])  # The first is the identity.


def vector_columns(normals: int | None) -> list[slice]:
    """A point's position comes first. `normals` is the first of its normal's three columns."""
    return [slice(start, start + 3) for start in (0, normals) if start is not None]


def on_points(matrices: np.ndarray, size: int, normals: int | None) -> np.ndarray:
    """[..., 3, 3] as [..., size, size], which leaves colours and other columns as they are."""
    whole = np.tile(np.eye(size), (*matrices.shape[:-2], 1, 1))
    for own in vector_columns(normals):
        whole[..., own, own] = matrices
    return whole


def turned(points: tf.Tensor, matrices: tf.Tensor, normals: int | None) -> tf.Tensor:
    """`points @ on_points(matrices)`, for [..., D] and [..., 3, 3]. It is elementwise, so no product is rounded."""
    columns = tf.unstack(points, axis=-1)
    for own in vector_columns(normals):
        vector = sum(column[..., None] * matrices[..., axis, :] for axis, column in enumerate(columns[own]))
        columns[own] = tf.unstack(vector, 3, -1)
    return tf.stack(columns, -1)


def with_unit_normals(points: tf.Tensor, normals: int | None) -> tf.Tensor:
    for own in vector_columns(normals)[1:]:
        points = tf.concat(
            [points[..., : own.start], tf.math.l2_normalize(points[..., own], -1), points[..., own.stop :]], -1
        )
    return points
