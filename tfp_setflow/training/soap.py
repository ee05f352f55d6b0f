"""Adam in the axes in which a matrix's gradients are uncorrelated (Vyas et al., SOAP, 2024)."""

import functools
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.keras_hooks import index_of

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-8
_STEPS_BETWEEN, _FIRST_STEP, _KEPT_SCATTER = 40, 8, 0.5  # of new axes
_GAIN = 2.0  # Its steps can be longer, so that the learning rate that suits Adam suits it too.
_WIDEST = 256  # side of a matrix that gets axes of its own


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Soap(keras.optimizers.Optimizer):
    """Its steps cost more than Adam's, but a model of surfaces gets farther in the same time."""

    def __init__(self, learning_rate: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        self._scatters, self._axes = (
            [
                {side: self.add_variable((size, size), start, each.dtype, name=name) for side, size in _sides(each)}
                for each in variables
            ]
            for name, start in (("scatter", "zeros"), ("axes", "identity"))
        )

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        at, dtype = index_of(self, variable), gradient.dtype
        kept = self._means[at], self._squares[at], self._scatters[at], self._axes[at]
        step = _traced_step(dtype, len(variable.shape), tuple(self._axes[at]))
        old = [each.value for each in tf.nest.flatten(kept)]
        move, *new = step(gradient, tf.cast(self.iterations.value, dtype), tf.cast(learning_rate, dtype), *old)
        for own, value in zip(old, new, strict=True):
            own.assign(value, read_value=False)
        variable.assign_sub(move)


@functools.cache
def _traced_step(dtype: tf.DType, rank: int, sides: tuple[int, ...]) -> Any:
    """One graph serves all weights that have axes on these `sides`. Tracing one for each would take seconds."""

    def step(gradient: tf.Tensor, count: tf.Tensor, rate: tf.Tensor, *state: tf.Tensor) -> list[tf.Tensor]:
        mean, square, *rest = state
        axes, scatters = (
            rest[len(sides) :],
            [
                own + tf.matmul(gradient, gradient, transpose_a=side == 1, transpose_b=side == 0)
                for side, own in zip(sides, rest, strict=False)
            ],
        )
        if sides:
            old = mean, square, scatters, axes
            is_due = count % _STEPS_BETWEEN == _FIRST_STEP
            mean, square, scatters, axes = tf.cond(is_due, lambda: _with_new_axes(sides, *old), lambda: old)
        for side, own in zip(sides, axes, strict=True):
            gradient = _in_axes(gradient, own, side)
        mean, square = _BETA_1 * mean + (1 - _BETA_1) * gradient, _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient)
        move = mean / (tf.sqrt(square) + _EPSILON)
        for side, own in zip(sides, axes, strict=True):
            move = _in_axes(move, own, side, back=True)
        rate *= _GAIN * tf.sqrt(1 - _BETA_2 ** (count + 1)) / (1 - _BETA_1 ** (count + 1))
        return [rate * move, mean, square, *scatters, *axes]

    weight, number = tf.TensorSpec([None] * rank, dtype), tf.TensorSpec([], dtype)
    return tf.function(
        step, input_signature=[weight, number, number, *[weight] * (2 + 2 * len(sides))], autograph=False
    )


def _with_new_axes(
    sides: tuple[int, ...], mean: Any, square: Any, scatters: list[Any], axes: list[Any]
) -> tuple[Any, ...]:
    # A gradient that overflowed has spoiled the weights, which the loop reports. It must not stop this first.
    found = [tf.linalg.eigh(tf.where(tf.math.is_finite(each), each, 0))[1] for each in scatters]
    for side, old, new in zip(sides, axes, found, strict=True):
        change = tf.matmul(old, new, transpose_a=True)
        mean, square = _in_axes(mean, change, side), _in_axes(square, tf.square(change), side)
    return mean, square, [_KEPT_SCATTER * each for each in scatters], found


def _in_axes(matrix: tf.Tensor, axes: tf.Tensor, side: int, back: bool = False) -> tf.Tensor:
    return tf.matmul(matrix, axes, transpose_b=back) if side else tf.matmul(axes, matrix, transpose_a=not back)


def _sides(variable: keras.Variable) -> list[tuple[int, int]]:
    return [
        (side, size) for side, size in enumerate(variable.shape) if len(variable.shape) == 2 and 1 < size <= _WIDEST
    ]
