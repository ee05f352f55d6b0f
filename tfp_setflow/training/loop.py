"""How the estimators and the experiments train: by the public callbacks, with a job's checkpoint and progress.

`train` makes one run. It puts the callbacks together and hands them to its `Steps`, which for a model of sets or of
tables call Keras's own `fit`. The runs of one job, such as a model and its folds, share a `Job`.
"""

import dataclasses
import math
import sys
import threading
import time
from collections.abc import Callable

import tensorflow as tf

from tfp_setflow.training import cluster, deadline
from tfp_setflow.training.best_weights import BestWeights
from tfp_setflow.training.checkpoint import MAIN_RUN, Checkpoint, RunState
from tfp_setflow.training.divergence import StopOnDivergence
from tfp_setflow.training.pacing import RateSchedule, TimeLimit
from tfp_setflow.training.resuming import KeepCheckpoint
from tfp_setflow.training.run import Logs, Run, RunCallback
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.trainee import Steps

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Says how far training has come, in whole lines that suit a terminal and a log file. Without `say` it is quiet."""

    def __init__(self, say: Callable[[str], None] | None = None) -> None:
        self.say = say or (lambda line: None)
        self._said_at = time.monotonic()

    @classmethod
    def if_asked(cls, verbose: bool) -> "Progress":
        def say(line: str) -> None:
            print(line + "\n", end="", file=sys.stderr, flush=True)  # One write keeps the lines of threads apart.

        return cls(say if verbose else None)

    def update(self, name: str, state: RunState, done: float, training: float, validation: float | None) -> None:
        """Is called after each call of the steps, with their score and any new score on validation data."""
        if done < 1 and time.monotonic() <= self._said_at + _SECONDS_BETWEEN_LINES:
            return
        self._said_at = time.monotonic()
        line = f"{name}: {done:4.0%} {state.seconds / 60:5.1f} min  step {state.step:6d}  train {training:7.3f}"
        if state.best_score > -math.inf:
            line += f"  best validation {state.best_score:7.3f}"
        self.say(line)


@dataclasses.dataclass
class Job:
    """What the runs of one job share. Setting `stop` ends the runs that other threads are in."""

    checkpoint: Checkpoint = dataclasses.field(default_factory=lambda: Checkpoint(None, {}))
    progress: Progress = dataclasses.field(default_factory=Progress)
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    has_begun: bool = False
    fits_left: int = 1  # A regressor with a report fits several whole models.

    def begin(self, strategy: tf.distribute.Strategy | None) -> None:
        """Says once what the job runs on."""
        if not self.has_begun:
            self.has_begun = True
            self.progress.say(cluster.describe_devices(strategy))

    def allot(
        self, name: str, minutes: float, other_work: float, strategy: tf.distribute.Strategy | None = None
    ) -> float:
        """`deadline.allotted`, by the chief's clock. A resumed job keeps what it got before."""
        if not deadline.is_set():
            return minutes
        allotted = deadline.allotted(minutes, other_work)
        if strategy:
            allotted = float(cluster.from_chief(strategy, allotted))
        minutes_by_run = self.checkpoint.plan.setdefault("minutes", {})
        return minutes_by_run.setdefault(name, allotted)


@cluster.noticing_losses()
def train(
    steps: Steps,
    schedule: Schedule,
    validate: Callable[[], float] | None,
    job: Job,
    name: str = MAIN_RUN,
    *,
    validates_start: bool = True,
    on_best: Callable[[], None] | None = None,
) -> RunState:
    """Leaves the model with the weights that `validate` scores highest, or without it with its last ones.

    Every worker makes this call. The chief alone validates, reports and writes, and its clock decides for all.
    """
    callbacks: list[RunCallback] = [
        KeepCheckpoint(job.checkpoint, name),
        RateSchedule(schedule.learning_rate),
        StopOnDivergence(),
    ]
    if math.isfinite(schedule.minutes):
        callbacks.append(TimeLimit(schedule.minutes))
    best = None
    if validate:
        patience = schedule.patience if math.isfinite(schedule.patience) else None
        best = BestWeights(validate, schedule.validations, patience, validates_start=validates_start, on_best=on_best)
        callbacks.append(best)
    callbacks.append(_InJob(job, name, best))

    run = Run(steps, schedule)
    steps.fit(callbacks, run=run)
    return run.state


class _InJob(RunCallback):
    """Reports a run's progress, and ends it with its schedule or with its job."""

    def __init__(self, job: Job, name: str, best: BestWeights | None) -> None:
        super().__init__()
        self._job = job
        self._name = name
        self._best = best

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        state = self.run.state
        if not state.best_weights.size:  # The start is a fair model, so it stands in until a validation succeeds.
            state.best_weights = self.run.trainee.weights()
        if self.run.is_chief:
            self._job.begin(self.run.trainee.strategy)
            if self._name in self._job.checkpoint.runs:
                news = "done before." if state.is_over else f"Resuming from step {state.step}."
                self._job.progress.say(f"{self._name}: {news}")
        self._stop_if_done()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch)
        if self.run.is_chief and logs:
            score = self._best.last_score if self._best else None
            self._job.progress.update(self._name, self.run.state, self.run.done, -logs["loss"], score)
        self._stop_if_done()

    def on_train_end(self, logs: Logs = None) -> None:
        if self._best:
            return
        state = self.run.state
        if state.is_over:  # Of such a run, a checkpoint may hold these weights alone.
            self.run.trainee.keep(state.best_weights)
        else:
            state.best_weights = self.run.trainee.weights()

    def _stop_if_done(self) -> None:
        if self.run.done >= 1 or self._job.stop.is_set():
            self.run.trainee.stop()
