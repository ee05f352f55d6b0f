"""A flow's side of the fit in `density/fitting.py`: its network, its batches, its baselines and its scores."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_setflow.anomalies.aggregates import rounded_outward
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.bijectors.gaussian_sets import are_wide
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Bound, Schema
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.baselines import LabelledSets, baseline_scores, gaussian_flow
from tfp_setflow.sets.batch_queries import SetQuery
from tfp_setflow.sets.fitted_flow import FittedFlow, calibrated_samples, class_log_likelihoods, framed
from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.sets.plan import FlowPlan, other_work, planned_model
from tfp_setflow.sets.screening import FlowExamples, without_wild_rows
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training import cluster
from tfp_setflow.training.checkpoint import MAIN_RUN
from tfp_setflow.training.cross_fitting import NETWORK, FittedPart
from tfp_setflow.training.graph_steps import Drawn, GraphSteps
from tfp_setflow.training.loop import Job
from tfp_setflow.training.report import compared
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.splits import Round, Splits
from tfp_setflow.training.weights import assign_flat_weights, flat_weights, seeded

_VALIDATED_ROWS = 512  # of each set
_REPORTED_ROWS = 1024
_SCORED_ROWS = 32_768  # rows times draws of z, in a validation
_MOST_DRAWS = 32
_REPORT_EFFORT = 4  # times the draws of a validation


class FlowLearner:
    """It meets `density.protocols.Learner`. A flow has one `Part`, which is all of it."""

    most_classified_rows = 600_000

    def __init__(self, examples: FlowExamples, parameters: dict[str, Any], minutes: float, job: Job) -> None:
        self.examples = examples
        self.minutes = minutes
        self.job = job
        self.seed = job.checkpoint.plan["seed"]
        self.sizes = np.array([len(rows) for rows in examples.sets])
        self.strategy = cluster.strategy()
        job.checkpoint.settings.setdefault("preset", examples.preset)

        resumed_model = job.checkpoint.plan.get("model")
        positions = resumed_model.get("position_columns") if resumed_model else examples.positions
        normalization = Normalization(
            parameters["normalize"], positions, examples.points.normals if examples.points else None
        )
        self._tame_sets = without_wild_rows(examples.sets)
        self.sample = TrainingSets(self._tame_sets, examples.labels, normalization)
        self.all_sets = self.sample
        if examples.rest:
            rest = ((without_wild_rows(sets), labels) for sets, labels in examples.rest())
            self.all_sets = self.sample.followed_by(rest)
        self.schema = _described(examples.schema, self.sample)

        planned = dataclasses.asdict(FlowPlan.of(len(self.sample.rows)))
        plan = FlowPlan(**job.checkpoint.plan.setdefault("flow", planned))  # A resumed job keeps its own.
        with self.strategy.scope():
            self.model = planned_model(
                job.checkpoint, lambda: plan.model(self.sample, examples.preset, examples.points), self.seed
            )
        if self.model.is_surface:
            plan = plan.for_surfaces(self.sample.sizes).within(minutes, self.sample.sizes)
        self.plan = plan
        self.planned_steps = parameters["max_steps"] or self.plan.steps
        self.default_folds = self.plan.folds if self.model.has_posterior and not examples.rest else 0

    def rounds(self, splits: Splits) -> list[Round]:
        most = self.plan.described_sets // max(splits.folds, 1)
        return [Round(seen, unseen[:most]) for seen, unseen in splits.rounds()]

    def parts(self, splits: Splits) -> list["FlowPart"]:
        return [FlowPart(self, splits)]

    def finish(self, parts: Sequence[FittedPart], splits: Splits) -> list[np.ndarray]:
        return [_with_round_sizes(self.model, weights, self.sample.sizes) for weights in parts[0].weights]

    def spacing(self, splits: Splits) -> SpacingScale | None:
        if not self.model.has_posterior:
            return None
        chosen = splits.order[: self.plan.described_sets]
        return SpacingScale.of([self._tame_sets[at] for at in chosen], self.sample.normalization)

    def anomaly_statistics(self, spacing: SpacingScale, sets: np.ndarray) -> AnomalyStatistics:
        query = SetQuery.of(self.model, [self.examples.sets[at] for at in sets], self.sample.labels_of(sets))
        return measure(self.model, spacing, query)

    def class_log_likelihoods(self, sets: np.ndarray) -> np.ndarray:
        return class_log_likelihoods(self.model, [self._tame_sets[at] for at in sets], calibrated_samples(self.model))

    def rows(self) -> Records:
        return framed(self.model, self.examples.sets)

    def report(self, parts: Sequence[FittedPart], held_out: np.ndarray) -> dict[str, Any]:
        return {
            "preset": self.job.checkpoint.settings["preset"],
            "sets": len(self.all_sets.sizes),
            "rows": len(self.all_sets.rows),
            "wild_rows": int(self.sizes.sum()) - len(self.sample.rows),
            **compared(
                {name: terms.sum(1) for name, terms in parts[0].scores.items()},
                np.minimum(self.sample.sizes[held_out], _REPORTED_ROWS),
            ),
        }

    def fitted(self, record: DensityRecord, weights: Sequence[np.ndarray]) -> FittedFlow:
        return FittedFlow.of(self.model, self.schema, record, weights)


class FlowPart:
    """It meets `training.cross_fitting.Part`. Its baselines are Gaussians that have a mean for each class."""

    name = "rows"
    run = MAIN_RUN

    def __init__(self, learner: FlowLearner, splits: Splits) -> None:
        self._learner = learner
        self._splits = splits
        self._plan = learner.plan
        self._sample = learner.sample
        # Only the preset latent has a form that is exactly Gaussian, and only wide sets need it.
        self.may_fall_back = learner.examples.preset == "latent" and are_wide(learner.examples.sets)
        steps_in_all = learner.planned_steps * (1 + splits.folds)
        self.steps = GraphSteps(learner.model, lambda: self._plan.optimizer(learner.model), steps_in_all)
        validated = splits.validation[: self._plan.validated_sets]
        self._validation = LabelledSets(
            self._sample.held_out(validated, _VALIDATED_ROWS), self._sample.labels_of(validated)
        )

    def prepare(self) -> Schedule:
        learner = self._learner
        splits = self._splits
        self.start(splits.training)
        held_out_sets = min(self._plan.described_sets, len(splits.order if splits.folds else splits.validation))
        seconds = other_work(held_out_sets * self._sample.sizes.mean(), learner.model.is_surface)
        minutes = learner.job.allot(self.run, learner.minutes, seconds, learner.strategy) / (1 + splits.folds)
        return Schedule(self._plan.learning_rate, learner.planned_steps, minutes, self._plan.validations)

    def start(self, sets: np.ndarray) -> None:
        plan = self._plan
        all_sets = self._learner.all_sets
        with_streamed = np.append(sets, np.arange(len(self._sample.sizes), len(all_sets.sizes)))

        def draw(step: int, rng: np.random.Generator) -> Drawn:
            return all_sets.batch(with_streamed, plan.subsets[step % len(plan.subsets)], plan.batch_rows, rng)

        seed = self._learner.seed
        self.steps.start(draw, seed, self._sample.sample(sets, plan.sample_rows, seed))

    def validate(self) -> float:
        return self._log_prob(self._validation, effort=1).sum() / sum(map(len, self._validation.sets))

    def score(self, seen: np.ndarray, unseen: np.ndarray) -> dict[str, np.ndarray]:
        new = self._reported(unseen)
        baselines = baseline_scores(self._reported(seen), new, self._learner.model.num_classes)
        scores = {NETWORK: self._log_prob(new, _REPORT_EFFORT), **baselines}
        return {name: np.asarray(of_sets)[:, None] for name, of_sets in scores.items()}

    def fall_back(self, baseline: str, fits: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The learner gets another, much smaller flow."""
        learner = self._learner
        with seeded(learner.seed):
            learner.model, weights = gaussian_flow(learner.model, baseline, [self._reported(sets) for sets in fits])
        return weights

    def _reported(self, sets: np.ndarray) -> LabelledSets:
        sets = sets[: self._plan.described_sets]
        return LabelledSets(self._sample.held_out(sets, _REPORTED_ROWS), self._sample.labels_of(sets))

    def _log_prob(self, held_out: LabelledSets, effort: int) -> np.ndarray:
        rows = sum(map(len, held_out.sets))
        draws = int(np.clip(effort * _SCORED_ROWS // rows, 1, effort * _MOST_DRAWS))
        return np.asarray(self._learner.model.log_prob(held_out.sets, held_out.labels, importance_samples=draws), float)


def _with_round_sizes(model: SetFlow, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The flat weights, with the networks' range of sizes widened where it ends at the size of one or two sets."""
    assign_flat_weights(model, weights)
    for size_range in model._padded_flow.size_ranges:
        least, greatest = size_range.limits.weight.numpy().astype(int).tolist()
        size_range.limits.assign(rounded_outward(least, greatest, sizes))
    return flat_weights(model)


def _described(schema: Schema, sets: TrainingSets) -> Schema:
    """With each column's grid, and its bound if it is never negative. One that is normalised has neither."""
    owners = np.repeat(np.arange(len(sets.sizes)), sets.sizes)
    columns = list(schema.columns)
    for at in np.flatnonzero(~sets.normalization.moves(len(columns))):
        values = sets.rows[:, at]
        low = Bound(0.0, is_atom=bool(values.min() == 0)) if values.min() >= 0 else None
        columns[at] = concealed(dataclasses.replace(columns[at], grid=Grid.of(values), low=low), values, owners)
    return dataclasses.replace(schema, columns=tuple(columns))
