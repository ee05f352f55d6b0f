"""Bijectors that standardise each coordinate by statistics of the data."""

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.networks.dense import Parameter

_VARIANCE_FLOOR = 1e-5
_FIRST_LOG_SCALE_LIMIT = 2  # A few rows, or one, say little of the spread.


def _moments(values: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mean and variance [D] over the unpadded rows of all replicas."""
    replicas = tf.distribute.get_replica_context()

    def total(rows: tf.Tensor) -> tf.Tensor:
        local = tf.reduce_sum(mask[..., None] * rows, list(range(values.shape.rank - 1)))
        if replicas and replicas.num_replicas_in_sync > 1:
            return replicas.all_reduce("sum", local)
        return local

    count = total(tf.ones_like(values))
    mean = total(values) / count
    variance = total(tf.square(values - mean)) / count
    return mean, variance + _VARIANCE_FLOOR


class ActNorm(RowBijector):
    """y = x * exp(s) + t with free s and t, which a model sets from its data before training.

    Args:
        size: The number of coordinates.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(self, size: int, dtype: str = "float32", name: str | None = None) -> None:
        log_scale = Parameter(np.zeros(size), dtype)
        shift = Parameter(np.zeros(size), dtype)
        super().__init__(size, 0, [log_scale, shift], dtype, name)
        self._log_scale = log_scale
        self._shift = shift

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        log_scale = self._log_scale(value.dtype)
        return value * tf.exp(log_scale) + self._shift(value.dtype), tf.reduce_sum(log_scale)

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        if context.adapting:
            mean, variance = _moments(value, context.mask)
            self._shift.assign(mean)
            log_deviation = 0.5 * tf.math.log(variance)
            self._log_scale.assign(tf.clip_by_value(log_deviation, -_FIRST_LOG_SCALE_LIMIT, _FIRST_LOG_SCALE_LIMIT))
        log_scale = self._log_scale(value.dtype)
        return (value - self._shift(value.dtype)) * tf.exp(-log_scale), -tf.reduce_sum(log_scale)


class BatchNorm(RowBijector):
    """RealNVP's batch normalisation: x = (y - mean) / sqrt(variance), then a learned scale and shift.

    An inverse pass with `training=True` uses the batch's statistics and updates the moving ones; its
    log-determinant treats them as constants. Every other pass is an exact bijection by the moving statistics.

    Args:
        size: The number of coordinates.
        momentum: The share of the moving statistics that a step keeps.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(self, size: int, momentum: float = 0.95, dtype: str = "float32", name: str | None = None) -> None:
        affine = ActNorm(size, dtype)
        mean = Parameter(np.zeros(size), dtype, trainable=False)
        variance = Parameter(np.ones(size), dtype, trainable=False)
        super().__init__(size, 0, [mean, variance, *affine.layers], dtype, name)
        self._affine = affine
        self._mean = mean
        self._variance = variance
        self._momentum = momentum

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        value, log_det = self._affine._to_data(value, context)
        deviation = tf.sqrt(self._variance(value.dtype))
        return value * deviation + self._mean(value.dtype), log_det + tf.reduce_sum(tf.math.log(deviation))

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        mean = self._mean(value.dtype)
        variance = self._variance(value.dtype)
        if context.training or context.adapting:
            kept = 0.0 if context.adapting else self._momentum
            batch_mean, batch_variance = _moments(value, context.mask)
            self._mean.assign(kept * mean + (1 - kept) * batch_mean)
            self._variance.assign(kept * variance + (1 - kept) * batch_variance)
            mean = batch_mean
            variance = batch_variance
        standardized = (value - mean) * tf.math.rsqrt(variance)
        value, log_det = self._affine._to_noise(standardized, context)
        return value, log_det - 0.5 * tf.reduce_sum(tf.math.log(variance))
