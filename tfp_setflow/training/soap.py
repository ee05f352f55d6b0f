"""Adam in the axes in which a matrix's gradients are uncorrelated (Vyas et al., SOAP, 2024).

A weight matrix with gradients G has two sides. Side 0 keeps a running sum of G G^T and side 1 of G^T G: their
scatters. The eigenvectors of a scatter are that side's axes, Q_0 or Q_1. A step is Q_0 adam(Q_0^T G Q_1) Q_1^T.
A side that is too wide has no axes, and neither has a weight that is no matrix, whose step is then Adam's.

A flow has hundreds of small weights, and launching an operation costs more than its arithmetic. So the weights of one
shape are stacked, and take their step together.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfp_setflow.keras_hooks import UpdatesAtOnce, index_of
from tfp_setflow.tracing import traced

_BETA_1 = 0.9
_BETA_2 = 0.99
_EPSILON = 1e-8
_STEPS_BETWEEN_AXES = 40
_FIRST_STEP_WITH_AXES = 8
_KEPT_SCATTER = 0.5  # the share of a scatter that is remembered when its axes are renewed
_GAIN = 2.0  # Its steps can be longer, so that the learning rate that suits Adam suits it too.
_WIDEST = 256  # side of a matrix that gets axes of its own


class _State(NamedTuple):
    """What is kept for a stack of weights. Adam's two moments are in the axes."""

    mean: tf.Tensor
    square: tf.Tensor
    scatters: list[tf.Tensor]  # one for each side that has axes
    axes: list[tf.Tensor]


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Soap(UpdatesAtOnce):
    """Its steps cost more than Adam's, but a model of surfaces gets farther in the same time."""

    def __init__(self, learning_rate: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        self._scatters = [self._add_matrices(variable, "scatter", "zeros") for variable in variables]
        self._axes = [self._add_matrices(variable, "axes", "identity") for variable in variables]

    def _add_matrices(self, variable: keras.Variable, name: str, initializer: str) -> dict[int, keras.Variable]:
        """A square matrix for each side of the weight that has axes."""
        if len(variable.shape) != 2:
            return {}
        return {
            side: self.add_variable((size, size), initializer, variable.dtype, name=name)
            for side, size in enumerate(variable.shape)
            if 1 < size <= _WIDEST
        }

    def update_all(self, gradients: list[tf.Tensor], variables: list[tf.Variable], learning_rate: tf.Tensor) -> None:
        groups = collections.defaultdict(list)
        for gradient, variable in zip(gradients, variables, strict=True):
            groups[variable.dtype, tuple(variable.shape)].append((gradient, variable))
        for group in groups.values():
            alike_gradients, alike_variables = zip(*group, strict=True)
            self._update_alike(tf.stack(alike_gradients), alike_variables, learning_rate)

    def _update_alike(self, gradients: tf.Tensor, variables: Sequence[tf.Variable], learning_rate: tf.Tensor) -> None:
        """Takes one step for a stack of weights that have one shape."""
        indices = [index_of(self, variable) for variable in variables]
        parts = list(zip(*map(self._kept_for, indices), strict=True))  # each with a variable for every weight
        step = _traced_step(gradients.dtype, gradients.shape.rank, tuple(self._axes[indices[0]]))
        count = tf.cast(self.iterations.value, gradients.dtype)
        moves, *new_parts = step(gradients, count, tf.cast(learning_rate, gradients.dtype), *map(tf.stack, parts))
        for part, stacked in zip(parts, new_parts, strict=True):
            for kept, value in zip(part, tf.unstack(stacked, len(variables)), strict=True):
                kept.assign(value, read_value=False)
        for variable, move in zip(variables, tf.unstack(moves, len(variables)), strict=True):
            variable.assign_sub(move, read_value=False)

    def _kept_for(self, index: int) -> list[tf.Variable]:
        kept = [self._means[index], self._squares[index], self._scatters[index], self._axes[index]]
        return [each.value for each in tf.nest.flatten(kept)]


@functools.cache
def _traced_step(dtype: tf.DType, rank: int, sides: tuple[int, ...]) -> Callable[..., list[tf.Tensor]]:
    """One graph serves all stacks that have axes on these `sides`. Tracing one for each would take seconds."""

    def step(gradient: tf.Tensor, count: tf.Tensor, rate: tf.Tensor, *flat_state: tf.Tensor) -> list[tf.Tensor]:
        mean, square, *matrices = flat_state
        # One far entity in thousands of batches can overflow a deep affine flow. That batch then teaches nothing.
        gradient = tf.where(tf.math.is_finite(gradient), gradient, tf.zeros_like(gradient))
        scatters = [
            scatter + tf.matmul(gradient, gradient, transpose_a=side == 1, transpose_b=side == 0)
            for side, scatter in zip(sides, matrices[: len(sides)], strict=True)
        ]
        axes = matrices[len(sides) :]
        if sides:
            state = _State(mean, square, scatters, axes)
            is_due = count % _STEPS_BETWEEN_AXES == _FIRST_STEP_WITH_AXES
            mean, square, scatters, axes = tf.cond(is_due, lambda: _with_new_axes(state, sides), lambda: state)

        for side, side_axes in zip(sides, axes, strict=True):
            gradient = _in_axes(gradient, side_axes, side)
        mean = _BETA_1 * mean + (1 - _BETA_1) * gradient
        square = _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient)
        move = mean / (tf.sqrt(square) + _EPSILON)
        for side, side_axes in zip(sides, axes, strict=True):
            move = _in_axes(move, side_axes, side, back=True)
        rate *= _GAIN * tf.sqrt(1 - _BETA_2 ** (count + 1)) / (1 - _BETA_1 ** (count + 1))
        return [rate * move, mean, square, *scatters, *axes]

    array = tf.TensorSpec([None] * rank, dtype)
    number = tf.TensorSpec([], dtype)
    state_specs = [array] * (2 + 2 * len(sides))
    return traced(step, array, number, number, *state_specs)


def _with_new_axes(state: _State, sides: tuple[int, ...]) -> _State:
    """Takes the eigenvectors of the scatters as axes, and carries the moments over to them."""
    mean = state.mean
    square = state.square
    new_axes = []
    for side, scatter, old in zip(sides, state.scatters, state.axes, strict=True):
        # Unclipped gradients can overflow a scatter as training diverges. The loop is to report that, not this.
        _, new = tf.linalg.eigh(tf.where(tf.math.is_finite(scatter), scatter, 0))
        change = tf.matmul(old, new, transpose_a=True)
        mean = _in_axes(mean, change, side)
        square = _in_axes(square, tf.square(change), side)
        new_axes.append(new)
    return _State(mean, square, [_KEPT_SCATTER * scatter for scatter in state.scatters], new_axes)


def _in_axes(matrix: tf.Tensor, axes: tf.Tensor, side: int, back: bool = False) -> tf.Tensor:
    if side == 0:
        return tf.matmul(axes, matrix, transpose_a=not back)
    return tf.matmul(matrix, axes, transpose_b=back)
