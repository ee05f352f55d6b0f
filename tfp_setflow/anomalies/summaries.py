"""The kinds of trait that a set has, and their values for many sets at once."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import NAN, Segments, floats, interpolated, known_or

MEAN, SPREAD, SHAPE, CORRELATION, SHARE, GAPS = "mean", "spread", "shape", "correlation", "share", "gaps"
MISFIT = "misfit"  # a model's mean surprise at a column
AVERAGE, DEVIATION = "average", "deviation"  # in a column's own units, where a long tail weighs more
RATE, GAP_RATE = "rate", "gap rate"  # shares as they are, in which a few rows weigh little and many weigh more
PLAIN = (AVERAGE, DEVIATION, RATE, GAP_RATE)
LEAST_PAIR_ROWS = 6


class Summaries:
    """Of each set's `numbers` [rows, columns], which are NaN where there is none. `rows` are `Rows` or `Records`.

    Methods take the columns and the details of several traits of one kind, and give [sets, traits].
    """

    def __init__(self, rows: Any, numbers: Any, surprises: Any = None) -> None:
        self._values, self._is_known = floats(rows.values), tf.convert_to_tensor(rows.is_known)
        self._sets, self._numbers, self._surprises = Segments(rows.owner), floats(numbers), surprises

    def of(self, kind: str, at: np.ndarray, detail: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The values, and the numbers of rows that show them."""
        if kind == CORRELATION:
            return self._correlation(at, detail.astype(int))
        if kind in (MISFIT, GAPS, GAP_RATE, SHARE, RATE):
            values, among = _columns(self._values, at), _columns(self._is_known, at)
            if kind == MISFIT:
                terms = tf.zeros_like(values) if self._surprises is None else _columns(self._surprises, at)
            elif kind in (SHARE, RATE):
                terms, among = values == detail, among & ~tf.math.is_nan(values)
            else:
                terms = tf.math.is_nan(values)
            return _ratio(self._sets.sum(tf.where(among, floats(terms), 0)), count := self._sets.sum(among)), count
        count, mean, spread = self.moments(at)
        return self.quantile(at, detail) if kind == SHAPE else mean if kind in (MEAN, AVERAGE) else spread, count

    def moments(self, at: np.ndarray) -> list[tf.Tensor]:
        """The counts, the means and the deviations."""
        return [_columns(each, at) for each in self._moments]

    def quantile(self, at: np.ndarray, level: np.ndarray) -> tf.Tensor:
        return tf.transpose(self._sets.quantile(self._sorted(at), level[:, None], tf.transpose(self.moments(at)[0])))

    def around(self, at: np.ndarray, level: np.ndarray) -> tf.Tensor:
        """The mean of the values near a quantile. Unlike the quantile, it does not jump where values tie."""
        sums = tf.pad(tf.cumsum(known_or(self._sorted(at)), 1), [[0, 0], [1, 0]])
        count, width = self.moments(at)[0], np.minimum(np.minimum(level, 1 - level), 0.25)
        low, high = (
            interpolated(sums, floats(self._sets.starts) + tf.transpose(count * (level + side * width)))
            for side in (-0.5, 0.5)
        )
        return _ratio(tf.transpose(high - low), count * width)

    def centered(self, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each set's count and mean, and each number's deviation from that mean, which is 0 in a gap."""
        count = self._sets.sum(~tf.math.is_nan(numbers))
        mean = _ratio(self._sets.sum(known_or(numbers)), count)
        return count, mean, known_or(numbers - self._sets.each(mean))

    def _sorted(self, at: np.ndarray) -> tf.Tensor:
        distinct, back = np.unique(at, return_inverse=True)
        return tf.gather(self._sets.sorted(tf.transpose(_columns(self._numbers, distinct))), back)

    @functools.cached_property
    def _moments(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        count, mean, deviations = self.centered(self._numbers)
        return count, mean, tf.sqrt(_ratio(self._sets.sum(tf.square(deviations)), count - 1))

    def _correlation(self, first: np.ndarray, second: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        pair = [_columns(self._numbers, at) for at in (first, second)]
        is_lacking = tf.math.is_nan(pair[0] + pair[1])
        (count, _, one), (_, _, other) = (self.centered(tf.where(is_lacking, NAN, each)) for each in pair)
        lengths = tf.sqrt(self._sets.sum(tf.square(one)) * self._sets.sum(tf.square(other)))
        is_shown = (lengths > 1e-9) & (count >= LEAST_PAIR_ROWS)
        return _ratio(self._sets.sum(one * other), tf.where(is_shown, lengths, 0)), count


def _columns(table: Any, at: np.ndarray) -> tf.Tensor:
    return tf.gather(table, at, axis=1)


def _ratio(above: tf.Tensor, below: tf.Tensor) -> tf.Tensor:
    return above / tf.where(below > 0, below, NAN)
