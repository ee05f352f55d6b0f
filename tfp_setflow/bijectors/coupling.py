"""Coupling layers: some coordinates move, given the others and the condition."""

from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.affine import Affine
from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.spline import Spline
from tfp_setflow.networks.dense import MLP


class Coupling(RowBijector):
    """Moves `size // 2` consecutive coordinates, from `offset` on and wrapping around, and keeps the rest.

        y_kept = x_kept        y_moved = move(x_moved; network(x_kept, condition))

    The move is affine (RealNVP) when `bins` is 0 and a rational-quadratic spline otherwise. A lone coordinate
    moves given the condition alone.

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        bins: The number of a spline's bins, or 0 for an affine move.
        offset: The first of the coordinates that move.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        bins: int = 0,
        offset: int = 0,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        move = Spline(bins) if bins else Affine()
        moved = max(size // 2, 1)
        inputs = [size - moved, condition_size]
        network = MLP(inputs, hidden if any(inputs) else (), moved * move.parameter_count, dtype)
        super().__init__(size, condition_size, [network], dtype, name)
        self._network = network
        self._move = move
        self._moved = moved
        self._offset = offset % size

    def _split(self, value: tf.Tensor) -> list[tf.Tensor]:
        """The coordinates that move, and those that are kept."""
        return tf.split(_rotate(value, self._offset), [self._moved, self.size - self._moved], -1)

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        moving, kept = self._split(value)
        parameters = self._network(kept, context.condition)
        moved, log_det = self._move(forward, moving, parameters)
        return _rotate(tf.concat([moved, kept], -1), -self._offset), log_det


def _rotate(values: tf.Tensor, offset: int) -> tf.Tensor:
    if not offset:
        return values
    return tf.concat([values[..., offset:], values[..., :offset]], -1)
