"""The numerical solvers that bijectors use where a direction has no closed form.

Two solve d state / dt = derivative(t, state) for continuous flows, one in equal steps and one adaptively. Two find the
elementwise roots of increasing functions, one from values alone and one from slopes too.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.checks import converged
from tfp_setflow.tracing import traced

_MOST_ROOT_ITERATIONS = 100
Derivative: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

MOST_STEPS = 300
# Dormand and Prince, A family of embedded Runge-Kutta formulae, 1980. The last stage is the next step's first.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def runge_kutta(
    derivative: Derivative, state: tf.Tensor, start: tf.Tensor | float, end: tf.Tensor | float, steps: int
) -> list[tf.Tensor]:
    """Equal steps of the classical method of order 4. XLA compiles it, and its gradient.

    Returns the state and its roughness, which estimates the error: the sum over steps of the square of twice the gap
    between the trapezoid and midpoint rules.
    """
    size = tf.cast(end - start, state.dtype) / steps

    def step(time: tf.Tensor, state: tf.Tensor, roughness: tf.Tensor) -> list[tf.Tensor]:
        first = derivative(time, state)
        second = derivative(time + size / 2, state + size / 2 * first)
        third = derivative(time + size / 2, state + size / 2 * second)
        fourth = derivative(time + size, state + size * third)
        at_ends = size * (first + fourth)
        at_middle = size * (second + third)
        moved = state + (at_ends + 2 * at_middle) / 6
        roughness += tf.square(at_ends - at_middle)
        return [time + size, tf.ensure_shape(moved, state.shape), tf.ensure_shape(roughness, state.shape)]

    carried = [tf.cast(start, state.dtype)[None], state, tf.zeros_like(state)]
    _, state, roughness = tf.while_loop(lambda *_: True, step, carried, maximum_iterations=steps, parallel_iterations=1)
    return [state, roughness]


def dormand_prince(
    derivative: Derivative,
    state: tf.Tensor,
    start: float,
    end: float,
    tolerance: float,
    longest: float,
    axes: Sequence[int],
) -> tf.Tensor:
    """Steps of order 5, each of which errs by at most `tolerance` * (1 + |state|) in every coordinate.

    Steps are shared along `axes` only. TFP's solver shares them over the batch and bounds only the mean error, so
    there one hard row goes unnoticed. No step is longer than `longest`: one that spans a wave misjudges its error.
    """
    direction = float(np.sign(end - start))
    if not tf.executing_eagerly():
        derivative = traced(derivative)  # traced once, not for each stage

    def step(time_left: tf.Tensor, size: tf.Tensor, state: tf.Tensor, slope: tf.Tensor) -> list[tf.Tensor]:
        size = tf.minimum(tf.minimum(size, longest), time_left)
        slopes = [slope]
        for weights in _STAGES:
            moved = state + direction * size * _combine(weights, slopes)
            time = end + direction * (sum(weights) * size - time_left)
            slopes.append(derivative(time, moved))

        error = size * tf.abs(_combine(_ERROR, slopes)) / (tolerance * (1 + tf.abs(state)))
        error = tf.where(tf.math.is_nan(error), error.dtype.max, error)
        worst_error = tf.stop_gradient(tf.reduce_max(error, axes, keepdims=True))
        is_taken = worst_error <= 1
        growth = tf.clip_by_value(0.9 * worst_error**-0.2, 0.2, 5.0)  # The error grows with the size to the fifth.
        return [
            tf.ensure_shape(tf.where(is_taken, time_left - size, time_left), time_left.shape),
            tf.ensure_shape(size * growth, time_left.shape),
            tf.ensure_shape(tf.where(is_taken, moved, state), state.shape),
            tf.ensure_shape(tf.where(is_taken, slopes[-1], slope), slope.shape),
        ]

    def goes_on(time_left: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(time_left > 0)

    zeros = tf.reduce_sum(tf.zeros_like(state), axes, keepdims=True)  # one for each group that shares its steps
    time_left = abs(end - start) + zeros
    slope = tf.ensure_shape(derivative(zeros + start, state), state.shape)
    carried = [time_left, 0.2 * time_left, state, slope]
    time_left, _, state, _ = tf.while_loop(goes_on, step, carried, maximum_iterations=MOST_STEPS, parallel_iterations=1)
    message = (
        f"the ODE solver did not converge to a tolerance of {tolerance:g} in {MOST_STEPS} steps, so the field is stiff "
        "or its weights are not finite: loosen the tolerance, or fit again with a lower learning rate"
    )
    return converged(state, time_left <= 0, message)


def _combine(weights: Sequence[float], slopes: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight])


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
        max_iterations=_MOST_ROOT_ITERATIONS,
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
    root, *_ = tf.while_loop(
        goes_on, improve, [start, low, high, unknown_error], maximum_iterations=_MOST_ROOT_ITERATIONS
    )
    return tf.stop_gradient(root)
