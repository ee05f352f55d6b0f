"""A training run in a folder, which holds its best model, its checkpoint and its TensorBoard logs."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow import SetFlow
from tfp_setflow.sets.plan import planned_model
from tfp_setflow.training import cluster
from tfp_setflow.training.checkpoint import Checkpoint, RunState
from tfp_setflow.training.divergence import Diverged
from tfp_setflow.training.graph_steps import Draw, GraphSteps
from tfp_setflow.training.loop import Job, Progress, train
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.soap import Soap

_SAMPLE_BATCHES, _LEAST_STEPS_A_MINUTE = 32, 500


class Trained(NamedTuple):
    model: SetFlow
    state: RunState
    validation_curve: list[list[float]]  # the minutes and the score of each validation


def started(
    model: SetFlow, draw: Draw, seed: int, clip: float | None = 1.0, soap: bool | None = None, planned: float = 0
) -> GraphSteps:
    """The model takes its scale from the first batches. By default, only one of surfaces is trained by `soap`."""
    optimizer = (
        Soap if (model.is_surface if soap is None else soap) else functools.partial(keras.optimizers.Adam, beta_2=0.99)
    )
    steps = GraphSteps(model, lambda: optimizer(global_clipnorm=clip), planned)
    sets, labels = zip(
        *(draw(step, np.random.default_rng([seed, step])) for step in range(_SAMPLE_BATCHES)), strict=True
    )
    steps.start(
        draw, seed, ([rows for batch in sets for rows in batch], None if labels[0] is None else np.concatenate(labels))
    )
    return steps


def train_in(
    folder: Path,
    build: Callable[[], SetFlow],
    draw: Draw,
    validate: Callable[[SetFlow], float],
    schedule: Schedule,
    settings: dict[str, Any],
    soap: bool = False,
    other_work: float = 0,
) -> Trained:
    """`validate` scores a model in nats an entity. A checkpoint is resumed if it has the same `settings`.

    SOAP trains a model of surfaces, and with `soap` any other. A resumed run keeps the optimizer that it began with.
    Under a deadline, the training leaves time for that many seconds of `other_work`.
    """
    with cluster.strategy().scope():
        checkpoint = Checkpoint(folder / "checkpoint.npz", settings, precious=True)
        model = planned_model(checkpoint, build, settings["seed"])
    planned = schedule.steps or schedule.minutes * _LEAST_STEPS_A_MINUTE
    is_new = not checkpoint.runs
    by_soap = checkpoint.plan.setdefault("soap", model.is_surface or (soap and is_new))
    steps = started(model, draw, settings["seed"], soap=by_soap, planned=planned)
    curve = checkpoint.plan.setdefault("validation_curve", [])
    job = Job(checkpoint, _Logged(folder / "logs", curve))
    # Under this name a resumed run keeps its minutes, unless it is given another limit.
    minutes = job.allot(f"of {schedule.minutes:g}", schedule.minutes, other_work, model.distribute_strategy)
    schedule = dataclasses.replace(schedule, minutes=minutes)

    def save() -> None:
        model.optimizer.learning_rate = schedule.learning_rate  # It decays to zero, at which a model would not learn.
        if cluster.is_chief():
            model.save(folder / "model.keras")

    try:
        state = train(steps, schedule, lambda: validate(model), job, validates_start=False, on_best=save)
    except Diverged as error:
        save()
        advice = f"Try a lower learning rate. The best weights so far are in {folder / 'model.keras'}"
        raise FloatingPointError(f"{error.finding}. {advice}") from error
    save()
    return Trained(model, state, curve)


class _Logged(Progress):
    """Prints the progress, writes it for TensorBoard, and adds each validation to a `curve`."""

    def __init__(self, folder: Path, curve: list[list[float]]) -> None:
        super().__init__(lambda line: print(line, flush=True))
        self._curve = curve
        self._logs = (
            tf.summary.create_file_writer(str(folder)) if cluster.is_chief() else tf.summary.create_noop_writer()
        )

    def update(self, name: str, state: RunState, done: float, training: float, validation: float | None) -> None:
        super().update(name, state, done, training, validation)
        with self._logs.as_default(state.step):
            tf.summary.scalar("train_nats_per_point", training)
            tf.summary.scalar("learning_rate", state.rates[-1])
            if validation is not None:
                tf.summary.scalar("validation_nats_per_point", validation)
                self._curve.append([state.seconds / 60, validation])
        self._logs.flush()
