"""A local estimate of the target from the nearest training rows, by a Gaussian process on those rows alone.

That method is called local kriging. At a distance r the covariance is

    s (1 + exp(-r^2p) + noise if r is 0)

and a `kernel` is the vector of logit p, log noise and log s. `fit_neighbors` learns the kernel and a scale for each
coordinate, under which neighbours predict the target best. The layer `Neighbors` keeps the training rows, so a model
has one only with `neighbors=True`.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import Network, Parameter

NEIGHBORS = 32
LOCAL_FEATURES = 4  # that neighbours or trees give a row: three signs of the estimate's error, and the estimate
_RANK_PIECES = 32  # of the piecewise linear map from a number to its rank
_LATTICE = 2.0**14  # steps in a unit of distance
_LEAST_VARIANCE = 1e-7
_BLOCK_ROWS = 256

_TRIED_ROWS = 700  # on which the kernel and the scales are learned
_TRIED_NEIGHBORS = 24
_ROUNDS = 3
_ITERATIONS = 7  # of L-BFGS in a round
_DEGREES_OF_FREEDOM = 4.0
_FIRST_KERNEL = [1.0, -4.0, 0.0]
_KERNEL_LIMITS = [(-2, 6), (-14, 3), (-8, 8)]
_FIRST_LOG_SCALE = -1.3
_LOG_SCALE_LIMITS = (-7, 3)
_NEEDED_ERROR_RATIOS = np.geomspace(1.1, 0.92, _ROUNDS)  # the share of a rival's error to get below, in each round


class Estimate(NamedTuple):
    mean: tf.Tensor
    variance: tf.Tensor
    roughness: tf.Tensor  # how much the neighbours disagree, as a factor on the kernel's variance


class Neighbors(Network):
    """`rows` known rows of `size` numbers, with a value each. All of it is float64, and none is trained by gradients.

    A row's point has two coordinates for each number: its standard score and its rank, each with a learned scale.
    """

    def __init__(self, rows: int, size: int) -> None:
        super().__init__("float64")
        self.rows = Parameter(np.zeros((rows, size)), "float64", trainable=False)
        self.values = Parameter(np.zeros(rows), "float64", trainable=False)
        # The start, the span and the rise of each piece of the map to ranks.
        self.ranks = Parameter(np.zeros((3, size, _RANK_PIECES)), "float64", trainable=False)
        self.axes = Parameter(np.zeros((2, 2 * size)), "float64", trainable=False)  # each coordinate's centre and scale
        self.kernel = Parameter(np.zeros(3), "float64", trainable=False)

    def adapt(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Keeps the rows, which may have gaps, and gives every coordinate a deviation of 1."""
        self.rows.assign(rows)
        self.values.assign(values)
        self.ranks.assign(np.stack([_rank_pieces(column) for column in rows.T], 1))
        coordinates = self._coordinates(tf.constant(rows)).numpy()
        self.axes.assign(np.stack([np.nanmean(coordinates, 0), 1 / np.nanstd(coordinates, 0)]))

    def points_of(self, rows: tf.Tensor) -> tf.Tensor:
        """A gap counts as the centre."""
        center, scale = tf.unstack(self.axes(tf.float64))
        points = (self._coordinates(rows) - center) * scale
        return tf.where(tf.math.is_nan(points), np.float64(0), points)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        """[rows, LOCAL_FEATURES], of which the last is the estimate."""
        known = self.points_of(self.rows(tf.float64))
        return _local_features(self.points_of(rows), known, self.values(tf.float64), self.kernel(tf.float64))

    def _coordinates(self, rows: tf.Tensor) -> tf.Tensor:
        starts, spans, rises = tf.unstack(self.ranks(tf.float64))
        ranks = tf.reduce_sum(rises * tf.clip_by_value((rows[..., None] - starts) / spans, 0, 1), -1)
        return tf.concat([rows, tf.where(tf.math.is_nan(rows), rows, ranks)], 1)


def _rank_pieces(column: np.ndarray) -> np.ndarray:
    """[3, pieces]: their starts, spans and rises. Ties leave some pieces unused, which then do not rise."""
    ordered = np.sort(column[~np.isnan(column)])
    knots = np.unique(np.quantile(ordered, np.linspace(0, 1, _RANK_PIECES + 1), method="nearest"))
    doubled_ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
    pieces = np.tile([[0.0], [1.0], [0.0]], _RANK_PIECES)
    pieces[:, : len(knots) - 1] = [knots[:-1], np.diff(knots), np.diff(doubled_ranks)]
    return pieces


def nearest(points: tf.Tensor, known: tf.Tensor, count: int) -> tf.Tensor:
    """Indices [rows, count]. On a lattice the products are exact, so ties fall alike in every batch and machine."""
    points = tf.round(points * _LATTICE)
    known = tf.round(known * _LATTICE)
    closeness = tf.matmul(2 * points, known, transpose_b=True) - tf.reduce_sum(tf.square(known), 1)
    return tf.math.top_k(closeness, count).indices


def krige(offsets: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> Estimate:
    """The Gaussian process's prediction for each row, from neighbours at `offsets` [rows, k, D] with `values`."""
    points = tf.pad(offsets, [[0, 0], [1, 0], [0, 0]])  # The row itself comes first.
    squares = tf.reduce_sum(tf.square(points), -1)
    products = tf.matmul(points, points, adjoint_b=True)
    squared_distances = tf.maximum(squares[:, :, None] + squares[:, None] - 2 * products, 1e-9)
    noise = (tf.exp(kernel[1]) + 1e-8) * tf.eye(tf.shape(points)[1], dtype=points.dtype)
    covariance = 1 + tf.exp(-tf.exp(tf.sigmoid(kernel[0]) * tf.math.log(squared_distances))) + noise

    right_sides = tf.stack([covariance[:, 1:, 0], values], -1)
    solved = tf.stop_gradient(tf.linalg.solve(covariance[:, 1:, 1:], right_sides))
    weights, coefficients = tf.unstack(solved, 2, -1)
    # These two forms are stationary in the solution, so their gradients are right without that of the solver.
    contrast = tf.concat([-tf.ones_like(weights[:, :1]), weights], 1)
    errors = tf.reduce_sum(covariance * contrast[:, None], -1)
    mean = tf.reduce_sum(weights * values - coefficients * errors[:, 1:], 1)
    variance = tf.exp(kernel[2]) * tf.reduce_sum(contrast * errors, 1)
    return Estimate(mean, tf.maximum(variance, 0) + _LEAST_VARIANCE, tf.reduce_mean(coefficients * values, 1))


def _local_features(points: tf.Tensor, known: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    def of_block(block: tf.Tensor) -> list[tf.Tensor]:
        chosen = nearest(block, known, NEIGHBORS)
        near_values = tf.gather(values, chosen)
        estimate = krige(tf.gather(known, chosen) - block[:, None], near_values, kernel)
        surprise_of_nearest = tf.asinh((near_values[:, 0] - estimate.mean) * tf.math.rsqrt(estimate.variance))
        log_roughness = tf.math.log(tf.abs(estimate.roughness) + 1e-6)
        log_error = tf.math.log(estimate.variance) / 2
        return [tf.stack([surprise_of_nearest, log_roughness, log_error, estimate.mean], 1)]

    return in_blocks(of_block, [points], 0, _BLOCK_ROWS)[0]


def fit_neighbors(
    rows: np.ndarray, values: np.ndarray, parts: np.ndarray, rival_error: float, rng: np.random.Generator
) -> tuple[Neighbors, np.ndarray] | None:
    """The neighbours, and each row's local features from the rows of other `parts`.

    It is None unless their mean absolute error is clearly below the `rival_error`.
    """
    neighbors = Neighbors(*rows.shape)
    neighbors.adapt(rows, values)
    unscaled = neighbors.points_of(tf.constant(rows)).numpy()
    tried = rng.permutation(len(rows))[:_TRIED_ROWS]
    settings = np.append(_FIRST_KERNEL, np.full(unscaled.shape[1], _FIRST_LOG_SCALE))
    for needed_ratio in _NEEDED_ERROR_RATIOS:  # The neighbours are chosen again as the scales change.
        chosen = _nearest_in_other_parts(unscaled * np.exp(settings[3:]), parts, tried)
        offsets = unscaled[chosen] - unscaled[tried, None]
        settings, error = _improved(settings, offsets, values[chosen], values[tried])
        if not error < needed_ratio * rival_error:
            return None

    kernel = settings[:3]
    scales = np.exp(settings[3:])
    neighbors.kernel.assign(kernel)
    neighbors.axes.assign(neighbors.axes(tf.float64) * np.stack([np.ones_like(scales), scales]))
    points = unscaled * scales
    out_of_part = np.zeros((len(rows), LOCAL_FEATURES))
    for part in np.unique(parts):
        is_held = parts == part
        arguments = (points[is_held], points[~is_held], values[~is_held], kernel)
        out_of_part[is_held] = _local_features(*map(tf.constant, arguments))
    return neighbors, out_of_part


def _nearest_in_other_parts(points: np.ndarray, parts: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """The indices [tried, k] of the neighbours of the `tried` rows."""
    chosen = np.zeros((len(tried), _TRIED_NEIGHBORS), int)
    for part in np.unique(parts[tried]):
        others = np.flatnonzero(parts != part)
        is_in_part = parts[tried] == part
        chosen[is_in_part] = others[nearest(points[tried[is_in_part]], points[others], _TRIED_NEIGHBORS)]
    return chosen


def _improved(
    settings: np.ndarray, offsets: np.ndarray, values: np.ndarray, truths: np.ndarray
) -> tuple[np.ndarray, float]:
    """Better `settings`, which are the kernel and then the log-scales; and the mean absolute error under those."""

    def loss_and_gradient(candidate: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient, _ = _loss(candidate, offsets, values, truths)
        return loss.numpy(), gradient.numpy()

    best = scipy.optimize.minimize(
        loss_and_gradient,
        settings,
        method="L-BFGS-B",
        jac=True,
        bounds=_KERNEL_LIMITS + [_LOG_SCALE_LIMITS] * offsets.shape[-1],
        options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS},
    ).x
    _, _, error = _loss(best, offsets, values, truths)
    return best, float(error)


@tf.function(input_signature=[tf.TensorSpec([None] * rank, tf.float64) for rank in (1, 3, 2, 1)], autograph=False)
def _loss(settings: tf.Tensor, offsets: tf.Tensor, values: tf.Tensor, truths: tf.Tensor) -> list[tf.Tensor]:
    """Minus the log-likelihood of errors with Student's tails, its gradient, and the mean absolute error."""
    with tf.GradientTape() as tape:
        tape.watch(settings)
        mean, variance, _ = krige(offsets * tf.exp(settings[3:]), values, settings[:3])
        squared_errors = tf.square(truths - mean) / (_DEGREES_OF_FREEDOM * variance)
        surprise = (_DEGREES_OF_FREEDOM + 1) * tf.math.log1p(squared_errors)
        loss = tf.reduce_mean(tf.math.log(variance) + surprise) / 2
    return [loss, tape.gradient(loss, settings), tf.reduce_mean(tf.abs(truths - mean))]
