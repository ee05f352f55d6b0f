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

    def _cut(self, value: tf.Tensor) -> list[tf.Tensor]:
        """Four runs of coordinates, of which some are empty: moving ones that wrapped around, kept, moving and kept.

        Narrow columns are slow to copy, so this is faster than rotating the coordinates there and back.
        """
        wrapped = max(self._offset + self._moved - self.size, 0)
        widths = [wrapped, self._offset - wrapped, self._moved - wrapped]
        return tf.split(value, [*widths, self.size - sum(widths)], -1)

    def _kept(self, value: tf.Tensor) -> tf.Tensor:
        _, kept_before, _, kept_after = self._cut(value)
        return _joined(kept_after, kept_before)

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        wrapped, kept_before, moving, kept_after = self._cut(value)
        parameters = self._network(_joined(kept_after, kept_before), context.condition)
        moved, log_det = self._move(forward, _joined(moving, wrapped), parameters)
        if wrapped.shape[-1]:
            moved, wrapped = tf.split(moved, [moving.shape[-1], wrapped.shape[-1]], -1)
        return _joined(wrapped, kept_before, moved, kept_after), log_det


def _joined(*parts: tf.Tensor) -> tf.Tensor:
    filled = [part for part in parts if part.shape[-1]] or [parts[0]]
    return tf.concat(filled, -1) if len(filled) > 1 else filled[0]
