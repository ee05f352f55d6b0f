"""Finds the columns, such as a year or a visit's number, along which the rows of a set follow each other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.tables.batches import MOST_ROWS

_CANDIDATES, _LEAST_GAIN, _SAMPLE_ROWS, _MOST_GAPS = 2, 0.03, 20_000, 0.01
_MOST_COLUMNS, _LEVELS = 50, 4


def likely_order_columns(columns: Sequence[Column], records: Records) -> list[int]:
    """Those by which sorting gains the most nats a row, by a rough estimate. Validation then decides among them.

    It gains where what a row's other cells leave unexplained is alike in neighbours, and where a column repeats itself
    within a set less than chance would have it.
    """
    if records.sizes.max() > MOST_ROWS or len(columns) > _MOST_COLUMNS:
        return []
    records = records.take(np.arange(0, len(records.sizes), len(records.values) // _SAMPLE_ROWS + 1))
    owner, ranks = records.owner, pd.DataFrame(records.values).rank(pct=True).fillna(0.5).to_numpy()
    described = zip(columns, records.values.T, ranks.T, strict=True)
    features = (
        np.hstack(
            [own[:, None] == range(_LEVELS) if each.is_listed else rank[:, None] for each, own, rank in described]
        )
        * 1.0
    )
    features -= (records.totals(features) / records.sizes[:, None])[owner]
    residuals = features @ np.linalg.inv(features.T @ features + 0.01 * np.eye(features.shape[1]))
    residuals /= residuals.std(0) + 1e-9
    sources = np.repeat(range(len(columns)), [_LEVELS if each.is_listed else 1 for each in columns])
    pairs = np.flatnonzero(owner[1:] == owner[:-1])
    by_chance = -(np.square(residuals) / records.sizes[owner, None]).sum(0)

    def gain(at: int) -> float:
        order = np.lexsort([records.values[:, at], owner])
        alike = ((residuals[order[pairs]] * residuals[order[pairs + 1]]).sum(0) - by_chance) / len(owner)
        clear = np.maximum(alike - 2 / np.sqrt(len(owner)), 0) * (sources != at)
        shares, values = pd.Series(ranks[:, at]).value_counts(normalize=True).to_numpy(), ranks[order, at]
        sizes, sets = np.unique(records.sizes, return_counts=True)
        different = sets @ (1 - (1 - shares) ** sizes[:, None]).sum(1)
        spared = len(owner) - (values[pairs] == values[pairs + 1]).sum() - different
        return float(np.square(clear).sum() / 2 + max(spared, 0) / len(owner))

    is_usable = np.isnan(records.values).mean(0) <= _MOST_GAPS
    gains = {at: gain(at) for at, column in enumerate(columns) if is_usable[at] and not column.is_listed}
    return [at for at in sorted(gains, key=gains.__getitem__, reverse=True)[:_CANDIDATES] if gains[at] > _LEAST_GAIN]
