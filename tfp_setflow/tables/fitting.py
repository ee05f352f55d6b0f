"""A table's side of the fit in `density/fitting.py`: its two networks, their batches, baselines and scores."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_setflow.anomalies.reference import LEAST_SETS, MOST_SETS
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.privacy import concealed_schema, concealed_sizes
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.tables import anomalies
from tfp_setflow.tables.batches import MOST_ROWS, BatchSampler
from tfp_setflow.tables.classical import Classical, fit_classical
from tfp_setflow.tables.fitted_table import FittedTable, TableRecord
from tfp_setflow.tables.keeping.column_order import dependent_columns
from tfp_setflow.tables.keeping.rulebook import Rulebook
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.mixed.parameters import MixedModel
from tfp_setflow.tables.mixed.rescaling import with_scales_in_time
from tfp_setflow.tables.order_columns import likely_order_columns
from tfp_setflow.tables.plan import PartPlan
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.schema import describe_sizes
from tfp_setflow.tables.screening import TableExamples
from tfp_setflow.tables.table_model import MOST_EMBEDDED, TableModel, score_cells
from tfp_setflow.training import cluster
from tfp_setflow.training.checkpoint import MAIN_RUN
from tfp_setflow.training.cross_fitting import NETWORK, FittedPart, train_to_best
from tfp_setflow.training.graph_steps import GraphSteps
from tfp_setflow.training.loop import Job
from tfp_setflow.training.report import compared
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.splits import Round, Splits
from tfp_setflow.training.weights import seeded

EFFECTS = "mixed random effects"
INDEPENDENT = "independent columns"
_NO_ORDER = -1  # in the place of an order column

# A checkpoint does not store its number of folds, so these two stay as the releases had them.
_MANY_SETS = 1500  # among which those for validation are enough for a report and a reference, without folds
_MANY_ROWS = 50_000  # from which a fit has three folds, and not five
_OWN_SHARE = 0.1  # of the minutes, for the model of the own columns
_OTHER_WORK = 30  # seconds of tracing, scoring and plotting
_VALIDATIONS = 12
_TRIAL_STEPS = 300  # with each order column, before the best one is trained in full
_LEAST_TRIAL_STEPS = 20
_TRIAL_SHARE = 0.05  # of the minutes, for each trial

# Limits that keep the work beside training in proportion on large tables.
_VALIDATED_CELLS = 100_000
_REPORTED_CELLS = 1_500_000
_CLASSICAL_CELLS = 2_000_000
_EMBEDDED_SETS = 10_000


class TableLearner:
    """It meets `density.protocols.Learner`. Its parts are the model of the own columns and that of the rows."""

    def __init__(self, examples: TableExamples, parameters: dict[str, Any], minutes: float, job: Job) -> None:
        if MAIN_RUN in job.checkpoint.runs:
            warnings.warn(
                f"{job.checkpoint.path} holds the training of a flow, which the model of a table does not use; "
                "to finish that flow instead, pass `preset=latent`",
                stacklevel=2,
            )
        self._examples = examples
        self._most_steps = parameters["max_steps"]
        self._minutes = minutes
        self._job = job
        self._seed = job.checkpoint.plan["seed"]
        self._sets = TableSets(_shuffled(examples.sets.rows, self._seed), examples.sets.own)
        self.schema = concealed_schema(examples.schema, self._sets)
        self.sizes = self._sets.rows.sizes
        self.default_folds = _default_folds(self.sizes) if examples.rest is None else 0
        self.most_classified_rows = 2 * _REPORTED_CELLS // len(self.schema.columns)

        plan = job.checkpoint.plan
        rows, own = self._sets
        training = Splits(examples.fingerprints(), self._seed).training
        # A released checkpoint has a plan without rules, and goes on without them.
        rulebook = Rulebook() if "parts" in plan else examples.rulebook
        rulebook = Rulebook.from_dict(plan.setdefault("rulebook", dataclasses.asdict(rulebook)))
        self._clock = self.schema.names.index(rulebook.clock) if rulebook.clock else examples.time_column
        if self._clock is None:
            dependent = dependent_columns(rulebook)
            likely = likely_order_columns(self.schema.columns, rows.take(training))
            order_columns = [column for column in likely if self.schema.names[column] not in dependent]
        else:
            order_columns = [self._clock]
        self._order_columns = plan.setdefault("keys", order_columns)
        planned = [
            PartPlan.of(rows, bool(self._order_columns)).for_columns(self.schema.columns, rows.sizes),
            PartPlan.of(own).for_columns(self.schema.set_columns),
        ]
        stored = plan.setdefault("parts", [dataclasses.asdict(part) for part in planned])
        self._row_plan, self._own_plan = map(PartPlan.from_dict, stored)
        if self._row_plan.sizes.has_mixed_model and self._order_columns:
            self.schema = with_scales_in_time(self.schema, rows.take(training), self._order_columns[0])
        size = concealed_sizes(describe_sizes(self.sizes), self.sizes)
        with cluster.strategy().scope(), seeded(self._seed):
            self.model = TableModel(self.schema, size, self._row_plan.sizes, self._own_plan.sizes, rulebook)

    def rounds(self, splits: Splits) -> list[Round]:
        count = max(splits.folds, 1)
        most_rows = _REPORTED_CELLS // len(self.schema.columns) // count
        rounds = []
        for seen, unseen in splits.rounds():
            affordable = np.searchsorted(np.cumsum(self.sizes[unseen]), most_rows)
            rounds.append(Round(seen, unseen[: np.clip(affordable, LEAST_SETS, MOST_SETS // count)]))
        return rounds

    def parts(self, splits: Splits) -> Iterator["TablePart"]:
        model = self.model
        rows, own = self._sets
        own_plan = self._own_plan
        if self._most_steps:
            own_plan = dataclasses.replace(own_plan, steps=min(self._most_steps, own_plan.steps))
        batches = BatchSampler(own, model.summaries(rows).numpy(), model.summarized, True, own_plan.batch_rows)
        outer = model.own_model.no_condition(own).outer
        minutes = _OWN_SHARE * self._minutes
        yield TablePart("own columns", model.own_model, own_plan, batches, outer, splits, minutes, self._job)

        row_plan = dataclasses.replace(self._row_plan, steps=self._most_steps or self._row_plan.steps)
        condition = model.row_condition(own, with_size=True)
        batches = BatchSampler(rows, condition.features.numpy(), model.conditioning, False, row_plan.batch_rows)
        if self._examples.rest:
            rest = ((sets.rows, model.conditions(sets.own, True).numpy()) for sets in self._examples.rest())
            batches = batches.followed_by(rest)
        minutes = (1 - _OWN_SHARE) * self._minutes
        self._row_part = TablePart(
            "rows", model.row_model, row_plan, batches, condition.outer, splits, minutes, self._job
        )
        if self._clock is None:
            self._row_part.candidate_orders = self._order_columns
        else:
            self._row_part.order_column = self._clock
            self._row_part.may_fall_back = False  # A baseline knows no time.
        yield self._row_part

    def finish(self, parts: Sequence[FittedPart], splits: Splits) -> list[np.ndarray]:
        traits = self.model.traits(*self._sets.take(splits.order[:_EMBEDDED_SETS]))
        self.model.embedding.assign(_whitening(traits.numpy()))
        own, rows = parts
        return [np.concatenate(pair) for pair in zip(rows.weights, own.weights, strict=True)]

    def spacing(self, splits: Splits) -> SpacingScale:
        return anomalies.spacing_of(self.schema, self._sets.rows.take(splits.order[:MOST_SETS]))

    def anomaly_statistics(self, spacing: SpacingScale, sets: np.ndarray) -> AnomalyStatistics:
        return anomalies.measure(self.model, spacing, self._sets.take(sets))

    def class_log_likelihoods(self, sets: np.ndarray) -> np.ndarray:
        return self.model.score_classes(self._sets.take(sets))

    def rows(self) -> TableSets:
        return self._sets

    def report(self, parts: Sequence[FittedPart], held_out: np.ndarray) -> dict[str, Any]:
        """The likelihood is given the label, if there is one."""
        own, rows = parts
        labels = len(self.schema.features)
        terms = {name: np.hstack([rows.scores[name], own.scores[name][:, labels:]]) for name in rows.scores}
        sizes = self.sizes[held_out]
        names = [*self.schema.names, *(column.name for column in self.schema.own_columns), "(size)"]
        by_column = pd.DataFrame({name: of_sets.sum(0) / sizes.sum() for name, of_sets in terms.items()}, names)
        all_sizes = self._row_part.batches.records.sizes
        order_column = self._row_part.order_column
        return {
            "sets": len(all_sizes),
            "rows": int(all_sizes.sum()),
            "columns": by_column.to_dict("split"),
            "bounds": [EFFECTS],
            "key": None if order_column == _NO_ORDER else self.schema.names[order_column],
            **compared({name: of_sets.sum(1) for name, of_sets in terms.items()}, sizes),
        }

    def fitted(self, record: DensityRecord, weights: Sequence[np.ndarray]) -> FittedTable:
        numbers = [column.name for column in self.schema.columns if column.kind == "number"]
        examples = self._examples
        of_table = TableRecord(**vars(record), numbers=numbers, set_dtype=examples.set_dtype)
        if examples.time_step:
            of_table = dataclasses.replace(
                of_table, time_column=examples.time_column, time_step=vars(examples.time_step)
            )
        return FittedTable.of(self.model, of_table, weights)


class TablePart:
    """It meets `training.cross_fitting.Part`. Its network starts from a classical model, and can return to one.

    Attributes:
        candidate_orders: The columns along which the rows of a set may follow each other.
        order_column: The one of them that was best in a short trial, unless no order was better still; or the
            user's time column, or the clock of the table's rules.
    """

    may_fall_back = True

    def __init__(
        self,
        name: str,
        model: RowModel,
        plan: PartPlan,
        batches: BatchSampler,
        outer: tf.Tensor,
        splits: Splits,
        minutes: float,
        job: Job,
    ) -> None:
        self.name = self.run = name
        self.batches = batches
        self.candidate_orders: Sequence[int] = ()
        self.order_column = _NO_ORDER
        self.steps = GraphSteps(model, plan.optimizer, plan.steps * (1 + splits.folds))
        self._model = model
        self._outer = outer  # of each set's `Condition`
        self._plan = plan
        self._splits = splits
        self._minutes = minutes
        self._job = job
        self._validation = self._leading(splits.validation, _VALIDATED_CELLS, MOST_ROWS)
        self._started_sets = np.zeros(0, int)
        self._starts: dict[tuple[int, bool], tuple[Classical, MixedModel | None]] = {}  # fitted to those sets

    def prepare(self) -> Schedule:
        plan = self._plan
        minutes = self._job.allot(self.run, self._minutes, _OTHER_WORK, self._model.distribute_strategy)
        if self.candidate_orders and plan.steps // 2 >= _LEAST_TRIAL_STEPS:
            trial = Schedule(plan.learning_rate, min(_TRIAL_STEPS, plan.steps // 2), _TRIAL_SHARE * minutes, 1)
            scores = {column: self._try_order(column, trial) for column in (_NO_ORDER, *self.candidate_orders)}
            self.order_column = max(scores, key=scores.__getitem__)
            minutes -= len(scores) * trial.minutes
        self.start(self._splits.training)
        return Schedule(plan.learning_rate, plan.steps, minutes / (1 + self._splits.folds), _VALIDATIONS)

    def start(self, sets: np.ndarray) -> None:
        self._start_as(sets, self.order_column, has_effects=True)

    def validate(self) -> float:
        """The mean of two scores: in sequence, and of each row given the rest."""
        records, sets = self._validation
        terms = [
            score_cells(self._model, records, self._condition(sets, in_sequence), in_sequence)
            for in_sequence in (True, False)
        ]
        return float(np.sum(terms, dtype=float) / 2 / len(records.values))

    def score(self, seen: np.ndarray, unseen: np.ndarray) -> dict[str, np.ndarray]:
        records = self.batches.records.take(unseen)
        condition = self._condition(unseen, True)
        scores = {NETWORK: records.totals(score_cells(self._model, records, condition, True))}
        for baseline in (EFFECTS, INDEPENDENT):
            self._start_as(seen, _NO_ORDER, has_effects=baseline == EFFECTS)
            scores[baseline] = records.totals(score_cells(self._model, records, condition, True))
        return scores

    def fall_back(self, baseline: str, fits: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.order_column = _NO_ORDER
        weights = []
        for sets in fits:
            self._start_as(sets, _NO_ORDER, has_effects=baseline == EFFECTS)
            weights.append(self.steps.weights())
        return weights

    def _condition(self, sets: np.ndarray, in_sequence: bool) -> Condition:
        return Condition(self.batches.conditions_for(sets, in_sequence), tf.gather(self._outer, sets))

    def _try_order(self, column: int, trial: Schedule) -> float:
        order = "no order" if column == _NO_ORDER else f"the order of {self._model.columns[column].name}"
        self._start_as(self._splits.training, column, has_effects=True)
        return train_to_best(self.steps, trial, self.validate, self._job, f"{self.run} in {order}").best_score

    def _start_as(self, sets: np.ndarray, order_column: int, has_effects: bool) -> None:
        """The network is untrained, so the model is the classical one of those sets."""
        streamed = np.arange(len(self._splits.order), len(self.batches.records.sizes))
        draw = functools.partial(self.batches.batch, np.append(sets, streamed), order_column != _NO_ORDER)
        self.steps.start(draw, self._job.checkpoint.plan["seed"])
        if not np.array_equal(sets, self._started_sets):
            self._started_sets = sets
            self._starts = {}
        if (order_column, has_effects) not in self._starts:
            self._starts[order_column, has_effects] = self._fit_start(sets, order_column, has_effects)
        classical, mixed = self._starts[order_column, has_effects]
        self._model.start_from(classical, order_column, mixed)

    def _fit_start(self, sets: np.ndarray, order_column: int, has_effects: bool) -> tuple[Classical, MixedModel | None]:
        model = self._model
        records, sets = self._leading(sets, _CLASSICAL_CELLS, 4 * MOST_ROWS)
        as_in_model = Records.of(records.values[:, model.table_indices], records.sizes)
        conditions = self.batches.conditions_for(sets, True)
        order = model.order_with(order_column)
        classical = fit_classical(model.scales, as_in_model, conditions, order, model.sizes.components, has_effects)
        if not (model.mixed and has_effects):
            return classical, None
        without_sizes = self.batches.conditions_for(sets, False)
        return classical, model.mixed.fit(as_in_model, without_sizes, model.sorted_index(order_column))

    def _leading(self, sets: np.ndarray, most_cells: int, most_rows: int) -> tuple[Records, np.ndarray]:
        """The first rows of the first of the sets, and which sets those are. Both come in a random order."""
        records = self.batches.records
        rows_in_all = max(most_cells // records.values.shape[1], 1)
        rows_of_each = max(min(most_rows, rows_in_all // min(len(sets), 16)), 2)  # There is room for 16 sets.
        sizes = np.minimum(records.sizes[sets], rows_of_each)
        kept = np.searchsorted(np.cumsum(sizes), rows_in_all) + 1
        return records.take(sets[:kept], sizes[:kept]), sets[:kept]


def _default_folds(sizes: np.ndarray) -> int:
    if len(sizes) >= _MANY_SETS:
        return 0
    return 3 if sizes.sum() >= _MANY_ROWS else 5


def _shuffled(rows: Records, seed: int) -> Records:
    """Within each set, in a way that does not depend on the order that they came in."""
    by_value = np.lexsort([*rows.values.T, rows.owner])
    shuffle = np.lexsort([np.random.default_rng(seed).random(len(by_value)), rows.owner])
    return Records.of(rows.values[by_value[shuffle]], rows.sizes)


def _whitening(traits: np.ndarray) -> np.ndarray:
    """[1 + traits, most]: the image of their mean, and their leading principal axes in units of their deviations."""
    center = traits.mean(0)
    _, lengths, axes = np.linalg.svd(traits - center, full_matrices=False)
    most = min(MOST_EMBEDDED, max(len(traits) // 4, 1))  # More axes would show single sets.
    count = int(np.clip((lengths > 1e-3 * lengths[0]).sum(), 1, most))
    signs = np.sign(axes[:count].sum(1, keepdims=True))
    axes = axes[:count] * signs / np.maximum(lengths[:count, None], 1e-9)
    matrix = np.pad(axes.T * np.sqrt(len(traits)), [(0, 0), (0, MOST_EMBEDDED - count)])
    return np.vstack([-center @ matrix, matrix])
