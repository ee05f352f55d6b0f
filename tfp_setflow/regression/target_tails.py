"""The small probability that a target keeps for values past the bounds that were inferred, which may be wrong.

Each such bound has an even share of `Column.outside`. Of that share, the part w / (w + d) lies more than the distance d
past the bound. This tail is so long that the width w matters little.
"""

import math

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column

_WIDTHS_IN_RANGE = 10
_SLACK = 1e-3  # of a step: how far rounding may have moved a value of the grid


def share_of_a_bound(column: Column) -> float:
    """The probability past each of its bounds."""
    return column.outside / max(int(np.isfinite(column.limits).sum()), 1)


class Tails:
    """Of one target. Values are float64 tensors of any shape. A lone target's tails go on along its grid."""

    def __init__(self, column: Column) -> None:
        low, high = column.limits
        self.low_share = share_of_a_bound(column) * math.isfinite(low)
        self.high_share = share_of_a_bound(column) * math.isfinite(high)
        self._step = 0.0
        if column.grid and column.scale:
            self._step, least = column.grid.step, column.grid.least
            low = least + self._step * np.ceil((low - least) / self._step - _SLACK)
            high = least + self._step * np.floor((high - least) / self._step + _SLACK)
        beside_one_bound = self._step or column.softness
        self._width = max((high - low) / _WIDTHS_IN_RANGE, self._step) if high - low < math.inf else beside_one_bound
        self._low = low if self.low_share else 0.0
        self._high = high if self.high_share else 0.0

    def below(self, values: tf.Tensor) -> tf.Tensor:
        """The probability of a value that is under the lower bound, and at most each of these."""
        distance = self._low - values
        if self._step:
            distance = self._step * (tf.math.ceil(distance / self._step - _SLACK) - 1)
        return self.low_share * self._farther_than(distance)

    def above(self, values: tf.Tensor) -> tf.Tensor:
        """The probability of a value that is over the upper bound, and greater than each of these."""
        distance = values - self._high
        if self._step:
            distance = self._step * tf.floor(distance / self._step + _SLACK)
        return self.high_share * self._farther_than(distance)

    def log_prob(self, values: tf.Tensor) -> tf.Tensor:
        """A density, or on a grid the mass of the nearest step over that step. It is -inf within the bounds."""
        found = tf.fill(tf.shape(values), np.float64(-np.inf))
        for share, distance in ((self.low_share, self._low - values), (self.high_share, values - self._high)):
            if not share:
                continue
            farthest = self._step * tf.maximum(tf.round(distance / self._step), 1) if self._step else distance
            log_ends = tf.math.log(self._width + farthest - self._step) + tf.math.log(self._width + farthest)
            found = tf.where(distance > 0, math.log(share * self._width) - log_ends, found)
        return found

    def quantile(self, below: tf.Tensor, above: tf.Tensor, inside: tf.Tensor) -> tf.Tensor:
        """The values with these probabilities on either side of them, where those are past a bound; else `inside`."""
        lowest = self._low - self._distance_at(below / (self.low_share or 1))
        highest = self._high + self._distance_at(above / (self.high_share or 1))
        return tf.where(below < self.low_share, lowest, tf.where(above < self.high_share, highest, inside))

    def _farther_than(self, distance: tf.Tensor) -> tf.Tensor:
        return self._width / (self._width + tf.maximum(distance, 0))

    def _distance_at(self, part: tf.Tensor) -> tf.Tensor:
        distance = self._width * (1 / part - 1)
        return self._step * (tf.floor(distance / self._step) + 1) if self._step else distance
