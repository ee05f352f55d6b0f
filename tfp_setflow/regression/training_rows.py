"""Turns what a caller gives to `fit` into the rows that an ensemble learns from, and deals those into folds.

`Examples` are the caller's rows once they are checked, with the features still as a table. `Rows` are those examples
encoded as numbers, in an order of their own. A `Fold` says which of them one member learns from, and which tell it
when to stop.
"""

import dataclasses
import hashlib
import numbers
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.stats
from sklearn.model_selection import GroupKFold
from sklearn.utils import check_array

from tfp_setflow.columns.declarations import Declaration, declared_bounds
from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.regression import targets
from tfp_setflow.regression.features import describe_features, read_features
from tfp_setflow.regression.targets import Targets

_LEAST_ROWS = 5
_MOST_OUTSIDE = 1e-4  # the probability past inferred bounds. It falls once the rows are enough to rule that out.
_STEPS_NEAR_BOUND = 8
_MANY_ROWS = 3000
_FOLDS_OF_FEW_ROWS = 5
_FOLDS_OF_MANY_ROWS = 10
_MOST_PIECES = 20_000  # into which all the common rows together are divided


class Examples(NamedTuple):
    table: pd.DataFrame
    targets: Targets
    weights: np.ndarray
    groups: np.ndarray | None

    def take(self, indices: np.ndarray) -> "Examples":
        own_targets = self.targets._replace(ends=self.targets.ends[indices])
        groups = None if self.groups is None else self.groups[indices]
        return Examples(self.table.iloc[indices], own_targets, self.weights[indices], groups)

    def encoded(self, schema: Schema) -> np.ndarray:
        return encode_features(schema, *read_features(schema, self.table)).numpy()

    def scores(self) -> np.ndarray:
        """The normal scores of the first target's ranks."""
        ranks = scipy.stats.rankdata(self.targets.ends[:, 0], axis=0).mean(1)
        return scipy.stats.norm.ppf(ranks / (len(ranks) + 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    features: np.ndarray  # [rows, F], with NaN in gaps
    targets: np.ndarray  # [rows, D, 2]: the ends of what each stands for
    weights: np.ndarray
    groups: np.ndarray  # Rows with one number are held out together.

    def __len__(self) -> int:
        return len(self.weights)

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.features, self.targets, self.weights, self.groups


class Fold(NamedTuple):
    """Indices of rows."""

    training: np.ndarray
    validation: np.ndarray


def read_examples(
    table: pd.DataFrame,
    given: Targets,
    sample_weight: npt.ArrayLike | None,
    groups: npt.ArrayLike | None,
    bounds: object,
    drop_missing: bool,
) -> Examples:
    """The rows that have a target and a weight."""
    targets.require_within(given, bounds)
    if not drop_missing:
        targets.require_present(given, "fill it in, or drop such rows with missing_targets='drop'")
    weights = _read_weights(sample_weight, len(table))
    is_kept = given.is_present & (weights > 0)
    if is_kept.sum() < _LEAST_ROWS:
        raise ValueError(
            f"there are too few rows to fit {targets.listed(given.names[:3])}: {is_kept.sum()} sample(s) with a value "
            f"and a weight above zero, where {_LEAST_ROWS} are the least"
        )
    for index, name in enumerate(given.names):
        _require_learnable(name, given.ends[is_kept, index])
    group_numbers = None if groups is None else _read_groups(groups, is_kept)
    return Examples(table, given, weights, group_numbers).take(np.flatnonzero(is_kept))


def _require_learnable(name: str, ends: np.ndarray) -> None:
    if np.isinf(ends[:, 1]).all():
        raise ValueError(f"target column {name!r} is censored in every row, so nothing tells how large it gets")
    values = ends[np.isfinite(ends)]
    if np.ptp(values) <= 4 * np.spacing(np.abs(values).max()):
        raise ValueError(f"target column {name!r} is {values[0]:g} in every row, and a constant has no density")


def _read_weights(sample_weight: npt.ArrayLike | None, rows: int) -> np.ndarray:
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


def _read_groups(groups: npt.ArrayLike, is_kept: np.ndarray) -> np.ndarray:
    """The number of each kept row's group."""
    labels = np.asarray(groups, object)
    if labels.shape != is_kept.shape:
        raise ValueError(f"groups has shape {labels.shape}, but needs one value for each of X's {len(is_kept)} rows")
    is_gap = pd.isna(labels) & is_kept
    if is_gap.any():
        raise ValueError(f"groups has no value in row {np.argmax(is_gap)}")
    return pd.factorize(pd.Series(labels, dtype=object).where(is_kept), sort=True)[0]


def training_rows(
    examples: Examples, declarations: Mapping[str, Declaration], bounds: object, later: np.ndarray
) -> tuple[Rows, Schema]:
    """The rows, and their schema. The ends [rows, D, 2] of `later` targets will be within its bounds.

    A lone target keeps its ends, and each of several gets those of the cell that it stands for.
    """
    ends, names, _ = examples.targets
    schema = Schema((), describe_features(examples.table, declarations))
    rows = canonical(examples.encoded(schema), ends.reshape(len(ends), -1), examples.weights, examples.groups)
    rows = dataclasses.replace(rows, targets=rows.targets.reshape(len(rows), -1, 2))

    columns = []
    for index, (name, limits) in enumerate(zip(names, declared_bounds(bounds, len(names)), strict=True)):
        declaration = declarations.get(name, Declaration())
        targets.require_as_declared(name, ends[:, index], declaration)
        limits = limits or declaration.bounds
        if len(names) == 1:
            all_ends = np.concatenate([rows.targets[:, 0], later[:, 0]])
            weights = np.append(rows.weights, np.full(len(later), rows.weights.mean()))
            unweighted = np.append(ends[:, 0, 0], later[:, 0, 0])
            column = targets.describe_lone_target(name, all_ends, weights, limits, declaration.kind, unweighted)
        else:
            column, cells = targets.describe_one_of_several(
                name, rows.targets[:, index, 0], rows.weights, limits, declaration.kind, later[:, index, 0]
            )
            rows.targets[:, index] = cells
        is_declared = limits is not None or (declaration.kind == "count" and column.limits == (0, np.inf))
        has_inferred_bound = not is_declared and np.isfinite(column.limits).any()
        outside = 1 / (len(rows) + 1 / _MOST_OUTSIDE) if has_inferred_bound else 0.0
        columns.append(dataclasses.replace(column, is_declared=is_declared, outside=outside))
    return rows, dataclasses.replace(schema, columns=tuple(columns))


def validation_rows(schema: Schema, table: pd.DataFrame, given: Targets) -> Rows:
    """The rows of `X_val` and `y_val` that have a target."""
    features = encode_features(schema, *read_features(schema, table)).numpy()[given.is_present]
    return Rows(features, given.ends[given.is_present], np.ones(len(features)), np.zeros(len(features)))


def canonical(features: np.ndarray, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> Rows:
    """The rows in an order of their own, with copies merged: a weight of 2 then means the same as a repeated row.

    A copy of a training row would validate nothing. But where the same features also occur with other targets,
    equal rows are separate observations, so they stay divisible among the folds. Only fine pieces give each fold its
    share of a common row, such as one that the end of a study censors.
    """
    group_keys = np.zeros(len(ends)) if groups is None else groups
    keys = np.column_stack([np.nan_to_num(features, nan=np.inf), ends, group_keys])
    order = np.lexsort(keys.T[::-1])
    differs = np.concatenate([np.ones((1, keys.shape[1]), bool), keys[order[1:]] != keys[order[:-1]]])
    firsts = np.flatnonzero(differs.any(1))  # of each run of copies
    merged_weights = np.add.reduceat(weights[order], firsts)

    feature_numbers = np.cumsum(differs[firsts, : features.shape[1]].any(1))
    has_other_targets = np.bincount(feature_numbers)[feature_numbers] > 1
    common_rows = max((merged_weights > _FOLDS_OF_MANY_ROWS).sum(), 1)
    most_pieces = max(_FOLDS_OF_MANY_ROWS, _MOST_PIECES // common_rows)
    pieces = np.where(has_other_targets, np.clip(merged_weights, 1, most_pieces), 1).astype(int)
    chosen = np.repeat(order[firsts], pieces)
    own_groups = np.arange(len(chosen)) if groups is None else groups[chosen]
    return Rows(features[chosen], ends[chosen], np.repeat(merged_weights / pieces, pieces), own_groups)


def split(rows: Rows, validation: Rows | None, members: int, rng: np.random.RandomState) -> tuple[Rows, list[Fold]]:
    """All the rows, and each member's fold of them. Without `validation`, members hold out folds in turn."""
    if validation is not None:
        both = Rows(*(np.concatenate(pair) for pair in zip(rows.arrays(), validation.arrays(), strict=True)))
        fold = Fold(np.arange(len(rows)), np.arange(len(rows), len(both)))
        return both, [fold] * members
    distinct_groups = len(pd.unique(rows.groups))
    if distinct_groups < 2:
        raise ValueError("groups has one value, but a group must be held out: give more groups, or X_val and y_val")
    count = _FOLDS_OF_MANY_ROWS if len(rows) > _MANY_ROWS else _FOLDS_OF_FEW_ROWS
    splitter = GroupKFold(min(max(count, members), distinct_groups), shuffle=True, random_state=rng)
    folds = [Fold(*indices) for indices in splitter.split(rows.weights, groups=rows.groups)]
    return rows, [folds[member % len(folds)] for member in range(members)]


def fingerprint_of(*tables: Rows | None) -> str:
    """A digest, by which a checkpoint knows the rows that it was of."""
    digest = hashlib.sha256()
    for rows in filter(None, tables):
        for array in rows.arrays():
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def without_rare_values(schema: Schema, examples: Examples, later: np.ndarray) -> Schema:
    """The schema to store, without the texts and the extreme values of single rows. `later` is as in training."""
    _, texts = read_features(schema, examples.table)
    texts_by_column = {id(column): own for column, own in zip(schema.text_features, texts.T, strict=True)}
    features = []
    for column in schema.features:
        if column.is_listed:
            levels = column.places(texts_by_column[id(column)])
            column = concealed(column, np.where(levels < 0, np.nan, levels), np.arange(len(texts)))
        features.append(column)

    ends = np.concatenate([examples.targets.ends, later])
    columns = [_concealed_target(column, ends[:, index]) for index, column in enumerate(schema.columns)]
    return dataclasses.replace(schema, columns=tuple(columns), features=tuple(features))


def _concealed_target(column: Column, ends: np.ndarray) -> Column:
    """Moments are summed exactly over a grid's first cells, so it starts at a bound near by, which is no secret."""
    low, _ = column.limits
    if column.grid and column.grid.least - low <= _STEPS_NEAR_BOUND * column.grid.step:
        ends = np.concatenate([ends, np.full((LEAST_OWNERS, 2), low)])
    return concealed(column, ends.ravel(), np.repeat(np.arange(len(ends)), 2))
