"""Continuous flows (Chen et al., Neural Ordinary Differential Equations, 2018; Grathwohl et al., FFJORD, 2019).

The solver's state is [..., D + 1]: each row, with its log-determinant so far as a last column.
"""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.solvers import Derivative, dormand_prince, runge_kutta
from tfp_setflow.checks import is_compiling
from tfp_setflow.networks.field import VectorField
from tfp_setflow.tracing import traced

_LARGEST_EXACT_IN_TRAINING = 8  # columns


class _Graphs:
    """Keeps what `trace` returns for each list of arguments. A copy or a pickle starts empty, and traces its own."""

    def __init__(self, trace: Callable[..., Callable[..., tf.Tensor]]) -> None:
        self._trace = trace
        self._cached = functools.cache(trace)

    def __call__(self, *arguments: object) -> Callable[..., tf.Tensor]:
        return self._cached(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        return _Graphs, (self._trace,)


class NeuralODE(RowBijector):
    """dy/dt = v(t, y, condition), from the data at t = 0 to the noise at t = 1. The log-det integrates div v.

    An adaptive solver keeps each step within `tolerance`, and raises an error if it cannot. With `tolerance=0`, and
    under XLA, which cannot raise, `steps` equal steps are taken. With `training=True` they are `training_steps`, and
    above 8 columns the divergence is then Hutchinson's estimate from one random probe. Otherwise it is exact.

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        tolerance: The error that the solver allows in a step, or 0 for equal steps.
        steps: The number of equal steps.
        training_steps: The number of equal steps in training.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    _event_ndims = 1  # of the rows that move together
    _waves = 2  # cosines of the time; with more, training would hide things between the solver's steps

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        tolerance: float = 1e-4,
        steps: int = 16,
        training_steps: int = 4,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        if not 0 <= tolerance < 1 or min(steps, training_steps) < 1:
            raise ValueError(
                f"tolerance must be in [0, 1) and steps positive, but got {tolerance}, {steps} and {training_steps}"
            )
        of_sets = self._event_ndims == 2
        field = VectorField(size, condition_size, hidden, self._waves, of_sets, dtype)
        super().__init__(size, condition_size, [field], dtype, name)
        self._field = field
        self.tolerance = tolerance
        self._steps = steps
        self._training_steps = training_steps
        self._slope_graph = _Graphs(self._traced_slope)

    def _rate(self, time: tf.Tensor) -> tf.Tensor | float:
        """The factor between the field and dy/dt."""
        return 1.0

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        value += tf.zeros_like(context.mask)[..., None]  # broadcast to the whole batch
        derivative = self._derivative(context, self._probes(value, context))
        start = 1.0 if forward else 0.0
        end = 1.0 - start
        is_finite = tf.reduce_all(tf.math.is_finite(value), -1, keepdims=True)  # Other rows would stop the solver.
        state = tf.concat([tf.where(is_finite, value, 0), tf.zeros_like(value[..., :1])], -1)

        penalty = None
        if context.training or not self.tolerance or is_compiling():
            steps = self._training_steps if context.training else self._steps
            state, roughness = runge_kutta(derivative, state, start, end, steps)
            if context.seed is not None:  # Unchecked, training finds fields whose log-det the steps overstate.
                penalty = tf.reduce_sum(roughness, -1)
        else:
            # Rows under one condition share their steps, and so the field's work on the time.
            sample_ndims = value.shape.rank - max(context.condition.shape.rank, self._event_ndims)
            shared_axes = list(range(-self._event_ndims, max(sample_ndims, 0)))
            state = dormand_prince(derivative, state, start, end, self.tolerance, 1 / self._waves, shared_axes)
        log_det = state[..., -1] if penalty is None else state[..., -1] - penalty
        return tf.where(is_finite, state[..., :-1], value), log_det

    def _derivative(self, context: Context, probes: tf.Tensor | None) -> Derivative:
        """d state / dt in one context."""
        projected = self._field.project(context.condition)
        if not tf.executing_eagerly():
            return lambda time, state: self._slope(time, state, probes, projected, context.mask, context.block)

        # A solver would spend its time in Python, so each of its calls runs a graph.
        fixed = [projected] if probes is None else [projected, probes]
        graph = None

        def derivative(time: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            nonlocal graph
            if graph is None:
                mask_spec = tf.TensorSpec([None] * context.mask.ndim, state.dtype)
                graph = self._slope_graph(context.block, mask_spec, *map(_spec_of_any_batch, [time, state, *fixed]))
            return graph(context.mask, time, state, *fixed)

        return derivative

    def _traced_slope(self, block: int, *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
        """The graph takes only tensors: with another argument, each call would first print them all into an error."""

        def slope(
            mask: tf.Tensor, time: tf.Tensor, state: tf.Tensor, projected: tf.Tensor, *probes: tf.Tensor
        ) -> tf.Tensor:
            return self._slope(time, state, probes[0] if probes else None, projected, mask, block)

        return traced(slope).get_concrete_function(*specs)

    def _slope(
        self,
        time: tf.Tensor,
        state: tf.Tensor,
        probes: tf.Tensor | None,
        projected: tf.Tensor,
        mask: tf.Tensor,
        block: int,
    ) -> tf.Tensor:
        """Padding stands still."""
        velocity, divergence = self._field(time, state[..., :-1], probes, projected, mask, block)
        return self._rate(time) * mask[..., None] * tf.concat([velocity, divergence], -1)

    def _probes(self, value: tf.Tensor, context: Context) -> tf.Tensor | None:
        """Vectors [P, ..., D] whose p . J p add up to the trace of J, exactly or on average."""
        if context.drawing:
            return None
        if context.training and self.size > _LARGEST_EXACT_IN_TRAINING:
            return tfp.random.rademacher(tf.shape(value), value.dtype, context.seed)[None]
        batch_axes = [None] * (value.shape.rank - 1)
        return tf.eye(self.size, dtype=value.dtype)[:, *batch_axes]


def _spec_of_any_batch(rows: tf.Tensor) -> tf.TensorSpec:
    batch_shape = [None] * (rows.ndim - 1)
    return tf.TensorSpec([*batch_shape, rows.shape[-1]], rows.dtype)
