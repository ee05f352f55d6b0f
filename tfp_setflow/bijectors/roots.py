"""Roots of increasing functions."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

_MOST_ITERATIONS = 100


def find_root(excess: Callable[[tf.Tensor], tf.Tensor], low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """The elementwise root of `excess` between `low` and `high`, which may be equal. It has no gradient."""
    margin = 0.01 * (1 + tf.abs(low) + tf.abs(high))  # outweighs rounding
    # With less, a few searches go on among rounding errors, and all the others wait for them.
    precision = 4 * float(np.finfo(low.dtype.as_numpy_dtype).eps)
    search = tfp.math.find_root_chandrupatla(
        excess,
        low - margin,
        high + margin,
        position_tolerance=precision,
        value_tolerance=precision,
        max_iterations=_MOST_ITERATIONS,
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

    def improve(point: tf.Tensor, low: tf.Tensor, high: tf.Tensor, last_error: tf.Tensor) -> list[tf.Tensor]:
        value, slope = excess(point)
        error = tf.abs(value)
        low = tf.where(value < 0, point, low)
        high = tf.where(value > 0, point, high)
        newton = point - value / slope
        middle = (low + high) / 2

        is_close = error <= close
        is_safe = (newton >= low) & (newton <= high) & (is_close | (2 * error < last_error))
        point = tf.where(is_safe, newton, tf.where(is_close, point, middle))
        is_stuck = (middle <= low) | (middle >= high)  # No float lies inside the bracket.
        error = tf.where(is_stuck, np.float64(0), error)
        return [tf.ensure_shape(each, start.shape) for each in (point, low, high, error)]

    def goes_on(point: tf.Tensor, low: tf.Tensor, high: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(error > close)

    unknown_error = tf.ones_like(start) * np.inf
    root, *_ = tf.while_loop(goes_on, improve, [start, low, high, unknown_error], maximum_iterations=_MOST_ITERATIONS)
    return tf.stop_gradient(root)
