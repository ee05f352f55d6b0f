"""The classical models of a table's sets, which the network starts from and must beat.

With mixed random effects, a column's levels are Dirichlet-multinomial, and its numbers have a normal effect for each
set, whose mean is linear in the set's own columns. The residuals of a row's numbers regress on each other, and their
noise is a mixture of normals. Independent columns are the same without effects or regression.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf
from sklearn.linear_model import RidgeCV

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, OTHER, Cells, Interval, Scales

FARTHEST = 8.0  # deviations. A wild value counts as no farther out.
_INDEPENDENT, _LEAST_VARIANCE = 1e9, 1e-14
_CONCENTRATIONS = (*10 ** np.arange(-2, 4.1, 0.25), _INDEPENDENT)
_SHRINKAGES = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)
_LEAST_RIDGE_SETS, _RIDGE_SETS = 8, 5000
_MIXTURE_CELLS, _MIXTURE_STEPS, _PRIOR_CELLS = 150_000, 30, 3.0


class Classical(NamedTuple):
    pseudo_counts: Any  # [columns, levels]: the Dirichlet's
    effects: Any  # [3, columns, 1]: the centre, and the variances within and between sets
    fixed: Any  # [3, columns, condition]: each entry's slope, its mean times that, and the variance that it explains
    correlation: Any  # [columns, columns], of the residuals
    noise: Any  # [3, columns, 1, components]: log-weights, means and log-deviations


def effects_given(effects: Any, fixed: Any, condition: Any, is_told: Any) -> tuple[Any, Any, Any]:
    """For conditions [condition, rows]. What an entry would explain stays uncertain where it is not told."""
    return effects[0] + fixed[0] @ condition - fixed[1] @ is_told, effects[1], effects[2] + fixed[2] @ (1 - is_told)


def predicted(effects: Any, count: Any, total: Any) -> tuple[Any, Any]:
    """The mean and deviation of a set's next number, given the count and the total of those that it has shown."""
    center, within, between = effects[0], effects[1], effects[2]
    weight = between / (within + count * between)
    return center + weight * (total - count * center), (within * (1 + weight)) ** 0.5


def regression(correlation: Any, order: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """The coefficients of each residual on those before it in the `order`, and the deviation that remains."""
    root = tf.linalg.cholesky(tf.gather(tf.gather(correlation, order), order, axis=1))
    deviations, identity = tf.linalg.diag_part(root), tf.eye(correlation.shape[0], dtype=root.dtype)
    coefficients = tf.linalg.band_part(
        identity - deviations[:, None] * tf.linalg.triangular_solve(root, identity), -1, 0
    )
    back = tf.math.invert_permutation(order)
    return tf.gather(tf.gather(coefficients * (1 - identity), back), back, axis=1), tf.gather(deviations, back)


def fit_classical(
    scales: Scales, records: Records, conditions: np.ndarray, order: np.ndarray, components: int, has_effects: bool
) -> Classical:
    """The rows are in a random order within their sets, and `order` is that of the columns."""
    rows, owner = records.values, records.owner
    cells = scales.cells(tf.constant(rows.T), tf.ones(rows.T.shape, tf.bool))
    interval, cells = Interval(*map(np.asarray, scales.interval(cells))), Cells(*map(np.asarray, cells))
    is_body, pseudo_counts = cells.level == BODY, np.zeros((len(order), scales.levels.max()))
    for at, (level, count) in enumerate(zip(cells.level, scales.levels[:, 0], strict=True)):
        pseudo_counts[at, :count] = _dirichlet(level, owner, count, scales.is_listed[at, 0], has_effects)

    # A value on a grid stands for its cell, and an open cell for as much beyond the value as lies on its other side.
    reach = np.minimum(cells.place - interval.lower, interval.upper - cells.place)
    reach = np.where(reach < FARTHEST, reach, 0)
    place = np.clip(cells.place + reach * np.random.default_rng(0).uniform(-1, 1, reach.shape), -FARTHEST, FARTHEST)
    effects = _effects(place, is_body, owner, has_effects)
    fixed = _fixed_effects(records.totals(is_body.T), records.totals((is_body * place).T), conditions * has_effects)
    effects[2] = np.maximum(effects[2] - fixed[2].sum(1, keepdims=True), np.minimum(effects[2], 1e-3 * effects[1]))
    given = effects_given(effects, fixed, conditions.T, np.ones(conditions.T.shape))
    earlier = [
        each - _running(each, owner) for each in (is_body * 1.0, is_body * cells.place.clip(-FARTHEST, FARTHEST))
    ]
    mean, deviation = predicted((given[0][:, owner], *effects[1:]), -earlier[0], -earlier[1])
    residuals = is_body * np.clip((place - mean) / deviation, -FARTHEST, FARTHEST)
    correlation = _correlation(residuals, owner) if has_effects else np.eye(len(order))
    coefficients, remaining = map(np.asarray, regression(tf.constant(correlation), tf.constant(order, tf.int32)))
    spread = np.sqrt(remaining[:, None] ** 2 + coefficients**2 @ ~is_body)
    noise = _mixtures((residuals - coefficients @ residuals) / spread, is_body, components)
    return Classical(pseudo_counts, effects, fixed, correlation, noise)


def _running(values: np.ndarray, owner: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values.T).groupby(owner).cumsum().to_numpy().T


def _dirichlet(level: np.ndarray, owner: np.ndarray, count: int, is_listed: bool, has_effects: bool) -> np.ndarray:
    """The likeliest of a few means, which count a set's repeats less and less, and of many concentrations."""
    pairs, repeats = np.unique(owner * count + level, return_counts=True)
    (kinds, repeats), times = np.unique([pairs % count, repeats], axis=1, return_counts=True)
    sizes, sets = np.unique(np.bincount(owner), return_counts=True)
    candidates = []
    for power in (1, 0.5, 0) if has_effects else (1,):
        totals = np.bincount(kinds, times * repeats**power, count)
        prior = np.where(np.arange(count) < FIRST_LISTED, 0.05, 0.5)
        prior[BODY] = 0 if is_listed else 0.5
        prior[OTHER] += 0.05 * (totals[FIRST_LISTED:] == 1).sum()  # Where many are rare, more are unseen.
        shares = (totals + prior) / (totals + prior).sum()
        candidates += [shares * each for each in (_CONCENTRATIONS if has_effects else [_INDEPENDENT])]

    def log_likelihood(own: np.ndarray) -> float:
        rises = scipy.special.gammaln(own[kinds] + repeats) - scipy.special.gammaln(own[kinds])
        return times @ rises - sets @ (scipy.special.gammaln(own.sum() + sizes) - scipy.special.gammaln(own.sum()))

    return max(candidates, key=log_likelihood) if sizes.max() > 1 else candidates[-1]


def _effects(place: np.ndarray, is_body: np.ndarray, owner: np.ndarray, has_effects: bool) -> np.ndarray:
    """By the analysis of variance."""
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    counts, totals = (np.add.reduceat(each, starts, 1) for each in (is_body * 1.0, is_body * place))
    rows, sets, means = counts.sum(1), (counts > 0).sum(1), totals / np.maximum(counts, 1)
    center = totals.sum(1) / np.maximum(rows, 1)
    variance = (np.square(is_body * (place - center[:, None])).sum(1) + 1) / (rows + 1)
    scatter = np.square(is_body * (place - np.repeat(means, np.diff(starts, append=len(owner)), 1))).sum(1)
    is_grouped = has_effects & (rows - sets >= 2) & (sets >= 2)
    within = np.where(is_grouped, scatter / np.maximum(rows - sets, 1) + _LEAST_VARIANCE, variance)
    center = np.where(is_grouped, means.sum(1) / np.maximum(sets, 1), center)
    excess = (counts > 0) * (np.square(means - center[:, None]) - within[:, None] / np.maximum(counts, 1))
    between = is_grouped * np.maximum(excess.sum(1) / np.maximum(sets - 1, 1), 1e-3 * within)
    return np.stack([center, within, between])[..., None]


def _fixed_effects(counts: np.ndarray, totals: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """By ridge regression of the sets' means [sets, columns]. Its worth is judged by leaving each set out."""
    counts, totals, conditions = (each[:_RIDGE_SETS].astype(float) for each in (counts, totals, conditions))
    if len(conditions) < _LEAST_RIDGE_SETS or not conditions.std(0).any():
        return np.zeros((3, counts.shape[1], conditions.shape[1]))
    means = totals / np.maximum(counts, 1)
    means = np.where(counts > 0, means - means.sum(0) / np.maximum((counts > 0).sum(0), 1), 0)
    ridge = RidgeCV(np.logspace(-2, 5, 15), alpha_per_target=True).fit(conditions, means)
    explained = np.maximum(np.square(means).mean(0) + ridge.best_score_, 0)[:, None]
    slopes = np.reshape(ridge.coef_, (len(explained), -1)) * (explained > 0)
    parts = np.square(slopes) * conditions.var(0)
    return np.stack([slopes, slopes * conditions.mean(0), explained * parts / (parts.sum(1, keepdims=True) + 1e-300)])


def _correlation(residuals: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Shrunk toward none, by as much as is best for a quarter of the sets given the others."""
    standard = residuals / np.sqrt(np.square(residuals).mean(1, keepdims=True) + 1e-12)
    parts = [standard[:, owner % 4 == part] for part in range(4)]
    scatters, scores = [part @ part.T for part in parts], np.zeros(len(_SHRINKAGES))
    for part, scatter in zip(parts, scatters, strict=True):
        variances, axes = np.linalg.eigh((sum(scatters) - scatter) / max(len(owner) - part.shape[1], 1))
        shrunk = np.outer(1 - np.array(_SHRINKAGES), variances.clip(0)) + np.array(_SHRINKAGES)[:, None]
        is_used = np.square(axes.T) @ residuals.any(1)  # A column without numbers has no say.
        scores -= (part.shape[1] * is_used * np.log(shrunk) + (axes * (scatter @ axes)).sum(0) / shrunk).sum(1)
    correlation = (1 - _SHRINKAGES[scores.argmax()]) * np.sum(scatters, 0) / len(owner)
    np.fill_diagonal(correlation, 1)
    return correlation


def _mixtures(noise: np.ndarray, counts: np.ndarray, components: int) -> np.ndarray:
    """By EM, from components of growing width and from ones side by side. Each column gets the likelier result."""
    step, ramp = noise.size // _MIXTURE_CELLS + 1, np.linspace(-1, 1, components)[:, None] * (components > 1)
    noise, counts = noise[:, None, ::step], counts[:, None, ::step]
    (first, first_score), (second, second_score) = (
        _mixture(noise, counts, *start) for start in ((0.15 * ramp, np.exp(1.2 * ramp)), (ramp, 0.3 + 0 * ramp))
    )
    return np.where(first_score >= second_score, first, second).transpose(0, 1, 3, 2)


def _mixture(
    noise: np.ndarray, counts: np.ndarray, means: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A few imagined cells with the variances of the `start` keep each component from collapsing."""
    weights, variances = np.full_like(start, 1 / len(start)), start
    for _ in range(_MIXTURE_STEPS):
        terms = weights / np.sqrt(variances) * np.exp(-np.square(noise - means) / (2 * variances)) + 1e-300
        shares = counts * terms / (densities := terms.sum(1, keepdims=True))
        sizes = shares.sum(2, keepdims=True) + _PRIOR_CELLS
        weights, means = sizes / sizes.sum(1, keepdims=True), (shares * noise).sum(2, keepdims=True) / sizes
        variances = ((shares * np.square(noise - means)).sum(2, keepdims=True) + _PRIOR_CELLS * start) / sizes
    score = (counts * np.log(densities)).sum(2, keepdims=True)
    return np.stack([np.log(weights), means, np.log(variances) / 2]), score
