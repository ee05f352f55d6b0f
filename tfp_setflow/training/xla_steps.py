"""Many training steps in one XLA call, compiled once for each shape of model and shared by all its fits.

A step on a small batch takes a fraction of a millisecond. Keras's loop adds more than that, and TensorFlow never
frees what it compiles for a model. So the weights are an argument here, as one flat vector.
"""

import functools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.models.regression.regression_flow import RegressionFlow

_MOMENTUM, _SQUARE_MOMENTUM, _AVERAGING, _LARGEST_NORM = 0.9, 0.95, 0.98, 1.0
_SCORED_ROWS = 256


class State(NamedTuple):
    step: tf.Tensor
    weights: tf.Tensor
    mean: tf.Tensor  # of the gradient
    square: tf.Tensor
    average: tf.Tensor  # of the weights; these are the ones to use

    @classmethod
    def of(cls, model: RegressionFlow) -> "State":
        weights = tf.constant(np.concatenate([variable.numpy().ravel() for variable in model.trainable_variables]))
        return cls(tf.constant(0.0), weights, tf.zeros_like(weights), tf.zeros_like(weights), weights)


def pair_up(model: RegressionFlow, weights: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Each trainable variable, with its part of flat weights."""
    variables = model.trainable_variables
    parts = tf.split(weights, [int(np.prod(variable.shape)) for variable in variables])
    return [(variable, tf.reshape(part, variable.shape)) for variable, part in zip(variables, parts, strict=True)]


class Program:
    """Rows come as `RowFlow.standard_log_prob` takes them. Several threads may call one program."""

    def __init__(self, template: RegressionFlow) -> None:
        self._template, weights = template, tf.TensorSpec(State.of(template).weights.shape)
        number, sizes = tf.TensorSpec([]), (template.bijector.encoder.prepared_size, template.target_size)

        def compiled(function: object, *signature: object) -> tf.types.experimental.ConcreteFunction:
            return tf.function(function, jit_compile=True, autograph=False).get_concrete_function(*signature)

        state, batches = State(number, *[weights] * 4), [tf.TensorSpec([None, None, size]) for size in sizes]
        self.advance = compiled(self._advance, state, *batches, tf.TensorSpec([None]), number)
        self._scored = compiled(self._log_prob, weights, *(tf.TensorSpec([_SCORED_ROWS, size]) for size in sizes))

    def log_prob(self, weights: tf.Tensor, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        # XLA would compile again for each number of rows.
        blocks = np.resize(np.arange(len(targets)), (-(-len(targets) // _SCORED_ROWS), _SCORED_ROWS))
        scores = [self._scored(weights, tf.constant(features[rows]), tf.constant(targets[rows])) for rows in blocks]
        return np.concatenate(scores)[: len(targets)]

    def _log_prob(self, weights: tf.Tensor, features: tf.Tensor, targets: tf.Tensor, seed: Any = None) -> tf.Tensor:
        with keras.StatelessScope(pair_up(self._template, weights)):
            return self._template.bijector.standard_log_prob(features, targets, seed)

    def _advance(
        self, state: State, features: tf.Tensor, targets: tf.Tensor, rates: tf.Tensor, decay: tf.Tensor
    ) -> State:
        """One step for each batch of [steps, rows, ...], at that step's learning rate."""

        def step(index: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            seed = tf.stack([tf.cast(state.step, tf.int32), 0])  # Fits differ in their batches, which is enough.
            with tf.GradientTape() as tape:
                tape.watch(state.weights)
                loss = -tf.reduce_mean(self._log_prob(state.weights, features[index], targets[index], seed))
            return index + 1, _adamw(state, tape.gradient(loss, state.weights), rates[index], decay)

        return tf.while_loop(lambda index, _: index < tf.size(rates), step, (0, state))[1]


@functools.lru_cache(32)
def program_for(feature_size: int, target_size: int, flow: str, width: int) -> Program:
    return Program(RegressionFlow(feature_size, target_size, flow, width=width))


def _adamw(state: State, gradient: tf.Tensor, rate: tf.Tensor, decay: tf.Tensor) -> State:
    """Keras's optimizers have no stateless form on TensorFlow."""
    step, gradient = state.step + 1, tf.clip_by_norm(gradient, _LARGEST_NORM)
    mean = _MOMENTUM * state.mean + (1 - _MOMENTUM) * gradient
    square = _SQUARE_MOMENTUM * state.square + (1 - _SQUARE_MOMENTUM) * tf.square(gradient)
    direction = mean / (1 - _MOMENTUM**step) / (tf.sqrt(square / (1 - _SQUARE_MOMENTUM**step)) + 1e-8)
    weights = state.weights - rate * (direction + decay * state.weights)
    average = state.average + (weights - state.average) * (1 - _AVERAGING) / (1 - _AVERAGING**step)
    return State(step, weights, mean, square, average)
