"""How far each column, and each pair of columns, is from its real counterpart."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd

from tfp_setflow.rules.table import TableValues

_MOST_PAIRED_ROWS = 10_000
_MOST_PAIRED_COLUMNS = 100
_BINS = 8


def compare_columns(real: TableValues, synthetic: TableValues) -> pd.DataFrame:
    """One row for each column. A set's own column counts once a set."""
    figures = []
    for name, field in real.fields.items():
        real_cells = cells_of(real, name)
        synthetic_cells = cells_of(synthetic, name)
        known = real_cells[~np.isnan(real_cells)]
        drawn = synthetic_cells[~np.isnan(synthetic_cells)]
        distance = np.nan
        outside = np.nan
        if len(known) and len(drawn):
            distance = _total_variation(known, drawn) if field.column.is_listed else _largest_gap(known, drawn)
            outside = np.mean((drawn < known.min()) | (drawn > known.max()))
        gaps = np.isnan(real_cells).mean(), np.isnan(synthetic_cells).mean()
        figures.append((name, field.column.kind, distance, outside, *gaps))
    return pd.DataFrame(figures, columns=["column", "kind", "distance", "outside", "real_gaps", "synthetic_gaps"])


def cells_of(table: TableValues, name: str) -> np.ndarray:
    """Those of its rows, or for an own column one of each set."""
    return np.fmin.reduceat(table[name], table.starts) if table.field(name).is_own else table[name]


def _total_variation(first: np.ndarray, second: np.ndarray) -> float:
    levels = int(max(first.max(), second.max())) + 1
    shares = [np.bincount(indices.astype(int), minlength=levels) / len(indices) for indices in (first, second)]
    return float(np.abs(shares[0] - shares[1]).sum() / 2)


def _largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Between their distribution functions: the Kolmogorov-Smirnov statistic."""
    points = np.union1d(first, second)
    shares = [np.searchsorted(np.sort(values), points, "right") / len(values) for values in (first, second)]
    return float(np.abs(shares[0] - shares[1]).max())


def compare_pairs(real: TableValues, synthetic: TableValues, rng: np.random.Generator) -> pd.DataFrame:
    """One row for each pair of the first columns, those that differ most first."""
    names = list(real.fields)[:_MOST_PAIRED_COLUMNS]
    real = real.some_rows(_MOST_PAIRED_ROWS, rng)
    of_real = _associations(real, real, names)
    of_synthetic = _associations(synthetic.some_rows(_MOST_PAIRED_ROWS, rng), real, names)
    figures = []
    for pair in itertools.combinations(names, 2):
        has_category = "category" in map(real.kind, pair)
        measure = "Cramér's V" if has_category else "rank correlation"
        figures.append((*pair, measure, of_real(*pair, has_category), of_synthetic(*pair, has_category)))
    pairs = pd.DataFrame(figures, columns=["first", "second", "measure", "real", "synthetic"])
    pairs["difference"] = (pairs.synthetic - pairs.real).abs().astype(float)
    return pairs.sort_values("difference", ascending=False, kind="stable", ignore_index=True)


def _associations(table: TableValues, real: TableValues, names: list[str]) -> Callable[[str, str, bool], float]:
    correlations = pd.DataFrame({name: table[name] for name in names}).rank().corr()
    bins = {name: binned(table[name], bin_starts(real, name)) for name in names}

    def association(first: str, second: str, has_category: bool) -> float:
        return _cramers_v(pair_counts(bins[first], bins[second])) if has_category else correlations.at[first, second]

    return association


def bin_starts(real: TableValues, name: str) -> np.ndarray:
    """Where each bin but the first begins: at the commonest categories, or at quantiles."""
    column = real.field(name).column
    if column.is_listed:
        return np.arange(1, min(len(column.categories), _BINS))
    values = real[name][~np.isnan(real[name])]
    distinct = np.unique(values)
    if len(distinct) <= _BINS:
        return distinct[1:]
    quantiles = np.quantile(values, np.arange(1, _BINS) / _BINS, method="higher")
    return np.unique(quantiles.clip(distinct[1]))


def binned(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each value's bin, or -1 for a gap."""
    return np.where(np.isnan(values), -1, np.searchsorted(starts, values, "right"))


def pair_counts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows in each pair of bins."""
    is_there = (first >= 0) & (second >= 0)
    return np.bincount((first * _BINS + second)[is_there], minlength=_BINS**2).reshape(_BINS, _BINS)


def _cramers_v(counts: np.ndarray) -> float:
    counts = counts[counts.any(1)][:, counts.any(0)]
    if min(counts.shape) < 2:
        return np.nan
    independent = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    chi_square = ((counts - independent) ** 2 / independent).sum()
    return float(np.sqrt(chi_square / counts.sum() / (min(counts.shape) - 1)))
