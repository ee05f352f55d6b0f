"""The effect of each level of a code, such as a pupil's id, on what the other features leave unexplained.

They are the random effects of a mixed model: the mean of a level's residuals, shrunk toward 0 the fewer they are.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

_SWEEPS, _MOST_FITTED_VALUES = 8, 5_000_000


def residuals_of(features: np.ndarray, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of small boosted trees on features without gaps."""
    if not features.size:
        return outputs - outputs.mean(0)
    chosen = rng.permutation(len(outputs))[: _MOST_FITTED_VALUES // features.shape[1]]
    trees = HistGradientBoostingRegressor(max_iter=60, max_depth=3, min_samples_leaf=40, random_state=0)
    return np.column_stack([own - trees.fit(features[chosen], own[chosen]).predict(features) for own in outputs.T])


def effects_of(codes: np.ndarray, levels: list[int], residuals: np.ndarray) -> list[np.ndarray]:
    """For each code, [levels + 1, outputs + 1]: each level's effects, and the share of its mean that they keep."""
    tables, left = [np.zeros((count + 1, residuals.shape[1] + 1)) for count in levels], residuals.copy()
    for _ in range(_SWEEPS if len(levels) > 1 else 1):
        for own, table in zip(codes.T, tables, strict=True):
            left += table[own, :-1]
            counts = np.bincount(own, minlength=len(table))[:, None]
            means = np.column_stack([np.bincount(own, each, len(table)) for each in left.T]) / np.maximum(counts, 1)
            kept = _kept_shares(counts, means, left - means[own])
            table[:-1] = np.column_stack([kept * means, kept.mean(1)])[:-1]
            left -= table[own, :-1]
    return tables


def _kept_shares(counts: np.ndarray, means: np.ndarray, within: np.ndarray) -> np.ndarray:
    """By the moments of a one-way analysis of variance. If no level has two rows, nothing can be told of one."""
    rows, seen = len(within), np.count_nonzero(counts)
    if rows == seen:
        return np.zeros_like(means)
    noise = np.square(within).sum(0) / (rows - seen)
    # A little is always kept, so that a few levels with large effects still show among many without.
    between = np.maximum(((counts * means**2).sum(0) - seen * noise) / rows, 0.01 * noise)
    return counts * between / (counts * between + noise + 1e-300)
