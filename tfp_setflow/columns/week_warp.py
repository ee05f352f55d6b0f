"""Makes the scale of a column of dates run by its weekly pattern: fast in busy hours, and hardly at all in closed ones.

A smooth law on that scale then gives each hour of the week its share. The warp is increasing and piecewise linear, and
it keeps the length of a week. Tensors are [columns, rows], in steps of each column's grid.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.weeks import MONDAY, WEEK_SECONDS

_CLOSED_WEIGHT = 1e-7  # A closed hour is all but never drawn, and a later date in one still has a likelihood.


class WeekWarp:
    """It leaves a column without a pattern as it is."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.has_pattern = np.array([bool(column.week) for column in columns])[:, None]
        self._week_steps = np.ones((len(columns), 1))
        self._offset = np.zeros((len(columns), 1))  # from the start of a week to the middle of the grid's first step
        # The ends of the slots as shares of a week, before and after the warp. Further ends past 1 pad each row.
        width = max(len(column.week) for column in columns) + 2
        self._plain_ends = np.tile(np.arange(width, dtype=float), (len(columns), 1))
        self._warped_ends = self._plain_ends.copy()
        for index, column in enumerate(columns):
            if column.week and column.grid:
                weights = np.maximum(column.week, _CLOSED_WEIGHT)
                self._week_steps[index] = WEEK_SECONDS / column.grid.step
                self._offset[index] = (column.grid.least - MONDAY) % WEEK_SECONDS // column.grid.step + 0.5
                self._plain_ends[index] /= len(weights)
                self._warped_ends[index, 1 : len(weights) + 1] = np.cumsum(weights) / weights.sum()

    def forward(self, steps: tf.Tensor) -> tf.Tensor:
        return self._moved(steps, self._plain_ends, self._warped_ends, slice(None))

    def inverse(self, warped: tf.Tensor, span: slice) -> tf.Tensor:
        """Of the columns in the `span`."""
        return self._moved(warped, self._warped_ends, self._plain_ends, span)

    def _moved(self, steps: tf.Tensor, from_ends: np.ndarray, to_ends: np.ndarray, span: slice) -> tf.Tensor:
        if not self.has_pattern.any():
            return steps
        week_steps = tf.constant(self._week_steps)[span]
        is_moved = tf.constant(self.has_pattern)[span] & tf.math.is_finite(steps)
        phase = (tf.where(is_moved, steps, 0) + tf.constant(self._offset)[span]) % week_steps / week_steps
        slot = tf.searchsorted(tf.constant(from_ends)[span], phase, "right") - 1

        def start_and_length(ends: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
            start, stop = (tf.gather(tf.constant(ends)[span], at, batch_dims=1) for at in (slot, slot + 1))
            return start, stop - start

        from_start, from_length = start_and_length(from_ends)
        to_start, to_length = start_and_length(to_ends)
        moved_phase = to_start + (phase - from_start) / from_length * to_length
        return tf.where(is_moved, steps + (moved_phase - phase) * week_steps, steps)
