"""Which rows each member of an ensemble learns from, and which tell it when to stop."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

_MANY_ROWS = 3000
_FOLDS_OF_FEW_ROWS, _FOLDS_OF_MANY_ROWS, _MOST_PIECES = 5, 10, 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    features: np.ndarray  # [rows, F], with NaN in gaps
    targets: np.ndarray  # [rows, D, 2]: the ends of what each stands for
    weights: np.ndarray
    groups: np.ndarray  # Rows with one number are held out together.

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(self.features[index], self.targets[index], self.weights[index], self.groups[index])


class Fold(NamedTuple):
    """Indices of rows."""

    training: np.ndarray
    validation: np.ndarray


def canonical(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> Rows:
    """The rows in an order of their own, with copies merged: a weight of 2 then means the same as a repeated row.

    A copy of a training row would validate nothing. But where the same features also occur with other targets,
    equal rows are separate observations, so they stay divisible among the folds. Only fine pieces give each fold its
    share of a common row, such as one that the end of a study censors.
    """
    keys = np.column_stack(
        [np.nan_to_num(features, nan=np.inf), targets, np.zeros(len(targets)) if groups is None else groups]
    )
    order = np.lexsort(keys.T[::-1])
    differs = np.concatenate([np.ones((1, keys.shape[1]), bool), keys[order[1:]] != keys[order[:-1]]])
    starts = np.flatnonzero(differs.any(1))
    merged = np.add.reduceat(weights[order], starts)

    design = np.cumsum(differs[starts, : features.shape[1]].any(1))
    is_replicated = np.bincount(design)[design] > 1
    most = max(_FOLDS_OF_MANY_ROWS, _MOST_PIECES // max((merged > _FOLDS_OF_MANY_ROWS).sum(), 1))
    pieces = np.where(is_replicated, np.clip(merged, 1, most), 1).astype(int)
    chosen = np.repeat(order[starts], pieces)
    units = np.arange(len(chosen)) if groups is None else groups[chosen]
    return Rows(features[chosen], targets[chosen], np.repeat(merged / pieces, pieces), units)


def split(rows: Rows, validation: Rows | None, members: int, rng: np.random.RandomState) -> tuple[Rows, list[Fold]]:
    """All the rows, and each member's fold of them. Without `validation`, members hold out folds in turn."""
    if validation is not None:
        both = Rows(*map(np.concatenate, zip(vars(rows).values(), vars(validation).values(), strict=True)))
        return both, members * [Fold(np.arange(len(rows)), np.arange(len(rows), len(both)))]
    distinct = len(np.unique(rows.groups))
    if distinct < 2:
        raise ValueError("groups has one value, but a group must be held out: give more groups, or X_val and y_val")
    count = _FOLDS_OF_MANY_ROWS if len(rows) > _MANY_ROWS else _FOLDS_OF_FEW_ROWS
    splitter = GroupKFold(min(max(count, members), distinct), shuffle=True, random_state=rng)
    folds = [Fold(*indices) for indices in splitter.split(rows.weights, groups=rows.groups)]
    return rows, [folds[member % len(folds)] for member in range(members)]


def fingerprint_of(*tables: Rows | None) -> str:
    digest = hashlib.sha256()
    for part in (part for rows in tables if rows for part in vars(rows).values()):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
