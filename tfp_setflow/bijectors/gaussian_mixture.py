"""A mixture of Gaussians as a triangular map, and its density."""

import math

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.normal_mixture import NormalMixture, logsumexp, within_reach
from tfp_setflow.networks.gaussians import Gaussians, outer

_GROUP = 32


def _conditional(gaussians: Gaussians, log_weight: tf.Tensor, earlier: tf.Tensor) -> NormalMixture:
    """The law of the coordinate that follows `earlier` [sets, rows, d], given the components' weights so far."""
    d = earlier.shape[-1]
    row = gaussians.whitening[:, :, d]
    intercept = -gaussians.offset[:, None, :, d]
    if d:
        intercept += sum(earlier[..., k, None] * row[:, None, :, k] for k in range(d))
    return NormalMixture(tf.nn.log_softmax(log_weight), row[:, None, :, d], intercept)


def _first(gaussians: Gaussians, values: tf.Tensor) -> NormalMixture:
    return _conditional(gaussians, gaussians.log_weight[:, None], values[..., None][..., :0])


def move_first(forward: bool, gaussians: Gaussians, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps the first coordinate [sets, rows] by its marginal distribution function."""
    marginal = _first(gaussians, values)
    return marginal.to_data(values) if forward else marginal.to_noise(values)


def move_rest(forward: bool, gaussians: Gaussians, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps each later coordinate of `rows` by its distribution function given the earlier ones.

    The first coordinate is data on both sides, and stays. Log-determinants are [sets, rows].
    """
    first, *rest = tf.unstack(rows, axis=-1)
    data, moved, total = [within_reach(first)], [first], tf.zeros_like(first)
    law = _first(gaussians, first)
    for values in rest:
        law = _conditional(gaussians, law.log_terms(data[-1]), tf.stack(data, -1))
        result, log_det = law.to_data(values) if forward else law.to_noise(values)
        data.append(within_reach(result if forward else values))
        moved.append(result)
        total += log_det
    return tf.stack(moved, -1), total


def draw_rest(gaussians: Gaussians, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Data with the law that `move_rest` gives normal noise, found without solving for roots; and no log-determinant.

    The second coordinate's quantile picks a component, and its place within that component's share is uniform again.
    """
    first, second, *rest = tf.unstack(rows, axis=-1)
    terms = log_terms(gaussians, within_reach(first)[..., None])
    weights = tf.exp(terms - tf.reduce_max(terms, -1, keepdims=True))
    # First a group and then one of its members, since TensorFlow's running sums are slow.
    weights = tf.pad(weights, [[0, 0], [0, 0], [0, -tf.shape(weights)[2] % _GROUP]])
    groups = tf.reshape(weights, [*tf.unstack(tf.shape(first)), tf.shape(weights)[2] // _GROUP, _GROUP])
    group, place = _pick(tf.reduce_sum(groups, -1), 0.5 * tf.math.erfc(-math.sqrt(0.5) * second))
    member, place = _pick(tf.gather(groups, group, batch_dims=2), place)
    chosen = _GROUP * group + member
    matrix, offset = (tf.gather(each, chosen, batch_dims=1) for each in (gaussians.whitening, gaussians.offset))
    data = [first]
    for d, residual in enumerate([tf.math.ndtri(place), *rest], 1):
        earlier = sum(matrix[..., d, k] * data[k] for k in range(d))
        data.append((residual + offset[..., d] - earlier) / matrix[..., d, d])
    return tf.stack(data, -1), tf.zeros_like(first)


def _pick(weights: tf.Tensor, quantile: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The index along the last axis in whose share a quantile lies, and its place within that share."""
    ends, least = tf.cumsum(weights, -1), np.finfo(weights.dtype.as_numpy_dtype).eps
    reached = tf.maximum(quantile, least)[..., None] * ends[..., -1:]
    passed = ends < reached
    low, high = tf.reduce_max(tf.where(passed, ends, 0), -1), tf.reduce_min(tf.where(passed, ends[..., -1:], ends), -1)
    place = tf.clip_by_value((reached[..., 0] - low) / (high - low), least, 1 - least)
    return tf.reduce_sum(tf.cast(passed, tf.int32), -1), place


def log_terms(gaussians: Gaussians, rows: tf.Tensor) -> tf.Tensor:
    """log weight_j N_j(y) [sets, rows, m], as the rows' monomials times coefficients. y may lack last columns.

    It runs in float64, since in float32 the terms of the thinnest components cancel to a few hundredths of a nat.
    """
    size, dtype = rows.shape[-1], rows.dtype
    parts = rows, gaussians.log_weight, gaussians.whitening[..., :size, :size], gaussians.offset[..., :size]
    rows, log_weight, matrix, offset = (tf.cast(part, tf.float64) for part in parts)
    i, j = np.tril_indices(size)
    constant = tf.math.log(tf.linalg.diag_part(matrix)) - 0.5 * (tf.square(offset) + math.log(2 * math.pi))
    of_residuals = outer(matrix) * np.where(i == j, -0.5, -1), matrix * offset[..., None], constant[..., None]
    coefficients = tf.reduce_sum(tf.concat(of_residuals, -1), -2)
    coefficients += tf.pad(log_weight[..., None], [[0, 0], [0, 0], [len(i) + size, 0]])
    monomials = tf.concat([outer(rows), rows, tf.ones_like(rows[..., :1])], -1)
    return tf.cast(tf.matmul(monomials, coefficients, transpose_b=True), dtype)


def log_densities(gaussians: Gaussians, rows: tf.Tensor) -> list[tf.Tensor]:
    """log sum_j weight_j N_j(y) of whole rows, and of their first coordinate: each [sets, rows]."""
    return [logsumexp(log_terms(gaussians, own)) for own in (rows, rows[..., :1])]
