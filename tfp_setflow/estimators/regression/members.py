"""Trains the members of an ensemble, each until its held-out rows stop improving."""

import dataclasses
import math
import random
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import tensorflow as tf

from tfp_setflow.distributions.support import Support
from tfp_setflow.estimators.regression.ensemble_plan import Recipe
from tfp_setflow.estimators.regression.folds import Fold, Rows
from tfp_setflow.models.regression.regression_flow import RegressionFlow
from tfp_setflow.training.schedule import Pace
from tfp_setflow.training.xla_steps import Program, State, pair_up, program_for

_WARM_UP_STEPS = 50
_PATIENCE = 0.4  # of the most steps; gains come late, as the rate falls
_MOST_VALIDATION_ROWS, _BLOCK_ROWS = 8192, 4096
_building = threading.Lock()


def fit_members(
    rows: Rows, folds: list[Fold], support: Support, recipe: Recipe, rng: np.random.RandomState
) -> tuple[list[RegressionFlow], list[int]]:
    """A member for each fold, and the step whose weights it keeps. `rows.targets` are cells [rows, D, 2]."""
    seeds, sizes = rng.randint(2**31 - 1, size=len(folds)).tolist(), (rows.features.shape[1], rows.targets.shape[1])
    with _building:  # Keras seeds initial weights from Python's own generator, which is the caller's too.
        callers = random.getstate()
        program = program_for(*sizes, recipe.flow, recipe.width)
        random.seed(seeds[0])
        members = [RegressionFlow(*sizes, recipe.flow, width=recipe.width, name="member") for _ in folds]
        random.setstate(callers)

    first, seen = members[0], rows[np.unique(np.concatenate([fold.training for fold in folds]))]
    first.adapt(seen.features, support.free(tf.constant(seen.targets.mean(-1)))[0])
    for member in members[1:]:
        for own, shared in zip(member.non_trainable_weights, first.non_trainable_weights, strict=True):
            own.assign(shared)
    blocks = np.split(rows.features, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS))
    prepared = np.concatenate([first.bijector.encoder.prepare(tf.constant(each)) for each in blocks], dtype=np.float32)

    def read(index: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        targets = tf.constant(rng.uniform(*np.moveaxis(rows.targets[index], -1, 0)))
        return prepared[index], first.bijector.standardize(support.free(targets)[0])[0].numpy()

    # XLA releases the interpreter's lock, and one small step cannot keep several cores busy.
    threads = min(len(folds), joblib.cpu_count())
    seconds = 60 * recipe.max_minutes / math.ceil(len(folds) / threads)
    training = _Training(program, recipe, read, rows.weights, seconds, threading.Event())
    with ThreadPoolExecutor(threads) as pool:
        try:
            return members, list(pool.map(training.run, members, folds, map(np.random.default_rng, seeds)))
        finally:
            training.stop.set()  # So an interrupt does not wait for the others.


@dataclasses.dataclass(frozen=True)
class _Training:
    program: Program
    recipe: Recipe
    read: Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    weights: np.ndarray
    seconds: float  # for each member
    stop: threading.Event

    def run(self, member: RegressionFlow, fold: Fold, rng: np.random.Generator) -> int:
        recipe, state, held = self.recipe, State.of(member), rng.permutation(fold.validation)[:_MOST_VALIDATION_ROWS]
        validation, cumulative = self.read(held, rng), np.cumsum(self.weights[fold.training])

        def score(weights: tf.Tensor) -> float:
            return np.average(self.program.log_prob(weights, *validation), weights=self.weights[held])

        best, best_step, best_score = state.average, 0, score(state.average)
        budget = Pace(recipe.max_steps, self.seconds)
        for start in range(0, recipe.max_steps, recipe.steps_between_validations):
            if start >= (last := budget.last_step(start)):
                break
            steps = start + np.arange(recipe.steps_between_validations)
            rates = np.minimum((steps + 1) / _WARM_UP_STEPS, 1) * np.maximum(1 - steps / last, 0)
            batches = self.read(fold.training[_resample(cumulative, (len(steps), recipe.batch_size), rng)], rng)
            arguments = *batches, recipe.learning_rate * rates, recipe.weight_decay
            state = self.program.advance(state, *(tf.constant(each, tf.float32) for each in arguments))
            if (latest := score(state.average)) > best_score:
                best, best_step, best_score = state.average, min(int(state.step), recipe.max_steps), latest
            if not np.isfinite(state.weights).all():
                raise FloatingPointError(f"training diverged by step {int(state.step)}: try a lower learning_rate")
            if start - best_step > _PATIENCE * recipe.max_steps or self.stop.is_set():
                break
        for variable, value in pair_up(member, best):
            variable.assign(value)
        return best_step


def _resample(cumulative: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Shuffled indices, each as nearly in proportion to its weight as whole counts allow."""
    count = shape[0] * shape[1]
    places = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative[:-1], places)).reshape(shape)
