"""A mixture of Gaussians as a triangular map, and its density. `NeighborMixture` moves entities by it.

    x_d = Phi^-1(F(y_d | y_1, ..., y_d-1))

F is the mixture's distribution function of one coordinate given the earlier ones (Rosenblatt's transform). It is that
of a mixture of normals on the line, whose weights are each component's posterior given the earlier coordinates.
"""

import math

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.normal_mixture import NormalMixture, clip_to_safe_range, logsumexp
from tfp_setflow.networks.gaussians import Gaussians, outer

_GROUP_SIZE = 32  # A draw picks a group of components and then a member, since TensorFlow's running sums are slow.


def _conditional(gaussians: Gaussians, log_weight: tf.Tensor, earlier: tf.Tensor) -> NormalMixture:
    """The law of the coordinate that follows `earlier` [sets, rows, d], given the components' weights so far."""
    axis = earlier.shape[-1]
    coefficients = gaussians.whitening[:, None, :, axis]  # [sets, 1, m, D]
    intercept = -gaussians.offset[:, None, :, axis]
    if axis:
        intercept += sum(earlier[..., k, None] * coefficients[..., k] for k in range(axis))
    return NormalMixture(tf.nn.log_softmax(log_weight), coefficients[..., axis], intercept)


def _first_marginal(gaussians: Gaussians, values: tf.Tensor) -> NormalMixture:
    nothing_earlier = values[..., None][..., :0]
    return _conditional(gaussians, gaussians.log_weight[:, None], nothing_earlier)


def move_first(forward: bool, gaussians: Gaussians, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps the first coordinate [sets, rows] by its marginal distribution function."""
    marginal = _first_marginal(gaussians, values)
    return marginal.to_data(values) if forward else marginal.to_noise(values)


def move_rest(forward: bool, gaussians: Gaussians, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps each later coordinate of `rows` by its distribution function given the earlier ones.

    The first coordinate is data on both sides, and stays. Log-determinants are [sets, rows].
    """
    first, *rest = tf.unstack(rows, axis=-1)
    data = [clip_to_safe_range(first)]
    moved = [first]
    total_log_det = tf.zeros_like(first)
    law = _first_marginal(gaussians, first)
    for values in rest:
        law = _conditional(gaussians, law.log_terms(data[-1]), tf.stack(data, -1))
        result, log_det = law.to_data(values) if forward else law.to_noise(values)
        data.append(clip_to_safe_range(result if forward else values))
        moved.append(result)
        total_log_det += log_det
    return tf.stack(moved, -1), total_log_det


def draw_rest(gaussians: Gaussians, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Data with the law that `move_rest` gives normal noise, found without solving for roots; and no log-determinant.

    The second coordinate's quantile picks a component, and its place within that component's share is uniform again.
    """
    first, second, *rest = tf.unstack(rows, axis=-1)
    terms = log_terms(gaussians, clip_to_safe_range(first)[..., None])
    weights = tf.exp(terms - tf.reduce_max(terms, -1, keepdims=True))
    weights = tf.pad(weights, [[0, 0], [0, 0], [0, -tf.shape(weights)[2] % _GROUP_SIZE]])
    sets, count, components = tf.unstack(tf.shape(weights))
    groups = tf.reshape(weights, [sets, count, components // _GROUP_SIZE, _GROUP_SIZE])

    quantile = 0.5 * tf.math.erfc(-math.sqrt(0.5) * second)
    group, quantile = _pick(tf.reduce_sum(groups, -1), quantile)
    member, quantile = _pick(tf.gather(groups, group, batch_dims=2), quantile)
    component = _GROUP_SIZE * group + member
    matrix = tf.gather(gaussians.whitening, component, batch_dims=1)
    offset = tf.gather(gaussians.offset, component, batch_dims=1)

    data = [first]
    for axis, residual in enumerate([tf.math.ndtri(quantile), *rest], 1):
        of_earlier = sum(matrix[..., axis, k] * data[k] for k in range(axis))
        data.append((residual + offset[..., axis] - of_earlier) / matrix[..., axis, axis])
    return tf.stack(data, -1), tf.zeros_like(first)


def _pick(weights: tf.Tensor, quantile: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The index along the last axis in whose share a quantile lies, and its quantile within that share."""
    epsilon = np.finfo(weights.dtype.as_numpy_dtype).eps
    ends = tf.cumsum(weights, -1)
    total = ends[..., -1:]
    reached = tf.maximum(quantile, epsilon)[..., None] * total
    is_passed = ends < reached
    low = tf.reduce_max(tf.where(is_passed, ends, 0), -1)
    high = tf.reduce_min(tf.where(is_passed, total, ends), -1)
    within = tf.clip_by_value((reached[..., 0] - low) / (high - low), epsilon, 1 - epsilon)
    return tf.reduce_sum(tf.cast(is_passed, tf.int32), -1), within


def log_terms(gaussians: Gaussians, rows: tf.Tensor) -> tf.Tensor:
    """log weight_j N_j(y) [sets, rows, m], as the rows' monomials times coefficients. y may lack last columns.

    It runs in float64, since in float32 the terms of the thinnest components cancel to a few hundredths of a nat.
    """
    size = rows.shape[-1]
    points = tf.cast(rows, tf.float64)
    log_weight = tf.cast(gaussians.log_weight, tf.float64)
    matrix = tf.cast(gaussians.whitening[..., :size, :size], tf.float64)
    offset = tf.cast(gaussians.offset[..., :size], tf.float64)

    # Each row w of W, with its offset b, adds log w_dd - ((w . y - b)^2 + log 2 pi) / 2, a quadratic in y.
    i, j = np.tril_indices(size)
    quadratic = outer(matrix) * np.where(i == j, -0.5, -1)
    linear = matrix * offset[..., None]
    constant = tf.math.log(tf.linalg.diag_part(matrix)) - 0.5 * (tf.square(offset) + math.log(2 * math.pi))
    coefficients = tf.reduce_sum(tf.concat([quadratic, linear, constant[..., None]], -1), -2)
    coefficients += tf.pad(log_weight[..., None], [[0, 0], [0, 0], [len(i) + size, 0]])

    monomials = tf.concat([outer(points), points, tf.ones_like(points[..., :1])], -1)
    return tf.cast(tf.matmul(monomials, coefficients, transpose_b=True), rows.dtype)


def log_densities(gaussians: Gaussians, rows: tf.Tensor) -> list[tf.Tensor]:
    """log sum_j weight_j N_j(y) of whole rows, and of their first coordinate: each [sets, rows]."""
    return [logsumexp(log_terms(gaussians, rows)), logsumexp(log_terms(gaussians, rows[..., :1]))]
