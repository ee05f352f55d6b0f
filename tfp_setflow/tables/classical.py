"""The classical models of a table's sets, which the network starts from and must beat.

With *mixed random effects*, the levels of a column within a set are Dirichlet-multinomial, and its numbers are

    scaled value = center + slopes . (condition - its mean) + the set's normal effect + residual

The residuals of a row's numbers regress on each other, and the noise that remains is a mixture of normals.
*Independent columns* are the same without effects or regression.

The fit is in NumPy, with cells as [columns, rows]. The formulas of prediction take arrays and tensors alike, so the
fit and the model's graphs share them. A column's *body* is its numbers other than atoms.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf
from sklearn.linear_model import RidgeCV

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, OTHER, Cells, Interval, Scales
from tfp_setflow.tables.mixed.parameters import FARTHEST

Array: TypeAlias = np.ndarray | tf.Tensor

_INDEPENDENT_CONCENTRATION = 1e9  # With so many pseudo-counts, a set's own rows say nothing of its next level.
_CONCENTRATIONS = (*10 ** np.arange(-2, 4.1, 0.25), _INDEPENDENT_CONCENTRATION)
_LEAST_WITHIN_VARIANCE = 1e-14
_LEAST_BETWEEN_SHARE = 1e-3  # of the variance within sets, so that a large set can still move its mean
_LEAST_RIDGE_SETS = 8
_MOST_RIDGE_SETS = 5000
_SHRINKAGES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0])
_SHRINKAGE_FOLDS = 4
_MOST_MIXTURE_CELLS = 150_000
_EM_STEPS = 30
_PRIOR_CELLS = 3.0  # imagined in each component, which keeps it from collapsing


class FixedEffects(NamedTuple):
    """The linear effect of a set's condition on the mean of each column. All are [columns, condition]."""

    slopes: Array
    offsets: Array  # each slope times the mean of its entry
    explained_variances: Array


class RandomEffects(NamedTuple):
    """The normal model of a column's scaled values. All are [columns, 1], or broadcast to [columns, rows]."""

    center: Array
    within_variance: Array
    between_variance: Array

    def given(self, fixed: FixedEffects, condition: Array, is_told: Array) -> "RandomEffects":
        """For conditions [condition, rows]. What an entry would explain stays uncertain where it is not told."""
        center = self.center + fixed.slopes @ condition - fixed.offsets @ is_told
        between_variance = self.between_variance + fixed.explained_variances @ (1 - is_told)
        return RandomEffects(center, self.within_variance, between_variance)

    def predict(self, count: Array, total: Array) -> tuple[Array, Array]:
        """The mean and deviation of a set's next number, given the count and the total of those that it has shown."""
        weight = self.between_variance / (self.within_variance + count * self.between_variance)
        mean = self.center + weight * (total - count * self.center)
        return mean, (self.within_variance * (1 + weight)) ** 0.5


class NoiseMixture(NamedTuple):
    """Each column's mixture of normals. All are [columns, 1, components]."""

    log_weights: Array
    means: Array
    log_deviations: Array


class Classical(NamedTuple):
    pseudo_counts: Array  # [columns, levels], of the Dirichlet
    effects: RandomEffects
    fixed: FixedEffects
    correlation: Array  # [columns, columns], of the residuals
    noise: NoiseMixture

    @staticmethod
    def stored_shapes(columns: int, levels: int, condition_size: int, components: int) -> list[tuple[int, ...]]:
        """A model stores each field as one weight, in which the three parts of a named tuple are stacked."""
        return [
            (columns, levels),
            (3, columns, 1),
            (3, columns, condition_size),
            (columns, columns),
            (3, columns, 1, components),
        ]


def residual_regression(correlation: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The coefficients of each residual on those before it in the `order`, and the deviation that remains.

    With the Cholesky factor L of the ordered correlation, the coefficients are I - diag(L) L^-1.
    """
    root = tf.linalg.cholesky(_permuted(correlation, order))
    deviations = tf.linalg.diag_part(root)
    identity = tf.eye(correlation.shape[0], dtype=root.dtype)
    coefficients = identity - deviations[:, None] * tf.linalg.triangular_solve(root, identity)
    below_diagonal = tf.linalg.band_part(coefficients, -1, 0) * (1 - identity)
    ranks = tf.math.invert_permutation(order)
    return _permuted(below_diagonal, ranks), tf.gather(deviations, ranks)


def fit_classical(
    scales: Scales, records: Records, conditions: np.ndarray, order: np.ndarray, components: int, has_effects: bool
) -> Classical:
    """Fits random effects, or independent columns. The rows must be in a random order within their sets.

    `conditions` has an entry for each set, and `order` is that of the columns.
    """
    owner = records.owner
    tensors = scales.cells(tf.constant(records.values.T), tf.ones(records.values.T.shape, tf.bool))
    cells = Cells(*map(np.asarray, tensors))
    is_body = cells.level == BODY
    scaled = _dequantized(cells.place, Interval(*map(np.asarray, scales.interval(tensors))))

    pseudo_counts = np.zeros((len(order), scales.levels.max()))
    for column, level_count in enumerate(scales.levels[:, 0]):
        is_listed = scales.is_listed[column, 0]
        pseudo_counts[column, :level_count] = _dirichlet(
            cells.level[column], owner, level_count, is_listed, has_effects
        )

    effects = _random_effects(scaled, is_body, records, has_effects)
    fixed = _fixed_effects(scaled, is_body, records, conditions if has_effects else np.zeros_like(conditions))
    unexplained = effects.between_variance - fixed.explained_variances.sum(1, keepdims=True)
    floor = np.minimum(effects.between_variance, _LEAST_BETWEEN_SHARE * effects.within_variance)
    effects = effects._replace(between_variance=np.maximum(unexplained, floor))

    # A row's residuals are from what the earlier rows of its set predict, as they are when the model scores it.
    centers = effects.given(fixed, conditions.T, np.ones(conditions.T.shape)).center
    earlier_count = _sums_of_earlier_rows(is_body.astype(float), owner)
    earlier_total = _sums_of_earlier_rows(is_body * cells.place.clip(-FARTHEST, FARTHEST), owner)
    mean, deviation = effects._replace(center=centers[:, owner]).predict(earlier_count, earlier_total)
    residuals = is_body * np.clip((scaled - mean) / deviation, -FARTHEST, FARTHEST)

    correlation = _shrunk_correlation(residuals, owner) if has_effects else np.eye(len(order))
    regression = residual_regression(tf.constant(correlation), tf.constant(order, tf.int32))
    coefficients, remaining = map(np.asarray, regression)
    spread = np.sqrt(remaining[:, None] ** 2 + coefficients**2 @ ~is_body)
    noise = noise_mixture((residuals - coefficients @ residuals) / spread, is_body, components)
    return Classical(pseudo_counts, effects, fixed, correlation, noise)


def _permuted(matrix: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.gather(matrix, order), order, axis=1)


def _dequantized(scaled: np.ndarray, interval: Interval) -> np.ndarray:
    """Spreads each value on a grid over its interval. An open interval counts as twice its closed half."""
    half_width = np.minimum(scaled - interval.lower, interval.upper - scaled)
    half_width = np.where(half_width < FARTHEST, half_width, 0)
    jitter = half_width * np.random.default_rng(0).uniform(-1, 1, half_width.shape)
    return np.clip(scaled + jitter, -FARTHEST, FARTHEST)


def _sums_of_earlier_rows(terms: np.ndarray, owner: np.ndarray) -> np.ndarray:
    running = pd.DataFrame(terms.T).groupby(owner).cumsum()
    return running.to_numpy().T - terms


def _dirichlet(level: np.ndarray, owner: np.ndarray, count: int, is_listed: bool, has_effects: bool) -> np.ndarray:
    """One column's pseudo-counts: the likeliest of a few means, each with many concentrations."""
    # The likelihood needs just how many sets have each level how often, and how many have each size.
    pairs, repeats = np.unique(owner * count + level, return_counts=True)
    (levels, repeats), sets_with_repeats = np.unique([pairs % count, repeats], axis=1, return_counts=True)
    sizes, sets_with_size = np.unique(np.bincount(owner), return_counts=True)

    def shares(power: float) -> np.ndarray:
        """The levels' frequencies. With a `power` below 1, a level's repeats within a set count for less."""
        totals = np.bincount(levels, sets_with_repeats * repeats**power, count)
        prior = np.where(np.arange(count) < FIRST_LISTED, 0.05, 0.5)
        prior[BODY] = 0 if is_listed else 0.5
        prior[OTHER] += 0.05 * (totals[FIRST_LISTED:] == 1).sum()  # Where many are rare, more are unseen.
        return (totals + prior) / (totals + prior).sum()

    def log_likelihood(pseudo_counts: np.ndarray) -> float:
        of_levels = _log_rising_factorial(pseudo_counts[levels], repeats)
        of_sizes = _log_rising_factorial(pseudo_counts.sum(), sizes)
        return sets_with_repeats @ of_levels - sets_with_size @ of_sizes

    if not has_effects or sizes.max() == 1:
        return shares(1) * _INDEPENDENT_CONCENTRATION
    means = [shares(power) for power in (1, 0.5, 0)]
    return max((mean * concentration for mean in means for concentration in _CONCENTRATIONS), key=log_likelihood)


def _log_rising_factorial(start: np.ndarray, length: np.ndarray) -> np.ndarray:
    return scipy.special.gammaln(start + length) - scipy.special.gammaln(start)


def _random_effects(scaled: np.ndarray, is_body: np.ndarray, records: Records, has_effects: bool) -> RandomEffects:
    """By the analysis of variance. A column that too few sets or rows show gets no effect."""
    counts = np.add.reduceat(is_body.astype(float), records.starts, 1)  # [columns, sets]
    totals = np.add.reduceat(is_body * scaled, records.starts, 1)
    set_means = totals / np.maximum(counts, 1)
    rows = counts.sum(1)
    sets = (counts > 0).sum(1)
    is_grouped = has_effects & (rows - sets >= 2) & (sets >= 2)

    pooled_mean = totals.sum(1) / np.maximum(rows, 1)
    pooled_variance = (np.square(is_body * (scaled - pooled_mean[:, None])).sum(1) + 1) / (rows + 1)
    scatter = np.square(is_body * (scaled - np.repeat(set_means, records.sizes, 1))).sum(1)
    center = np.where(is_grouped, set_means.sum(1) / np.maximum(sets, 1), pooled_mean)
    within = np.where(is_grouped, scatter / np.maximum(rows - sets, 1) + _LEAST_WITHIN_VARIANCE, pooled_variance)

    by_chance = within[:, None] / np.maximum(counts, 1)  # the variance of a set's mean without any effect
    excess = (counts > 0) * (np.square(set_means - center[:, None]) - by_chance)
    between = is_grouped * np.maximum(excess.sum(1) / np.maximum(sets - 1, 1), _LEAST_BETWEEN_SHARE * within)
    return RandomEffects(center[:, None], within[:, None], between[:, None])


def _fixed_effects(scaled: np.ndarray, is_body: np.ndarray, records: Records, conditions: np.ndarray) -> FixedEffects:
    """By ridge regression of the sets' means. What it explains is judged by leaving each set out."""
    conditions = conditions[:_MOST_RIDGE_SETS].astype(float)
    if len(conditions) < _LEAST_RIDGE_SETS or not conditions.std(0).any():
        return FixedEffects(*np.zeros((3, len(scaled), conditions.shape[1])))
    counts = records.totals(is_body.T)[:_MOST_RIDGE_SETS].astype(float)  # [sets, columns]
    totals = records.totals((is_body * scaled).T)[:_MOST_RIDGE_SETS].astype(float)
    means = totals / np.maximum(counts, 1)
    overall = means.sum(0) / np.maximum((counts > 0).sum(0), 1)
    centered = np.where(counts > 0, means - overall, 0)

    ridge = RidgeCV(np.logspace(-2, 5, 15), alpha_per_target=True).fit(conditions, centered)
    held_out_error = -ridge.best_score_
    explained = np.maximum(np.square(centered).mean(0) - held_out_error, 0)[:, None]
    slopes = np.reshape(ridge.coef_, (len(explained), -1)) * (explained > 0)
    contributions = np.square(slopes) * conditions.var(0)
    by_entry = explained * contributions / (contributions.sum(1, keepdims=True) + 1e-300)
    return FixedEffects(slopes, slopes * conditions.mean(0), by_entry)


def _shrunk_correlation(residuals: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Shrunk toward the identity, by as much as gives held-out sets the highest normal likelihood."""
    standard = residuals / np.sqrt(np.square(residuals).mean(1, keepdims=True) + 1e-12)
    folds = [standard[:, owner % _SHRINKAGE_FOLDS == fold] for fold in range(_SHRINKAGE_FOLDS)]
    scatters = [fold @ fold.T for fold in folds]
    scores = np.zeros(len(_SHRINKAGES))
    for fold, scatter in zip(folds, scatters, strict=True):
        held_rows = fold.shape[1]
        of_other_folds = (sum(scatters) - scatter) / max(len(owner) - held_rows, 1)
        variances, axes = np.linalg.eigh(of_other_folds)
        shrunk = np.outer(1 - _SHRINKAGES, variances.clip(0)) + _SHRINKAGES[:, None]  # [shrinkages, axes]
        is_used = np.square(axes.T) @ residuals.any(1)  # A column without numbers has no say.
        held_squares = (axes * (scatter @ axes)).sum(0)
        scores -= (held_rows * is_used * np.log(shrunk) + held_squares / shrunk).sum(1)
    correlation = (1 - _SHRINKAGES[scores.argmax()]) * np.sum(scatters, 0) / len(owner)
    np.fill_diagonal(correlation, 1)
    return correlation


def noise_mixture(noise: np.ndarray, is_body: np.ndarray, components: int) -> NoiseMixture:
    """By EM, from components of growing width and from ones side by side. Each column gets the likelier result."""
    stride = noise.size // _MOST_MIXTURE_CELLS + 1
    noise = noise[:, None, ::stride]
    is_body = is_body[:, None, ::stride]
    ramp = np.linspace(-1, 1, components)[:, None] if components > 1 else np.zeros((1, 1))
    nested, nested_score = _expectation_maximization(noise, is_body, 0.15 * ramp, np.exp(1.2 * ramp))
    spaced, spaced_score = _expectation_maximization(noise, is_body, ramp, np.full_like(ramp, 0.3))
    return NoiseMixture(*np.where(nested_score >= spaced_score, nested, spaced))


def _expectation_maximization(
    noise: np.ndarray, is_body: np.ndarray, means: np.ndarray, first_variances: np.ndarray
) -> tuple[NoiseMixture, np.ndarray]:
    """The mixtures of noise [columns, 1, cells] from a start [components, 1], and their scores [columns, 1, 1]."""
    weights = np.full_like(first_variances, 1 / len(first_variances))
    variances = first_variances
    for _ in range(_EM_STEPS):
        joint = weights / np.sqrt(variances) * np.exp(-np.square(noise - means) / (2 * variances)) + 1e-300
        densities = joint.sum(1, keepdims=True)
        responsibilities = is_body * joint / densities
        sizes = responsibilities.sum(2, keepdims=True) + _PRIOR_CELLS
        weights = sizes / sizes.sum(1, keepdims=True)
        means = (responsibilities * noise).sum(2, keepdims=True) / sizes
        scatter = (responsibilities * np.square(noise - means)).sum(2, keepdims=True)
        variances = (scatter + _PRIOR_CELLS * first_variances) / sizes
    score = (is_body * np.log(densities)).sum(2, keepdims=True)
    parameters = (np.log(weights), means, np.log(variances) / 2)
    return NoiseMixture(*(parameter.swapaxes(1, 2) for parameter in parameters)), score
