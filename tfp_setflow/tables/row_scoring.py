"""Scores the cells of rows, and gives the laws of cells that are not known.

`RowModel` traces these functions. Rows come with their columns in the table's order, and a condition has an entry for
each set. No result depends on the other sets of a batch.
"""

from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.segments import Rows, put_back
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.conditionals import ColumnConditionals
from tfp_setflow.tables.context import RowContext, SeenRows, map_with_context
from tfp_setflow.tables.network import RowLayers


class UnknownCells(NamedTuple):
    """The cells of one column that are not known, with the parameters of their `CellLaws`."""

    rows: tf.Tensor  # [cells]
    log_levels: tf.Tensor  # [cells, levels]
    log_weights: tf.Tensor  # [cells, components]
    means: tf.Tensor  # on the column's scale
    deviations: tf.Tensor
    ends: tf.Tensor  # [cells, 2], to which the mixture is cut


def log_prob(
    layers: RowLayers, rows: Rows, condition: tf.Tensor, is_seen: tf.Tensor, in_sequence: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """[rows, columns]: each cell given those before it, or 0 where it is not known. Rows see those that `is_seen`.

    In sequence, a set's terms add up to a draw of a lower bound on its log-likelihood. The seed picks its rows' order.
    """
    layout = layers.layout
    rows = layout.with_sorted_columns(rows)
    order = arrangement.row_order(rows, layers.order_column, seed)
    rows = rows.at(order)
    conditionals = ColumnConditionals(layers, layers.default_order(), in_sequence)

    def score(context: RowContext, block: Rows, _: tf.Tensor) -> list[tf.Tensor]:
        cells = layout.cells(block)
        terms = conditionals.scored_laws(context, cells).log_prob(cells.level, layout.scales.interval(cells))
        return [tf.where(block.is_known, tf.transpose(terms), 0)]

    (terms,) = map_with_context(
        score,
        layers,
        rows,
        condition,
        set_sizes=arrangement.set_sizes(rows.owner),
        is_seen=tf.gather(is_seen, order),
        is_asked=tf.ones_like(is_seen),
        in_sequence=in_sequence,
    )
    # The model scores a sorted sequence, while the set could have come in any order. The order column pays for that.
    log_share = tf.where(in_sequence, arrangement.log_share_of_orders(rows, layers.order_column), 0)
    terms += log_share[:, None] * tf.one_hot(layers.order_column, layout.count)
    return layout.to_table(put_back(terms, order))


def training_log_prob(
    layers: RowLayers,
    rows: Rows,
    condition: tf.Tensor,
    whole_sizes: tf.Tensor,
    column_order: tf.Tensor,
    in_sequence: tf.Tensor,
) -> tf.Tensor:
    """[columns, rows], in the model's own order of both. It also scores the cells that are hidden from the rest.

    The rows may be a part of their sets, whose true sizes are the `whole_sizes`.
    """
    layout = layers.layout
    rows = layout.with_sorted_columns(rows)
    rows = rows.at(arrangement.row_order(rows, layers.order_column, 0))
    cells = layout.cells(rows._replace(is_known=tf.ones_like(rows.is_known)))
    shown = cells.showing(tf.transpose(rows.is_known))
    visible, _ = arrangement.visible_rows(rows, tf.ones_like(rows.owner, tf.bool), layers.order_column, in_sequence)
    seen = SeenRows(layers, shown, rows.owner, condition, in_sequence)
    context = seen.context(visible, rows, tf.gather(whole_sizes, rows.owner))
    laws = ColumnConditionals(layers, column_order, in_sequence).scored_laws(context, shown)
    return laws.log_prob(cells.level, layout.scales.interval(cells))


def unknown_cells(layers: RowLayers, rows: Rows, condition: tf.Tensor, column: tf.Tensor) -> UnknownCells:
    """The laws of one column's cells that are not known, each given all cells that are."""
    layout = layers.layout
    column = tf.gather(layout.sorted_indices, column)
    rows = layout.with_sorted_columns(rows)
    order = arrangement.row_order(rows, layers.order_column, 0)
    rows = rows.at(order)
    in_sequence = tf.constant(False)
    conditionals = ColumnConditionals.with_last(layers, tf.range(layout.count) == column, in_sequence)

    def describe(context: RowContext, block: Rows, indices: tf.Tensor) -> list[tf.Tensor]:
        span = slice(column, column + 1)
        laws = conditionals.laws(context, layout.cells(block), span)
        # Just one group has the column, but a graph does not know which.
        most_levels = layout.level_counts.max()
        padded = [tf.pad(group, [[0, 0], [0, 0], [0, most_levels - group.shape[2]]]) for group in laws.log_levels]
        origin = laws.origin[0, :, None]
        unit = laws.unit[0, :, None]
        described = UnknownCells(
            rows=tf.gather(order, indices),
            log_levels=tf.concat(padded, 0)[0, :, : tf.gather(layout.level_counts, column)],
            log_weights=laws.log_weights[0],
            means=origin + unit * tf.cast(laws.means[0], tf.float64),
            deviations=unit * tf.cast(tf.exp(laws.log_deviations[0]), tf.float64),
            ends=tf.transpose(conditionals.plausible_ends(laws, span)[:, 0]),
        )
        return list(described)

    parts = map_with_context(
        describe,
        layers,
        rows,
        condition,
        set_sizes=arrangement.set_sizes(rows.owner),
        is_seen=tf.reduce_any(rows.is_known, 1),
        is_asked=~rows.is_known[:, column],
        in_sequence=in_sequence,
    )
    return UnknownCells(*parts)
