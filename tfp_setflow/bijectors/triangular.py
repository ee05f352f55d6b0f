"""A full affine map computed from the condition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.networks.dense import MLP, soft_bound

_LOG_SCALE_LIMIT = 8.0  # wide, since features may fix a target to a thousandth of its spread
_COUPLING_LIMIT = 30.0


class Factors(NamedTuple):
    """The map that one condition gives."""

    shift: tf.Tensor  # [..., D]
    log_scale: tf.Tensor  # [..., D]
    lower: tf.Tensor  # [..., D, D]

    def to_data(self, value: tf.Tensor) -> Result:
        if self.lower.shape[-1] > 1:
            value = tf.linalg.triangular_solve(self.lower, value[..., None])[..., 0]
        return self.shift + tf.exp(self.log_scale) * value, tf.reduce_sum(self.log_scale, -1)

    def to_noise(self, value: tf.Tensor) -> Result:
        value = (value - self.shift) * tf.exp(-self.log_scale)
        if self.lower.shape[-1] > 1:
            value = tf.reduce_sum(self.lower * value[..., None, :], -1)
        return value, -tf.reduce_sum(self.log_scale, -1)


class TriangularAffine(RowBijector):
    """y = b + A x, with b and the lower triangular A computed from the condition: any conditional Gaussian.

    A = diag(exp(s)) L^-1 with L unit lower triangular, so that scoring needs no solve.

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        below_diagonal = size * (size - 1) // 2
        network = MLP([condition_size], hidden if condition_size else (), 2 * size + below_diagonal, dtype)
        super().__init__(size, condition_size, [network], dtype, name)
        self._network = network

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        return self._factors(context).to_data(value)

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        return self._factors(context).to_noise(value)

    def _factors(self, context: Context) -> Factors:
        shift, log_scale, below = tf.split(self._network(context.condition), [self.size, self.size, -1], -1)
        zero = tf.zeros_like(shift[..., :1])
        entries = tf.concat([zero, zero + 1, soft_bound(below, _COUPLING_LIMIT)], -1)
        indices = np.eye(self.size, dtype=np.int32)  # 0 and 1 pick those constants; the rest pick from `below`
        indices[np.tril_indices(self.size, -1)] = 2 + np.arange(below.shape[-1])
        lower = tf.gather(entries, indices, axis=-1)
        return Factors(shift, soft_bound(log_scale, _LOG_SCALE_LIMIT), lower)
