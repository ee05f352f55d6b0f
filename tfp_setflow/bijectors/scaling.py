"""The map between the user's units and the standardised ones that networks see."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.networks.dense import Parameter, center_and_deviation

_FLATTEST = 30  # Past this ratio of their deviations, three columns are taken to have different units.


class Scaling(RowBijector):
    """y = x * scale + center, kept and computed in float64: float32 steps by 0.5 at a coordinate of 5,000,000."""

    def __init__(self, size: int, dtype: str = "float32", name: str | None = None) -> None:
        center = Parameter(np.zeros(size), "float64", trainable=False)
        log_scale = Parameter(np.zeros(size), "float64", trainable=False)
        super().__init__(size, 0, [center, log_scale], dtype, name)
        self._center = center
        self._log_scale = log_scale

    def adapt(self, rows: np.ndarray, vectors: Sequence[slice] = ()) -> None:
        """Takes the mean and deviation of rows [count, D]. A constant column keeps its unit.

        `vectors` are the columns of a position and then of directions, which a turn must not distort.
        """
        center, deviation = center_and_deviation(rows, constant=1)
        if vectors:
            position, *directions = vectors
            if deviation[position].max() < _FLATTEST * deviation[position].min():
                deviation[position] = _root_mean_square(deviation[position])
            for direction in directions:
                center[direction] = 0
                deviation[direction] = _root_mean_square(rows[:, direction]) or 1
        self._center.assign(center)
        self._log_scale.assign(np.log(deviation))

    def center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return self._center.weight.numpy(), np.exp(self._log_scale.weight.numpy())

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        center = self._center(tf.float64)
        log_scale = self._log_scale(tf.float64)
        precise = tf.cast(value, tf.float64)
        log_det = tf.cast(tf.reduce_sum(log_scale), value.dtype)
        if forward:
            return tf.cast(precise * tf.exp(log_scale) + center, value.dtype), log_det
        return tf.cast((precise - center) * tf.exp(-log_scale), value.dtype), -log_det


def _root_mean_square(values: np.ndarray) -> float:
    return np.sqrt(np.square(values).mean())
