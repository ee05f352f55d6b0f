"""The one rule for when training has diverged, and the callback that applies it to Keras's own `fit`.

Training has diverged when its loss is not finite or is far above its best, or when a weight is huge.
"""

import math
from collections.abc import Iterable

import keras
import numpy as np
import numpy.typing as npt

from tfp_setflow.training.weights import restore_variables, training_variables

_CALLS_BETWEEN_SNAPSHOTS = 50
_CALLS_BETWEEN_CHECKS = 10
_LARGEST_WEIGHT = 1e4  # The networks see standardised data.
_LARGEST_RISE = 1000.0  # nats a coordinate, above the best loss so far


class DivergenceGuard:
    def __init__(self, columns: int) -> None:
        self._largest_rise = _LARGEST_RISE * columns
        self._best_loss = math.inf

    def symptom(self, loss: float | None = None, weights: Iterable[npt.ArrayLike] = ()) -> str | None:
        """What is wrong with a typical recent loss or with the trained weights, if anything is."""
        if loss is not None:
            if not math.isfinite(loss) or loss > self._best_loss + self._largest_rise:
                return f"the loss became {loss:.4g}"
            self._best_loss = min(self._best_loss, loss)
        is_sane = all(np.abs(np.asarray(weight)).max(initial=0) < _LARGEST_WEIGHT for weight in weights)
        return None if is_sane else "the weights blew up"


class RestoreOnDivergence(keras.callbacks.Callback):
    """Keeps a recent copy of the weights and the optimizer's state. A copy is good once a step from it was.

    It reads the loss only now and then, and has no `on_train_batch_end`, for which Keras would wait for every step.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self._guard = DivergenceGuard(columns)
        self._calls = 0
        self._good: list[np.ndarray] = []
        self._untried: list[np.ndarray] = []

    def on_train_batch_begin(self, batch: int, logs: dict[str, float] | None = None) -> None:
        if self._calls % _CALLS_BETWEEN_CHECKS == 1:
            self._check_loss()
        if self._calls % _CALLS_BETWEEN_SNAPSHOTS == 0:
            self._untried = training_variables(self.model)
            if not self._good:
                self._good = self._untried
        self._calls += 1

    def on_test_begin(self, logs: dict[str, float] | None = None) -> None:
        self.on_epoch_end(0)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if self._calls:
            self._check_loss()
        self._calls = 0
        # No loss has yet been seen from the last step's weights.
        self._stop_at(self._guard.symptom(weights=self.model.trainable_weights))

    def _check_loss(self) -> None:
        loss = float(self.model.get_metrics_result()["loss"])
        self._stop_at(self._guard.symptom(loss))
        self._good = self._untried

    def _stop_at(self, symptom: str | None) -> None:
        if not symptom:
            return
        bad_step = int(self.model.optimizer.iterations.numpy())
        restore_variables(self.model, self._good)
        good_step = int(self.model.optimizer.iterations.numpy())
        raise FloatingPointError(
            f"training diverged at step {bad_step}: {symptom}. The model keeps its last good weights, from step "
            f"{good_step}; try a lower learning rate"
        )
