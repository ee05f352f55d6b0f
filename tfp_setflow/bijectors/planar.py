"""Planar flows (Rezende and Mohamed, Variational Inference with Normalizing Flows, 2015)."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.solvers import find_root
from tfp_setflow.networks.dense import MLP, Parameter, soft_bound

_PARAMETER_LIMIT = 30.0


class _Plane(NamedTuple):
    normal: tf.Tensor  # w, [..., D]
    offset: tf.Tensor  # c, [..., 1]
    push: tf.Tensor  # v, [..., D]
    least_slope: tf.Tensor  # 1 + w.v, [..., 1]: the determinant on the plane

    def slope(self, bend: tf.Tensor) -> tf.Tensor:
        """The determinant where tanh(w.y + c) = `bend`, as a sum of positive terms."""
        return tf.square(bend) + self.least_slope * tf.nn.relu(1 - tf.square(bend))

    def height(self, values: tf.Tensor) -> tf.Tensor:
        """w.y + c."""
        return tf.reduce_sum(self.normal * values, -1, keepdims=True) + self.offset


class Planar(RowBijector):
    """x = y + v tanh(w.y + c) toward noise, with v, w and c computed from the condition.

    v is shrunk so that w.v > -1 for any weights, which keeps the map invertible. The way back is a scalar root.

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
        network = MLP([condition_size], hidden if condition_size else (), 2 * size + 1, dtype)
        # v starts near zero. So w and c start at random: were both small, neither would have a gradient.
        start = Parameter(keras.initializers.RandomNormal(0, 1)([size + 1]), dtype)
        super().__init__(size, condition_size, [network, start], dtype, name)
        self._network = network
        self._start = start

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        plane = self._plane(context)
        bend = tf.tanh(plane.height(value))
        return value + plane.push * bend, tf.math.log(plane.slope(bend))[..., 0]

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        plane = self._plane(context)
        height = plane.height(value)
        overlap = plane.least_slope - 1  # w.v

        def excess(bend: tf.Tensor, height: tf.Tensor, overlap: tf.Tensor) -> tf.Tensor:
            return bend - tf.tanh(height - overlap * bend)

        # The unknown is the tanh itself, which lies in [-1, 1] however far out the value is.
        fixed_height = tf.stop_gradient(height)
        fixed_overlap = tf.stop_gradient(overlap)
        one = tf.ones_like(height)
        bend = find_root(lambda bend: excess(bend, fixed_height, fixed_overlap), -one, one)
        bend -= excess(bend, height, overlap) / tf.stop_gradient(plane.slope(bend))  # Newton's step has the gradient.
        return value - plane.push * bend, -tf.math.log(plane.slope(bend))[..., 0]

    def _plane(self, context: Context) -> _Plane:
        outputs = soft_bound(self._network(context.condition), _PARAMETER_LIMIT)
        push, placement = tf.split(outputs, [self.size, self.size + 1], -1)
        normal, offset = tf.split(placement + self._start(outputs.dtype), [self.size, 1], -1)
        overlap = tf.reduce_sum(normal * push, -1, keepdims=True)
        shrink = 1 / (1 + tf.nn.relu(-overlap))
        return _Plane(normal, offset, push=shrink * push, least_slope=shrink * (1 + tf.nn.relu(overlap)))
