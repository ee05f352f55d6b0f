"""The slopes of one number on another, within sets and between their means, in the real and the synthetic table."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from tfp_setflow.rules.table import TableValues

_MOST_COLUMNS = 100
_MOST_SLOPES = 50  # of each level
_RANKING_ROWS = 10_000
_LEAST_SETS = 3
_LONG_TAIL = 1.0  # the skewness past which a positive column is taken in logarithms
_IDENTITY = 0.9999  # a correlation at which one column is just another's copy
_SHARE_THAT_AGREES = 0.1
_FIGURES = ["level", "y", "x", "real", "real_error", "synthetic", "synthetic_error"]


class Slope(NamedTuple):
    value: float = np.nan
    error: float = np.nan


def compare_slopes(
    real: TableValues, synthetic: TableValues, clocks: Collection[str], has_sets: bool, rng: np.random.Generator
) -> pd.DataFrame:
    """The real table's strongest slopes. Of a pair, `x` is the one among the `clocks`, or else the later column."""
    measured = sorted(real.names("number", "date")[:_MOST_COLUMNS], key=lambda name: name in clocks)
    logged = {name for name in measured if real.kind(name) == "number" and _has_long_tail(real[name])}
    in_rows = [name for name in measured if not real.field(name).is_own]
    levels = {"within": in_rows, "between": measured} if has_sets else {"rows": measured}

    def numbers(table: TableValues, name: str) -> np.ndarray:
        values = table.numbers(name)
        return np.log(np.where(values > 0, values, np.nan)) if name in logged else values

    sample = real.some_sets(_RANKING_ROWS, _RANKING_ROWS // 100, rng)
    figures = []
    for level, names in levels.items():
        fit = slope_within if level == "within" else slope_between
        for y, x in _strongest({name: numbers(sample, name) for name in names}, sample.owner, level == "within"):
            slopes = [fit(numbers(table, y), numbers(table, x), table.owner) for table in (real, synthetic)]
            titles = [f"log({name})" if name in logged else name for name in (y, x)]
            figures.append((level, *titles, *slopes[0], *slopes[1]))
    found = pd.DataFrame(figures, columns=_FIGURES).dropna(subset="real").reset_index(drop=True)
    # A synthetic slope earns no more room by being noisier than the real one.
    error = np.hypot(found.real_error, np.minimum(found.synthetic_error, found.real_error))
    allowed = np.maximum(2 * error, _SHARE_THAT_AGREES * found.real.abs())
    return found.assign(agrees=(found.synthetic - found.real).abs() <= allowed)


def slope_within(y: np.ndarray, x: np.ndarray, owner: np.ndarray) -> Slope:
    """By least squares with an intercept for each set. Its standard error is clustered by sets."""
    y, x, sets = _complete(y, x, owner)
    return _slope(y - _means(y, sets)[sets], x - _means(x, sets)[sets], sets, np.abs(x))


def slope_between(y: np.ndarray, x: np.ndarray, owner: np.ndarray) -> Slope:
    """By least squares on the sets' means. Its standard error allows for unequal variances."""
    y, x, sets = _complete(y, x, owner)
    y = _means(y, sets)
    x = _means(x, sets)
    return _slope(y - y.mean(), x - x.mean(), np.arange(len(x)), np.abs(x)) if len(x) else Slope()


def _slope(y: np.ndarray, x: np.ndarray, sets: np.ndarray, magnitudes: np.ndarray) -> Slope:
    """Of centred values. `magnitudes` are those of x before that, which tell its rounding errors."""
    count = len(np.unique(sets[_is_more_than_rounding(x, magnitudes)]))
    if count < _LEAST_SETS:
        return Slope()
    value = x @ y / (x @ x)
    scores = np.bincount(sets, x * (y - value * x))
    return Slope(value, np.sqrt(scores @ scores * count / (count - 1)) / (x @ x))


def _is_more_than_rounding(deviations: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    return np.abs(deviations) > 1e-12 * magnitudes


def _complete(y: np.ndarray, x: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have both, with their sets numbered anew."""
    is_there = ~np.isnan(y + x)
    return y[is_there], x[is_there], np.cumsum(np.diff(owner[is_there], prepend=-1) > 0) - 1


def _means(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    return np.bincount(sets, values) / np.bincount(sets)


def _has_long_tail(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    return bool(len(values) and 0 < values.min() < values.max() and scipy.stats.skew(values) > _LONG_TAIL)


def _strongest(columns: dict[str, np.ndarray], owner: np.ndarray, is_within: bool) -> list[tuple[str, str]]:
    if len(columns) < 2:
        return []
    values = pd.DataFrame(columns)
    by_set = values.groupby(owner)
    parts = values - by_set.transform("mean") if is_within else by_set.mean()
    varies = _is_more_than_rounding(parts.std(), values.abs().max())
    strengths = parts.loc[:, varies].corr().abs()
    pairs = [pair for pair in itertools.combinations(strengths.columns, 2) if strengths.at[pair] < _IDENTITY]
    return sorted(pairs, key=lambda pair: -strengths.at[pair])[:_MOST_SLOPES]
