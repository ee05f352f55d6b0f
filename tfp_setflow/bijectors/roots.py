"""Roots of increasing functions."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp


def find_root(
    excess: Callable[[tf.Tensor], tf.Tensor], low: tf.Tensor, high: tf.Tensor, tolerance: float = 0.0
) -> tf.Tensor:
    """The elementwise root of `excess` between `low` and `high`, which may be equal. It has no gradient."""
    margin = 0.01 * (1 + tf.abs(low) + tf.abs(high))  # outweighs rounding
    precision = max(tolerance, float(np.finfo(low.dtype.as_numpy_dtype).eps))
    search = tfp.math.find_root_chandrupatla(
        excess, low - margin, high + margin, position_tolerance=precision, value_tolerance=precision, max_iterations=100
    )
    return tf.stop_gradient(search.estimated_root)
