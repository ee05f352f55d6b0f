"""The run that the callbacks of one `fit` share: its steps, its clock and its schedule.

The callbacks work in any order and in any combination. Each therefore tells the run of every event, and the run counts
an event once.
"""

import dataclasses
import math
import time
from typing import Any, TypeAlias

import keras
import numpy as np

from tfp_setflow.training import cluster
from tfp_setflow.training.checkpoint import RunState
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.trainee import KerasTrainee, Trainee

Logs: TypeAlias = dict[str, float] | None


class Run:
    """One model's training.

    Attributes:
        state: How far it has come. This is what a checkpoint stores.
        schedule: Its limits and its learning rates, which the callbacks fill in.
        rates: The learning rates of the call that is under way.
        is_at_validation: Whether the last call passed one of the schedule's evenly spaced validations.
    """

    def __init__(self, trainee: Trainee, schedule: Schedule) -> None:
        self.trainee = trainee
        self.schedule = schedule
        self.state = RunState()
        self.rates = np.zeros(0)
        self.is_at_validation = False
        self.is_chief = not cluster.has_several_workers(trainee.strategy) or cluster.is_chief()
        self._epoch_began_at = 0
        self._epoch_ends_at = math.inf
        self._last_epoch_steps = 0
        self._is_in_call = False
        self._last_call_ended: float | None = None

    @property
    def done(self) -> float:
        """The share of the run that is done, from 0 to 1."""
        return 1.0 if self.state.is_over else self.schedule.progress(self.state.step, self.state.seconds)

    def plan(self, **settings: Any) -> None:
        """Changes fields of the schedule."""
        self.schedule = dataclasses.replace(self.schedule, **settings)

    def begin_epoch(self, epoch: int, epochs: int | None, steps: int | None) -> None:
        """Plans the steps of the remaining `epochs`. If Keras does not know an epoch's `steps`, the last one tells."""
        self.state.epoch = epoch
        self._is_in_call = False  # Keras finds the end of a dataset by a call that never ends.
        self._epoch_began_at = self.state.step
        self._epoch_ends_at = self.state.step + (steps or math.inf)
        steps = steps or self._last_epoch_steps
        if epochs and steps:
            self.plan(steps=self.state.step + (epochs - epoch) * steps)

    def begin_call(self) -> None:
        if not self._is_in_call:
            self._is_in_call = True
            most = int(min(self.trainee.per_call, self._epoch_ends_at - self.state.step))
            self.rates = self.schedule.rates(self.state.step, self.state.seconds, most)

    def end_call(self) -> None:
        if not self._is_in_call:
            return
        self._is_in_call = False
        now = time.monotonic()
        # The first call traces or compiles the steps, so its time does not count.
        seconds = 0.0 if self._last_call_ended is None else now - self._last_call_ended
        self._last_call_ended = now

        done_before = self.done
        self.state.step += len(self.rates)
        self.state.seconds += self.from_chief(seconds) if math.isfinite(self.schedule.minutes) else seconds
        self.state.rates += self.rates.tolist()
        self._last_epoch_steps = self.state.step - self._epoch_began_at
        self.is_at_validation = done_before < 1 and self.schedule.validates_between(done_before, self.done)

    def has_sound_weights(self) -> bool:
        largest = self.trainee.largest_weight
        return all(np.abs(np.asarray(weight)).max(initial=0) < largest for weight in self.trainee.trained())

    def from_chief(self, value: float) -> float:
        """Every worker must call this, at the same point."""
        return float(cluster.from_chief(self.trainee.strategy, value))


class RunCallback(keras.callbacks.Callback):
    """A callback with the `run` of its `fit`. A subclass calls each method that it overrides first."""

    run: Run

    def set_params(self, params: dict[str, Any]) -> None:
        """Keras gives all the callbacks of one `fit` the same dict, so they find their run in it."""
        super().set_params(params)
        if "run" not in params:
            params["run"] = Run(KerasTrainee(self.model), Schedule())
        self.run = params["run"]

    def on_train_begin(self, logs: Logs = None) -> None:
        self.params.pop("run", None)  # The dict is also the `params` of the History, which users store.

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.run.begin_epoch(epoch, self.params.get("epochs"), self.params.get("steps"))

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self.run.begin_call()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self.run.end_call()
