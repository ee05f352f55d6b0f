"""Masked autoregressive flows: each coordinate moves given those before it and the condition."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.affine import Affine
from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.integral import Integral
from tfp_setflow.bijectors.spline import Spline
from tfp_setflow.networks.dense import MaskedMLP

_MOST_UNROLLED_COORDINATES = 8  # More would make a graph large.


class _Autoregression(RowBijector):
    """y_j = move(x_j; network(y_1, ..., y_j-1, condition)).

    Scoring takes one pass of the network, and sampling one for each coordinate.
    """

    def __init__(
        self,
        move: Affine | Spline | Integral,
        size: int,
        condition_size: int,
        hidden: Sequence[int],
        dtype: str,
        name: str | None,
    ) -> None:
        network = MaskedMLP(size, condition_size, hidden, move.parameter_count, dtype)
        super().__init__(size, condition_size, [network], dtype, name)
        self._network = network
        self._move = move

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        return self._move_given(False, value, value, context)

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        if context.drawing and 1 < self.size <= _MOST_UNROLLED_COORDINATES:
            return self._draw(value, context), tf.zeros_like(context.mask)

        def settle_next_coordinate(data: tf.Tensor) -> list[tf.Tensor]:
            data, _ = self._move_given(True, value, data, context)
            return [data]

        data = value
        if self.size > 1:
            (data,) = tf.while_loop(lambda _: True, settle_next_coordinate, [data], maximum_iterations=self.size - 1)
        return self._move_given(True, value, data, context)

    def _move_given(self, forward: bool, value: tf.Tensor, data: tf.Tensor, context: Context) -> Result:
        """Moves each coordinate of `value`, given the earlier coordinates of `data`."""
        parameters = self._network(data, context.condition)  # [..., D, parameter_count]
        moved, log_det = self._move(forward, value[..., None], parameters)
        return tf.ensure_shape(moved[..., 0], value.shape), tf.reduce_sum(log_det, -1)

    def _draw(self, noise: tf.Tensor, context: Context) -> tf.Tensor:
        """Each round moves only its own coordinate. The first reads no value, so its network runs once a condition."""
        data = tf.zeros([1] * (noise.shape.rank - 1) + [self.size], noise.dtype)
        for axis, unit_vector in enumerate(np.eye(self.size)):
            parameters = self._network(data, context.condition)[..., axis : axis + 1, :]
            coordinate, _ = self._move(True, noise[..., axis : axis + 1, None], parameters)
            data += coordinate[..., 0] * unit_vector
        return tf.ensure_shape(data, noise.shape)


class Autoregressive(_Autoregression):
    """Coordinate j moves given those before it: affinely (MAF) when `bins` is 0, else by a spline.

        y_j = move(x_j; network(y_1, ..., y_j-1, condition))

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        bins: The number of a spline's bins, or 0 for an affine move.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        bins: int = 0,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        super().__init__(Spline(bins) if bins else Affine(), size, condition_size, hidden, dtype, name)


class Monotone(_Autoregression):
    """x_j = c + the integral from 0 to y_j of a positive network, toward noise.

    That network has `units` hidden units, whose weights depend on the condition and on the coordinates before j.
    It is read at the ends of `steps` equal steps across [-4, 4], joined by straight lines and held constant beyond.

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        units: The number of hidden units.
        steps: The number of equal steps.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        units: int = 8,
        steps: int = 32,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        if units < 1 or steps < 2 or steps % 2:
            raise ValueError(f"units must be positive and steps positive and even, but got {units} and {steps}")
        super().__init__(Integral(units, steps), size, condition_size, hidden, dtype, name)
