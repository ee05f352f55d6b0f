"""Weighted Gaussians in a few dimensions.

A symmetric D x D matrix is packed as its lower triangle, row by row. The algebra is unrolled over D, since
TensorFlow's batched factorisations spend microseconds on each tiny matrix and a step has thousands.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_JITTER = 1e-5  # relative to the diagonal: enough for a Cholesky factor to exist in float32


class Gaussians(NamedTuple):
    """m components for each set. Component j turns y into standard normal residuals W_j y - b_j."""

    log_weight: tf.Tensor  # [sets, m], not normalised
    whitening: tf.Tensor  # [sets, m, D, D]: W, lower triangular
    offset: tf.Tensor  # [sets, m, D]: b

    @classmethod
    def from_moments(cls, log_weight: tf.Tensor, mean: tf.Tensor, covariance: tf.Tensor) -> "Gaussians":
        matrix = whitening(covariance, mean.shape[-1])
        return cls(log_weight, matrix, tf.reduce_sum(matrix * mean[..., None, :], -1))

    def extended(self, mean: tf.Tensor, variance: tf.Tensor) -> "Gaussians":
        """With more coordinates [sets, m, count], which are independent within a component."""
        count = mean.shape[-1]
        if not count:
            return self
        size = self.offset.shape[-1]
        inverse_deviation = tf.math.rsqrt(variance)
        matrix = tf.pad(self.whitening, [[0, 0], [0, 0], [0, count], [0, count]])
        matrix += tf.linalg.diag(tf.pad(inverse_deviation, [[0, 0], [0, 0], [size, 0]]))
        return Gaussians(self.log_weight, matrix, tf.concat([self.offset, inverse_deviation * mean], -1))

    def join(self, *others: "Gaussians") -> "Gaussians":
        return Gaussians(*(tf.concat(parts, 1) for parts in zip(self, *others, strict=True)))

    def along(self, directions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each component's mean and deviation [sets, m, count] along [sets, count, d] in its first d coordinates."""
        solved = self._solve(directions)
        mean = sum(column * self.offset[..., i, None] for i, column in solved.items())
        variance = sum(tf.square(column) for column in solved.values())
        return mean, tf.sqrt(variance)

    def blurred(self, variance: tf.Tensor) -> "Gaussians":
        """With normal noise added to the first three coordinates, of which the rest must be independent."""
        axes = tf.eye(3, batch_shape=[1], dtype=self.offset.dtype)
        mean, _ = self.along(axes)
        covariance = sum(outer(column) for column in self._solve(axes).values())
        identity = tf.reduce_sum(outer(axes[0]), 0)  # packed
        of_positions = Gaussians.from_moments(self.log_weight, mean, covariance + variance * identity)
        inverse_deviation = tf.linalg.diag_part(self.whitening)[..., 3:]
        return of_positions.extended(self.offset[..., 3:] / inverse_deviation, inverse_deviation**-2)

    def _solve(self, directions: tf.Tensor) -> dict[int, tf.Tensor]:
        """The columns of the directions times the inverse of W."""
        solved: dict[int, tf.Tensor] = {}
        for i in reversed(range(directions.shape[-1])):
            later = sum(column * self.whitening[..., k, i, None] for k, column in solved.items())
            solved[i] = (directions[:, None, :, i] - later) / self.whitening[..., i, i, None]
        return solved


def lower_triangle(size: int) -> list[tuple[int, int]]:
    """The row and column of each entry of a packed matrix."""
    return [(i, j) for i in range(size) for j in range(i + 1)]


def outer(vectors: tf.Tensor) -> tf.Tensor:
    """v v^T, packed: [..., D] to [..., D (D + 1) / 2]."""
    columns = tf.unstack(vectors, axis=-1)
    return tf.stack([columns[i] * columns[j] for i, j in lower_triangle(len(columns))], -1)


def congruence(matrix: np.ndarray) -> np.ndarray:
    """The linear map that takes a packed C to the packed matrix^T C matrix, by a product from the right."""
    i, j = np.tril_indices(len(matrix))
    return matrix[i][:, i] * matrix[j][:, j] + (i != j)[:, None] * matrix[j][:, i] * matrix[i][:, j]


def whitening(covariance: tf.Tensor, size: int) -> tf.Tensor:
    """The inverse of a packed covariance's Cholesky factor: [..., D, D]."""
    entries = dict(zip(lower_triangle(size), tf.unstack(covariance, axis=-1), strict=True))
    factor: dict[tuple[int, int], tf.Tensor] = {}
    inverse: dict[tuple[int, int], tf.Tensor] = {}
    for i in range(size):
        for j in range(i):
            factor[i, j] = (entries[i, j] - sum(factor[i, k] * factor[j, k] for k in range(j))) * inverse[j, j]
        pivot = entries[i, i] - sum(tf.square(factor[i, k]) for k in range(i))
        inverse[i, i] = tf.math.rsqrt(tf.nn.relu(pivot) + _JITTER * entries[i, i])
        for j in range(i):
            inverse[i, j] = -inverse[i, i] * sum(factor[i, k] * inverse[k, j] for k in range(j, i))
    zero = tf.zeros_like(inverse[0, 0])
    rows = [[inverse.get((i, j), zero) for j in range(size)] for i in range(size)]
    return tf.stack([tf.stack(row, -1) for row in rows], -2)
