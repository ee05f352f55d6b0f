"""A row's context: what it knows of the rest of its set before it looks at its own cells.

`arrangement.py` says which rows each row sees, and those always form a range. The context is made of sums over that
range, each a difference of two running sums, so the cost is linear in the number of rows. `conditionals.py` turns a
context into the laws of the row's cells. A mixed model adds the set's state, from `mixed/states.py`.

A *scaled* value is a number on its column's scale, and the *body* of a column is its numbers other than atoms.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.scales import BODY, Cells
from tfp_setflow.columns.segments import NAN, Rows
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.tables.arrangement import VisibleRows, visible_rows
from tfp_setflow.tables.mixed.parameters import FARTHEST
from tfp_setflow.tables.mixed.prediction import MixedContext, level_effects
from tfp_setflow.tables.mixed.states import SeenStates
from tfp_setflow.tables.network import RowLayers

MOST_COUNTED = 256  # Training shows no more rows of a set, so the network is told no higher count.
_BLOCK_VALUES = 2_000_000  # bounds the memory that one block of rows takes
_LEAST_BLOCK_ROWS = 16


class Neighbors(NamedTuple):
    """The rows before and after a row in the order column, and those that are tied with it."""

    embedding: tf.Tensor  # [rows, width]
    levels: tf.Tensor  # [columns, rows, 2], -1 where it is not known
    scaled: tf.Tensor  # float64 [columns, rows, 2], NaN without a number
    tied_level_counts: list[tf.Tensor]  # [columns, rows, levels] for each group of columns


class RowContext(NamedTuple):
    level_counts: list[tf.Tensor]  # [columns, rows, levels] for each group of columns
    mean: tf.Tensor  # float64 [columns, rows], of the scaled value under the random effects
    deviation: tf.Tensor
    statistics: tf.Tensor  # [columns, rows, 3]: that mean, the log of the set's own spread, and how little it has shown
    embedding: tf.Tensor  # [rows, width]
    neighbors: Neighbors | None = None
    mixed: MixedContext | None = None

    def residuals(self, scaled: tf.Tensor) -> tf.Tensor:
        """Scaled values [columns, rows, count], in each cell's deviations from its mean."""
        return tf.cast((scaled - self.mean[..., None]) / self.deviation[..., None], tf.float32)


class _Moments(NamedTuple):
    """Sums over some rows, each float64 [columns, rows]. All but the first are over the body."""

    known: tf.Tensor
    numbers: tf.Tensor
    total: tf.Tensor
    squares: tf.Tensor


class _Pooled(NamedTuple):
    """Of the other rows in each row's range."""

    level_counts: list[tf.Tensor]
    mean_embedding: tf.Tensor  # [rows, width]
    size: tf.Tensor  # [rows, 1], at most `MOST_COUNTED`


class SeenRows:
    """The rows that others may see, and their running sums. An empty row comes first, so that index 0 is no row."""

    def __init__(
        self, layers: RowLayers, cells: Cells, owner: tf.Tensor, condition: tf.Tensor, in_sequence: tf.Tensor
    ) -> None:
        """The `condition` has an entry for each set."""
        self._row_layers = layers
        self._condition = condition
        self._in_sequence = in_sequence
        self._states: SeenStates | None = None
        shown = cells
        if layers.mixed:
            entries = tf.cast(tf.transpose(condition), tf.float64)
            start = layers.mixed.start(entries, layers.is_told(entries))
            self._states = SeenStates(layers.mixed, layers.order_column, cells, owner, start, in_sequence)
            shown = layers.mixed.as_fitted(cells, layers.order_column)
        embedding = layers.network.embed_rows(shown, layers.layout.scales.features(shown, layers.sizes.waves))
        level = tf.where(cells.is_known, cells.level, -1)
        scaled = tf.where(cells.is_number, cells.place, NAN)
        self._embedding = tf.pad(embedding, [[1, 0], [0, 0]])  # [1 + rows, width]
        self._level = tf.pad(level, [[0, 0], [1, 0]], constant_values=-1)  # [columns, 1 + rows]
        self._scaled = tf.pad(scaled, [[0, 0], [1, 0]], constant_values=NAN)

        self._embedding_sums = tf.cumsum(tf.cast(self._embedding, tf.float64))
        self._level_sums = [tf.cumsum(group, 1) for group in layers.layout.groups.one_hot(self._level)]
        self._moment_sums = tf.cumsum(_moment_terms(self._level, self._scaled), 1)

    def context(self, visible: VisibleRows, rows: Rows, set_sizes: tf.Tensor) -> RowContext:
        """Of rows that see those `visible` ones. The `set_sizes` have an entry for each row."""
        condition = tf.gather(self._condition, rows.owner)
        in_sequence = self._in_sequence
        own_level = tf.gather(self._level, visible.itself, axis=1)
        own_scaled = tf.gather(self._scaled, visible.itself, axis=1)
        own_one_hot = self._row_layers.layout.groups.one_hot(own_level)
        own_embedding = tf.gather(self._embedding, visible.itself)

        def pooled(start: tf.Tensor, stop: tf.Tensor) -> _Pooled:
            groups = zip(self._level_sums, own_one_hot, strict=True)
            level_counts = [_between(sums, start, stop, axis=1) - own for sums, own in groups]
            size = tf.cast(stop - start - tf.sign(visible.itself), tf.float32)[:, None]
            total = tf.cast(_between(self._embedding_sums, start, stop, axis=0), tf.float32) - own_embedding
            return _Pooled(level_counts, total / tf.maximum(size, 1), tf.minimum(size, MOST_COUNTED))

        sums = _between(self._moment_sums, visible.start, visible.stop, axis=1) - _moment_terms(own_level, own_scaled)
        mean, deviation, statistics = self._column_statistics(_Moments(*tf.unstack(sums, axis=-1)), condition)

        others = pooled(visible.start, visible.stop)
        remaining = tf.where(in_sequence, set_sizes - (visible.stop - visible.start), 0)  # the row itself included
        remaining = tf.cast(tf.minimum(remaining, MOST_COUNTED), tf.float32)[:, None]
        set_features = [
            condition,
            *_count_features(others.size),
            *_count_features(remaining),
            remaining / (1 + remaining + others.size),
            tf.transpose(tf.concat(statistics, 0)),
        ]
        embedding = self._row_layers.network.company(others.mean_embedding, tf.concat(set_features, 1))
        context = RowContext(others.level_counts, mean, deviation, tf.stack(statistics, -1), embedding)
        if self._states:
            layers = self._row_layers
            effects = level_effects(self._states.layer, layers.classical.pseudo_counts, others.level_counts)
            context = context._replace(mixed=MixedContext(self._states.of_rows(visible, rows), *effects))
        if not self._row_layers.sizes.has_neighbors:
            return context
        tied = pooled(visible.tie_start, visible.tie_stop)
        return context._replace(neighbors=self._neighbors(visible, tied, context))

    def _column_statistics(
        self, others: _Moments, condition: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """The `mean`, the `deviation` and the three `statistics` of a `RowContext`."""
        classical = self._row_layers.classical
        entries = tf.cast(tf.transpose(condition), tf.float64)
        effects = classical.effects.given(classical.fixed, entries, self._row_layers.is_told(entries))
        mean, deviation = effects.predict(others.numbers, others.total)

        squared_deviations = others.squares - tf.square(others.total) / tf.maximum(others.numbers, 1)
        relative_scatter = tf.maximum(squared_deviations, 0) / effects.within_variance
        log_spread = tf.math.log((relative_scatter + 1) / tf.maximum(others.numbers, 1)) / 2
        uncertainty = tf.math.rsqrt(1 + tf.minimum(others.known, MOST_COUNTED))
        return mean, deviation, [tf.cast(statistic, tf.float32) for statistic in (mean, log_spread, uncertainty)]

    def _neighbors(self, visible: VisibleRows, tied: _Pooled, context: RowContext) -> Neighbors:
        network = self._row_layers.network.neighbors
        assert network is not None
        pair = tf.stack([visible.before, visible.after], 1)
        before, after = tf.unstack(tf.gather(self._embedding, pair), axis=1)
        features = [before, after, tied.mean_embedding, context.embedding, *_count_features(tied.size)]
        return Neighbors(
            embedding=network(tf.concat(features, 1)),
            levels=tf.gather(self._level, pair, axis=1),
            scaled=tf.gather(self._scaled, pair, axis=1),
            tied_level_counts=tied.level_counts,
        )


def map_with_context(
    answer: Callable[[RowContext, Rows, tf.Tensor], list[tf.Tensor]],
    layers: RowLayers,
    rows: Rows,
    condition: tf.Tensor,
    *,
    set_sizes: tf.Tensor,
    is_seen: tf.Tensor,
    is_asked: tf.Tensor,
    in_sequence: tf.Tensor,
) -> list[tf.Tensor]:
    """Joins `answer(context, block, indices)` over blocks of the rows that are asked about.

    The rows are in `arrangement.row_order`. The `condition` has an entry for each set, and the rest one for each row.
    """
    visible, seen_indices = visible_rows(rows, is_seen, layers.order_column, in_sequence)
    seen_rows = rows.at(seen_indices)
    seen = SeenRows(layers, layers.layout.cells(seen_rows), seen_rows.owner, condition, in_sequence)

    def answer_block(indices: tf.Tensor) -> list[tf.Tensor]:
        block = rows.at(indices)
        context = seen.context(visible.at(indices), block, tf.gather(set_sizes, indices))
        return answer(context, block, indices)

    block_rows = max(_BLOCK_VALUES // layers.values_a_row, _LEAST_BLOCK_ROWS)
    return in_blocks(answer_block, [tf.where(is_asked)[:, 0]], 0, block_rows)


def _between(running_sums: tf.Tensor, start: tf.Tensor, stop: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.gather(running_sums, stop, axis=axis) - tf.gather(running_sums, start, axis=axis)


def _count_features(count: tf.Tensor) -> list[tf.Tensor]:
    return [tf.math.log1p(count) / 2, 1 / (1 + count), tf.sign(count)]


def _moment_terms(level: tf.Tensor, scaled: tf.Tensor) -> tf.Tensor:
    """Each cell's terms of the `_Moments`, stacked on a last axis so that one running sum serves them all."""
    is_body = level == BODY
    value = tf.clip_by_value(tf.where(is_body, scaled, 0), -FARTHEST, FARTHEST)
    terms = _Moments(tf.cast(level >= 0, tf.float64), tf.cast(is_body, tf.float64), value, tf.square(value))
    return tf.stack(list(terms), -1)
