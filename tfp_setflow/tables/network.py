"""The network that gives each cell of a row its parameters, from the cells before it and from the rest of its set."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter


def _random(shape: Sequence[int], deviation: Any) -> Parameter:
    return Parameter(np.random.default_rng(random.getrandbits(32)).normal(0, 1, shape) * deviation, "float32")


class CellEmbedding(Network):
    """A vector for each cell [columns, rows], from its level and its features, by weights of its column's own."""

    def __init__(self, levels: np.ndarray, features: int, width: int) -> None:
        super().__init__("float32")
        self._starts = (np.cumsum(levels) - levels).astype(np.int32)[:, None]
        self.levels = _random([levels.sum(), width], 0.3 / np.sqrt(len(levels)))
        self.kernel = _random([len(levels), features, width], 1 / np.sqrt(len(levels) * features))

    def call(self, level: tf.Tensor, is_known: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        table = tf.pad(self.levels(tf.float32), [[1, 0], [0, 0]])
        return features @ self.kernel(tf.float32) + tf.gather(table, tf.where(is_known, self._starts + level + 1, 0))


class CellNetwork(Network):
    """Its outputs start at 0, where a model is the classical one. `runs` are (columns, levels) that share a head."""

    def __init__(
        self,
        levels: np.ndarray,
        runs: Sequence[tuple[int, int]],
        *,
        features: int,
        residuals: int,
        statistics: int,
        set_size: int,
        outputs: int,
        width: int,
        depth: int,
        has_neighbors: bool,
    ) -> None:
        super().__init__("float32")
        count = len(levels)
        self.seen, self.shown = (
            CellEmbedding(levels, features, width),
            CellEmbedding(levels, features + residuals, width),
        )
        self.row = Linear([width], width, "float32")
        self.company = MLP([width, set_size], [width], width, "float32", gain=0.5)
        self.neighbors: Any = MLP([4 * width + 3], [width], width, "float32", gain=0.5) if has_neighbors else None
        self.statistics = _random([count, statistics, width], 0.5 / np.sqrt(statistics))
        self.blocks = [MLP([width], [width], width, "float32", gain=0.5) for _ in range(depth)]
        self.head = Parameter(np.zeros((count, width + 1, outputs)), "float32")
        self.level_heads = [Parameter(np.zeros((columns, width + 1, size)), "float32") for columns, size in runs]

    def embed_rows(self, level: tf.Tensor, is_known: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """[rows, width], for the other rows of their sets."""
        return tf.nn.relu(self.row(tf.nn.relu(tf.reduce_sum(self.seen(level, is_known, features), 0))))

    def hidden(self, inputs: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(inputs, [-1, inputs.shape[-1]])
        for block in self.blocks:
            flat += block(flat)
        return tf.reshape(flat, tf.shape(inputs))


def by_column(hidden: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    """[columns, rows, width] through each column's own dense layer. Outputs move alike at any width."""
    return hidden @ (head[:, 1:] * (4 / np.sqrt(head.shape[1]))) + head[:, :1]
