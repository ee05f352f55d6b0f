"""Predicts a value by a sum of regression trees. Each leaf stands for many rows, and no row is kept."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import Network, Parameter

_BLOCK_ROWS, _LEAST_VARIANCE = 1024, 1e-7


@dataclasses.dataclass(frozen=True)
class TreeSizes:
    count: int
    nodes: int  # of all the trees together
    depth: int  # of the deepest


class Nodes(NamedTuple):
    """Of all trees, with one entry for each node. Both of a leaf's children are that leaf."""

    coordinate: np.ndarray
    threshold: np.ndarray  # A point whose coordinate is greater goes to the second child.
    children: np.ndarray  # [nodes, 2]
    step: np.ndarray  # what a leaf adds to the estimate
    variance: np.ndarray  # of what the earlier trees left unexplained in the node's rows


class Trees(Network):
    """Boosted trees over rows of `size` numbers. None of it is trained by the loop.

    A row's point has two coordinates for each number: its standard score, and a whitened one for oblique cuts.
    """

    def __init__(self, sizes: TreeSizes, size: int) -> None:
        super().__init__("float64")
        self.sizes = sizes
        self.center = Parameter(np.zeros(size), "float64", trainable=False)
        self.axes = Parameter(np.zeros((size, 2 * size)), "float64", trainable=False)
        # Float32 holds these whole numbers exactly, and a GPU keeps no variables of int32.
        self.roots = Parameter(np.zeros(sizes.count), "float32", trainable=False)
        self.coordinate = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        self.threshold = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        self.children = Parameter(np.zeros((sizes.nodes, 2)), "float32", trainable=False)
        self.step = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)
        self.variance = Parameter(np.zeros(sizes.nodes), "float32", trainable=False)

    def keep(self, center: np.ndarray, axes: np.ndarray, roots: np.ndarray, nodes: Nodes) -> None:
        self.set_weights([center, axes, roots, *nodes])

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        points = points_of(rows, self.center(tf.float64), self.axes(tf.float64))
        roots = self.roots(tf.int32)
        coordinate = self.coordinate(tf.int32)
        threshold = self.threshold(tf.float32)
        children = tf.reshape(self.children(tf.int32), [-1])
        step = self.step(tf.float64)
        variance = self.variance(tf.float64)

        def of_block(block: tf.Tensor) -> list[tf.Tensor]:
            def descend(at: tf.Tensor) -> list[tf.Tensor]:  # [rows, trees]
                own = tf.gather(block, tf.gather(coordinate, at), batch_dims=1)
                is_greater = tf.cast(own > tf.gather(threshold, at), tf.int32)
                return [tf.ensure_shape(tf.gather(children, 2 * at + is_greater), at.shape)]

            start = roots + tf.zeros_like(block[:, :1], tf.int32)
            (leaves,) = tf.while_loop(lambda _: True, descend, [start], maximum_iterations=self.sizes.depth)
            return [hints_of(tf.gather(step, leaves), tf.gather(variance, leaves))]

        return in_blocks(of_block, [points], 0, _BLOCK_ROWS)[0]


def points_of(rows: tf.Tensor, center: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    """Float32 [rows, 2 size]. A gap counts as the centre."""
    centered = tf.where(tf.math.is_nan(rows), np.float64(0), rows - center)
    return tf.cast(tf.matmul(centered, axes), tf.float32)


def hints_of(steps: tf.Tensor, variances: tf.Tensor) -> tf.Tensor:
    """From each row's leaves [rows, trees], as many hints as neighbours give.

    They are what the later trees changed, how rough the values were around the row in the earlier and in the later
    trees and, last, the estimate.
    """
    early = max(steps.shape[1] // 4, 1)
    log_variances = tf.math.log(variances + _LEAST_VARIANCE)
    hints = [
        tf.reduce_sum(steps[:, early:], 1),
        tf.reduce_mean(log_variances[:, :early], 1),
        tf.reduce_mean(log_variances[:, early:], 1),
        tf.reduce_sum(steps, 1),
    ]
    return tf.stack(hints, 1)
