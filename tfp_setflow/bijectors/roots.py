"""Roots of increasing functions."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp


def find_root(excess: Callable[[tf.Tensor], tf.Tensor], low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """The elementwise root of `excess` between `low` and `high`, which may be equal. It has no gradient."""
    margin = 0.01 * (1 + tf.abs(low) + tf.abs(high))  # outweighs rounding
    # With less, a few searches go on among rounding errors, and all the others wait for them.
    precision = 4 * float(np.finfo(low.dtype.as_numpy_dtype).eps)
    search = tfp.math.find_root_chandrupatla(
        excess, low - margin, high + margin, position_tolerance=precision, value_tolerance=precision, max_iterations=100
    )
    return tf.stop_gradient(search.estimated_root)


def newton_root(
    excess: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    low: tf.Tensor,
    high: tf.Tensor,
    start: tf.Tensor,
    close: float,
) -> tf.Tensor:
    """As `find_root`, for an `excess` that also gives its slope. A last step is taken once all are within `close`.

    A step that leaves the bracket, or follows one that failed to halve the excess, is replaced by a bisection.
    """

    def improve(point: tf.Tensor, low: tf.Tensor, high: tf.Tensor, before: tf.Tensor) -> list[tf.Tensor]:
        value, slope = excess(point)
        low, high, size = tf.where(value < 0, point, low), tf.where(value > 0, point, high), tf.abs(value)
        moved, middle = point - value / slope, (low + high) / 2
        is_close, is_stuck = size <= close, (middle <= low) | (middle >= high)
        is_safe = (moved >= low) & (moved <= high) & (is_close | (2 * size < before))
        results = (
            tf.where(is_safe, moved, tf.where(is_close, point, middle)),
            low,
            high,
            tf.where(is_stuck, np.float64(0), size),
        )
        return [tf.ensure_shape(each, start.shape) for each in results]

    carried = [start, low, high, tf.ones_like(start) * np.inf]
    found = tf.while_loop(lambda *state: tf.reduce_any(state[3] > close), improve, carried, maximum_iterations=100)
    return tf.stop_gradient(found[0])
