"""Predicts a value from those of the nearest known rows, by a Gaussian process on these rows alone (local kriging)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import Network, Parameter

NEIGHBORS, KNOTS, OUTPUTS = 32, 32, 4
_BLOCK_ROWS, _LATTICE, _LEAST_VARIANCE = 256, 2.0**14, 1e-7


class Estimate(NamedTuple):
    mean: tf.Tensor
    variance: tf.Tensor
    roughness: tf.Tensor  # how much the neighbours disagree, as a factor on the kernel's variance


def krige(offsets: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> Estimate:
    """From neighbours at `offsets` [rows, k, D] with `values` [rows, k].

    The covariance at a distance r is s (1 + exp(-r^2p) + noise if r is 0). `kernel` is logit p, log noise and log s.
    """
    points = tf.pad(offsets, [[0, 0], [1, 0], [0, 0]])
    squares = tf.reduce_sum(tf.square(points), -1)
    distances = tf.maximum(squares[:, :, None] + squares[:, None] - 2 * tf.matmul(points, points, adjoint_b=True), 1e-9)
    noise = (tf.exp(kernel[1]) + 1e-8) * tf.eye(tf.shape(points)[1], dtype=points.dtype)
    covariance = 1 + tf.exp(-tf.exp(tf.sigmoid(kernel[0]) * tf.math.log(distances))) + noise
    sides = tf.stack([covariance[:, 1:, 0], values], -1)
    weights, pulls = tf.unstack(tf.stop_gradient(tf.linalg.solve(covariance[:, 1:, 1:], sides)), 2, -1)
    # These two forms are stationary in the solution, so their gradients are right without that of the solver.
    contrast = tf.concat([-tf.ones_like(weights[:, :1]), weights], 1)
    errors = tf.reduce_sum(covariance * contrast[:, None], -1)
    mean = tf.reduce_sum(weights * values - pulls * errors[:, 1:], 1)
    variance = tf.exp(kernel[2]) * tf.reduce_sum(contrast * errors, 1)
    return Estimate(mean, tf.maximum(variance, 0) + _LEAST_VARIANCE, tf.reduce_mean(pulls * values, 1))


def nearest(points: tf.Tensor, known: tf.Tensor, count: int) -> tf.Tensor:
    """Indices [rows, count]. On a lattice the products are exact, so ties fall alike in every batch and machine."""
    points, known = tf.round(points * _LATTICE), tf.round(known * _LATTICE)
    closeness = tf.matmul(2 * points, known, transpose_b=True) - tf.reduce_sum(tf.square(known), 1)
    return tf.math.top_k(closeness, count).indices


class Neighbors(Network):
    """`rows` known rows of `size` numbers, with a value each. All of it is float64, and none is trained by the loop.

    A row's place has two coordinates for each number: its standard score and its rank, each with a learned scale.
    """

    def __init__(self, rows: int, size: int) -> None:
        super().__init__("float64")
        shapes = (rows, size), (rows,), (3, size, KNOTS), (2, 2 * size), (3,)
        self.rows, self.values, self.ranks, self.axes, self.kernel = (
            Parameter(np.zeros(shape), "float64", trainable=False) for shape in shapes
        )

    def adapt(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Keeps the rows, which may have gaps, and gives every coordinate a deviation of 1."""
        ranks = np.ones(self.ranks.weight.shape) * np.reshape([0, 1, 0], (3, 1, 1))  # starts, spans and rises
        for at, column in enumerate(np.sort(each[~np.isnan(each)]) for each in rows.T):
            knots = np.unique(np.quantile(column, np.linspace(0, 1, KNOTS + 1), method="nearest"))
            middles = np.searchsorted(column, knots) + np.searchsorted(column, knots, "right")
            ranks[:, at, : len(knots) - 1] = knots[:-1], np.diff(knots), np.diff(middles)
        for parameter, value in ((self.rows, rows), (self.values, values), (self.ranks, ranks)):
            parameter.assign(value)
        coordinates = self._coordinates(tf.constant(rows)).numpy()
        self.axes.assign(np.stack([np.nanmean(coordinates, 0), 1 / np.nanstd(coordinates, 0)]))

    def place(self, rows: tf.Tensor) -> tf.Tensor:
        center, scale = tf.unstack(self.axes(tf.float64))
        moved = (self._coordinates(rows) - center) * scale
        return tf.where(tf.math.is_nan(moved), np.float64(0), moved)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        return hints_at(
            self.place(rows), self.place(self.rows(tf.float64)), self.values(tf.float64), self.kernel(tf.float64)
        )

    def _coordinates(self, rows: tf.Tensor) -> tf.Tensor:
        starts, spans, rises = tf.unstack(self.ranks(tf.float64))
        ranks = tf.reduce_sum(rises * tf.clip_by_value((rows[..., None] - starts) / spans, 0, 1), -1)
        return tf.concat([rows, tf.where(tf.math.is_nan(rows), rows, ranks)], 1)


def hints_at(points: tf.Tensor, known: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """[rows, OUTPUTS]: how odd the nearest value is, the roughness, the log error and, last, the estimate."""

    def of_block(block: tf.Tensor) -> list[tf.Tensor]:
        chosen = nearest(block, known, NEIGHBORS)
        near = tf.gather(values, chosen)
        mean, variance, roughness = krige(tf.gather(known, chosen) - block[:, None], near, kernel)
        surprise = tf.asinh((near[:, 0] - mean) * tf.math.rsqrt(variance))
        return [tf.stack([surprise, tf.math.log(tf.abs(roughness) + 1e-6), tf.math.log(variance) / 2, mean], 1)]

    return in_blocks(of_block, [points], 0, _BLOCK_ROWS)[0]
