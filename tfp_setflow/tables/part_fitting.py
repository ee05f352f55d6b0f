"""Fits one of a table's two models and its folds, and sets them beside the classical models."""

import dataclasses
import functools
import warnings
from typing import NamedTuple

import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.tables.batches import MOST_ROWS, BatchSampler
from tfp_setflow.tables.classical import Classical, fit_classical
from tfp_setflow.tables.plan import PartPlan
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.table_model import score_cells
from tfp_setflow.training.checkpoint import RunState, fold_run
from tfp_setflow.training.graph_steps import GraphSteps
from tfp_setflow.training.loop import Diverged, Job, train
from tfp_setflow.training.schedule import Replay, Schedule
from tfp_setflow.training.splits import Splits

NETWORK, EFFECTS, INDEPENDENT = "this model", "mixed random effects", "independent columns"
_VALIDATIONS, _VALIDATED_CELLS, _CLASSICAL_CELLS = 12, 100_000, 2_000_000
_TRIAL_STEPS, _LEAST_TRIAL_STEPS, _TRIAL_SHARE = 300, 20, 0.05
_OTHER_WORK = 30  # seconds of tracing, scoring and plotting


class FittedPart(NamedTuple):
    weights: list[np.ndarray]  # flat: the model's own, and then each fold's
    scores: dict[str, np.ndarray]  # [held-out sets, columns], of the model and of each baseline
    kept: str  # which of those the weights are
    key: int  # or -1
    steps: list[int]  # the one whose weights were kept, those taken and those planned


@dataclasses.dataclass
class PartFitter:
    name: str
    model: RowModel
    plan: PartPlan
    lessons: BatchSampler
    splits: Splits
    job: Job
    seed: int

    def fit(self, keys: list[int], most_steps: int | None, minutes: float, reported: list[np.ndarray]) -> FittedPart:
        """`reported` has the sets that each fold scores. Where a baseline scores higher, the model becomes that."""
        planned, folds, key = most_steps or self.plan.steps, self.splits.folds, -1
        self._planned = planned
        minutes = self.job.allot(self.name, minutes, _OTHER_WORK, self.model.distribute_strategy)
        if keys and planned // 2 >= _LEAST_TRIAL_STEPS:
            trial = Schedule(self.plan.learning_rate, min(_TRIAL_STEPS, planned // 2), _TRIAL_SHARE * minutes, 1)
            key, minutes = self._best_key(keys, trial), minutes - (1 + len(keys)) * trial.minutes
        main = self._train(
            self.name, key, Schedule(self.plan.learning_rate, planned, minutes / (1 + folds), _VALIDATIONS)
        )
        rounds = [
            self._round(fold, seen, unseen, main, key)
            for fold, ((seen, _), unseen) in enumerate(zip(self.splits.rounds(), reported, strict=True))
        ]
        scores = {name: np.concatenate([each[name][1] for each in rounds]) for name in rounds[0]}
        kept, weights = max(scores, key=lambda name: np.nan_to_num(scores[name].sum(), nan=-np.inf)), main.best_weights
        if kept != NETWORK:
            key, weights = (
                -1,
                self._start(self.splits.order, self._classical(self.splits.order, -1, kept == EFFECTS), -1),
            )
        of_folds, steps = [each[kept][0] for each in rounds[:folds]], [main.best_step, main.step, planned]
        return FittedPart([weights, *of_folds], scores | {NETWORK: scores[kept]}, kept, key, steps)

    def _best_key(self, keys: list[int], trial: Schedule) -> int:
        orders = {-1: "no order", **{at: f"the order of {self.model.columns[at].name}" for at in keys}}
        return max(orders, key=lambda at: self._train(f"{self.name} in {orders[at]}", at, trial).best_score)

    def _round(
        self, fold: int, seen: np.ndarray, unseen: np.ndarray, main: RunState, key: int
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The weights of the network and of each baseline, and their scores of the `unseen` sets."""
        held, conditions = self.lessons.records.take(unseen), self.lessons.conditions_for(unseen, True)
        effects, weights = self._classical(seen, key, True), main.best_weights
        if self.splits.folds:  # It repeats the model's training, up to where that was best.
            self._start(seen, effects, key)
            replay = Replay(recorded=main.rates[: main.best_step])
            weights = train(self._steps, replay, None, self.job, f"{self.name}, {fold_run(fold)}").best_weights

        def scored(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return weights, held.totals(score_cells(self.model, held, conditions, True))

        return {
            NETWORK: scored(weights),
            EFFECTS: scored(self._start(seen, effects, -1)),
            INDEPENDENT: scored(self._start(seen, self._classical(seen, -1, False), -1)),
        }

    @functools.cached_property
    def _steps(self) -> GraphSteps:
        return GraphSteps(self.model, self.plan.optimizer, self._planned * (1 + self.splits.folds))

    def _train(self, name: str, key: int, schedule: Schedule) -> RunState:
        self._start(self.splits.training, self._classical(self.splits.training, key, True), key)
        held, sets = self._subset(self.splits.validation, _VALIDATED_CELLS, MOST_ROWS)

        def validate() -> float:
            """In sequence, and each row given the rest."""
            terms = [
                score_cells(self.model, held, self.lessons.conditions_for(sets, how), how) for how in (True, False)
            ]
            return float(np.sum(terms, dtype=float) / 2 / len(held.values))

        try:
            return train(self._steps, schedule, validate, self.job, name)
        except Diverged as error:
            warnings.warn(f"{error}. The model keeps its best weights from before that", stacklevel=2)
            return error.state

    def _start(self, among: np.ndarray, classical: Classical, key: int) -> np.ndarray:
        streamed = np.arange(len(self.splits.order), len(self.lessons.records.sizes))
        self._steps.start(functools.partial(self.lessons.batch, np.append(among, streamed), key >= 0), self.seed)
        self.model.start_from(classical, key)
        return self._steps.weights()

    def _classical(self, among: np.ndarray, key: int, has_effects: bool) -> Classical:
        model, (records, sets) = self.model, self._subset(among, _CLASSICAL_CELLS, 4 * MOST_ROWS)
        inside, conditions = (
            Records.of(records.values[:, model.inward], records.sizes),
            self.lessons.conditions_for(sets, True),
        )
        return fit_classical(
            model.scales, inside, conditions, model.order_with(key), model.sizes.components, has_effects
        )

    def _subset(self, among: np.ndarray, cells: int, rows: int) -> tuple[Records, np.ndarray]:
        """The first rows of the first sets, all of which are in a random order."""
        records = self.lessons.records
        most = max(cells // records.values.shape[1], 1)
        sizes = np.minimum(records.sizes[among], max(min(rows, most // min(len(among), 16)), 2))
        sets = among[: np.searchsorted(np.cumsum(sizes), most) + 1]
        return records.take(sets, sizes[: len(sets)]), sets
