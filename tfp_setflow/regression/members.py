"""Trains the members of an ensemble, each until its held-out rows stop improving.

A member is a `RegressionFlow` with a fold of its own. Its steps read `TrainingTargets`, which draw a rounded or tied
value anew within its cell each time, so that the density cannot win by spikes.

Where the derived features hold a local estimate, members come in two variants, of which one ignores that estimate.
Both are tried on the first fold. The other members are of the better variant, or of each in turn if neither is clearly
better.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import joblib
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression.families import RowArchitecture, family
from tfp_setflow.regression.plan import EnsemblePlan
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import FIRST_ATOM, LOG_FACTOR, LOWER, UPPER, TargetCells, relative_to
from tfp_setflow.regression.training_rows import Fold, Rows
from tfp_setflow.regression.xla_steps import XlaSteps, compiled_for
from tfp_setflow.training.divergence import Diverged
from tfp_setflow.training.loop import Job, train
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.weights import seeded

_NARROW_CELL = 0.05  # in deviations. The ends of a narrower one would cancel in float32.
_MOST_VALIDATION_ROWS = 8192
_BLOCK_ROWS = 4096


class TrainingTargets(NamedTuple):
    """The targets as training steps take them: plain values on the real line, or observations of `target_cells`."""

    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # for the rows with these indices
    typical: Callable[[np.ndarray], np.ndarray]  # of those rows: values whose mean and deviation a member takes away
    level_shares: np.ndarray  # of the body and each atom to start from. It is empty for plain values.
    has_intervals: bool = False


def spread_targets(rows: Rows, support: Support, origins: np.ndarray, scales: np.ndarray) -> TrainingTargets:
    """For several targets. Each value is drawn within its cell, and counts from its origin on the real line."""
    spread = support.spread()

    @tf.function(input_signature=[tf.TensorSpec([None, None, rows.targets.shape[1]], tf.float64)], autograph=False)
    def to_real_line(values: tf.Tensor) -> tf.Tensor:
        return spread.to_real_line(values)[0]

    traced = to_real_line.get_concrete_function()  # before several threads call it

    def draw(indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells = rows.targets[np.atleast_2d(indices)]
        values = rng.uniform(cells[..., 0], cells[..., 1])
        unbounded = traced(tf.constant(values)).numpy().reshape(*indices.shape, -1)
        return (unbounded - origins[indices]) / scales[indices]

    def typical(indices: np.ndarray) -> np.ndarray:
        middles = rows.targets[indices].mean(-1)
        return (traced(tf.constant(middles[None])).numpy()[0] - origins[indices]) / scales[indices]

    return TrainingTargets(draw, typical, np.zeros(0))


def cell_targets(
    rows: Rows, column: Column, origins: np.ndarray, scales: np.ndarray, needs_draws: bool
) -> TrainingTargets:
    """For a lone target, whose positions count from their `origins`, in units of their `scales`.

    A wide cell teaches by its mass, and a narrow one by a draw within it. For a family that `needs_draws`, every cell
    is closed and drawn from.
    """
    lower, upper = tf.unstack(rows.targets[:, 0], 2, 1)
    observed = relative_to(TargetCells(column).observe(lower, upper), origins).numpy()
    observed[:, : UPPER + 1] /= scales[:, None]
    has_atom = observed[:, FIRST_ATOM:] == 0
    if needs_draws:
        observed[has_atom.any(1), LOG_FACTOR] = IMPOSSIBLE
        start, stop = observed[:, [LOWER, UPPER]].T
        observed[:, LOWER] = np.where(start > -np.inf, start, stop - 1)
        observed[:, UPPER] = np.where(stop < np.inf, stop, start + 1)
    observed[observed[:, LOG_FACTOR] < IMPOSSIBLE / 2, : UPPER + 1] = 0

    widths = observed[:, UPPER] - observed[:, LOWER]
    is_drawn = (widths > 0) & (widths < (np.inf if needs_draws else _NARROW_CELL))
    observed[is_drawn, UPPER] = observed[is_drawn, LOWER]
    observed[is_drawn, LOG_FACTOR] += np.log(widths[is_drawn])
    drawn_widths = np.where(is_drawn, widths, 0)
    has_intervals = bool((widths[~is_drawn] > 0).any())
    is_plain = not (has_intervals or column.atoms)

    def draw(indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = observed[indices]
        drawn[..., : UPPER + 1] += (drawn_widths[indices] * rng.random(indices.shape))[..., None]
        return drawn[..., : LOWER + 1] if is_plain else drawn

    def typical(_: np.ndarray) -> np.ndarray:
        return np.array([[-1.0], [1.0]])  # Positions are standardised already.

    level_shares = np.zeros(0) if is_plain else _level_shares(has_atom, rows.weights, column)
    return TrainingTargets(draw, typical, level_shares, has_intervals)


def _level_shares(has_atom: np.ndarray, weights: np.ndarray, column: Column) -> np.ndarray:
    by_row = has_atom / np.maximum(has_atom.sum(1, keepdims=True), 1)
    # On a grid the body can give an atom too, and it needs fewer rows to learn how the features move that.
    of_atoms = np.average(by_row, 0, weights) * (0.5 if column.grid else 0.99)
    return np.append(1 - of_atoms.sum(), of_atoms + 1e-4)


class Variant(NamedTuple):
    """One way to make a member."""

    gates: np.ndarray  # the factor with which each feature enters at first. At 0 it is ignored for good.
    targets: TrainingTargets


class Member(NamedTuple):
    flow: RegressionFlow
    variant: int
    step: int  # whose weights it keeps
    scores: np.ndarray  # of its held-out rows


class _Batches:
    """Reads rows as the training steps of one variant take them: standardised, in float32."""

    def __init__(self, flow: RegressionFlow, features: np.ndarray, targets: TrainingTargets) -> None:
        blocks = np.split(features, range(_BLOCK_ROWS, len(features), _BLOCK_ROWS))
        prepared = [flow.bijector.encoder.prepare(tf.constant(block)) for block in blocks]
        self._prepared = np.concatenate(prepared, dtype=np.float32)
        self._center, self._scale = flow.bijector.center_and_scale()
        self._targets = targets

    def read(self, indices: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        standard = (self._targets.draw(indices, rng) - self._center) / self._scale
        return self._prepared[indices], standard.astype(np.float32)


def fit_members(
    rows: Rows, folds: list[Fold], variants: list[Variant], plan: EnsemblePlan, seed: int, job: Job, title: str
) -> list[Member]:
    """A member for each fold, of one variant or two. `title` names their runs in the checkpoint and the progress."""
    trainer = _Trainer(rows, folds, variants, plan, seed, job, title)
    runs = range(trainer.runs)
    with ThreadPoolExecutor(trainer.threads) as pool:
        try:
            if len(variants) == 1:
                return list(pool.map(functools.partial(trainer.fit, variant=0), runs))
            tried = _better_first(*pool.map(trainer.fit, runs[:2], [0, 1]))
            chosen = [tried[fold % len(tried)].variant for fold in range(1, len(folds))]
            return [tried[0], *pool.map(trainer.fit, runs[2:], chosen)]
        except BaseException as error:
            job.stop.set()  # So an interrupt does not wait for the others.
            if isinstance(error, Diverged):
                raise FloatingPointError(f"{error.finding}: try a lower learning_rate") from None
            raise


class _Trainer:
    """What the runs of one ensemble share. The first fold has a run for each variant, and every other fold has one."""

    def __init__(
        self,
        rows: Rows,
        folds: list[Fold],
        variants: list[Variant],
        plan: EnsemblePlan,
        seed: int,
        job: Job,
        title: str,
    ) -> None:
        self._weights = rows.weights
        self._folds = folds
        self._variants = variants
        self._plan = plan
        self._seed = seed
        self._job = job
        self._title = title
        self.runs = len(folds) + len(variants) - 1
        # XLA releases the interpreter's lock, and one small step cannot keep several cores busy.
        self.threads = min(self.runs, joblib.cpu_count())

        sizes = (rows.features.shape[1], rows.targets.shape[1])
        levels = len(variants[0].targets.level_shares)
        default = dataclasses.replace(family(plan.flow, *sizes, plan.width), levels=levels)
        layers = job.checkpoint.plan.setdefault(title, dataclasses.asdict(default))
        has_intervals = any(variant.targets.has_intervals for variant in variants)
        with seeded(0):
            self._compiled = compiled_for(*sizes, json.dumps(layers), has_intervals)
        with seeded(seed):
            architecture = RowArchitecture.from_dict(layers)
            self._flows = [RegressionFlow(*sizes, architecture, name="member") for _ in range(self.runs)]

        # The first flow of each variant takes the rows' statistics, and the later ones copy them.
        seen = np.flatnonzero(np.bincount(np.concatenate([fold.training for fold in folds])))
        self._batches = []
        for flow, variant in zip(self._flows, variants, strict=False):
            flow.bijector.adapt(rows.features[seen], variant.targets.typical(seen), variant.gates)
            if not plan.conceals:
                flow.bijector.encoder.adapt(rows.features[seen], variant.gates, conceals=False)
            flow.adapted.assign(1)
            self._batches.append(_Batches(flow, rows.features, variant.targets))

        job.begin(None)
        rounds = math.ceil(len(variants) / self.threads) + math.ceil((self.runs - len(variants)) / self.threads)
        minutes = plan.max_minutes / rounds
        validations = math.ceil(plan.max_steps / plan.steps_per_call)
        self._schedule = Schedule(plan.learning_rate, plan.max_steps, minutes, validations, plan.patience)

    def fit(self, run: int, variant: int) -> Member:
        """Several threads may each call it for a run of their own."""
        plan = self._plan
        flow = self._started_flow(run, variant)
        batches = self._batches[variant]
        fold_number = max(run - len(self._variants) + 1, 0)
        fold = self._folds[fold_number]
        rng = np.random.default_rng([self._seed, fold_number])
        held = rng.permutation(fold.validation)[:_MOST_VALIDATION_ROWS]
        validation = batches.read(held, rng)
        cumulative_weights = np.cumsum(self._weights[fold.training])

        def draw(step: int) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([self._seed, fold_number, step + 1])
            chosen = _resample(cumulative_weights, (plan.steps_per_call, plan.batch_size), rng)
            return batches.read(fold.training[chosen], rng)

        def validate() -> float:
            return float(np.average(steps.log_prob(*validation), weights=self._weights[held]))

        steps = XlaSteps(flow, self._compiled, draw, plan.steps_per_call, plan.weight_decay)
        state = train(steps, self._schedule, validate, self._job, f"{self._title} {run + 1} of {self.runs}")
        scores = self._compiled.log_prob(tf.constant(state.best_weights), *validation)
        return Member(flow, variant, state.best_step, scores)

    def _started_flow(self, run: int, variant: int) -> RegressionFlow:
        flow = self._flows[run]
        statistics = self._flows[variant].non_trainable_weights
        for weight, shared in zip(flow.non_trainable_weights, statistics, strict=True):
            weight.assign(shared)
        if flow.level_logits is not None and flow.level_logits.bias is not None:
            flow.level_logits.bias.assign(np.log(self._variants[0].targets.level_shares))
        return flow


def _better_first(first: Member, second: Member) -> list[Member]:
    """Without the other one, if that is behind by a standard error."""
    gains = first.scores - second.scores
    ranked = [first, second] if gains.mean() > 0 else [second, first]
    standard_error = gains.std() / np.sqrt(len(gains))
    return ranked[:1] if abs(gains.mean()) > standard_error else ranked


def _resample(cumulative_weights: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Shuffled indices, each as nearly in proportion to its weight as whole counts allow (systematic resampling)."""
    count = math.prod(shape)
    marks = (np.arange(count) + rng.random()) / count * cumulative_weights[-1]
    return rng.permutation(np.searchsorted(cumulative_weights[:-1], marks)).reshape(shape)
