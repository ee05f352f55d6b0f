"""What is learned of each feature by classical means, before any flow is trained. `derived_features.py` applies it.

- A number's range is that of its training values, on a scale that draws a long tail in.
- Screening finds how much each number matters, by a small forest.
- The effect of a code's level, such as a pupil's id, is the random effect of a mixed model: the mean of what the other
  features leave unexplained in its rows, shrunk toward 0 the fewer they are.

`outputs` [rows, D] are numbers that stand for the targets, and are about standard normal.
"""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.privacy import inner_range
from tfp_setflow.networks.standardizing import power_of_two

_LONG_TAIL = 4.5  # deviations from the median
_LINEAR_WIDTH = 1e6  # deviations: an arcsinh this wide is a line
_CENTER_STEP = 2.0**-8  # of a column's spread

_MOST_SCREENED_ROWS = 4000
_MOST_SCREENED_VALUES = 20_000_000
_SCREENING_TREES = 40
_MOST_FEATURES_PER_CUT = 64
_USELESS_RATIO = 1.2  # of a feature's importance to that of its shuffled copy
_USEFUL_RATIO = 2.0
_LEAST_GATE = 0.05
_MANY_USELESS = 6

_BACKFITTING_SWEEPS = 8
_MOST_BOOSTED_VALUES = 5_000_000


def standardized(features: np.ndarray) -> np.ndarray:
    """With zeros in the gaps."""
    known = np.ma.masked_invalid(features)
    return ((known - known.mean(0)) / known.std(0)).filled(0)


def ranges_of(features: np.ndarray, conceals: bool) -> np.ndarray:
    """[4, F]: the centre and width of each column's arcsinh, and the least and greatest value on that scale."""
    ranges = np.zeros((4, features.shape[1]))
    for index, column in enumerate(features.T):
        values = _known(column)
        center, width = _center_and_width(values, conceals)
        low, high = np.arcsinh((np.array([values.min(), values.max()]) - center) / width)
        ranges[:, index] = [center, width, low, high]
    return ranges


def with_inner_ends(ranges: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The ranges to store, whose ends are no single row's values."""
    stored = ranges.copy()
    for index, column in enumerate(features.T):
        values = _known(column)
        center, width = ranges[:2, index]
        if (values != np.median(values)).sum() < 2 * LEAST_OWNERS:
            # The inner ends of a rare category's column would meet, and the category would lose its effect.
            stored[2:, index] = power_of_two(np.sqrt(2) * ranges[2:, index])
        else:
            ends = np.array(inner_range(values, np.arange(len(values))))
            stored[2:, index] = np.arcsinh((ends - center) / width)
    return stored


def _known(column: np.ndarray) -> np.ndarray:
    values = column[~np.isnan(column)]
    return values if len(values) else np.zeros(1)


def _center_and_width(values: np.ndarray, conceals: bool) -> tuple[float, float]:
    """Of a column's arcsinh, which is all but a line unless the values have a long tail."""
    lower, center, upper = np.quantile(values, [0.25, 0.5, 0.75])
    distances = np.abs(values - center)
    spread = values.std() or 1.0
    has_long_tail = distances.max() > _LONG_TAIL * spread
    if has_long_tail:
        spread = (upper - lower) or np.median(distances[distances > 0])
    if conceals:
        step = _CENTER_STEP * power_of_two(spread)
        center = step * np.round(center / step) if len(values) >= LEAST_OWNERS else power_of_two(center)
        if not has_long_tail or np.count_nonzero(distances) < LEAST_OWNERS:
            spread = power_of_two(spread)
    return float(center), float(spread if has_long_tail else _LINEAR_WIDTH * spread)


class Screening(NamedTuple):
    gates: np.ndarray  # from 0 to 1: the factor with which each feature enters the networks at first
    importances: np.ndarray
    error: float  # the forest's mean absolute error in the first output, on rows that its trees did not see


def screen(features: np.ndarray, outputs: np.ndarray, rng: np.random.Generator) -> Screening:
    """Sets each feature against a shuffled copy of itself, in a forest that predicts the outputs and their size.

    Networks cope with a few useless features, and a forest overlooks a weak one. So only many are turned down.
    """
    size = features.shape[1]
    chosen = rng.permutation(len(outputs))[: min(_MOST_SCREENED_ROWS, _MOST_SCREENED_VALUES // size)]
    features = standardized(features[chosen]).astype(np.float32)
    outputs = outputs[chosen]
    forest = ExtraTreesRegressor(
        _SCREENING_TREES,
        min_samples_leaf=5,
        max_features=min(size + 1, _MOST_FEATURES_PER_CUT),
        bootstrap=True,
        oob_score=True,
        random_state=rng.integers(2**31),
    )
    magnitudes = np.abs(outputs - np.median(outputs, 0))
    forest.fit(np.hstack([features, rng.permutation(features)]), np.hstack([outputs, magnitudes]))
    error = float(np.abs(forest.oob_prediction_[:, 0] - outputs[:, 0]).mean())

    importances, of_copies = np.split(forest.feature_importances_, 2)
    ratios = importances / np.maximum((of_copies + np.median(of_copies)) / 2, 1e-12)
    if (ratios < _USELESS_RATIO).sum() < _MANY_USELESS:
        return Screening(np.ones(size), importances, error)
    gates = np.clip((ratios - _USELESS_RATIO) / (_USEFUL_RATIO - _USELESS_RATIO), _LEAST_GATE, 1)
    return Screening(gates / gates.max(), importances, error)


def residuals_of(features: np.ndarray, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What small boosted trees leave unexplained of the outputs. The features have no gaps."""
    if not features.size:
        return outputs - outputs.mean(0)
    chosen = rng.permutation(len(outputs))[: _MOST_BOOSTED_VALUES // features.shape[1]]
    trees = HistGradientBoostingRegressor(max_iter=60, max_depth=3, min_samples_leaf=40, random_state=0)
    predicted = [trees.fit(features[chosen], output[chosen]).predict(features) for output in outputs.T]
    return outputs - np.column_stack(predicted)


def effects_of(codes: np.ndarray, levels: list[int], residuals: np.ndarray) -> list[np.ndarray]:
    """For each code, a table [levels + 1, D + 1]: each level's effects, and the share of its mean that they keep.

    The last row is for an unknown level, and stays zero. Several codes are fitted in turn, each to what the others
    leave.
    """
    tables = [np.zeros((count + 1, residuals.shape[1] + 1)) for count in levels]
    left = residuals.copy()
    for _ in range(_BACKFITTING_SWEEPS if len(levels) > 1 else 1):
        for code, table in zip(codes.T, tables, strict=True):
            left += table[code, :-1]
            counts = np.bincount(code, minlength=len(table))[:, None]
            sums = np.column_stack([np.bincount(code, output, len(table)) for output in left.T])
            means = sums / np.maximum(counts, 1)
            kept = _kept_shares(counts, means, left - means[code])
            table[:-1] = np.column_stack([kept * means, kept.mean(1)])[:-1]
            left -= table[code, :-1]
    return tables


def _kept_shares(counts: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """By the moments of a one-way analysis of variance. If no level has two rows, nothing can be told of one."""
    rows = len(deviations)
    seen_levels = np.count_nonzero(counts)
    if rows == seen_levels:
        return np.zeros_like(means)
    within = np.square(deviations).sum(0) / (rows - seen_levels)
    between = ((counts * means**2).sum(0) - seen_levels * within) / rows
    # A little is always kept, so that a few levels with large effects still show among many without.
    between = np.maximum(between, 0.01 * within)
    return counts * between / (counts * between + within + 1e-300)
