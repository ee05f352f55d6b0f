"""The callbacks that save a run in a checkpoint, and go on from there after an interruption."""

import dataclasses
import os
import zlib
from pathlib import Path

from tfp_setflow.keras_hooks import start_at_epoch
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.run import Logs, RunCallback

_OWN_RUN = "fit"  # in the checkpoint of a user's own `fit`


class KeepCheckpoint(RunCallback):
    """Resumes and saves one run of a checkpoint. Its place is first among the callbacks, for its last save."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self._name = name

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        run = self.run
        stored = self._checkpoint.runs.get(self._name, run.state)
        chiefs_step = int(run.from_chief(stored.step))
        if chiefs_step != stored.step:
            raise ValueError(
                f"the chief resumes from step {chiefs_step}, not {stored.step}: every worker must see "
                f"{self._checkpoint.path}"
            )
        if stored.variables:
            run.trainee.restore(stored.variables)
        run.state = dataclasses.replace(stored, rates=list(stored.rates))
        self._saved_step = stored.step

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """By now every other callback has seen the last call."""
        super().on_train_batch_begin(batch)
        if self._checkpoint.is_due():
            self._save()

    def on_train_end(self, logs: Logs = None) -> None:
        self._save()

    def _save(self) -> None:
        run = self.run
        is_new = run.state.step > self._saved_step
        if self._checkpoint.path and is_new and run.is_chief and run.has_sound_weights():
            self._checkpoint.save(self._name, dataclasses.replace(run.state, variables=run.trainee.variables()))
            self._saved_step = run.state.step


class Resume(KeepCheckpoint):
    """Saves the `fit` every 15 seconds, so that the same call goes on from there after an interruption.

    The file holds the weights, the optimizer's state, the place in the `RateSchedule`, the minutes used of a
    `TimeLimit`, and what `BestWeights` has found. The epoch that was interrupted begins again. The file is replaced
    atomically, holds plain arrays, and is deleted when the `fit` has ended. Across machines the chief writes it, and
    every worker must see it.

    Args:
        path: The file. One that another model left, or a `fit` with another number of steps an epoch, is an error.

    Example:
        >>> model.fit(sets, epochs=100, callbacks=[sf.callbacks.Resume("run.npz")])
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(Checkpoint(None, {}), _OWN_RUN)
        self.path = Path(path).expanduser()

    def on_train_begin(self, logs: Logs = None) -> None:
        variables = self.run.trainee.variables()
        if not variables:
            raise ValueError("Resume needs a model that has its weights: begin it with keras.Input, or call it once")
        settings = {
            "optimizer": type(self.model.optimizer).__name__,
            "layout of weights": zlib.crc32(repr([each.shape for each in variables]).encode()),
            "number of steps an epoch": self.params.get("steps"),
        }
        self._checkpoint = Checkpoint(self.path, settings, precious=True)
        if set(self._checkpoint.runs) - {_OWN_RUN}:
            raise ValueError(f"{self.path} is the checkpoint of an estimator or a command: choose another file")
        super().on_train_begin()
        start_at_epoch(self.model, self.run.state.epoch)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch)
        start_at_epoch(self.model, None)  # Otherwise a later `fit` would start there too.

    def on_train_end(self, logs: Logs = None) -> None:
        start_at_epoch(self.model, None)
        if self.run.is_chief:
            self.path.unlink(missing_ok=True)
