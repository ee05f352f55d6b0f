"""The training loop: it follows a schedule, keeps the best weights, stops a run that diverges, and resumes.

`train` makes one run. It knows its model only as `Steps`, which takes several optimizer steps in each call. Between
calls it checks the loss, validates when the schedule says so, reports its progress and saves the checkpoint.
The runs of one `fit`, such as a model and its folds, share a `Job`.
"""

import collections
import dataclasses
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.training import cluster, deadline
from tfp_setflow.training.checkpoint import MAIN_RUN, Checkpoint, RunState
from tfp_setflow.training.divergence import DivergenceGuard
from tfp_setflow.training.schedule import Schedule

_SECONDS_BETWEEN_LINES = 10.0
_CALLS_TO_RECOVER = 5  # A loss that has shot up is a divergence only if it stays up for so many calls.


class Steps(Protocol):
    """A model with its data and its optimizer, which takes `per_call` steps in a call."""

    per_call: int
    columns: int
    strategy: tf.distribute.Strategy

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        """Takes one step at each learning rate, on batches that the steps' numbers decide. Returns their losses."""

    def trained(self) -> Sequence[npt.ArrayLike]:
        """The weights that the optimizer moves."""

    def weights(self) -> np.ndarray:
        """The model as it would be kept now, flat."""

    def keep(self, weights: np.ndarray) -> None:
        """Gives the model what `weights` once returned."""

    def variables(self) -> list[np.ndarray]:
        """Everything that training changes, with the optimizer's state."""

    def restore(self, variables: list[np.ndarray]) -> None:
        """Goes back to what `variables` once returned."""


class Diverged(FloatingPointError):
    """The model has its best weights again, and `state` says which those are."""

    def __init__(self, message: str, state: RunState) -> None:
        super().__init__(message)
        self.state = state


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
    on_best: Callable[[], None] = lambda: None,
) -> RunState:
    """Leaves the model with the weights that `validate` scores highest, or without it with its last ones.

    Every worker makes this call. The chief alone validates, reports and writes, and its clock decides for all.
    """
    run = _Run(steps, job, name, on_best)
    state = run.state
    if validate and validates_start and not state.step:
        run.keep_if_best(validate)

    done = 1.0 if state.is_over else schedule.progress(state.step, state.seconds)
    while done < 1 and not job.stop.is_set():
        loss = run.advance(schedule.rates(state.step, state.seconds, steps.per_call))
        done_before = done
        done = schedule.progress(state.step, state.seconds)
        is_due = schedule.validates_between(done_before, done)
        run.stop_if_diverged(loss, checks_weights=is_due)
        score = None
        if validate and is_due:
            score = run.keep_if_best(validate)
            if state.step - state.best_step > schedule.patience:
                state.is_over = True
                done = 1.0
        run.record(done, loss, score)

    if validate is None and not state.is_over:
        state.best_weights = steps.weights()
    elif validate and state.best_score == -math.inf:
        run.keep_if_best(validate)
    steps.keep(state.best_weights)
    return state


class _Run:
    """What one call of `train` keeps track of. It starts where the job's checkpoint left off."""

    def __init__(self, steps: Steps, job: Job, name: str, on_best: Callable[[], None]) -> None:
        self._steps = steps
        self._job = job
        self._name = name
        self._on_best = on_best
        self._is_chief = not cluster.has_several_workers(steps.strategy) or cluster.is_chief()
        if self._is_chief:
            job.begin(steps.strategy)
        self._first_variables = steps.variables()
        self._guard = DivergenceGuard(steps.columns)
        self._recent_losses: collections.deque[float] = collections.deque(maxlen=_CALLS_TO_RECOVER)
        self._last_call_ended: float | None = None
        self.state = self._resume()

    def _resume(self) -> RunState:
        checkpoint = self._job.checkpoint
        state = checkpoint.runs.get(self._name, RunState())
        chiefs_step = int(self._from_chief(state.step))
        if chiefs_step != state.step:
            raise ValueError(
                f"the chief resumes from step {chiefs_step}, not {state.step}: every worker must see {checkpoint.path}"
            )
        if state.variables:
            self._steps.restore(state.variables)
        if self._name in checkpoint.runs and self._is_chief:
            news = "done before." if state.is_over else f"Resuming from step {state.step}."
            self._job.progress.say(f"{self._name}: {news}")
        weights = state.best_weights if state.best_weights.size else self._steps.weights()
        return dataclasses.replace(state, best_weights=weights, rates=list(state.rates))

    def advance(self, rates: np.ndarray) -> float:
        """Takes a step at each learning rate, and returns their median loss."""
        loss = float(np.median(self._steps.run(self.state.step, rates)))
        now = time.monotonic()
        # The first call traces or compiles the steps, so its time does not count.
        seconds = 0.0 if self._last_call_ended is None else now - self._last_call_ended
        self._last_call_ended = now
        self.state.step += len(rates)
        self.state.seconds += self._from_chief(seconds)
        self.state.rates += rates.tolist()
        return loss

    def stop_if_diverged(self, loss: float, checks_weights: bool) -> None:
        self._recent_losses.append(loss)
        lasting_loss = min(self._recent_losses) if math.isfinite(loss) else loss
        symptom = self._guard.symptom(lasting_loss, self._steps.trained() if checks_weights else ())
        if symptom:
            self._steps.restore(self._first_variables)
            self._steps.keep(self.state.best_weights)
            raise Diverged(f"training diverged by step {self.state.step}: {symptom}", self.state)

    def keep_if_best(self, validate: Callable[[], float]) -> float:
        """Validates the present weights, and returns their score."""
        score = self._from_chief(validate() if self._is_chief else 0)
        if score > self.state.best_score:  # NaN never wins.
            self.state.best_score = score
            self.state.best_step = self.state.step
            self.state.best_weights = self._steps.weights()
            if self._is_chief:
                self._on_best()
        return score

    def record(self, done: float, loss: float, validation_score: float | None) -> None:
        """Reports the progress, and saves sound weights when a checkpoint is due."""
        if not self._is_chief:
            return
        self._job.progress.update(self._name, self.state, done, -loss, validation_score)
        is_due = done >= 1 or self._job.checkpoint.is_due()
        if is_due and not self._guard.symptom(weights=self._steps.trained()):
            self._job.checkpoint.save(self._name, dataclasses.replace(self.state, variables=self._steps.variables()))

    def _from_chief(self, value: float) -> float:
        return float(cluster.from_chief(self._steps.strategy, value))
