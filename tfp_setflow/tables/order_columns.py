"""Finds the columns, such as a year or a visit's number, along which the rows of a set may follow each other.

Sorting by a column gains in two ways: what a row's other cells leave unexplained may be alike in neighbouring rows, and
the column may repeat itself within a set less often than chance would have it. This file estimates both roughly. The
fit then trains briefly with each candidate, and validation decides.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.tables.batches import MOST_ROWS

_MOST_CANDIDATES = 2  # since each costs a trial
_LEAST_GAIN = 0.03  # nats a row
_MOST_GAP_SHARE = 0.01
_MOST_COLUMNS = 50
_SAMPLE_ROWS = 20_000
_CATEGORY_FEATURES = 4  # A category is described by whether it is each of the commonest few.


def likely_order_columns(columns: Sequence[Column], records: Records) -> list[int]:
    """The indices of the columns by which sorting gains the most, the best first."""
    if records.sizes.max() > MOST_ROWS or len(columns) > _MOST_COLUMNS:
        return []
    stride = len(records.values) // _SAMPLE_ROWS + 1
    records = records.take(np.arange(0, len(records.sizes), stride))
    ranks = pd.DataFrame(records.values).rank(pct=True).fillna(0.5).to_numpy()
    residuals, sources = _residuals(columns, records, ranks)
    gap_shares = np.isnan(records.values).mean(0)
    has_next = np.flatnonzero(records.owner[1:] == records.owner[:-1])

    gains = {}
    for index, column in enumerate(columns):
        if column.is_listed or gap_shares[index] > _MOST_GAP_SHARE:
            continue
        order = np.lexsort([records.values[:, index], records.owner])
        first = order[has_next]
        second = order[has_next + 1]
        of_likeness = _gain_of_likeness(residuals[:, sources != index], records, first, second)
        gains[index] = of_likeness + _gain_of_distinctness(ranks[:, index], records, first, second)
    best = sorted(gains, key=lambda index: gains[index], reverse=True)[:_MOST_CANDIDATES]
    return [index for index in best if gains[index] > _LEAST_GAIN]


def _residuals(columns: Sequence[Column], records: Records, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What its set and its other features leave unexplained of each feature of a row, and each feature's column."""
    blocks = [
        records.values[:, [index]] == range(_CATEGORY_FEATURES) if column.is_listed else ranks[:, [index]]
        for index, column in enumerate(columns)
    ]
    sources = np.repeat(range(len(columns)), [block.shape[1] for block in blocks])
    features = np.hstack(blocks).astype(float)
    set_means = records.totals(features) / records.sizes[:, None]
    features -= set_means[records.owner]
    # Up to their scales, these are the residuals of each feature's ridge regression on all the others.
    residuals = features @ np.linalg.inv(features.T @ features + 0.01 * np.eye(features.shape[1]))
    return residuals / (residuals.std(0) + 1e-9), sources


def _gain_of_likeness(residuals: np.ndarray, records: Records, first: np.ndarray, second: np.ndarray) -> float:
    """Nats a row, from the correlation r of neighbours' residuals: about r² / 2 for each feature."""
    rows = len(records.owner)
    # Taking out a set's mean makes any two of its rows a little unlike.
    by_chance = -(np.square(residuals) / records.sizes[records.owner, None]).sum(0)
    correlations = ((residuals[first] * residuals[second]).sum(0) - by_chance) / rows
    significant = np.maximum(correlations - 2 / np.sqrt(rows), 0)
    return float(np.square(significant).sum() / 2)


def _gain_of_distinctness(values: np.ndarray, records: Records, first: np.ndarray, second: np.ndarray) -> float:
    """How many more distinct values the sets have than independent rows would give them, for each row."""
    shares = pd.Series(values).value_counts(normalize=True).to_numpy()
    sizes, sets_with_size = np.unique(records.sizes, return_counts=True)
    by_chance = sets_with_size @ (1 - (1 - shares) ** sizes[:, None]).sum(1)
    distinct = len(values) - (values[first] == values[second]).sum()
    return float(max(distinct - by_chance, 0) / len(values))
