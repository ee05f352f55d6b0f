"""The one rule for when training has diverged, as a callback."""

import collections
import math
from typing import NamedTuple, NoReturn

import numpy as np

from tfp_setflow.training.checkpoint import RunState
from tfp_setflow.training.run import Logs, RunCallback

_CALLS_BETWEEN_SNAPSHOTS = 50
_CALLS_TO_RECOVER = 5  # A loss that has shot up is a divergence only if it stays up for so many calls.
_LARGEST_RISE = 1000.0  # above the best loss so far, in units of the first loss


class Diverged(FloatingPointError):
    """The model has its best or its last good weights again.

    `finding` is the message without its advice, and `state` says how far the run had come.
    """

    def __init__(self, finding: str, advice: str = "", state: RunState | None = None) -> None:
        super().__init__(finding + advice)
        self.finding = finding
        self.state = state or RunState()


class _Snapshot(NamedTuple):
    step: int
    variables: list[np.ndarray]


class StopOnDivergence(RunCallback):
    """Raises a `FloatingPointError` if training diverges, and first gives the model good weights again.

    Training has diverged when the loss or a weight is not finite, or when the loss stays above its best by a thousand
    times the first loss. In this package's own models, which standardise their data, a weight above 10,000 counts too.

    The good weights are those of `BestWeights`, or else a recent copy from which a step went well. The optimizer's
    state goes back to that copy too, so you can train on at a lower rate. `SetFlow.fit` and `RegressionFlow.fit` always
    use this callback.

    Example:
        >>> model.fit(images, targets, epochs=20, callbacks=[sf.callbacks.StopOnDivergence()])
    """

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        self._recent_losses: collections.deque[float] = collections.deque(maxlen=_CALLS_TO_RECOVER)
        self._largest_rise: float | None = None
        self._best_loss = math.inf
        self._good: _Snapshot | None = None
        self._untried: _Snapshot | None = None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch)
        self._calls = 0

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(batch)
        if self._calls % _CALLS_BETWEEN_SNAPSHOTS == 0 or not self._good:
            self._take_snapshot()
        self._calls += 1

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch)
        if not logs or "loss" not in logs:
            raise ValueError("StopOnDivergence needs a `loss` among the logs that the model's train_step returns")
        self._check_loss(logs["loss"])
        if self.run.is_at_validation:
            self._check_weights()

    def on_test_begin(self, logs: Logs = None) -> None:
        if hasattr(self, "_calls"):  # A plain `evaluate` has nothing to guard.
            self._check_weights()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._check_weights()  # No loss has yet been seen from the last step's weights.

    def _take_snapshot(self) -> None:
        variables = self.run.trainee.variables()
        if not variables:
            return
        self._check_weights()
        self._untried = _Snapshot(self.run.state.step, variables)
        if not self._recent_losses:  # Where the `fit` began is good by definition.
            self._good = self._untried

    def _check_loss(self, loss: float) -> None:
        if not math.isfinite(loss):
            self._stop(f"the loss became {loss}")
        if self._largest_rise is None:
            self._largest_rise = _LARGEST_RISE * max(abs(loss), 1)
        highest_loss = self._best_loss + self._largest_rise
        self._recent_losses.append(loss)
        lasting_loss = min(self._recent_losses)
        if lasting_loss > highest_loss:
            self._stop(f"the loss became {lasting_loss:.4g}")
        self._best_loss = min(self._best_loss, loss)
        if self._untried and loss <= highest_loss:
            self._good = self._untried
        self._untried = None

    def _check_weights(self) -> None:
        if not self.run.has_sound_weights():
            self._stop("the weights blew up")

    def _stop(self, symptom: str) -> NoReturn:
        state = self.run.state
        kept = "Its first step went wrong, so build the model again, and"
        if self._good:
            self.run.trainee.restore(self._good.variables)
        if state.best_weights.size:
            self.run.trainee.keep(state.best_weights)
            kept = f"The model keeps its best weights, from step {state.best_step};"
        elif self._good:
            kept = f"The model keeps its last good weights, from step {self._good.step};"
        finding = f"training diverged by step {state.step}: {symptom}"
        raise Diverged(finding, f". {kept} try a lower learning rate", state)
