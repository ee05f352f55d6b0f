"""The weights of a `RowModel`: its network, the classical model that it starts from, and its order column.

`context.py` and `conditionals.py` compute with these layers, and `row_model.py` makes a Keras model of them. The names
of the attributes that hold layers are the paths in a weights file, so they cannot change.
"""

import dataclasses
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import Cells
from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter
from tfp_setflow.tables.classical import Classical, FixedEffects, NoiseMixture, RandomEffects
from tfp_setflow.tables.layout import NO_ORDER_COLUMN, ColumnLayout, in_span
from tfp_setflow.tables.mixed.layer import MixedLayer

# A model with neighbours has three more mixture components, which start at the row before (0) or after (1) a row.
NEIGHBOR_OF_COMPONENT = (0, 0, 1)
_COUNT_FEATURES = 3  # describe one count of rows
_COLUMN_STATISTICS = 3  # describe one column over the other rows of a set


@dataclasses.dataclass(frozen=True)
class RowSizes:
    width: int = 32
    depth: int = 1
    components: int = 3  # of each number's mixture, without those at the neighbours
    waves: int = 0  # sines and cosines that the network reads of each number
    has_neighbors: bool = False  # whether the model can have an order column
    has_mixed_model: bool = False  # whether its numbers start from the one in `mixed/`
    keeps_to_range: bool = False  # whether its answers about gaps keep near the fitted values

    @property
    def neighbor_components(self) -> int:
        return len(NEIGHBOR_OF_COMPONENT) if self.has_neighbors else 0


class Departures(NamedTuple):
    """How each cell's law departs from the classical model. All are [columns, rows, ...], and start at 0."""

    logits: tf.Tensor  # of the mixture's components
    shifts: tf.Tensor
    log_stretches: tf.Tensor
    regression_gain: tf.Tensor  # scales the regression on the earlier cells
    level_gains: tf.Tensor  # one for each sign that a level is likely, such as that the set has shown it


class CellEmbedding(Network):
    """A vector for each cell [columns, rows], from its level and its features, by weights of its column's own."""

    def __init__(self, level_counts: np.ndarray, features: int, width: int) -> None:
        super().__init__("float32")
        columns = len(level_counts)
        self._starts = (np.cumsum(level_counts) - level_counts).astype(np.int32)[:, None]
        self.levels = _normal([level_counts.sum(), width], 0.3 / np.sqrt(columns))
        self.kernel = _normal([columns, features, width], 1 / np.sqrt(columns * features))

    def call(self, cells: Cells, features: tf.Tensor) -> tf.Tensor:
        table = tf.pad(self.levels(tf.float32), [[1, 0], [0, 0]])  # The first row is for cells that are not known.
        indices = tf.where(cells.is_known, self._starts + cells.level + 1, 0)
        return features @ self.kernel(tf.float32) + tf.gather(table, indices)


class CellNetwork(Network):
    """Gives each cell of a row its `Departures`, from the cells before it and from the rest of its set."""

    def __init__(self, layout: ColumnLayout, condition_size: int, sizes: RowSizes) -> None:
        super().__init__("float32")
        width = sizes.width
        value_features = layout.scales.count_features(sizes.waves)
        set_features = condition_size + 2 * _COUNT_FEATURES + 1 + _COLUMN_STATISTICS * layout.count
        residual_features = 1
        column_features = 1 + _COLUMN_STATISTICS
        level_gains = 2
        if sizes.has_neighbors:
            residual_features += 2 * 2  # the step from each neighbour, and whether it is 0
            column_features += 2 * 3  # whether each neighbour has a number, its residual and its value
            level_gains += 3  # for the levels of the two neighbours and of the tied rows
        if sizes.has_mixed_model:
            column_features += 3  # whether it applies to the cell, its mean and how uncertain it is
        components = sizes.components + sizes.neighbor_components
        self._output_sizes = np.array([components, components, components, 1, level_gains])

        # A cell as the other rows of its set see it, and as the later cells of its own row do.
        self.seen = CellEmbedding(layout.level_counts, value_features, width)
        self.shown = CellEmbedding(layout.level_counts, value_features + residual_features, width)
        self.row = Linear([width], width, "float32")
        # These two embed the rest of a row's set, and the rows beside it.
        self.company = MLP([width, set_features], [width], width, "float32", gain=0.5)
        self.neighbors: MLP | None = None
        if sizes.has_neighbors:
            self.neighbors = MLP([4 * width + _COUNT_FEATURES], [width], width, "float32", gain=0.5)
        self.statistics = _normal([layout.count, column_features, width], 0.5 / np.sqrt(column_features))
        self.blocks = [MLP([width], [width], width, "float32", gain=0.5) for _ in range(sizes.depth)]
        self.head = _zero_head(layout.count, width, self._output_sizes.sum())
        groups = zip(layout.groups.column_counts, layout.groups.level_counts, strict=True)
        self.level_heads = [_zero_head(columns, width, levels) for columns, levels in groups]

    def embed_rows(self, cells: Cells, features: tf.Tensor) -> tf.Tensor:
        """[rows, width], for the other rows of their sets."""
        total = tf.reduce_sum(self.seen(cells, features), 0)
        return tf.nn.relu(self.row(tf.nn.relu(total)))

    def hidden(self, inputs: tf.Tensor) -> tf.Tensor:
        """Residual blocks that all columns share, on [columns, rows, width]."""
        flat = tf.reshape(inputs, [-1, inputs.shape[-1]])
        for block in self.blocks:
            flat += block(flat)
        return tf.reshape(flat, tf.shape(inputs))

    def departures(self, hidden: tf.Tensor, span: slice | None) -> Departures:
        outputs = by_column(hidden, in_span(self.head(tf.float32), span))
        return Departures(*tf.split(outputs, self._output_sizes.tolist(), -1))


class RowLayers:
    """All that scoring and drawing need of a model. Its columns are the sorted ones of its `layout`."""

    def __init__(self, layout: ColumnLayout, sources: np.ndarray, sizes: RowSizes) -> None:
        self.layout = layout
        self.sources = sources
        self.sizes = sizes
        self.network = CellNetwork(layout, len(sources), sizes)
        shapes = Classical.stored_shapes(
            layout.count, layout.level_counts.max(), len(sources), sizes.components + sizes.neighbor_components
        )
        self.classical_weights = [Parameter(np.ones(shape), "float64", trainable=False) for shape in shapes]
        self.order_column_weight = Parameter(NO_ORDER_COLUMN, "float32", trainable=False)
        # About how many numbers a pass holds for each row, by which blocks and batches are sized.
        self.values_a_row = (layout.count + 4) * sizes.width + layout.count * int(layout.level_counts.mean()) * 2
        self.mixed: MixedLayer | None = None
        if sizes.has_mixed_model:
            self.mixed = MixedLayer(layout, len(sources), sizes.components, may_have_time=sizes.has_neighbors)
            self.values_a_row += self.mixed.values_a_row

    @property
    def order_column(self) -> tf.Tensor:
        """The sorted index of the column along which a set's rows are ordered, or `NO_ORDER_COLUMN`."""
        return tf.cast(self.order_column_weight(tf.float32), tf.int32)

    @property
    def classical(self) -> Classical:
        pseudo_counts, effects, fixed, correlation, noise = (weight(tf.float64) for weight in self.classical_weights)
        return Classical(
            pseudo_counts,
            RandomEffects(*tf.unstack(effects)),
            FixedEffects(*tf.unstack(fixed)),
            correlation,
            NoiseMixture(*tf.unstack(noise)),
        )

    def is_order_column(self) -> tf.Tensor:
        """Bool [columns]."""
        return tf.range(self.layout.count) == self.order_column

    def default_order(self) -> tf.Tensor:
        """The order in which a row's cells are scored: the order column, those that give strata, and the others."""
        ranks = self.layout.ranks
        if self.mixed:
            ranks = tf.where(self.mixed.gives_strata(), ranks - self.layout.count, ranks)
        return tf.argsort(tf.where(self.is_order_column(), -1 - self.layout.count, ranks))

    def is_told(self, condition: tf.Tensor) -> tf.Tensor:
        """Of conditions [entries, sets]: 1 for each entry whose source is told, and otherwise 0."""
        by_source = tf.math.unsorted_segment_sum(tf.abs(condition), self.sources, self.sources.max(initial=0) + 1)
        return tf.sign(tf.gather(by_source, self.sources))

    def assign(self, classical: Classical, order_column: int) -> None:
        """Sets the weights that are not trained. The `order_column` is a sorted index."""
        shape = (self.layout.count, 1, self.sizes.neighbor_components)
        at_neighbors = NoiseMixture(
            log_weights=np.full(shape, -50 if order_column == NO_ORDER_COLUMN else -2),  # -50 turns them off.
            means=np.zeros(shape),
            log_deviations=np.full(shape, -1),
        )
        noise = NoiseMixture(*np.concatenate([classical.noise, at_neighbors], -1))
        for weight, value in zip(self.classical_weights, classical._replace(noise=noise), strict=True):
            weight.assign(np.asarray(value, float))
        self.order_column_weight.assign(order_column)


def by_column(hidden: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    """[columns, rows, width] through each column's own dense layer, whose first row is its bias."""
    kernel = head[:, 1:] * (4 / np.sqrt(head.shape[1]))  # so that a step moves the outputs alike at any width
    return hidden @ kernel + head[:, :1]


def _zero_head(columns: int, width: int, outputs: int) -> Parameter:
    return Parameter(np.zeros((columns, 1 + width, outputs)), "float32")


def _normal(shape: Sequence[int], deviation: float) -> Parameter:
    """Random weights that follow Keras's seed, which also seeds `random`."""
    rng = np.random.default_rng(random.getrandbits(32))
    return Parameter(rng.normal(0, 1, shape) * deviation, "float32")
