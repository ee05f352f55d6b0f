"""Boosted trees, which give a local estimate of the target as neighbours do, but keep no training row.

The trees are extremely randomised (Geurts and others, 2006). Each cut is drawn at random, so it is no row's value, and
the sum of many trees is smooth. Each leaf stands for many rows. scikit-learn grows them in `fit_trees`, and the layer
`Trees` then holds them as plain arrays, so that they run in a served graph.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.tree import ExtraTreeRegressor

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.networks.standardizing import exposed_rows, scales_of, whitening_of
from tfp_setflow.regression.neighbors import LOCAL_FEATURES

LEAST_LEAF_ROWS = 10
_COORDINATES_PER_CUT = 12  # that are tried
_MOST_WORK = 600_000  # rows times trees
_FEWEST_TREES = 40
_MOST_TREES = 200
_TOTAL_RATE = 10.0  # the learning rates of all trees together
_LEAST_RATE = 0.1
_MANY_ROWS = 3000  # Past these, five folds are used in the place of ten.
_NEEDED_ERROR_RATIO = 0.97  # the share of a rival's error that the trees must get below
_LEAST_VARIANCE = 1e-7
_BLOCK_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class TreeSizes:
    count: int
    nodes: int  # of all the trees together
    depth: int  # of the deepest


class Trees(Network):
    """Boosted trees over rows of `size` numbers. None of it is trained by gradients.

    A row's point has two coordinates for each number: its standard score, and a whitened one for oblique cuts. The
    nodes of all trees are numbered in one sequence, and both of a leaf's children are that leaf.
    """

    def __init__(self, sizes: TreeSizes, size: int) -> None:
        super().__init__("float64")
        self.sizes = sizes
        self.center = Parameter(np.zeros(size), "float64", trainable=False)
        self.axes = Parameter(np.zeros((size, 2 * size)), "float64", trainable=False)
        # Float32 holds the whole numbers among these exactly, and a GPU keeps no variables of int32.
        self.roots = Parameter(np.zeros(sizes.count), "float32", trainable=False)
        self.coordinate = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        # A point whose coordinate is greater than the threshold goes to the second child.
        self.threshold = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        self.children = Parameter(np.zeros((sizes.nodes, 2)), "float32", trainable=False)
        # What a leaf adds to the estimate, and the variance that the earlier trees left unexplained in its rows.
        self.step = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        self.variance = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        """[rows, LOCAL_FEATURES], of which the last is the estimate."""
        points = points_of(rows, self.center(tf.float64), self.axes(tf.float64))
        roots = self.roots(tf.int32)
        coordinate = self.coordinate(tf.int32)
        threshold = self.threshold(tf.float32)
        children = tf.reshape(self.children(tf.int32), [-1])
        step = self.step(tf.float64)
        variance = self.variance(tf.float64)

        def of_block(block: tf.Tensor) -> list[tf.Tensor]:
            def descend(nodes: tf.Tensor) -> list[tf.Tensor]:  # [rows, trees]
                compared = tf.gather(block, tf.gather(coordinate, nodes), batch_dims=1)
                is_greater = tf.cast(compared > tf.gather(threshold, nodes), tf.int32)
                return [tf.ensure_shape(tf.gather(children, 2 * nodes + is_greater), nodes.shape)]

            start = roots + tf.zeros_like(block[:, :1], tf.int32)
            (leaves,) = tf.while_loop(lambda _: True, descend, [start], maximum_iterations=self.sizes.depth)
            return [_local_features(tf.gather(step, leaves), tf.gather(variance, leaves))]

        return in_blocks(of_block, [points], 0, _BLOCK_ROWS)[0]


def points_of(rows: tf.Tensor, center: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    """Float32 [rows, 2 size]. A gap counts as the centre."""
    centered = tf.where(tf.math.is_nan(rows), np.float64(0), rows - center)
    return tf.cast(tf.matmul(centered, axes), tf.float32)


def _local_features(steps: tf.Tensor, variances: tf.Tensor) -> tf.Tensor:
    """From each row's leaves [rows, trees], three signs of the estimate's error and then the estimate."""
    early = max(steps.shape[1] // 4, 1)
    log_variances = tf.math.log(variances + _LEAST_VARIANCE)
    late_change = tf.reduce_sum(steps[:, early:], 1)
    early_roughness = tf.reduce_mean(log_variances[:, :early], 1)
    late_roughness = tf.reduce_mean(log_variances[:, early:], 1)
    return tf.stack([late_change, early_roughness, late_roughness, tf.reduce_sum(steps, 1)], 1)


class _Boosted(NamedTuple):
    """The trees as scikit-learn holds them."""

    trees: list[ExtraTreeRegressor]
    rate: float

    def local_features(self, points: np.ndarray) -> np.ndarray:
        steps = []
        variances = []
        for tree in self.trees:
            leaves = tree.apply(points, check_input=False)
            steps.append(self.rate * tree.tree_.value[leaves, 0, 0])
            variances.append(np.maximum(tree.tree_.impurity[leaves], 0))
        return _local_features(tf.constant(np.column_stack(steps)), tf.constant(np.column_stack(variances))).numpy()


def fit_trees(
    rows: np.ndarray, values: np.ndarray, parts: np.ndarray, rival_error: float, rng: np.random.Generator
) -> tuple[Trees, np.ndarray] | None:
    """The trees, and each row's local features from trees that did not see its part.

    It is None unless their mean absolute error is clearly below the `rival_error`.
    """
    center, axes = _center_and_axes(rows)
    points = points_of(tf.constant(rows), tf.constant(center), tf.constant(axes)).numpy()
    count = int(np.clip(_MOST_WORK // len(rows), _FEWEST_TREES, _MOST_TREES))
    folds = parts % (5 if len(rows) > _MANY_ROWS else 10)
    out_of_fold = np.full((len(rows), LOCAL_FEATURES), np.nan)
    for fold in np.unique(folds):
        is_held = folds == fold
        boosted = _boost(points[~is_held], values[~is_held], count, rng)
        out_of_fold[is_held] = boosted.local_features(points[is_held])
        errors = np.abs(out_of_fold[:, -1] - values)[folds <= fold]
        # Until the last fold, they are given up only when they are clearly behind.
        standard_error = errors.std() * np.sqrt(1 / len(errors) - 1 / len(rows))
        if errors.mean() - standard_error > _NEEDED_ERROR_RATIO * rival_error:
            return None
    return _as_layer(_boost(points, values, count, rng), center, axes), out_of_fold


def _center_and_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    center, deviation = scales_of(rows)
    whitening = whitening_of(np.nan_to_num((rows - center) / deviation), exposed_rows(rows))
    return center, np.hstack([np.eye(len(center)), whitening]) / deviation[:, None]


def _boost(points: np.ndarray, values: np.ndarray, count: int, rng: np.random.Generator) -> _Boosted:
    rate = max(_TOTAL_RATE / count, _LEAST_RATE)
    state = np.random.RandomState(rng.integers(2**31))
    by_column = np.asfortranarray(points)
    tried = min(points.shape[1], _COORDINATES_PER_CUT)
    residuals = np.array(values, np.float64)
    trees = []
    for _ in range(count):
        tree = ExtraTreeRegressor(min_samples_leaf=LEAST_LEAF_ROWS, max_features=tried, random_state=state)
        trees.append(tree.fit(by_column, residuals, check_input=False))
        residuals -= rate * tree.predict(points, check_input=False)
    return _Boosted(trees, rate)


def _as_layer(boosted: _Boosted, center: np.ndarray, axes: np.ndarray) -> Trees:
    trees = [tree.tree_ for tree in boosted.trees]
    node_counts = [tree.node_count for tree in trees]
    roots = np.cumsum(node_counts) - node_counts
    within_tree = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    is_leaf = within_tree[:, :1] < 0
    nodes = np.arange(len(within_tree))
    children = np.where(is_leaf, nodes[:, None], within_tree + np.repeat(roots, node_counts)[:, None])
    coordinate = np.concatenate([np.maximum(tree.feature, 0) for tree in trees])
    threshold = np.concatenate([tree.threshold for tree in trees])
    step = np.concatenate([boosted.rate * tree.value[:, 0, 0] for tree in trees])
    variance = np.concatenate([np.maximum(tree.impurity, 0) for tree in trees])

    depth = max(int(tree.max_depth) for tree in trees)
    layer = Trees(TreeSizes(len(trees), len(nodes), depth), len(center))
    layer.set_weights([center, axes, roots, coordinate, threshold, children, step, variance])
    return layer
