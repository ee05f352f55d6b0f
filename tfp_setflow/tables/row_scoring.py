"""Scores the cells of rows, and gives the laws of cells that are not known.

`RowModel` traces these functions. Rows come with their columns in the table's order, and a condition has an entry for
each set. No result depends on the other sets of a batch.
"""

from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN, Rows, put_back
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.conditionals import ColumnConditionals
from tfp_setflow.tables.context import RowContext, SeenRows, map_with_context
from tfp_setflow.tables.keeping.along_clock import Reach
from tfp_setflow.tables.keeping.cuts import CutLaws
from tfp_setflow.tables.keeping.keeper import Keeper
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.network import RowLayers


class UnknownCells(NamedTuple):
    """The cells of one column that are not known, with the parameters of their `CellLaws`."""

    rows: tf.Tensor  # [cells]
    log_levels: tf.Tensor  # [cells, levels]
    log_weights: tf.Tensor  # [cells, components]
    means: tf.Tensor  # on the column's scale
    deviations: tf.Tensor
    ends: tf.Tensor  # [cells, 2], to which the mixture is cut
    fixed: tf.Tensor  # [cells]

    @classmethod
    def spec(cls) -> "UnknownCells":
        logs = tf.TensorSpec([None, None], tf.float32)
        places = tf.TensorSpec([None, None], tf.float64)
        rows = tf.TensorSpec([None], tf.int32)
        return cls(rows, logs, logs, places, places, places, tf.TensorSpec([None], tf.float64))


def log_prob(
    layers: RowLayers,
    keeper: Keeper | None,
    rows: Rows,
    condition: Condition,
    is_seen: tf.Tensor,
    in_sequence: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """[rows, columns]: each cell given those before it, or 0 where it is not known. Rows see those that `is_seen`.

    In sequence, a set's terms add up to a draw of a lower bound on its log-likelihood. The seed picks its rows' order.
    Otherwise only those rules count that are about a single row.
    """
    layout = layers.layout
    rows = layout.with_sorted_columns(rows)
    order = arrangement.row_order(rows, layers.order_column, seed)
    rows = rows.at(order)
    conditionals = ColumnConditionals(layers, layers.default_order(), in_sequence)
    set_sizes = arrangement.set_sizes(rows.owner)
    if keeper:
        reach = Reach(in_sequence, False, set_sizes, keeper.is_clock(layers.order_column))
        surroundings = keeper.surroundings(rows, condition.outer, reach)

    def score(context: RowContext, block: Rows, indices: tf.Tensor) -> list[tf.Tensor]:
        cells = layout.cells(block)
        laws = conditionals.scored_laws(context, cells)
        terms = laws.log_prob(cells.level, layout.scales.interval(cells))
        if keeper:
            told = keeper.told(block, surroundings.at(indices), tf.math.invert_permutation(conditionals.order))
            allowed = keeper.allowed(told)
            terms = CutLaws.of(laws, allowed, layout, None).log_prob(terms, cells, told.values[: layout.count], allowed)
        return [tf.where(block.is_known, tf.transpose(terms), 0)]

    (terms,) = map_with_context(
        score,
        layers,
        rows,
        condition.features,
        set_sizes=set_sizes,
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

    The rows may be a part of their sets, whose true sizes are the `whole_sizes`. No law is cut to the rules.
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


def unknown_cells(
    layers: RowLayers, keeper: Keeper | None, rows: Rows, condition: Condition, column: tf.Tensor
) -> UnknownCells:
    """The laws of one column's cells that are not known, each given all cells that are."""
    layout = layers.layout
    column = tf.gather(layout.sorted_indices, column)
    rows = layout.with_sorted_columns(rows)
    order = arrangement.row_order(rows, layers.order_column, 0)
    rows = rows.at(order)
    in_sequence = tf.constant(False)
    conditionals = ColumnConditionals.with_last(layers, tf.range(layout.count) == column, in_sequence)
    set_sizes = arrangement.set_sizes(rows.owner)
    if keeper:
        surroundings = keeper.surroundings(rows, condition.outer, Reach(True, True, set_sizes))

    def describe(context: RowContext, block: Rows, indices: tf.Tensor) -> list[tf.Tensor]:
        span = slice(column, column + 1)
        laws = conditionals.laws(context, layout.cells(block), span)
        ends = conditionals.plausible_ends(laws, span)
        fixed = tf.zeros_like(laws.origin[0]) + INF
        if keeper:
            allowed = keeper.allowed(keeper.told(block, surroundings.at(indices)))
            cut = CutLaws.of(laws, allowed, layout, span)
            laws = cut.laws
            ends = cut.ends_within(ends)
            fixed = tf.where(allowed.may_be_value[column], tf.where(cut.is_fixed[0], allowed.fixed[column], INF), NAN)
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
            ends=tf.transpose(ends[:, 0]),
            fixed=fixed,
        )
        return list(described)

    parts = map_with_context(
        describe,
        layers,
        rows,
        condition.features,
        set_sizes=set_sizes,
        is_seen=tf.reduce_any(rows.is_known, 1),
        is_asked=~rows.is_known[:, column],
        in_sequence=in_sequence,
    )
    return UnknownCells(*parts)
