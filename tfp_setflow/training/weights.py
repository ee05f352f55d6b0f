"""A model's weights as plain arrays, in two forms. Model files and checkpoints depend on the order of both.

The training variables are all that a run needs to resume, with the optimizer's state. The flat weights are one
float64 vector of the weights in the model's `flow_layers`, which is all that a fold or a best step needs.
"""

import contextlib
import random
import threading
from collections.abc import Iterator, Sequence

import keras
import numpy as np

_seeding = threading.Lock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the models that are built inside it. Keras draws from Python's own generator, which is the caller's too."""
    with _seeding:
        callers_state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(callers_state)


def training_variables(model: keras.Model) -> list[np.ndarray]:
    """Everything that training changes."""
    return [each.numpy() for each in (*model.weights, *model.optimizer.variables)]


def restore_variables(model: keras.Model, values: Sequence[np.ndarray]) -> None:
    for variable, value in zip((*model.weights, *model.optimizer.variables), values, strict=True):
        variable.assign(value)


def flat_weights(model: keras.Model) -> np.ndarray:
    return flattened(_flow_weights(model))


def assign_flat_weights(model: keras.Model, flat: np.ndarray) -> None:
    assign_flattened(_flow_weights(model), flat)


def flattened(weights: Sequence[keras.Variable]) -> np.ndarray:
    return np.concatenate([weight.numpy().ravel() for weight in weights], dtype=np.float64)


def assign_flattened(weights: Sequence[keras.Variable], flat: np.ndarray) -> None:
    ends = np.cumsum([np.prod(weight.shape, dtype=int) for weight in weights])
    for weight, values in zip(weights, np.split(flat, ends[:-1]), strict=True):
        weight.assign(values.reshape(weight.shape).astype(weight.dtype))


def _flow_weights(model: keras.Model) -> list[keras.Variable]:
    return [weight for layer in model.flow_layers for weight in layer.weights]
