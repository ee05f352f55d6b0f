"""An elementwise affine map computed from the condition."""

from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.networks.dense import MLP, soft_bound

_LOG_SCALE_LIMIT = 2.0  # so that deep stacks do not overflow


class Affine:
    """y = x * exp(s) + t, for each coordinate, with s and t from a network that the caller runs."""

    parameter_count = 2

    def __call__(self, forward: bool, values: tf.Tensor, parameters: tf.Tensor) -> Result:
        """`parameters` is [..., parameter_count * D]; the log-determinant is summed over D."""
        log_scale, shift = tf.split(parameters, 2, -1)
        log_scale = soft_bound(log_scale, _LOG_SCALE_LIMIT)
        log_det = tf.reduce_sum(log_scale, -1)
        if forward:
            return values * tf.exp(log_scale) + shift, log_det
        return (values - shift) * tf.exp(-log_scale), -log_det


class ConditionalAffine(RowBijector):
    """y = x * exp(s(condition)) + t(condition): on entities, the paper's first step.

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
        condition_size: int,
        hidden: Sequence[int] = (128, 128),
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        network = MLP([condition_size], hidden if condition_size else (), 2 * size, dtype)
        super().__init__(size, condition_size, [network], dtype, name)
        self._network = network

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        return Affine()(forward, value, self._network(context.condition))
