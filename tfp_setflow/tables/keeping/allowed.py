"""What the rules allow in some cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN, fill_nan

_SLACK = 1e-12  # of a value, for the rounding errors of a bound


class Windows(NamedTuple):
    """Several rules' intervals [entries, rows], each for one column. One that says nothing is infinite, or NaN."""

    columns: np.ndarray  # [entries]
    low: tf.Tensor
    high: tf.Tensor
    fixed: tf.Tensor  # the value that a cell is to have, or NaN if any in the interval will do


class Allowed(NamedTuple):
    """Each is [columns, rows], and the bounds are on values and not on places."""

    low: tf.Tensor
    high: tf.Tensor
    fixed: tf.Tensor  # or NaN
    may_be_gap: tf.Tensor
    may_be_value: tf.Tensor
    levels: dict[int, tf.Tensor]  # by the index of some columns of categories: which [rows, categories] are allowed

    @classmethod
    def by_all(cls, windows: Sequence[Windows], column_count: int, like: tf.Tensor) -> "Allowed":
        """The values that lie in all windows, of rows `like` those [rows]."""
        nothing = tf.fill([column_count, tf.size(like)], NAN)
        windows = [Windows(np.arange(column_count), nothing, nothing, nothing), *windows]
        columns = np.concatenate([window.columns for window in windows])

        def greatest(parts: Sequence[tf.Tensor]) -> tf.Tensor:
            entries = tf.concat(parts, 0)
            found = tf.math.unsorted_segment_max(fill_nan(entries, -INF), columns, column_count)
            return tf.where(found > tf.float64.min, found, -INF)

        low = greatest([window.low for window in windows])
        high = -greatest([-window.high for window in windows])
        fixed = greatest([window.fixed for window in windows])
        is_fixed = ((fixed > -INF) & is_within(low, -INF, high)) | (low == high)
        fixed = tf.where(is_fixed, tf.minimum(tf.maximum(fixed, low), high), NAN)
        return cls(low, high, fixed, tf.ones_like(is_fixed), tf.ones_like(is_fixed), {})

    def at(self, span: slice) -> "Allowed":
        """Of some columns. The `levels` keep their indices among all."""
        return self._replace(**{name: getattr(self, name)[span] for name in self._fields[:-1]})

    def admits(self, values: tf.Tensor) -> tf.Tensor:
        """Whether values [columns, rows] keep the rules, but for the `levels`. NaN is a gap."""
        is_value_allowed = self.may_be_value & is_within(values, self.low, self.high)
        return tf.where(tf.math.is_nan(values), self.may_be_gap, is_value_allowed)


def is_within(values: tf.Tensor, low: tf.Tensor | float, high: tf.Tensor | float) -> tf.Tensor:
    slack = _SLACK * tf.abs(values)
    return (values + slack >= low) & (values - slack <= high)
