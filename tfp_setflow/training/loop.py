"""The training loop: it follows a schedule, keeps the best weights, stops a run that diverges, and resumes."""

import collections
import dataclasses
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfp_setflow.training import cluster, deadline, devices
from tfp_setflow.training.checkpoint import MAIN_RUN, Checkpoint, RunState
from tfp_setflow.training.divergence import DivergenceGuard
from tfp_setflow.training.progress import Progress
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.workers import are_several, from_chief

_CALLS_TO_RECOVER = 5  # A loss that has shot up is a divergence only if it stays up for so many calls.


class Steps(Protocol):
    """A model with its data and its optimizer, which takes many steps a call: `GraphSteps` or `XlaSteps`."""

    per_call: int
    columns: int
    strategy: tf.distribute.Strategy

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        """One step at each rate, on batches that the steps' numbers decide. Returns their losses."""

    def trained(self) -> list[Any]:
        """The weights that the optimizer moves."""

    def weights(self) -> np.ndarray:
        """The model as it would be kept now, flat."""

    def keep(self, weights: np.ndarray) -> None: ...

    def variables(self) -> list[np.ndarray]:
        """Everything that training changes."""

    def restore(self, variables: list[np.ndarray]) -> None: ...


class Diverged(FloatingPointError):
    """The model has its best weights again, and `state` says which those are."""

    def __init__(self, message: str, state: RunState) -> None:
        super().__init__(message)
        self.state = state


@dataclasses.dataclass
class Job:
    """What the runs of one job share. Setting `stop` ends those that other threads are in."""

    checkpoint: Checkpoint = dataclasses.field(default_factory=lambda: Checkpoint(None, {}))
    progress: Progress = dataclasses.field(default_factory=Progress)
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    has_begun: bool = False

    def begin(self, strategy: tf.distribute.Strategy | None) -> None:
        """Says once what the job runs on."""
        if not self.has_begun:
            self.has_begun = True
            self.progress.say(devices.describe(strategy))

    def allot(
        self, name: str, minutes: float, other_work: float, strategy: tf.distribute.Strategy | None = None
    ) -> float:
        """`deadline.allotted`, by the chief's clock. A resumed job keeps what it got before."""
        if not deadline.is_set():
            return minutes
        own = deadline.allotted(minutes, other_work)
        own = float(from_chief(strategy, own)) if strategy else own
        return self.checkpoint.plan.setdefault("minutes", {}).setdefault(name, own)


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
    is_chief = not are_several(steps.strategy) or cluster.is_chief()
    if is_chief:
        job.begin(steps.strategy)
    start, guard, state = steps.variables(), DivergenceGuard(steps.columns), _resumed(steps, job, name, is_chief)

    def check(loss: float | None = None, weights: Any = ()) -> None:
        if symptom := guard.symptom(loss, weights):
            steps.restore(start)
            steps.keep(state.best_weights)
            raise Diverged(f"training diverged by step {state.step}: {symptom}", state)

    def keep_if_best(score_of: Callable[[], float]) -> float:
        score = float(from_chief(steps.strategy, score_of() if is_chief else 0))
        if score > state.best_score:  # NaN never wins.
            state.best_score, state.best_step, state.best_weights = score, state.step, steps.weights()
            if is_chief:
                on_best()
        return score

    if validate and validates_start and not state.step:
        keep_if_best(validate)
    clock, done = None, 1.0 if state.is_over else schedule.progress(state.step, state.seconds)
    recent: collections.deque[float] = collections.deque(maxlen=_CALLS_TO_RECOVER)
    while done < 1 and not job.stop.is_set():
        rates = schedule.rates(state.step, state.seconds, steps.per_call)
        recent.append(loss := float(np.median(steps.run(state.step, rates))))
        before, clock = clock, time.monotonic()
        state.step += len(rates)
        state.seconds += float(from_chief(steps.strategy, clock - (before or clock)))
        state.rates += rates.tolist()
        earlier, done = done, schedule.progress(state.step, state.seconds)
        is_due = done >= 1 or int(done * schedule.validations + 1e-9) > int(earlier * schedule.validations + 1e-9)
        check(min(recent) if math.isfinite(loss) else loss, steps.trained() if is_due else ())
        score = keep_if_best(validate) if validate and is_due else None
        if validate and is_due and state.step - state.best_step > schedule.patience:
            state.is_over, done = True, 1.0
        if is_chief:
            job.progress.update(name, state, done, -loss, score)
            if (done >= 1 or job.checkpoint.is_due()) and not guard.symptom(weights=steps.trained()):
                job.checkpoint.save(name, dataclasses.replace(state, variables=steps.variables()))
    if validate is None and not state.is_over:
        state.best_weights = steps.weights()
    elif validate and state.best_score == -math.inf:
        keep_if_best(validate)
    steps.keep(state.best_weights)
    return state


def _resumed(steps: Steps, job: Job, name: str, is_chief: bool) -> RunState:
    state = job.checkpoint.runs.get(name, RunState())
    if (chiefs := int(from_chief(steps.strategy, state.step))) != state.step:
        raise ValueError(
            f"the chief resumes from step {chiefs}, not {state.step}: every worker must see {job.checkpoint.path}"
        )
    if state.variables:
        steps.restore(state.variables)
    if name in job.checkpoint.runs and is_chief:
        job.progress.say(f"{name}: " + ("done before." if state.is_over else f"Resuming from step {state.step}."))
    weights = state.best_weights if state.best_weights.size else steps.weights()
    return dataclasses.replace(state, best_weights=weights, rates=list(state.rates))
