"""Checks what a caller gives to `fit`, and turns it into the rows that an ensemble learns from."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import _check_sample_weight

from tfp_setflow.columns import targets
from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.features import describe_features, read_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.estimators.regression.folds import Rows, canonical

_LEAST_ROWS = 5


def read_training(
    table: pd.DataFrame, y: Any, sample_weight: Any, groups: Any, bounds: Any, drop_missing: bool
) -> tuple[Rows, Schema, bool, int]:
    """The rows, with a cell [D, 2] for each one's targets; their schema; whether y is a vector; and the gaps in y."""
    values, names, is_scalar = targets.read_targets(y, len(table))
    limits = targets.read_bounds(bounds, len(names))
    targets.require_within(values, limits, names)
    if not drop_missing:
        targets.require_present(values, names, "fill it in, or drop such rows with missing_targets='drop'")
    weights = _check_sample_weight(sample_weight, values, dtype=np.float64, ensure_non_negative=True)
    is_missing = np.isnan(values).any(1)
    kept = ~is_missing & (weights > 0)
    if kept.sum() < _LEAST_ROWS:
        raise ValueError(
            f"there are too few rows to fit {_listed(names[:3])}: {kept.sum()} sample(s) with a value and a "
            f"weight above zero, where {_LEAST_ROWS} are the least"
        )
    for name, column in zip(names, values[kept].T, strict=True):
        if np.ptp(column) <= 4 * np.spacing(np.abs(column).max()):
            raise ValueError(f"target column {name!r} is {column[0]:g} in every row, and a constant has no density")

    schema = Schema((), describe_features(table[kept]))
    encoded = encode_features(schema, *(part[kept] for part in read_features(schema, table))).numpy()
    rows = canonical(encoded, values[kept], weights[kept], None if groups is None else _codes(groups, kept))
    described = zip(names, rows.targets.T, limits, strict=True)
    columns, cells = zip(
        *(targets.describe_target(name, own, rows.weights, ends) for name, own, ends in described), strict=True
    )
    rows = dataclasses.replace(rows, targets=np.stack(cells, 1))
    return rows, dataclasses.replace(schema, columns=columns), is_scalar, int(is_missing.sum())


def read_validation(table: pd.DataFrame, y: Any, schema: Schema, drop_missing: bool) -> Rows:
    values = read_observed(y, len(table), schema, "y_val", drop_missing)
    kept = ~np.isnan(values).any(1)
    if not kept.any():
        raise ValueError("y_val has no row with a value")
    targets.require_within(values, np.array([column.limits for column in schema.columns]), schema.names)
    features = encode_features(schema, *read_features(schema, table)).numpy()[kept]
    return Rows(features, values[kept, :, None].repeat(2, -1), np.ones(kept.sum()), np.zeros(kept.sum()))


def read_observed(y: Any, rows: int, schema: Schema, name: str = "y", allow_missing: bool = False) -> np.ndarray:
    """Targets [rows, D] for a regressor that knows its own."""
    values, names, _ = targets.read_targets(y, rows, name)
    is_mixed_up = isinstance(y, pd.DataFrame) and tuple(names) != schema.names and set(names) & set(schema.names)
    if len(names) != len(schema.names) or is_mixed_up:
        raise ValueError(f"{name} has {_listed(names)}, but fitting had {_listed(schema.names)}")
    if not allow_missing:
        targets.require_present(values, names, "leave such rows out")
    return values


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"target column {name!r}" for name in names)


def _codes(groups: Any, kept: np.ndarray) -> np.ndarray:
    groups = np.asarray(groups, object)
    if groups.shape != kept.shape:
        raise ValueError(f"groups has shape {groups.shape}, but needs one value for each of X's {len(kept)} rows")
    if (gaps := np.flatnonzero(pd.isna(groups) & kept)).size:
        raise ValueError(f"groups has no value in row {gaps[0]}")
    return pd.factorize(groups[kept], sort=True)[0]
