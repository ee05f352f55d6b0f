"""The Keras model of a table's rows: each cell's law, given the cells before it, the rest of its set and a condition.

A `TableModel` has two of these, one for the rows and one for the sets' own columns. Each file of the model imports only
from those above it in this list:

    layout.py        the columns' order and their tensors
    classical.py     the random effects that the model starts from
    mixed/           the mixed model that takes their place for a row's numbers
    network.py       all weights
    arrangement.py   the order of a set's rows, and which rows each one sees
    context.py       what a row knows of the rest of its set
    conditionals.py  the law of each cell, given that and the earlier cells of its row
    keeping/         what the table's rules allow in each cell
    row_scoring.py   log-probabilities
    row_sampling.py  draws
    row_model.py     their traced graphs, the training step and the file
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import AnyRows, Rows
from tfp_setflow.models.base import FlowModel
from tfp_setflow.tables import row_scoring
from tfp_setflow.tables.classical import Classical
from tfp_setflow.tables.keeping.column_order import drawing_order
from tfp_setflow.tables.keeping.keeper import Keeper
from tfp_setflow.tables.keeping.rulebook import Rulebook
from tfp_setflow.tables.keeping.settling import Settler
from tfp_setflow.tables.keeping.slots import UNKNOWN
from tfp_setflow.tables.layout import NO_ORDER_COLUMN, ColumnLayout, Condition
from tfp_setflow.tables.mixed.layer import MixedLayer
from tfp_setflow.tables.mixed.parameters import MixedModel
from tfp_setflow.tables.network import RowLayers, RowSizes
from tfp_setflow.tables.row_sampling import DrawOptions, draw
from tfp_setflow.tracing import traced
from tfp_setflow.training.batches import Batch
from tfp_setflow.training.graph_options import quick_to_start

_ORDER_COLUMN_FIRST = 0.8  # the share of the random orders of the columns that are made to start with it
_OUTLIER_NATS = 40.0  # Past this a cell's loss grows only logarithmically, so that one wild value cannot ruin a step.


class PartRules(NamedTuple):
    """A table's rules, as one of its two models is given them."""

    rulebook: Rulebook
    outer: Sequence[Column]  # the other model's columns, but for a set's size
    leading: Sequence[str]  # the names of the columns that are drawn before all others
    is_own: bool  # If so, the model's last column is the size.

    def order(self, columns: Sequence[Column]) -> list[int]:
        names = [column.name for column in columns]
        if self.is_own:
            return [*drawing_order(self.rulebook, names[:-1], self.leading), len(names) - 1]
        return drawing_order(self.rulebook, names, self.leading)

    def keeper(self, layout: ColumnLayout) -> Keeper | None:
        """None if no rule is about the model's columns."""
        size = int(layout.sorted_indices[-1]) if self.is_own else None
        keeper = Keeper(self.rulebook, layout.scales.columns, self.outer, size)
        return keeper if keeper.ruled else None


class RowGraphs:
    """The model's three questions as graphs. Each is traced once, and Python and a served model share it."""

    def __init__(self, layers: RowLayers, keeper: Keeper | None) -> None:
        self.values_a_row = layers.values_a_row
        self.outer_count = keeper.slots.outer_count if keeper else 0
        flag = tf.TensorSpec([], tf.bool)
        row_flags = tf.TensorSpec([None], tf.bool)
        cell_flags = tf.TensorSpec([None, layers.layout.count], tf.bool)
        rows = Rows.spec(layers.layout.count)
        outer = tf.TensorSpec([None, self.outer_count], tf.float64)
        condition = Condition(tf.TensorSpec([None, len(layers.sources)]), outer)
        column = tf.TensorSpec([], tf.int32)
        set_ids = tf.TensorSpec([None], tf.int64)
        seed = tf.TensorSpec([], tf.int64)
        options = DrawOptions(in_sequence=flag, with_gaps=flag, in_range=flag)

        def graph_of(function: Callable[..., object], *specs: object) -> Callable[..., Any]:
            return quick_to_start(traced(functools.partial(function, layers, keeper), rows, condition, *specs))

        self.log_prob = graph_of(row_scoring.log_prob, row_flags, flag, seed)
        self.law = graph_of(row_scoring.unknown_cells, column)
        self.draw = graph_of(draw, cell_flags, options, set_ids, seed)
        self.settler = Settler(keeper, layers.layout, (rows, outer)) if keeper else None


@keras.saving.register_keras_serializable(package="tfp_setflow")
class RowModel(FlowModel):
    """An autoregressive model of rows of mixed columns, whose sets each have a condition.

    Entry i of a condition describes the column `sources[i]` of the table's other model. All entries of one source are 0
    where that column is not told. `scales` and `classical` have the columns in the sorted order of a `ColumnLayout`.
    """

    def __init__(
        self, columns: Sequence[Column], sources: Sequence[int], sizes: RowSizes, rules: PartRules | None = None
    ) -> None:
        super().__init__("float32", "rows")
        self.columns = tuple(columns)
        self.sources = np.array(sources, np.int32)
        self.sizes = sizes
        layout = ColumnLayout(columns, rules.order(columns) if rules else None)
        self.scales = layout.scales
        self.table_indices = layout.table_indices
        self._row_layers = RowLayers(layout, self.sources, sizes)
        self.graphs = RowGraphs(self._row_layers, rules.keeper(layout) if rules else None)

        # Keras finds the weights through these attributes, whose names are the paths in a weights file.
        self.network = self._row_layers.network
        self.classical_weights = self._row_layers.classical_weights
        self.key_column = self._row_layers.order_column_weight
        self.mixed_weights = self.mixed.parameters if self.mixed else []
        self.flow_layers = [self.network, *self.classical_weights, self.key_column, *self.mixed_weights]

        self._noise_seed = self._shared_seed()
        self.condition_size = len(sources)
        # The shapes of a training batch, which `BatchSampler.batch` describes.
        self.entity_size = 2 * layout.count
        self.condition_shape = (self.condition_size + 2,)

    @property
    def classical(self) -> Classical:
        return self._row_layers.classical

    @property
    def mixed(self) -> MixedLayer | None:
        return self._row_layers.mixed

    @property
    def filling_order(self) -> list[int]:
        """The table's columns, in the order in which their gaps are filled. The clock of the rules comes first."""
        clock = self.graphs.settler.clock if self.graphs.settler else None
        return self.table_indices[self.order_with(NO_ORDER_COLUMN if clock is None else clock)].tolist()

    @property
    def has_rules(self) -> bool:
        return self.graphs.settler is not None

    def default_order(self) -> tf.Tensor:
        """The table's columns, in the order in which a new row's cells are drawn."""
        return tf.gather(self.table_indices, self._row_layers.default_order())

    def no_condition(self, rows: AnyRows) -> Condition:
        """That tells nothing to sets of one row each."""
        count = tf.size(rows.owner)
        return Condition(tf.zeros([count, self.condition_size]), tf.fill([count, self.graphs.outer_count], UNKNOWN))

    def is_ranked(self, column: int) -> bool:
        """Whether a rule may deny a gap in this column its likeliest category."""
        return bool(self.columns[column].categories and self.graphs.settler and self.graphs.settler.is_ruled(column))

    def start_from(
        self, classical: Classical, order_column: int = NO_ORDER_COLUMN, mixed: MixedModel | None = None
    ) -> None:
        """Sets the classical model, the mixed one, and the order column by its index in the table.

        With an untrained network and no order column, the model then is those.
        """
        self._row_layers.assign(classical, self.sorted_index(order_column))
        if self.mixed:
            self.mixed.assign(mixed)

    def sorted_index(self, order_column: int) -> int:
        """Of the table's column of that index, if there is one."""
        if order_column == NO_ORDER_COLUMN:
            return NO_ORDER_COLUMN
        return int(self._row_layers.layout.sorted_indices[order_column])

    def order_with(self, order_column: int) -> np.ndarray:
        """The sorted columns in the order in which they are scored, if the table's column of that index comes first."""
        layout = self._row_layers.layout
        return np.argsort(np.where(layout.table_indices == order_column, -1, layout.ranks))

    def _learn(self, batch: Batch, sizes: tf.Tensor, start: tf.Tensor | int) -> tf.Tensor:
        mask = batch.mask()
        values, is_shown = tf.split(tf.boolean_mask(batch.values, mask), 2, 1)
        rows = Rows(values, is_shown > 0, tf.cast(tf.where(mask)[:, 0], tf.int32))
        condition, whole_sizes, sequence_flags = tf.split(
            tf.cast(batch.condition, tf.float32), [self.condition_size, 1, 1], 1
        )
        whole_sizes = tf.cast(whole_sizes[:, 0], tf.int32)
        in_sequence = tf.reduce_any(sequence_flags > 0)
        order = tf.where(in_sequence, self._row_layers.default_order(), self._random_column_order())

        def loss(_: tf.Tensor) -> tf.Tensor:
            nats = -row_scoring.training_log_prob(self._row_layers, rows, condition, whole_sizes, order, in_sequence)
            excess = _OUTLIER_NATS * tf.math.log(tf.maximum(nats / _OUTLIER_NATS, 1))
            damped = tf.minimum(nats, _OUTLIER_NATS) + excess
            return tf.reduce_sum(damped) / tf.cast(tf.reduce_sum(sizes), tf.float32)

        return self._descend(loss)

    def _random_column_order(self) -> tf.Tensor:
        """A new order in each step, which is the same on all replicas."""
        seed = tf.stack([tf.constant(self._noise_seed, tf.int64), tf.cast(self.optimizer.iterations.value, tf.int64)])
        noise = tf.random.stateless_uniform([len(self.columns)], seed)
        is_first = self._row_layers.is_order_column() & (noise < _ORDER_COLUMN_FIRST)
        if self.mixed:  # In every other such step the categories come next, as they do when a number is filled in.
            noise -= tf.cast(self.scales.is_listed[:, 0] & (seed[1] % 4 == 1), tf.float32)
        return tf.argsort(tf.where(is_first, -2.0, noise))

    def _settings(self) -> dict[str, Any]:
        columns = [dataclasses.asdict(column) for column in self.columns]
        return {"columns": columns, "sources": self.sources.tolist(), "sizes": dataclasses.asdict(self.sizes)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "RowModel":
        columns = [Column.from_dict(fields) for fields in settings["columns"]]
        return cls(columns, settings["sources"], RowSizes(**settings["sizes"]))
