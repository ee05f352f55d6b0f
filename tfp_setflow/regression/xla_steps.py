"""Many training steps in one XLA call, compiled once for each shape of model and shared by all its fits.

A step on a small batch takes a fraction of a millisecond. Keras's loop adds more than that, and TensorFlow never
frees what it compiles for a model. So the weights are an argument here, as one flat vector.

On a CPU, XLA takes as long to compile as some thousands of steps take without it. So a short run and the scoring of
held-out rows use plain graphs there. So does everything where Keras would not use XLA.
"""

import contextlib
import functools
import json
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.keras_hooks import supports_xla
from tfp_setflow.regression.families import RowArchitecture
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.target_cells import LOG_FACTOR
from tfp_setflow.tracing import traced
from tfp_setflow.training.graph_options import may_stay_unlowered, unoptimized
from tfp_setflow.training.run import Run
from tfp_setflow.training.trainee import StepsOutsideKeras

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.95
_AVERAGING_MOMENTUM = 0.98
_LARGEST_GRADIENT_NORM = 1.0
_SCORED_ROWS = 256  # at a time. XLA would compile again for each other number.
_MOST_PLAIN_STEPS = 1000  # of one member
_MOST_PLAIN_BLOCKS = 4  # of scored rows
# Their solvers take another form under XLA, which a wild step cannot keep from ending.
_SOLVED = {"NeuralODE", "Diffusion", "FlowMatching", "OptimalTransport"}


class AdamState(NamedTuple):
    """All that training changes, with the weights as one flat vector. A checkpoint stores it in this order."""

    step: tf.Tensor
    weights: tf.Tensor
    mean: tf.Tensor  # of the gradient
    square: tf.Tensor
    average: tf.Tensor  # of the weights; these are the ones to use

    @classmethod
    def of(cls, model: RegressionFlow) -> "AdamState":
        weights = tf.constant(np.concatenate([variable.numpy().ravel() for variable in model.trainable_variables]))
        return cls(tf.constant(0.0), weights, tf.zeros_like(weights), tf.zeros_like(weights), weights)


def _with_variables(model: RegressionFlow, weights: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Each trainable variable, with its part of flat weights."""
    variables = model.trainable_variables
    parts = tf.split(weights, [int(np.prod(variable.shape)) for variable in variables])
    return [(variable, tf.reshape(part, variable.shape)) for variable, part in zip(variables, parts, strict=True)]


class CompiledSteps:
    """Rows come as `RegressionFlow._member_log_prob` takes them. Several threads may call it at once."""

    def __init__(self, template: RegressionFlow, has_intervals: bool = False) -> None:
        self._template = template
        self._has_intervals = has_intervals
        self._traced: dict[tuple[object, bool], tf.types.experimental.ConcreteFunction] = {}
        self._tracing = threading.Lock()

        architecture = template._architecture
        has_solver = any(layer.bijector in _SOLVED for layer in architecture.layers)
        self._may_be_plain = may_stay_unlowered(tf.distribute.get_strategy()) and not has_solver
        levels = architecture.levels
        target_size = LOG_FACTOR + levels if levels else template.target_size  # An observation has its ends, too.
        self._sizes = (template.bijector.encoder.prepared_size, target_size)
        self._weights = tf.TensorSpec(AdamState.of(template).weights.shape)

    def advance(
        self,
        state: AdamState,
        features: tf.Tensor,
        targets: tf.Tensor,
        rates: tf.Tensor,
        decay: tf.Tensor,
        is_short: bool = False,
    ) -> tuple[AdamState, tf.Tensor]:
        """One step for each batch of [steps, rows, ...], at that step's learning rate; and their losses."""
        number = tf.TensorSpec([])
        weights = self._weights
        batches = [tf.TensorSpec([None, None, size]) for size in self._sizes]
        signature = [AdamState(number, weights, weights, weights, weights), *batches, tf.TensorSpec([None]), number]
        return self._call(self._advance, signature, is_short, state, features, targets, rates, decay)

    def log_prob(self, weights: tf.Tensor, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        signature = [self._weights, *(tf.TensorSpec([_SCORED_ROWS, size]) for size in self._sizes)]
        # The last block is filled up with the first rows again.
        blocks = np.resize(np.arange(len(targets)), (math.ceil(len(targets) / _SCORED_ROWS), _SCORED_ROWS))
        is_short = len(blocks) <= _MOST_PLAIN_BLOCKS
        scores = [
            self._call(
                self._score, signature, is_short, weights, tf.constant(features[rows]), tf.constant(targets[rows])
            )
            for rows in blocks
        ]
        return np.concatenate(scores)[: len(targets)]

    def _call(
        self, function: Callable[..., object], signature: Sequence[object], is_short: bool, *arguments: object
    ) -> Any:
        is_plain = is_short and self._may_be_plain
        uses_xla = not is_plain and supports_xla(self._template)  # That may change between fits.
        with self._tracing:
            if (function, uses_xla) not in self._traced:
                self._traced[function, uses_xla] = traced(function, xla=uses_xla).get_concrete_function(*signature)
        with unoptimized(is_lowered=False) if is_plain else contextlib.nullcontext():
            return self._traced[function, uses_xla](*arguments)

    def _score(self, weights: tf.Tensor, features: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """With the seed among its arguments, TensorFlow would print every tensor into an error that it then drops."""
        return self._log_prob(weights, features, targets, None)

    def _log_prob(
        self, weights: tf.Tensor, features: tf.Tensor, targets: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        with keras.StatelessScope(_with_variables(self._template, weights)):
            return self._template._member_log_prob(features, targets, self._has_intervals, seed)

    def _advance(
        self, state: AdamState, features: tf.Tensor, targets: tf.Tensor, rates: tf.Tensor, decay: tf.Tensor
    ) -> tuple[AdamState, tf.Tensor]:
        def step(index: tf.Tensor, state: AdamState, losses: tf.Tensor) -> tuple[tf.Tensor, AdamState, tf.Tensor]:
            seed = tf.stack([tf.cast(state.step, tf.int32), 0])  # Fits differ in their batches, which is enough.
            with tf.GradientTape() as tape:
                tape.watch(state.weights)
                loss = -tf.reduce_mean(self._log_prob(state.weights, features[index], targets[index], seed))
            state = _adamw(state, tape.gradient(loss, state.weights), rates[index], decay)
            return index + 1, state, tf.where(tf.range(tf.size(rates)) == index, loss, losses)

        _, state, losses = tf.while_loop(
            lambda index, *_: index < tf.size(rates), step, (0, state, tf.zeros_like(rates))
        )
        return state, losses


@functools.lru_cache(32)
def compiled_for(feature_size: int, target_size: int, architecture: str, has_intervals: bool) -> CompiledSteps:
    """`architecture` is a `RowArchitecture` as JSON."""
    layers = RowArchitecture.from_dict(json.loads(architecture))
    return CompiledSteps(RegressionFlow(feature_size, target_size, layers), has_intervals)


class XlaSteps(StepsOutsideKeras):
    """One flow's training on one device, as the `Steps` of `training/trainee.py`.

    `draw(step)` gives the batches of the call that starts at that step.
    """

    def __init__(
        self,
        model: RegressionFlow,
        compiled: CompiledSteps,
        draw: Callable[[int], tuple[np.ndarray, np.ndarray]],
        per_call: int,
        weight_decay: float,
    ) -> None:
        self.per_call = per_call
        self.strategy = tf.distribute.get_strategy()
        self._model = model
        self._compiled = compiled
        self._draw = draw
        self._decay = weight_decay
        self._state = AdamState.of(model)
        self._is_short = False

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], **params: object) -> None:
        planned_steps = cast(Run, params["run"]).schedule.steps
        self._is_short = planned_steps is not None and planned_steps <= _MOST_PLAIN_STEPS
        super().fit(callbacks, **params)

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        padded = np.pad(rates, (0, self.per_call - len(rates)))  # XLA would compile again for fewer steps.
        arguments = (*self._draw(first), padded, self._decay)
        features, targets, padded, decay = (tf.constant(argument, tf.float32) for argument in arguments)
        self._state, losses = self._compiled.advance(self._state, features, targets, padded, decay, self._is_short)
        return losses.numpy()[: len(rates)]

    def log_prob(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._compiled.log_prob(self._state.average, features, targets)

    def trained(self) -> list[tf.Tensor]:
        return [self._state.weights]

    def weights(self) -> np.ndarray:
        return self._state.average.numpy()

    def keep(self, weights: np.ndarray) -> None:
        for variable, value in _with_variables(self._model, tf.constant(weights)):
            variable.assign(value)

    def variables(self) -> list[np.ndarray]:
        return [each.numpy() for each in self._state]

    def restore(self, variables: list[np.ndarray]) -> None:
        self._state = AdamState(*map(tf.constant, variables))


def _adamw(state: AdamState, gradient: tf.Tensor, rate: tf.Tensor, decay: tf.Tensor) -> AdamState:
    """One step of AdamW, and of the weights' average. Keras's optimizers have no stateless form on TensorFlow."""
    step = state.step + 1
    gradient = tf.clip_by_norm(gradient, _LARGEST_GRADIENT_NORM)
    mean = _MOMENTUM * state.mean + (1 - _MOMENTUM) * gradient
    square = _SQUARE_MOMENTUM * state.square + (1 - _SQUARE_MOMENTUM) * tf.square(gradient)
    direction = mean / (1 - _MOMENTUM**step) / (tf.sqrt(square / (1 - _SQUARE_MOMENTUM**step)) + 1e-8)
    weights = state.weights - rate * (direction + decay * state.weights)
    average = state.average + (weights - state.average) * (1 - _AVERAGING_MOMENTUM) / (1 - _AVERAGING_MOMENTUM**step)
    return AdamState(step, weights, mean, square, average)
