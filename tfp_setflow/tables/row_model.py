"""The Keras model of a table's rows: each cell's law, given the cells before it, the rest of its set and a vector."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import Scales, count_levels
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Rows
from tfp_setflow.models.base import FlowModel
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.tables.classical import Classical
from tfp_setflow.tables.conditionals import ANCHORS, count_inputs
from tfp_setflow.tables.context import COLUMN_FEATURES, SET_FEATURES
from tfp_setflow.tables.layout import LevelRuns
from tfp_setflow.tables.network import CellNetwork
from tfp_setflow.tables.row_passes import RowPasses
from tfp_setflow.training.batches import Batch

_KEY_FIRST, _WILD = 0.8, 40.0  # a share of the random orders; and nats, past which a cell's pull in training fades


@dataclasses.dataclass(frozen=True)
class RowSizes:
    width: int = 32
    depth: int = 1
    components: int = 3
    waves: int = 0  # sines and cosines that the network reads of each number
    has_neighbors: bool = False  # whether it can have a key


@keras.saving.register_keras_serializable(package="tfp_setflow")
class RowModel(FlowModel):
    """Inside, columns are sorted by their numbers of levels: `inward` lists them in that order."""

    def __init__(self, columns: Sequence[Column], sources: Sequence[int], sizes: RowSizes) -> None:
        """A condition has an entry for each of the `sources`. Those of one source are all 0 where it is not told."""
        super().__init__("float32", "rows")
        self.columns, self.sources, self.sizes = tuple(columns), np.array(sources, np.int32), sizes
        self.condition_size = condition_size = len(sources)
        self.inward = np.argsort(list(map(count_levels, columns)), kind="stable").astype(np.int32)
        self.scales = Scales([columns[at] for at in self.inward])
        count, levels = len(columns), self.scales.levels[:, 0]
        self.runs, self.components = LevelRuns(levels.tolist()), sizes.components + len(ANCHORS) * sizes.has_neighbors
        inputs = count_inputs(sizes.has_neighbors)
        self.network = CellNetwork(
            levels,
            list(zip(self.runs.columns, self.runs.levels, strict=True)),
            features=self.scales.count_features(sizes.waves),
            residuals=inputs["residuals"],
            statistics=inputs["statistics"],
            set_size=condition_size + SET_FEATURES + COLUMN_FEATURES * count,
            outputs=3 * self.components + inputs["gains"],
            width=sizes.width,
            depth=sizes.depth,
            has_neighbors=sizes.has_neighbors,
        )
        shapes = (
            (count, levels.max()),
            (3, count, 1),
            (3, count, condition_size),
            (count, count),
            (3, count, 1, self.components),
        )
        self.classical_weights = [Parameter(np.ones(shape), "float64", trainable=False) for shape in shapes]
        self.key_column = Parameter(-1, "float32", trainable=False)  # its place inside; -1 for none
        self.flow_layers = [self.network, *self.classical_weights, self.key_column]
        self.passes, self._noise_seed = RowPasses(self), self._shared_seed()
        self.entity_size, self.condition_shape = 2 * count, (condition_size + 2,)  # of what `_learn` takes

    @property
    def key(self) -> tf.Tensor:
        return tf.cast(self.key_column(tf.float32), tf.int32)

    @property
    def classical(self) -> Classical:
        return Classical(*(weight(tf.float64) for weight in self.classical_weights))

    def start_from(self, classical: Classical, key: int = -1) -> None:
        """With an untrained network and no key, the model then is that one."""
        anchored = np.broadcast_to(
            np.reshape([-2 if key >= 0 else -50, 0, -1], [3, 1, 1, 1]),
            [3, len(self.columns), 1, self.components - self.sizes.components],
        )
        noise = np.concatenate([classical.noise, anchored], -1)
        for weight, value in zip(self.classical_weights, classical._replace(noise=noise), strict=True):
            weight.assign(value)
        self.key_column.assign(np.argsort(self.inward)[key] if key >= 0 else -1)

    def order_with(self, key: int) -> np.ndarray:
        """Places inside: of the `key`, which is a place in the table, and then of the other columns in their order."""
        return np.argsort(np.where(self.inward == key, -1, self.inward))

    def own_order(self) -> tf.Tensor:
        """`order_with` its own key, in a graph."""
        return tf.argsort(tf.where(tf.range(len(self.columns)) == self.key, -1, self.inward))

    def _learn(self, batch: Batch, sizes: tf.Tensor, start: Any) -> tf.Tensor:
        """A row is its values and which are shown. A condition ends with the whole set's size and `in_sequence`."""
        mask, condition = batch.mask(), tf.cast(batch.condition, tf.float32)
        values, is_known = tf.split(tf.boolean_mask(batch.values, mask), 2, 1)
        rows = Rows(values, is_known > 0, tf.cast(tf.where(mask)[:, 0], tf.int32))
        in_sequence = tf.reduce_any(condition[:, -1] > 0)
        seed = tf.stack([tf.constant(self._noise_seed, tf.int64), tf.cast(self.optimizer.iterations.value, tf.int64)])
        noise = tf.random.stateless_uniform([len(self.columns)], seed)
        is_first = (tf.range(len(self.columns)) == self.key) & (noise < _KEY_FIRST)
        order = tf.where(in_sequence, self.own_order(), tf.argsort(tf.where(is_first, -1.0, noise)))

        def loss(_: tf.Tensor) -> tf.Tensor:
            whole = tf.cast(condition[:, -2], tf.int32)
            surprise = -self.passes.training_log_prob(rows, condition[:, :-2], whole, order, in_sequence)
            damped = tf.minimum(surprise, _WILD) + _WILD * tf.math.log(tf.maximum(surprise / _WILD, 1))
            return tf.reduce_sum(damped) / tf.cast(tf.reduce_sum(sizes), tf.float32)

        return self._descend(loss)

    def _settings(self) -> dict[str, Any]:
        columns = list(map(dataclasses.asdict, self.columns))
        return {"columns": columns, "sources": self.sources.tolist(), "sizes": dataclasses.asdict(self.sizes)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "RowModel":
        columns = list(map(Column.from_dict, settings["columns"]))
        return cls(columns, settings["sources"], RowSizes(**settings["sizes"]))
