"""Completion, ranking, classification and embedding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.checks import as_seed, whole_number
from tfp_setflow.metrics.distances import as_clouds
from tfp_setflow.models.sets.batches import as_ragged
from tfp_setflow.models.sets.factors import require_consistent
from tfp_setflow.models.sets.framing import frame_of
from tfp_setflow.models.sets.inference import MAX_SAMPLED_VALUES
from tfp_setflow.models.sets.posterior import Posterior
from tfp_setflow.models.sets.set_flow import SetFlow

_MOST_DRAWS, _LEAST_DRAWS = 256, 8


def complete(
    model: SetFlow, observed: Any, count: int, condition: Any = None, *, seed: int | None = None
) -> np.ndarray:
    """`count` new entities [count, D] of the set that `observed` [n, D] is a random sample of."""
    posterior, center, radius = _given(model, observed, condition)
    count = whole_number(count, "count", 1, MAX_SAMPLED_VALUES // model.entity_size)
    return center + radius * posterior.sample(count, np.random.default_rng(int(as_seed(seed))))


def predictive_log_prob(model: SetFlow, observed: Any, candidates: Any, condition: Any = None) -> np.ndarray:
    """log p(x | observed) of each of `candidates` [count, D] as the set's next entity."""
    posterior, center, radius = _given(model, observed, condition)
    rows = (_entities(model, candidates=candidates) - center) / radius
    return posterior.log_prob(rows) - model.entity_size * np.log(radius)


def rank(model: SetFlow, query: Any, candidates: Any, condition: Any = None) -> np.ndarray:
    """Bayesian Sets' score of each candidate, log p(x | query) - log p(x). Above 0, it belongs more than most."""
    posterior, center, radius = _given(model, query, condition)
    rows = (_entities(model, candidates=candidates) - center) / radius
    return posterior.log_prob(rows) - posterior.prior_log_prob(rows)


def classify(model: SetFlow, sets: Any, prior: Any = None, *, importance_samples: int = 16) -> np.ndarray:
    """Each class's probability [sets, classes], by Bayes' rule. `prior` weighs the classes; by default equally."""
    if not model.num_classes:
        raise ValueError("only a model that was fitted with class labels can classify")
    weights = np.ones(model.num_classes) if prior is None else np.asarray(prior, np.float64)
    if weights.shape != (model.num_classes,) or not ((weights > 0) & np.isfinite(weights)).all():
        raise ValueError(f"prior is {prior!r}, but must be {model.num_classes} positive numbers")
    sets = as_ragged(sets, model.entity_size)
    scores = [model.log_prob(sets, label, importance_samples=importance_samples) for label in range(model.num_classes)]
    for index in np.flatnonzero(np.isinf(scores).all(0))[:1]:
        raise ValueError(f"set {index} is too far from every class to be classified")
    return scipy.special.softmax(np.transpose(scores) + np.log(weights), axis=1)


def embed(model: SetFlow, sets: Any, condition: Any = None) -> np.ndarray:
    """A vector for each set: the posterior mean of its global noise, which is standard normal over sets."""
    require_consistent(model)
    return np.array([posterior_of(model, rows, own)[0].embedding for rows, own in each_set(model, sets, condition)])


def each_set(model: SetFlow, sets: Any, condition: Any) -> Iterator[tuple[np.ndarray, tf.Tensor]]:
    """Checked rows, as they were given, and the condition [1, ...] of that set."""
    sets = as_ragged(sets, model.entity_size)
    conditions = model.bijector.condition.for_sets(condition, sets.nrows(tf.int32)).numpy()
    return zip(np.split(sets.values.numpy(), sets.row_splits[1:-1].numpy()), conditions[:, None], strict=True)


def posterior_of(
    model: SetFlow, rows: np.ndarray, condition: tf.Tensor, effort: int = 4096
) -> tuple[Posterior, np.ndarray, float]:
    """Given the normalised rows, with the centre and radius that made them so. `effort` is rows times draws."""
    center, radius = frame_of(rows, model.normalize)
    draws = int(np.clip(effort // len(rows), _LEAST_DRAWS, _MOST_DRAWS))
    return Posterior.of(model, (rows - center) / radius, condition, draws), center, radius


def _given(model: SetFlow, observed: Any, condition: Any) -> tuple[Posterior, np.ndarray, float]:
    require_consistent(model)
    rows = _entities(model, observed=observed)
    return posterior_of(model, rows, model.bijector.condition.for_sets(condition, 1), effort=65_536)


def _entities(model: SetFlow, **named: Any) -> np.ndarray:
    (rows,) = as_clouds(**named)
    if rows.shape[1] != model.entity_size:
        raise ValueError(f"{next(iter(named))} has {rows.shape[1]} columns, but this model takes {model.entity_size}")
    return rows
