"""Monotone rational-quadratic splines (Durkan et al., Neural Spline Flows, 2019)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Result
from tfp_setflow.networks.dense import matmul_last_axis, soft_bound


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
        size = parameters.shape[-1] // self.parameter_count
        parameters = tf.reshape(parameters, tf.concat([tf.shape(parameters)[:-1], [size, self.parameter_count]], 0))
        widths, heights, slopes = tf.split(parameters, [self.bins, self.bins, self.bins - 1], -1)
        (widths, lefts), (heights, bottoms) = self._bins(widths), self._bins(heights)

        inside = tf.abs(values) < self.bound
        safe = tf.where(inside, values, 0)
        index = tf.reduce_sum(tf.cast(safe[..., None] >= (lefts if forward else bottoms)[..., 1:], tf.int32), -1)
        chosen = tf.one_hot(index, self.bins, dtype=values.dtype)
        width, left, height, bottom = (tf.reduce_sum(chosen * each, -1) for each in (widths, lefts, heights, bottoms))
        # The outer knots have no parameter, and so get the slope exp(0) of the tails.
        start, end = (
            tf.exp(soft_bound(tf.reduce_sum(part * slopes, -1), 5.0)) for part in (chosen[..., 1:], chosen[..., :-1])
        )
        secant = height / width
        bend = start + end - 2 * secant

        if forward:
            t = (safe - left) / width
        else:
            # The root of the bin's quadratic, with a discriminant that is a sum of squares and cannot round below 0.
            rise = tf.clip_by_value((safe - bottom) / height, 0, 1)
            b = start * (1 - rise) - end * rise
            root = tf.sqrt(b**2 + 4 * secant**2 * rise * (1 - rise))
            gap = tf.where(b >= 0, b + root, 4 * secant**2 * rise * (1 - rise) / (root + tf.abs(b)))
            t = 2 * secant * rise / (2 * secant * rise + gap)
        middle = t * (1 - t)
        denominator = secant + bend * middle
        slope = (secant / denominator) ** 2 * (end * t**2 + 2 * secant * middle + start * (1 - t) ** 2)
        moved = bottom + height * (secant * t**2 + start * middle) / denominator if forward else left + t * width
        log_det = tf.reduce_sum(tf.where(inside, tf.math.log(slope), 0), -1)
        return tf.where(inside, moved, values), log_det if forward else -log_det

    def _bins(self, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The bins' lengths, with a floor, and where each starts."""
        lengths = 2 * self.bound * (0.99 * tf.nn.softmax(logits) + 0.01 / self.bins)
        earlier = tf.constant(np.triu(np.ones((self.bins, self.bins)), 1), logits.dtype)
        return lengths, matmul_last_axis(lengths, earlier) - self.bound
