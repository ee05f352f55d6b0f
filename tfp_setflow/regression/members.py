"""Trains the members of an ensemble, each until its held-out rows stop improving."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import joblib
import numpy as np
import tensorflow as tf

from tfp_setflow.regression.families import RowArchitecture, family
from tfp_setflow.regression.folds import Fold, Rows
from tfp_setflow.regression.plan import EnsemblePlan
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.training_targets import Lessons
from tfp_setflow.regression.xla_steps import XlaSteps, compiled_for
from tfp_setflow.training.loop import Diverged, Job, train
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.weights import seeded

_MOST_VALIDATION_ROWS, _BLOCK_ROWS, _OTHER_WORK = 8192, 4096, 8


class Recipe(NamedTuple):
    """One way to make a member."""

    gates: np.ndarray  # of the features
    lessons: Lessons


class Member(NamedTuple):
    flow: RegressionFlow
    recipe: int
    step: int  # whose weights it keeps
    scores: np.ndarray  # of its held-out rows


def fit_members(
    rows: Rows, folds: list[Fold], recipes: list[Recipe], plan: EnsemblePlan, seed: int, job: Job, title: str
) -> list[Member]:
    """A member for each fold. Two recipes are both tried on the first, and take turns unless one is clearly better."""
    sizes, lessons = (rows.features.shape[1], rows.targets.shape[1]), recipes[0].lessons
    layers = dataclasses.asdict(family(plan.flow, *sizes, plan.width)) | {"levels": len(lessons.level_shares)}
    layers, count = job.checkpoint.plan.setdefault(title, layers), len(folds) + len(recipes) - 1
    with seeded(0):
        compiled = compiled_for(*sizes, json.dumps(layers), any(each.lessons.has_intervals for each in recipes))
    with seeded(seed):
        flows = [RegressionFlow(*sizes, RowArchitecture.from_dict(layers), name="member") for _ in range(count)]
    seen = np.unique(np.concatenate([fold.training for fold in folds]))
    readers = [
        _adapt(flow, rows.features, seen, recipe, plan.conceals) for flow, recipe in zip(flows, recipes, strict=False)
    ]

    # XLA releases the interpreter's lock, and one small step cannot keep several cores busy.
    threads, validations = min(count, joblib.cpu_count()), -(-plan.max_steps // plan.steps_per_call)
    job.begin(None)
    minutes = job.allot(title, plan.max_minutes, _OTHER_WORK)
    minutes /= math.ceil(len(recipes) / threads) + math.ceil((count - len(recipes)) / threads)
    schedule = Schedule(plan.learning_rate, plan.max_steps, minutes, validations, plan.patience)

    def fit(index: int, recipe: int) -> Member:
        flow, read, number = flows[index], readers[recipe], max(index - len(recipes) + 1, 0)
        for own, shared in zip(flow.non_trainable_weights, flows[recipe].non_trainable_weights, strict=True):
            own.assign(shared)
        if flow.level_logits is not None and flow.level_logits.bias is not None:
            flow.level_logits.bias.assign(np.log(lessons.level_shares))
        fold, rng = folds[number], np.random.default_rng([seed, number])
        held, cumulative = (
            rng.permutation(fold.validation)[:_MOST_VALIDATION_ROWS],
            np.cumsum(rows.weights[fold.training]),
        )
        validation = read(held, rng)

        def draw(step: int) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([seed, number, step + 1])
            return read(fold.training[_resample(cumulative, (plan.steps_per_call, plan.batch_size), rng)], rng)

        def validate() -> float:
            return float(np.average(steps.log_prob(*validation), weights=rows.weights[held]))

        steps = XlaSteps(flow, compiled, draw, plan.steps_per_call, plan.weight_decay)
        state = train(steps, schedule, validate, job, f"{title} {index + 1} of {count}")
        return Member(flow, recipe, state.best_step, compiled.log_prob(tf.constant(state.best_weights), *validation))

    def fit_all(pool: ThreadPoolExecutor, first: int, chosen: Iterable[int]) -> list[Member]:
        return list(pool.map(fit, range(first, count), chosen))

    with ThreadPoolExecutor(threads) as pool:
        try:
            if len(recipes) == 1:
                return fit_all(pool, 0, [0] * count)
            tried = _better_first(*fit_all(pool, 0, range(2)))
            others = [tried[number % len(tried)].recipe for number in range(1, len(folds))]
            return [tried[0], *fit_all(pool, 2, others)]
        except BaseException as error:
            job.stop.set()  # So an interrupt does not wait for the others.
            if isinstance(error, Diverged):
                raise FloatingPointError(f"{error}: try a lower learning_rate") from None
            raise


def _adapt(
    flow: RegressionFlow, features: np.ndarray, seen: np.ndarray, recipe: Recipe, conceals: bool
) -> Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]:
    """Gives the flow the scale of the `seen` rows. Returns what reads rows as its training steps take them."""
    flow.bijector.adapt(features[seen], recipe.lessons.usual(seen), recipe.gates)
    if not conceals:
        flow.bijector.encoder.adapt(features[seen], recipe.gates, conceals=False)
    flow.adapted.assign(1)
    blocks = np.split(features, range(_BLOCK_ROWS, len(features), _BLOCK_ROWS))
    prepared = np.concatenate([flow.bijector.encoder.prepare(tf.constant(each)) for each in blocks], dtype=np.float32)
    center, scale = flow.bijector.center_and_scale()
    return lambda index, rng: (prepared[index], ((recipe.lessons.read(index, rng) - center) / scale).astype(np.float32))


def _better_first(first: Member, second: Member) -> list[Member]:
    """Without the other one, if that is behind by a standard error."""
    gains = first.scores - second.scores
    ranked = [first, second] if gains.mean() > 0 else [second, first]
    return ranked[:1] if abs(gains.mean()) > gains.std() / np.sqrt(len(gains)) else ranked


def _resample(cumulative: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Shuffled indices, each as nearly in proportion to its weight as whole counts allow."""
    count = shape[0] * shape[1]
    places = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative[:-1], places)).reshape(shape)
