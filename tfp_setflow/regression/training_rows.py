"""Checks what a caller gives to `fit`, and turns it into the rows that an ensemble learns from."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.grids import LEAST_OWNERS, Grid
from tfp_setflow.columns.numbers import far_codes
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.regression import targets
from tfp_setflow.regression.features import describe_features, read_features
from tfp_setflow.regression.folds import Rows, canonical
from tfp_setflow.regression.lone_target import describe_lone_target, plain_limits
from tfp_setflow.regression.targets import Targets

_LEAST_ROWS, _NEAR_STEPS = 5, 8
_MOST_OUTSIDE = 1e-4  # the probability past inferred bounds. It falls once the rows are enough to rule that out.


class Examples(NamedTuple):
    table: pd.DataFrame
    targets: Targets
    weights: np.ndarray
    groups: np.ndarray | None

    def take(self, index: np.ndarray) -> "Examples":
        own, groups = self.targets._replace(ends=self.targets.ends[index]), self.groups
        return Examples(self.table.iloc[index], own, self.weights[index], None if groups is None else groups[index])


def without_codes(given: Targets, bounds: Any, said: dict[str, Declaration], drop_missing: bool) -> Targets:
    """A far code such as -999 is a missing target, unless the user declared bounds, which then say what can occur."""
    ends = given.ends.copy()
    for at, declared in enumerate(targets.declared_bounds(bounds, len(given.names))):
        name, exact = given.names[at], np.where(given.is_censored, np.nan, ends[:, at, 0])
        is_code = np.isin(exact, far_codes(exact))
        if declared or said.get(name, Declaration()).bounds or not is_code.any():
            continue
        if not drop_missing:
            raise ValueError(
                f"target column {name!r} is {exact[is_code][0]:g} in {is_code.sum():,} rows, so far from its other "
                "values that it looks like a code for a missing one: leave those rows out, or declare `bounds` that "
                "hold it"
            )
        ends[is_code, at] = np.nan
    return given._replace(ends=ends)


def read_examples(
    table: pd.DataFrame, given: Targets, sample_weight: Any, groups: Any, bounds: Any, drop_missing: bool
) -> Examples:
    """The rows that have a target and a weight."""
    targets.require_within(given, targets.read_bounds(bounds, len(given.names)))
    if not drop_missing:
        targets.require_present(given, "fill it in, or drop such rows with missing_targets='drop'")
    weights = _weights(sample_weight, len(table))
    kept = given.is_present & (weights > 0)
    if kept.sum() < _LEAST_ROWS:
        raise ValueError(
            f"there are too few rows to fit {_listed(given.names[:3])}: {kept.sum()} sample(s) with a value and a "
            f"weight above zero, where {_LEAST_ROWS} are the least"
        )
    for name, ends in zip(given.names, given.ends[kept].swapaxes(0, 1), strict=True):
        if np.isinf(ends[:, 1]).all():
            raise ValueError(f"target column {name!r} is censored in every row, so nothing tells how large it gets")
        if np.ptp(column := ends[np.isfinite(ends)]) <= 4 * np.spacing(np.abs(column).max()):
            raise ValueError(f"target column {name!r} is {column[0]:g} in every row, and a constant has no density")
    return Examples(table, given, weights, None if groups is None else _codes(groups, kept)).take(np.flatnonzero(kept))


def training_rows(
    examples: Examples, said: dict[str, Declaration], bounds: Any, later: np.ndarray
) -> tuple[Rows, Schema]:
    """The rows in their own order, and their schema. The ends [rows, D, 2] of `later` targets are within its bounds.

    A lone target keeps its ends, and each of several gets those of the cell that it stands for.
    """
    table, (ends, names, _), weights, groups = examples
    schema = Schema((), describe_features(table, said))
    encoded = encode_features(schema, *read_features(schema, table)).numpy()
    rows = canonical(encoded, ends.reshape(len(ends), -1), weights, groups)
    rows = dataclasses.replace(rows, targets=rows.targets.reshape(len(rows), -1, 2))
    columns: list[Column] = []
    for at, (name, declared) in enumerate(zip(names, targets.declared_bounds(bounds, len(names)), strict=True)):
        own, both = _declaration(name, said, ends[:, at]), np.concatenate([rows.targets[:, at], later[:, at]])
        limits = declared or own.bounds
        if len(names) == 1:
            weights = np.append(rows.weights, np.full(len(later), rows.weights.mean()))
            unweighted = np.append(ends[:, at, 0], later[:, at, 0])
            column = describe_lone_target(name, both, weights, limits, own.kind, unweighted)
        else:
            column, rows.targets[:, at] = _one_of_several(name, rows, at, both[:, 0], limits, own.kind)
        is_declared = limits is not None or (own.kind == "count" and column.limits == (0, np.inf))
        is_open = not is_declared and np.isfinite(column.limits).any()
        outside = 1 / (len(rows) + 1 / _MOST_OUTSIDE) if is_open else 0.0
        columns.append(dataclasses.replace(column, is_declared=is_declared, outside=outside))
    return rows, dataclasses.replace(schema, columns=tuple(columns))


def _one_of_several(
    name: str, rows: Rows, at: int, values: np.ndarray, limits: tuple[float, float] | None, kind: str | None
) -> tuple[Column, np.ndarray]:
    """The target `at`, whose bounds hold all the `values`, and the ends of each row's cell."""
    if not limits:
        limits = plain_limits(values, None if kind == "real" else Grid.as_written(values))
    column, cells = targets.describe_target(name, rows.targets[:, at, 0], rows.weights, np.array(limits))
    return dataclasses.replace(column, grid=None) if kind == "real" else column, cells


def concealed_schema(schema: Schema, examples: Examples, later: np.ndarray) -> Schema:
    """Without the texts and the extreme values of single rows. `later` is as for `training_rows`."""
    owners = np.arange(len(examples.table))
    texts = dict(zip(map(id, schema.text_features), read_features(schema, examples.table)[1].T, strict=True))
    features = []
    for column in schema.features:
        if column.is_listed:
            places = column.places(texts[id(column)])
            column = concealed(column, np.where(places < 0, np.nan, places), owners)
        features.append(column)

    ends = np.concatenate([examples.targets.ends, later])
    columns = [_concealed_target(column, ends[:, at]) for at, column in enumerate(schema.columns)]
    return dataclasses.replace(schema, columns=tuple(columns), features=tuple(features))


def _concealed_target(column: Column, ends: np.ndarray) -> Column:
    """Moments are summed exactly over a grid's first cells, so it starts at a bound near by, which is no secret."""
    low = column.limits[0]
    if column.grid and column.grid.least - low <= _NEAR_STEPS * column.grid.step:
        ends = np.concatenate([ends, np.full((LEAST_OWNERS, 2), low)])
    return concealed(column, ends.ravel(), np.repeat(np.arange(len(ends)), 2))


def encoded_rows(schema: Schema, table: pd.DataFrame, given: Targets) -> Rows:
    """Of rows that are only validated on."""
    features = encode_features(schema, *read_features(schema, table)).numpy()[kept := given.is_present]
    return Rows(features, given.ends[kept], np.ones(kept.sum()), np.zeros(kept.sum()))


def read_observed(
    y: Any, y_upper: Any, rows: int, names: Sequence[str], name: str = "y", allow_missing: bool = False
) -> Targets:
    """Targets for a regressor that knows its own `names`."""
    given = targets.read_targets(y, rows, name, y_upper)
    is_mixed_up = isinstance(y, pd.DataFrame) and given.names != list(names) and set(given.names) & set(names)
    if len(given.names) != len(names) or is_mixed_up:
        raise ValueError(f"{name} has {_listed(given.names)}, but fitting had {_listed(names)}")
    if not allow_missing:
        targets.require_present(given, "leave such rows out")
    if not given.is_present.any():
        raise ValueError(f"{name} has no row with a value")
    return given


def _declaration(name: str, said: dict[str, Declaration], ends: np.ndarray) -> Declaration:
    own = said.get(name, Declaration())
    if own.kind not in (None, "number", "real", "count"):
        raise ValueError(f"the target {name!r} is declared a {own.kind}, but must be a number, real or count")
    values = ends[np.isfinite(ends)]
    low, high = own.bounds or (0 if own.kind == "count" else -np.inf, np.inf)
    for value in values[(values < low) | (values > high) | ((values % 1 > 0) & (own.kind == "count"))][:1]:
        raise ValueError(f"target column {name!r} holds {value:g}, which is not as `schema` declares it")
    return own


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"target column {name!r}" for name in names)


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but needs one number for each of X's {rows} rows")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}, but must be at least 0")
    return weights


def _codes(groups: Any, kept: np.ndarray) -> np.ndarray:
    groups = np.asarray(groups, object)
    if groups.shape != kept.shape:
        raise ValueError(f"groups has shape {groups.shape}, but needs one value for each of X's {len(kept)} rows")
    if (gaps := np.flatnonzero(pd.isna(groups) & kept)).size:
        raise ValueError(f"groups has no value in row {gaps[0]}")
    return pd.factorize(np.where(kept, groups, None), sort=True)[0]
