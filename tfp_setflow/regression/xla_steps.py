"""Many training steps in one XLA call, compiled once for each shape of model and shared by all its fits.

A step on a small batch takes a fraction of a millisecond. Keras's loop adds more than that, and TensorFlow never
frees what it compiles for a model. So the weights are an argument here, as one flat vector.

Where Keras would not use XLA, the same steps run as a plain graph.
"""

import functools
import json
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.keras_hooks import supports_xla
from tfp_setflow.regression.families import RowArchitecture
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.target_cells import LOG_FACTOR
from tfp_setflow.training.trainee import StepsOutsideKeras

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.95
_AVERAGING_MOMENTUM = 0.98
_LARGEST_GRADIENT_NORM = 1.0
_SCORED_ROWS = 256  # at a time. XLA would compile again for each other number.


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


class _Graphs(NamedTuple):
    advance: tf.types.experimental.ConcreteFunction
    log_prob: tf.types.experimental.ConcreteFunction


class CompiledSteps:
    """Rows come as `RegressionFlow._member_log_prob` takes them. Several threads may call it at once."""

    def __init__(self, template: RegressionFlow, has_intervals: bool = False) -> None:
        self._template = template
        self._has_intervals = has_intervals
        self._traced: dict[bool, _Graphs] = {}  # by whether they use XLA, which may change between fits
        self._tracing = threading.Lock()
        self._graphs()

    def advance(
        self, state: AdamState, features: tf.Tensor, targets: tf.Tensor, rates: tf.Tensor, decay: tf.Tensor
    ) -> tuple[AdamState, tf.Tensor]:
        """One step for each batch of [steps, rows, ...], at that step's learning rate; and their losses."""
        return self._graphs().advance(state, features, targets, rates, decay)

    def log_prob(self, weights: tf.Tensor, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        score = self._graphs().log_prob
        # The last block is filled up with the first rows again.
        blocks = np.resize(np.arange(len(targets)), (math.ceil(len(targets) / _SCORED_ROWS), _SCORED_ROWS))
        scores = [score(weights, tf.constant(features[rows]), tf.constant(targets[rows])) for rows in blocks]
        return np.concatenate(scores)[: len(targets)]

    def _graphs(self) -> _Graphs:
        uses_xla = supports_xla(self._template)
        with self._tracing:
            if uses_xla not in self._traced:
                self._traced[uses_xla] = self._trace(uses_xla)
        return self._traced[uses_xla]

    def _trace(self, uses_xla: bool) -> _Graphs:
        def graph(function: Callable[..., object], *signature: object) -> tf.types.experimental.ConcreteFunction:
            return tf.function(function, jit_compile=uses_xla, autograph=False).get_concrete_function(*signature)

        template = self._template
        levels = template._architecture.levels
        target_size = LOG_FACTOR + levels if levels else template.target_size  # An observation has its ends, too.
        sizes = (template.bijector.encoder.prepared_size, target_size)
        number = tf.TensorSpec([])
        weights = tf.TensorSpec(AdamState.of(template).weights.shape)
        batches = [tf.TensorSpec([None, None, size]) for size in sizes]
        rows = [tf.TensorSpec([_SCORED_ROWS, size]) for size in sizes]
        state = AdamState(number, weights, weights, weights, weights)
        rates = tf.TensorSpec([None])
        return _Graphs(
            advance=graph(self._advance, state, *batches, rates, number),
            # With the seed among its arguments, TensorFlow would print every tensor into an error that it then drops.
            log_prob=graph(lambda weights, x, y: self._log_prob(weights, x, y, None), weights, *rows),
        )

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

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        padded = np.pad(rates, (0, self.per_call - len(rates)))  # XLA would compile again for fewer steps.
        features, targets = self._draw(first)
        arguments = [tf.constant(argument, tf.float32) for argument in (features, targets, padded, self._decay)]
        self._state, losses = self._compiled.advance(self._state, *arguments)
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
