"""Adam in the axes in which a matrix's gradients are uncorrelated (Vyas et al., SOAP, 2024)."""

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
        at = index_of(self, variable)
        for side, scatter in self._scatters[at].items():
            scatter.value.assign_add(tf.matmul(gradient, gradient, transpose_a=side == 1, transpose_b=side == 0))
        if self._axes[at]:
            tf.cond(self.iterations % _STEPS_BETWEEN == _FIRST_STEP, lambda: self._find_axes(at), lambda: None)
        for side, axes in self._axes[at].items():
            gradient = _in_axes(gradient, axes.value, side)
        step, mean, square = (
            tf.cast(self.iterations + 1, gradient.dtype),
            self._means[at].value,
            self._squares[at].value,
        )
        mean.assign(new_mean := _BETA_1 * mean + (1 - _BETA_1) * gradient)
        square.assign(new_square := _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient))
        move = new_mean / (tf.sqrt(new_square) + _EPSILON)
        for side, axes in self._axes[at].items():
            move = _in_axes(move, axes.value, side, back=True)
        rate = _GAIN * tf.cast(learning_rate, move.dtype) * tf.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
        variable.assign_sub(rate * move)

    def _find_axes(self, at: int) -> None:
        for side, scatter in self._scatters[at].items():
            axes, mean, square = (each.value for each in (self._axes[at][side], self._means[at], self._squares[at]))
            # A gradient that overflowed has spoiled the weights, which the loop reports. It must not stop this first.
            new = tf.linalg.eigh(tf.where(tf.math.is_finite(scatter.value), scatter.value, 0))[1]
            change = tf.matmul(axes, new, transpose_a=True)
            mean.assign(_in_axes(mean, change, side))
            square.assign(_in_axes(square, tf.square(change), side))
            axes.assign(new)
            scatter.value.assign(_KEPT_SCATTER * scatter.value)


def _in_axes(matrix: tf.Tensor, axes: tf.Tensor, side: int, back: bool = False) -> tf.Tensor:
    return tf.matmul(matrix, axes, transpose_b=back) if side else tf.matmul(axes, matrix, transpose_a=not back)


def _sides(variable: keras.Variable) -> list[tuple[int, int]]:
    return [
        (side, size) for side, size in enumerate(variable.shape) if len(variable.shape) == 2 and 1 < size <= _WIDEST
    ]
