"""Fits a model of sets, and one more for each fold, which give the report and the reference of anomaly scores."""

import dataclasses
import hashlib
import warnings
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.anomalies.aggregates import rounded_outward
from tfp_setflow.anomalies.reference import stored_reference
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.bijectors.gaussian_sets import are_wide
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.schema import Bound, Schema
from tfp_setflow.density.class_shares import bayes_samples, class_log_likelihoods
from tfp_setflow.density.classes import with_classifier, with_plain_classifier
from tfp_setflow.models.folds import IGNORED_BITS, DensityRecord, fingerprint
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.answers import framed
from tfp_setflow.sets.baselines import Labelled, baseline_scores, gaussian_flow
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.framing import Framing
from tfp_setflow.sets.plan import FlowPlan, other_work, planned_model
from tfp_setflow.sets.readings import SetQuery
from tfp_setflow.sets.screening import Examples, without_wild_rows
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training import cluster, deadline
from tfp_setflow.training.checkpoint import MAIN_RUN, RunState, fold_run
from tfp_setflow.training.graph_steps import Drawn, GraphSteps
from tfp_setflow.training.loop import Diverged, Job, train
from tfp_setflow.training.report import compared
from tfp_setflow.training.schedule import Replay, Schedule
from tfp_setflow.training.splits import Splits
from tfp_setflow.training.weights import assign_flat_weights, flat_weights, seeded

_VALIDATED_ROWS, _REPORTED_ROWS, _REPORT_EFFORT = 512, 1024, 4
_SCORED_ROWS, _MOST_DRAWS = 32_768, 32  # rows times draws, in a validation
_CLASSIFIED_ROWS = 600_000  # rows times classes, on which Bayes' rule is tried


@cluster.noticing_losses()
def fit_sets(
    examples: Examples, parameters: dict[str, Any], minutes: float, folds: int | None, job: Job, is_alone: bool = True
) -> FittedFlow:
    """`parameters` are a `SetDensity`'s, checked. It trains under `cluster.strategy`, and resumes the `job`.

    Unless it `is_alone`, the model of a table answers the questions, and it reports no predictions.
    """
    strategy, sets, seed = cluster.strategy(), examples.sets, job.checkpoint.plan["seed"]
    positions = job.checkpoint.plan.get("model", {"position_columns": examples.positions}).get("position_columns")
    tame, framing = (
        without_wild_rows(sets),
        Framing(parameters["normalize"], positions, examples.points.normals if examples.points else None),
    )
    plan = FlowPlan.of(len((training_sets := TrainingSets(tame, examples.labels, framing)).rows))
    with strategy.scope():
        model = planned_model(job.checkpoint, lambda: plan.model(training_sets, examples.preset, examples.points), seed)
    plan = plan.for_surfaces(training_sets.sizes) if model.is_surface else plan
    folds = plan.folds * (model.has_posterior and not examples.rest) if folds is None else folds
    splits, planned = Splits(list(map(fingerprint, sets)), seed, folds), parameters["max_steps"] or plan.steps
    steps = GraphSteps(model, lambda: plan.optimizer(model), planned * (1 + splits.folds))
    whole = (
        training_sets.followed_by((without_wild_rows(own), labels) for own, labels in examples.rest())
        if examples.rest
        else training_sets
    )

    def start(among: np.ndarray) -> None:
        taught = np.append(among, np.arange(len(sets), len(whole.sizes)))

        def draw(step: int, rng: np.random.Generator) -> Drawn:
            return whole.batch(taught, plan.subsets[step % len(plan.subsets)], plan.batch_rows, rng)

        steps.start(draw, seed, training_sets.sample(among, plan.sample_rows, seed))

    start(splits.training)
    plan = plan.within(minutes, training_sets.sizes) if deadline.is_set() and model.is_surface else plan
    described = min(plan.described_sets, len(sets) if splits.folds else len(splits.validation))
    minutes = job.allot(
        MAIN_RUN, minutes, other_work(described * training_sets.sizes.mean(), model.is_surface), strategy
    )
    schedule = Schedule(plan.learning_rate, planned, minutes / (1 + splits.folds), plan.validations)
    main = _train_main(model, steps, schedule, training_sets, splits.validation[: plan.validated_sets], job)
    most = plan.described_sets
    rounds = [(seen, unseen[: most // max(splits.folds, 1)]) for seen, unseen in splits.rounds()]
    weights, scores, fallback = [main.best_weights], [], None
    for fold, (seen, unseen) in enumerate(rounds):
        if splits.folds:  # It repeats the model's training, up to where that was best.
            start(seen)
            replay = Replay(recorded=main.rates[: main.best_step])
            weights.append(train(steps, replay, None, job, fold_run(fold)).best_weights)
        scores.append(_scores(model, training_sets, seen[:most], unseen))
    table = pd.concat(scores, ignore_index=True)
    if examples.preset == "latent" and are_wide(sets):
        held = [(_reported(training_sets, seen[:most]), _reported(training_sets, unseen)) for seen, unseen in rounds]
        rivals = pd.concat([baseline_scores(*pair, model.num_classes) for pair in held], ignore_index=True)
        if not table["this model"].sum() >= rivals.sum().max():
            fits = [_reported(training_sets, splits.order[:most])] * bool(splits.folds) + [known for known, _ in held]
            fallback = rivals.sum().idxmax()
            with seeded(seed):
                model, weights = gaussian_flow(model, fallback, fits)
            table["this model"] = rivals[fallback]
    weights = [_with_round_sizes(model, flat, training_sets.sizes) for flat in weights]

    job.progress.say(f"Scoring {len(table):,} held-out sets.")
    spacing, oddities = SpacingScale.of([tame[index] for index in splits.order[:most]], framing), []
    bayes: dict[int, np.ndarray] = {}
    for (_, unseen), flat in zip(rounds, weights[bool(splits.folds) :], strict=True):
        assign_flat_weights(model, flat)
        if model.has_posterior:
            oddities.append(
                measure(
                    model, spacing, SetQuery.of(model, [sets[at] for at in unseen], training_sets.labels_of(unseen))
                )
            )
        cost = np.cumsum([len(sets[at]) for at in unseen]) * model.num_classes * len(rounds)
        if is_alone and model.num_classes and len(asked := unseen[cost <= _CLASSIFIED_ROWS]):
            found = class_log_likelihoods(model, [tame[at] for at in asked], bayes_samples(model))
            bayes.update(zip(asked.tolist(), found, strict=True))

    report = {
        "preset": job.checkpoint.settings["preset"],
        "sets": len(whole.sizes),
        "rows": len(whole.rows),
        "wild_rows": sum(map(len, sets)) - len(training_sets.rows),
        "steps": None if fallback else [main.best_step, main.step, planned],
        "fallbacks": {"rows": fallback} if fallback else {},
        "held_out": splits.held_out(len(table)),
        **compared(table.drop(columns="size"), table["size"].to_numpy()),
    }
    record = DensityRecord(
        parameters,
        int(np.median(training_sets.sizes)),
        examples.classes,
        [] if examples.labels is None else np.bincount(examples.labels).tolist(),
        splits.by_fingerprint([fingerprint(rows, IGNORED_BITS) for rows in sets]),
        stored_reference(spacing, oddities, examples.schema),
        report,
        ignored_bits=IGNORED_BITS,
    )
    if examples.labels is not None:
        taught = examples.schema, framed(model, sets), examples.labels, splits
        record = with_classifier(record, *taught, bayes) if is_alone else with_plain_classifier(record, *taught)
    with seeded(seed):
        return FittedFlow.of(model, _described(examples.schema, training_sets), record, weights)


def digest_of(examples: Examples) -> str:
    """Stored checkpoints depend on its form."""
    marks = list(map(fingerprint, examples.sets))
    labels = [None] * len(marks) if examples.labels is None else [examples.schema.classes[at] for at in examples.labels]
    return hashlib.sha256(repr((marks, labels)).encode()).hexdigest()


def _train_main(
    model: SetFlow, steps: GraphSteps, schedule: Schedule, training_sets: TrainingSets, validation: np.ndarray, job: Job
) -> RunState:
    held, labels = training_sets.held_out(validation, _VALIDATED_ROWS), training_sets.labels_of(validation)
    try:
        return train(steps, schedule, lambda: _log_prob(model, held, labels).sum() / sum(map(len, held)), job)
    except Diverged as error:  # The model starts as a fair one, and the report says what its best weights are worth.
        warnings.warn(f"{error}. The model keeps its best weights from before that", stacklevel=2)
        return error.state


def _log_prob(model: SetFlow, sets: list[np.ndarray], labels: np.ndarray | None, effort: int = 1) -> np.ndarray:
    draws = int(np.clip(effort * _SCORED_ROWS // sum(map(len, sets)), 1, effort * _MOST_DRAWS))
    return np.asarray(model.log_prob(sets, labels, importance_samples=draws), float)


def _scores(model: SetFlow, training_sets: TrainingSets, seen: np.ndarray, unseen: np.ndarray) -> pd.DataFrame:
    """Of each unseen set, by the model and by Gaussians that have a mean for each label."""
    known, new = _reported(training_sets, seen), _reported(training_sets, unseen)
    ours = {"size": list(map(len, new.sets)), "this model": _log_prob(model, *new, _REPORT_EFFORT)}
    return pd.DataFrame(ours).join(baseline_scores(known, new, model.num_classes))


def _reported(training_sets: TrainingSets, chosen: np.ndarray) -> Labelled:
    return Labelled(training_sets.held_out(chosen, _REPORTED_ROWS), training_sets.labels_of(chosen))


def _with_round_sizes(model: SetFlow, flat: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The weights, with the networks' range of sizes moved outward where it ends at the size of one or two sets."""
    assign_flat_weights(model, flat)
    for each in model._passes.size_ranges:
        least, greatest = each.limits.weight.numpy().astype(int).tolist()
        each.limits.assign(rounded_outward(least, greatest, sizes))
    return flat_weights(model)


def _described(schema: Schema, training_sets: TrainingSets) -> Schema:
    """With each column's grid, and its bound if it is never negative. One that is normalised has neither."""
    owners = np.repeat(np.arange(len(training_sets.sizes)), training_sets.sizes)
    is_moved = training_sets.framing.moves(len(schema.columns))
    columns = list(schema.columns)
    for at in np.flatnonzero(~is_moved):
        values = training_sets.rows[:, at]
        low = Bound(0.0, is_atom=bool(values.min() == 0)) if values.min() >= 0 else None
        columns[at] = concealed(dataclasses.replace(columns[at], grid=Grid.of(values), low=low), values, owners)
    return dataclasses.replace(schema, columns=tuple(columns))
