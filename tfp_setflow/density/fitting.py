"""The job behind `SetDensity.fit`, for a flow of numbers and for the model of a table alike.

It splits the sets, trains each network with its folds, and has each fold judge the sets that it left out. Those
judgements give the report, the reference of anomaly scores, and the calibration of a classifier. One checkpoint holds
all of it. `protocols.Learner` is all that it knows of a kind of model.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_setflow.anomalies.reference import stored_reference
from tfp_setflow.arguments import AUTO
from tfp_setflow.density.classes import with_classifier
from tfp_setflow.density.protocols import Learner
from tfp_setflow.density.set_target import with_target
from tfp_setflow.models.base import FlowModel
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.sets.fitting import FlowLearner
from tfp_setflow.sets.screening import FlowExamples
from tfp_setflow.tables.fitting import TableLearner
from tfp_setflow.tables.screening import TableExamples
from tfp_setflow.training import cluster
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.cross_fitting import FittedPart, fit_part
from tfp_setflow.training.loop import Job, Progress
from tfp_setflow.training.splits import IGNORED_BITS, Round, Splits
from tfp_setflow.training.weights import assign_flat_weights, seeded

_TARGET_SHARE = 0.2  # of the minutes, for a `set_target`


@cluster.noticing_losses()
def fit_density(
    examples: FlowExamples | TableExamples,
    targets: np.ndarray | None,
    parameters: dict[str, Any],
    seed: int,
    checkpoint: str | os.PathLike[str] | None,
    verbose: bool,
) -> FlowModel:
    """`parameters` are a `SetDensity`'s, checked. It trains under `cluster.strategy`, and resumes the checkpoint."""
    job = Job(Checkpoint(checkpoint, _checkpoint_settings(examples, parameters)), Progress.if_asked(verbose))
    seed = job.checkpoint.plan.setdefault("seed", seed)
    target_minutes = 0 if targets is None else _TARGET_SHARE * parameters["max_minutes"]
    learner = _learner(examples, parameters, parameters["max_minutes"] - target_minutes, job)

    folds = learner.default_folds if parameters["folds"] is None else parameters["folds"]
    splits = Splits(examples.fingerprints(), seed, folds)
    rounds = learner.rounds(splits)
    parts = [fit_part(part, splits, rounds, job) for part in learner.parts(splits)]
    weights = learner.finish(parts, splits)

    held_out = np.concatenate([unseen for _, unseen in rounds])
    job.progress.say(f"Scoring {len(held_out):,} held-out sets.")
    reference, likelihoods = _judge_out_of_fold(learner, splits, rounds, weights)
    record = DensityRecord(
        parameters,
        set_size=int(np.median(learner.sizes)),
        folds=splits.by_fingerprint(examples.fingerprints(IGNORED_BITS)),
        ignored_bits=IGNORED_BITS,
        reference=reference,
        report=_report(learner, parts, splits, held_out),
    )
    if examples.labels is not None:
        record = dataclasses.replace(
            record, classes=examples.classes, class_sizes=np.bincount(examples.labels).tolist()
        )
        record = with_classifier(record, learner.schema, learner.rows(), examples.labels, splits, likelihoods)
    if targets is not None:
        job.progress.say(f"Fitting the distribution of {parameters['set_target']}.")
        record = with_target(record, learner.schema, learner.rows(), targets, splits, target_minutes, seed)
    with seeded(seed):
        return learner.fitted(record, weights)


def _checkpoint_settings(examples: FlowExamples | TableExamples, parameters: dict[str, Any]) -> dict[str, Any]:
    """What a job must share with a stored one, to resume it."""
    settings = {name: parameters[name] for name in ("normalize", "max_minutes", "max_steps", "folds")}
    if parameters["preset"] != AUTO:  # Otherwise a resumed job keeps the one that it began with.
        settings["preset"] = parameters["preset"]
    return settings | {"seed": parameters["random_state"]} | examples.checkpoint_settings()


def _learner(examples: FlowExamples | TableExamples, parameters: dict[str, Any], minutes: float, job: Job) -> Learner:
    if isinstance(examples, TableExamples):
        return TableLearner(examples, parameters, minutes, job)
    return FlowLearner(examples, parameters, minutes, job)


def _judge_out_of_fold(
    learner: Learner, splits: Splits, rounds: Sequence[Round], weights: Sequence[np.ndarray]
) -> tuple[dict[str, Any] | None, dict[int, np.ndarray]]:
    """The reference of anomaly scores; and by their numbers, some sets' log-likelihoods under each class."""
    spacing = learner.spacing(splits)
    classes = len(learner.schema.classes)
    statistics = []
    likelihoods: dict[int, np.ndarray] = {}
    for (_, unseen), of_round in zip(rounds, weights[-len(rounds) :], strict=True):
        assign_flat_weights(learner.model, of_round)
        if spacing:
            statistics.append(learner.anomaly_statistics(spacing, unseen))
        cost = np.cumsum(learner.sizes[unseen]) * classes * len(rounds)
        affordable = unseen[cost <= learner.most_classified_rows]
        if classes and len(affordable):
            likelihoods.update(zip(affordable.tolist(), learner.class_log_likelihoods(affordable), strict=True))
    return stored_reference(spacing, statistics, learner.schema) if spacing else None, likelihoods


def _report(learner: Learner, parts: Sequence[FittedPart], splits: Splits, held_out: np.ndarray) -> dict[str, Any]:
    return learner.report(parts, held_out) | {
        "held_out": splits.held_out(len(held_out)),
        "steps": parts[-1].steps,
        "fallbacks": {part.name: part.fallback for part in reversed(parts) if part.fallback},
    }
