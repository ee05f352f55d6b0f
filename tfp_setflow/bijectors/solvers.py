"""Solvers of d state / dt = derivative(t, state)."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import converged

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


def runge_kutta(derivative: Derivative, state: tf.Tensor, start: Any, end: Any, steps: int) -> list[tf.Tensor]:
    """Equal steps of the classical method of order 4. XLA compiles it, and its gradient.

    Also returns the strain: the sum over steps of the square of twice the gap between the trapezoid and midpoint rules.
    """
    size = tf.cast(end - start, state.dtype) / steps

    def step(time: tf.Tensor, state: tf.Tensor, strain: tf.Tensor) -> list[tf.Tensor]:
        first = derivative(time, state)
        second = derivative(time + size / 2, state + size / 2 * first)
        third = derivative(time + size / 2, state + size / 2 * second)
        fourth = derivative(time + size, state + size * third)
        ends, middle = size * (first + fourth), size * (second + third)
        moved = state + (ends + 2 * middle) / 6, strain + tf.square(ends - middle)
        return [time + size, *(tf.ensure_shape(each, state.shape) for each in moved)]

    carried = [tf.cast(start, state.dtype)[None], state, tf.zeros_like(state)]
    return tf.while_loop(lambda *_: True, step, carried, maximum_iterations=steps, parallel_iterations=1)[1:]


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
        derivative = tf.function(derivative, autograph=False)  # traced once, not for each stage

    def step(left: tf.Tensor, size: tf.Tensor, state: tf.Tensor, slope: tf.Tensor) -> list[tf.Tensor]:
        size, slopes = tf.minimum(tf.minimum(size, longest), left), [slope]
        for weights in _STAGES:
            moved = state + direction * size * _combine(weights, slopes)
            slopes.append(derivative(end + direction * (sum(weights) * size - left), moved))
        error = size * tf.abs(_combine(_ERROR, slopes)) / (tolerance * (1 + tf.abs(state)))
        error = tf.stop_gradient(tf.reduce_max(tf.where(tf.math.is_nan(error), error.dtype.max, error), axes, True))
        taken, growth = error <= 1, tf.clip_by_value(0.9 * error**-0.2, 0.2, 5.0)
        results = [tf.where(taken, left - size, left), size * growth]
        results += [tf.where(taken, moved, state), tf.where(taken, slopes[-1], slope)]
        return [tf.ensure_shape(new, old.shape) for new, old in zip(results, (left, left, state, slope), strict=True)]

    left = abs(end - start) + tf.reduce_sum(tf.zeros_like(state), axes, True)
    carried = [left, 0.2 * left, state, tf.ensure_shape(derivative(tf.zeros_like(left) + start, state), state.shape)]
    left, _, state, _ = tf.while_loop(
        lambda left, *_: tf.reduce_any(left > 0), step, carried, maximum_iterations=MOST_STEPS, parallel_iterations=1
    )
    message = (
        f"the ODE solver did not converge to a tolerance of {tolerance:g} in {MOST_STEPS} steps, so the field is stiff "
        "or its weights are not finite: loosen the tolerance, or fit again with a lower learning rate"
    )
    return converged(state, left <= 0, message)


def _combine(weights: Sequence[float], slopes: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight])
