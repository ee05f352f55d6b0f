"""Stops a run that has blown up, and takes the model back to before it did."""

import math
from typing import Any

import keras
import numpy as np

_SNAPSHOT_STEPS = 50
_LARGEST_WEIGHT = 1e4  # the networks see standardised data
_LARGEST_RISE = 1000.0  # nats a coordinate, above the best loss so far


class DivergenceGuard(keras.callbacks.Callback):
    """Keeps a recent copy of the weights and the optimizer's state. A copy is good once a step from it was."""

    def __init__(self, entity_size: int) -> None:
        super().__init__()
        self._largest_rise, self._best = _LARGEST_RISE * entity_size, math.inf
        self._good: list[np.ndarray] = []
        self._untried: list[np.ndarray] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch % _SNAPSHOT_STEPS == 0:
            self._untried = [variable.numpy() for variable in self.model._training_state()]
            self._good = self._good or self._untried

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        loss = float(logs["loss"])
        if not math.isfinite(loss) or loss > self._best + self._largest_rise:
            self._fail(f"the loss became {loss:.4g}")
        self._best, self._good = min(self._best, loss), self._untried

    def on_test_begin(self, logs: Any = None) -> None:
        self.on_epoch_end(0)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # No loss has yet been seen from the last step's weights.
        if not all(np.abs(weight.numpy()).max() < _LARGEST_WEIGHT for weight in self.model.trainable_weights):
            self._fail("the weights blew up")

    def _fail(self, symptom: str) -> None:
        step = int(self.model.optimizer.iterations.numpy())
        for variable, value in zip(self.model._training_state(), self._good, strict=True):
            variable.assign(value)
        raise FloatingPointError(
            f"training diverged at step {step}: {symptom}. The model keeps its last good weights, from step "
            f"{int(self.model.optimizer.iterations.numpy())}; try a lower learning rate"
        )
