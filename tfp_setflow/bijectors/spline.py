"""Monotone rational-quadratic splines (Durkan et al., Neural Spline Flows, 2019).

Within a bin, let t = (x - left) / width, let s = height / width be the secant, and d_0 and d_1 the slopes at its ends:

    y = bottom + height * (s t^2 + d_0 t (1 - t)) / (s + (d_0 + d_1 - 2 s) t (1 - t))
"""

import dataclasses
import itertools
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.bijectors.base import Result
from tfp_setflow.checks import is_compiling
from tfp_setflow.networks.dense import soft_bound

_LOG_SLOPE_LIMIT = 5.0
_EVEN_SHARE = 0.01  # of the range, which is shared out evenly so that no bin vanishes


class _Bin(NamedTuple):
    """The bin that each value lies in."""

    left: tf.Tensor
    width: tf.Tensor
    bottom: tf.Tensor
    height: tf.Tensor
    left_slope: tf.Tensor
    right_slope: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Spline:
    """A spline on [-bound, bound] for each coordinate and the identity outside; zero parameters give the identity."""

    bins: int
    bound: float = 4.0

    @property
    def parameter_count(self) -> int:
        return 3 * self.bins - 1

    def __call__(self, forward: bool, values: tf.Tensor, parameters: tf.Tensor) -> Result:
        """`parameters` is [..., parameter_count * D]; the log-determinant is summed over D."""
        is_inside = tf.abs(values) < self.bound
        safe = tf.where(is_inside, values, 0)
        left, width, bottom, height, left_slope, right_slope = self._bin_of(forward, safe, parameters)
        secant = height / width

        # At a knot, rounding may choose the other bin. Hence the clipping.
        if forward:
            t = tf.clip_by_value((safe - left) / width, 0, 1)
        else:
            rise = tf.clip_by_value((safe - bottom) / height, 0, 1)
            t = _solve_for_t(rise, secant, left_slope, right_slope)
        middle = t * (1 - t)
        denominator = secant + (left_slope + right_slope - 2 * secant) * middle
        slope = (secant / denominator) ** 2 * (right_slope * t**2 + 2 * secant * middle + left_slope * (1 - t) ** 2)
        log_det = tf.reduce_sum(tf.where(is_inside, tf.math.log(slope), 0), -1)

        if forward:
            data = bottom + height * (secant * t**2 + left_slope * middle) / denominator
            return tf.where(is_inside, data, values), log_det
        return tf.where(is_inside, left + t * width, values), -log_det

    def _bin_of(self, forward: bool, values: tf.Tensor, parameters: tf.Tensor) -> _Bin:
        """Sums over indicators pick each value's bin, since gathers are slow."""
        # TensorFlow's kernels are fastest with the bins on the first axis, and XLA's with them on the last.
        axis = -1 if is_compiling() else 0
        parameters = self._along_axis(parameters, axis, values.shape.rank)
        width_logits, height_logits, log_slopes = tf.split(parameters, [self.bins, self.bins, self.bins - 1], axis)
        widths = self._lengths(width_logits, axis)
        heights = self._lengths(height_logits, axis)

        lengths = tf.unstack(widths if forward else heights, self.bins, axis)
        ends = tf.stack(list(itertools.accumulate(lengths)), axis)
        inner_knots, _ = tf.split(ends, [self.bins - 1, 1], axis)
        is_past_knot = tf.cast(tf.expand_dims(values, axis) >= inner_knots - self.bound, values.dtype)
        zero = tf.zeros_like(tf.reduce_sum(is_past_knot, axis, keepdims=True))
        is_earlier_bin = tf.concat([is_past_knot, zero], axis)
        is_own_bin = tf.concat([zero + 1, is_past_knot], axis) - is_earlier_bin

        # The outer knots have no parameter, and so get the slope exp(0) of the tails.
        _, is_left_knot = tf.split(is_own_bin, [1, self.bins - 1], axis)
        is_right_knot, _ = tf.split(is_own_bin, [self.bins - 1, 1], axis)

        def slope_at(is_knot: tf.Tensor) -> tf.Tensor:
            return tf.exp(soft_bound(tf.reduce_sum(is_knot * log_slopes, axis), _LOG_SLOPE_LIMIT))

        return _Bin(
            left=tf.reduce_sum(widths * is_earlier_bin, axis) - self.bound,
            width=tf.reduce_sum(widths * is_own_bin, axis),
            bottom=tf.reduce_sum(heights * is_earlier_bin, axis) - self.bound,
            height=tf.reduce_sum(heights * is_own_bin, axis),
            left_slope=slope_at(is_left_knot),
            right_slope=slope_at(is_right_knot),
        )

    def _along_axis(self, parameters: tf.Tensor, axis: int, rank: int) -> tf.Tensor:
        """[..., D * count] as [..., D, count], or as [count, ..., D] to broadcast against values of that `rank`."""
        count = self.parameter_count
        rows = tf.reshape(parameters, [-1, count])
        batch_shape = tf.shape(parameters)[:-1]
        size = parameters.shape[-1] // count
        if axis == -1:
            return tf.reshape(rows, tf.concat([batch_shape, [size, count]], 0))
        leading = [count] + [1] * (rank - parameters.shape.rank)
        return tf.reshape(tf.transpose(rows), tf.concat([leading, batch_shape, [size]], 0))

    def _lengths(self, logits: tf.Tensor, axis: int) -> tf.Tensor:
        """A softmax over the bins, with a floor."""
        weights = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, axis, keepdims=True)))
        scale = 2 * self.bound * (1 - _EVEN_SHARE) / tf.reduce_sum(weights, axis, keepdims=True)
        return weights * scale + 2 * self.bound * _EVEN_SHARE / self.bins


def _solve_for_t(rise: tf.Tensor, secant: tf.Tensor, left_slope: tf.Tensor, right_slope: tf.Tensor) -> tf.Tensor:
    """The t at which a bin has risen by that share of its height. It is the root of a quadratic."""
    b = left_slope * (1 - rise) - right_slope * rise
    c = 4 * secant**2 * rise * (1 - rise)
    root = tf.sqrt(b**2 + c)  # Neither term can round below 0.
    b_plus_root = tf.where(b >= 0, b + root, c / (root + tf.abs(b)))  # without cancelling
    return 2 * secant * rise / (2 * secant * rise + b_plus_root)
