"""A training run in a folder: it keeps to a budget, keeps its best weights and resumes after a kill."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.models.workers import from_chief
from tfp_setflow.training import checkpoint, cluster
from tfp_setflow.training.schedule import Budget

_REPORT_STEPS = 50
_REPORT_SECONDS = 15.0  # between lines of progress, each with a checkpoint


@cluster.noticing_losses()
def train(
    build: Callable[[], SetFlow],
    batches: Callable[[int], tf.data.Dataset],
    validate: Callable[[SetFlow], float],
    folder: Path,
    budget: Budget,
    learning_rate: float,
    settings: dict[str, Any],
) -> tuple[SetFlow, checkpoint.RunState]:
    """Trains under `cluster.strategy`, and gives the chief the model with its best weights on validation.

    `batches(step)` is the endless training data from that step on; `validate` scores a model in nats an entity.
    The chief writes model.keras, checkpoint.npz and logs/. A checkpoint is resumed if it has the same `settings`.
    """
    with cluster.strategy().scope():
        optimizer = keras.optimizers.Adam(learning_rate, beta_2=0.99, global_clipnorm=1.0)
        if (folder / "checkpoint.npz").exists():
            model, state = checkpoint.read(folder / "checkpoint.npz", optimizer)
            _require_same_run(folder, state.settings, settings)
            print(f"Resuming from step {int(optimizer.iterations.numpy())}, after {state.seconds / 60:.1f} minutes.")
        else:
            model, state = build(), checkpoint.RunState(settings)
            model.compile(optimizer)
    supervisor = _Supervisor(model, state, validate, folder, budget, learning_rate)
    cluster.require_same_step(supervisor.step, folder)
    if not budget.is_spent(supervisor.step, state.seconds):
        try:
            model.fit(
                batches(supervisor.step), epochs=2**31, steps_per_epoch=_REPORT_STEPS, verbose=0, callbacks=[supervisor]
            )
        except FloatingPointError as error:
            supervisor.keep_if_best()
            raise FloatingPointError(f"{error}. The best weights so far are in {folder / 'model.keras'}") from error
    if not cluster.is_chief():
        return model, state
    if not state.best_weights:
        supervisor.keep_if_best()
    model.set_weights(state.best_weights)
    optimizer.learning_rate = learning_rate  # It has decayed to zero, at which a loaded model would not learn.
    model.save(folder / "model.keras")
    return model, state


def _require_same_run(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if stored.get(name, value) != value:
            raise ValueError(
                f"{folder} holds a run whose {name} is {stored[name]}, not {value}: choose another folder for a new run"
            )


class _Supervisor(keras.callbacks.Callback):
    """Sets the learning rate, reports, validates, writes checkpoints and ends the run."""

    def __init__(
        self,
        model: SetFlow,
        state: checkpoint.RunState,
        validate: Callable[[SetFlow], float],
        folder: Path,
        budget: Budget,
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.step = int(model.optimizer.iterations.numpy())
        self._state, self._validate, self._folder = state, validate, folder
        self._budget, self._learning_rate = budget, learning_rate
        self._start, self._seconds, self._reported = time.monotonic() - state.seconds, state.seconds, -math.inf
        self._validations = self._validations_due()
        self._losses: list[float] = []
        self._logs = (
            tf.summary.create_file_writer(str(folder / "logs"))
            if cluster.is_chief()
            else tf.summary.create_noop_writer()
        )

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.optimizer.learning_rate = self._learning_rate * self._budget.rate_factor(self.step, self._seconds)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # One clock sets every worker's rate, and its last step.
        self.step, self._seconds = self.step + 1, float(from_chief(cluster.strategy(), time.monotonic() - self._start))
        self.model.stop_training = self._budget.is_spent(self.step, self._seconds)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not cluster.is_chief():
            return
        self._losses.append(logs["loss"])
        self._log(train_nats_per_point=-logs["loss"], learning_rate=self.model.optimizer.learning_rate.numpy())
        validating = self.model.stop_training or self._validations_due() > self._validations
        if not validating and self._seconds < self._reported + _REPORT_SECONDS:
            return
        line = f"step {self.step:6d}  train {-sum(self._losses) / len(self._losses):7.3f}"
        if validating:
            line += f"  validation {self.keep_if_best():7.3f}"
            self._validations = self._validations_due()
        self._state.seconds = self._reported = time.monotonic() - self._start
        checkpoint.write(self._folder / "checkpoint.npz", self.model, self._state)
        progress = self._budget.progress(self.step, self._state.seconds)
        print(f"{progress:4.0%} {self._state.seconds / 60:5.1f} min  {line}", flush=True)
        self._losses.clear()

    def keep_if_best(self) -> float:
        if not cluster.is_chief():
            return math.nan
        score, state = self._validate(self.model), self._state
        self._log(validation_nats_per_point=score)
        if score > state.best_score or not state.best_weights:
            state.best_score = max(state.best_score, score)  # NaN never wins
            state.best_step, state.best_weights = int(self.model.optimizer.iterations.numpy()), self.model.get_weights()
            self.model.save(self._folder / "model.keras")
        return score

    def _validations_due(self) -> int:
        return int(self._budget.validations * self._budget.progress(self.step, self._seconds))

    def _log(self, **scalars: float) -> None:
        with self._logs.as_default(self.step):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)
        self._logs.flush()
