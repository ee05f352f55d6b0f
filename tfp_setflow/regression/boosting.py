"""Grows boosted trees, which find fine structure as neighbours do, but keep no row.

The trees are extremely randomised (Geurts and others, 2006). Each cut is drawn at random, so it is no row's value, and
the sum of many trees is smooth.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.tree import ExtraTreeRegressor

from tfp_setflow.networks.standardizing import exposed_rows, scales_of, whitening_of
from tfp_setflow.regression.kriging import OUTPUTS
from tfp_setflow.regression.trees import Nodes, Trees, TreeSizes, hints_of, points_of

LEAF_ROWS = 10  # the fewest
_TRIED_COORDINATES = 12  # at each cut
_WORK, _FEWEST_TREES, _MOST_TREES = 600_000, 40, 200  # The work is rows times trees.
_LEAST_RATE, _TOTAL_RATE = 0.1, 10.0
_MANY_ROWS, _FOLDS_OF_MANY_ROWS, _FOLDS_OF_FEW_ROWS = 3000, 5, 10
_LEAD = 0.97  # the share of a rival's error that the trees must get below


class Boosted(NamedTuple):
    trees: list[ExtraTreeRegressor]
    rate: float

    def hints(self, points: np.ndarray) -> np.ndarray:
        leaves = [(each.tree_, each.apply(points, check_input=False)) for each in self.trees]
        steps = np.column_stack([self.rate * tree.value[own, 0, 0] for tree, own in leaves])
        variances = np.column_stack([tree.impurity[own] for tree, own in leaves])
        return hints_of(tf.constant(steps), tf.constant(np.maximum(variances, 0))).numpy()


def fit_trees(
    rows: np.ndarray, values: np.ndarray, parts: np.ndarray, rival_error: float, rng: np.random.Generator
) -> tuple[Trees, np.ndarray] | None:
    """The trees, and each row's hints from trees that did not see its part. None if they predict no better."""
    center, axes = _axes_of(rows)
    points = points_of(tf.constant(rows), tf.constant(center), tf.constant(axes)).numpy()
    count = int(np.clip(_WORK // len(rows), _FEWEST_TREES, _MOST_TREES))
    folds = parts % (_FOLDS_OF_MANY_ROWS if len(rows) > _MANY_ROWS else _FOLDS_OF_FEW_ROWS)
    hints = np.full((len(rows), OUTPUTS), np.nan)
    for fold in np.unique(folds):
        is_own = folds == fold
        hints[is_own] = _boost(points[~is_own], values[~is_own], count, rng).hints(points[is_own])
        errors = np.abs(hints[:, -1] - values)[folds <= fold]
        # Until the last fold, they are given up only when they are clearly behind.
        doubt = errors.std() * np.sqrt(1 / len(errors) - 1 / len(rows))
        if errors.mean() - doubt > _LEAD * rival_error:
            return None
    return _as_network(_boost(points, values, count, rng), center, axes), hints


def _axes_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    center, deviation = scales_of(rows)
    whitening = whitening_of(np.nan_to_num((rows - center) / deviation), exposed_rows(rows))
    return center, np.hstack([np.eye(len(center)), whitening]) / deviation[:, None]


def _boost(points: np.ndarray, values: np.ndarray, count: int, rng: np.random.Generator) -> Boosted:
    rate = max(_TOTAL_RATE / count, _LEAST_RATE)
    state = np.random.RandomState(rng.integers(2**31))
    by_column = np.asfortranarray(points)
    tried = min(points.shape[1], _TRIED_COORDINATES)
    trees, residuals = [], np.array(values, np.float64)
    for _ in range(count):
        tree = ExtraTreeRegressor(min_samples_leaf=LEAF_ROWS, max_features=tried, random_state=state)
        trees.append(tree.fit(by_column, residuals, check_input=False))
        residuals -= rate * tree.predict(points, check_input=False)
    return Boosted(trees, rate)


def _as_network(boosted: Boosted, center: np.ndarray, axes: np.ndarray) -> Trees:
    trees = [each.tree_ for each in boosted.trees]
    counts = [tree.node_count for tree in trees]
    roots = np.cumsum(counts) - counts
    children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    is_leaf = children[:, :1] < 0
    nodes = Nodes(
        coordinate=np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        children=np.where(is_leaf, np.arange(len(children))[:, None], children + np.repeat(roots, counts)[:, None]),
        step=np.concatenate([boosted.rate * tree.value[:, 0, 0] for tree in trees]),
        variance=np.concatenate([np.maximum(tree.impurity, 0) for tree in trees]),
    )
    network = Trees(TreeSizes(len(trees), len(children), max(int(tree.max_depth) for tree in trees)), len(center))
    network.keep(center, axes, roots, nodes)
    return network
