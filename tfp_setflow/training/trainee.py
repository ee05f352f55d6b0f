"""What the callbacks know of the thing that they train: any Keras model, or steps that run outside Keras's loop."""

import math
from collections.abc import Sequence
from typing import Protocol

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.training.weights import assign_flattened, flattened, restore_variables, training_variables

LARGEST_STANDARDIZED_WEIGHT = 1e4  # in a network that sees standardised data, as those of our models do


class Trainee(Protocol):
    """A model with its optimizer, which takes `per_call` steps between two calls of the callbacks."""

    per_call: int
    largest_weight: float  # A larger one means that training has diverged.
    strategy: tf.distribute.Strategy

    def use_rates(self, first: int, rates: np.ndarray) -> None:
        """Sets the learning rates of the next call, whose steps are numbered from `first`."""

    def stop(self) -> None:
        """Ends the training before the next call."""

    def trained(self) -> Sequence[npt.ArrayLike]:
        """The weights that the optimizer moves."""

    def weights(self) -> np.ndarray:
        """The model as it would be kept now, flat."""

    def keep(self, weights: np.ndarray) -> None:
        """Gives the model what `weights` once returned."""

    def variables(self) -> list[np.ndarray]:
        """Everything that training changes, with the optimizer's state. A model that is not yet built has nothing."""

    def restore(self, variables: list[np.ndarray]) -> None:
        """Goes back to what `variables` once returned."""


class Steps(Trainee, Protocol):
    """A trainee that has its own data, in which a step's number decides its batch."""

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], **params: object) -> None:
        """Trains for one epoch that has no end, until a callback stops it. The callbacks are given the `params`."""


class KerasTrainee:
    """A compiled Keras model, in the middle of its `fit`."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.per_call = model.steps_per_execution
        self.largest_weight = getattr(model, "largest_weight", math.inf)
        self.strategy = model.distribute_strategy

    def use_rates(self, first: int, rates: np.ndarray) -> None:
        if rates.size:  # Keras's steps of one call share their rate.
            self.model.optimizer.learning_rate = float(rates.mean())

    def stop(self) -> None:
        self.model.stop_training = True

    def trained(self) -> list[keras.Variable]:
        return self.model.trainable_weights

    def weights(self) -> np.ndarray:
        return flattened(self.model.weights)

    def keep(self, weights: np.ndarray) -> None:
        assign_flattened(self.model.weights, weights)

    def variables(self) -> list[np.ndarray]:
        if not self.model.built:
            return []
        if not self.model.optimizer.built:  # Keras would leave that to the first step.
            with self.strategy.scope():
                self.model.optimizer.build(self.model.trainable_variables)
        return training_variables(self.model)

    def restore(self, variables: list[np.ndarray]) -> None:
        restore_variables(self.model, variables)


class StepsOutsideKeras:
    """The base of `Steps` that are too short for Keras's loop. It calls the callbacks as that loop would."""

    largest_weight = LARGEST_STANDARDIZED_WEIGHT

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        """Takes one step at each learning rate, and returns their losses."""
        raise NotImplementedError

    def use_rates(self, first: int, rates: np.ndarray) -> None:
        self._next_call = (first, rates)

    def stop(self) -> None:
        self._is_stopped = True

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], **params: object) -> None:
        listeners = keras.callbacks.CallbackList(list(callbacks), **params)
        self._is_stopped = False
        listeners.on_train_begin()
        if not self._is_stopped:
            listeners.on_epoch_begin(0)
            call = 0
            while not self._is_stopped:
                listeners.on_train_batch_begin(call)
                losses = self.run(*self._next_call)
                listeners.on_train_batch_end(call, {"loss": float(np.median(losses))})
                call += 1
            listeners.on_epoch_end(0)
        listeners.on_train_end()
