"""Draws the cells of rows, each from its conditional given all that is known or has been drawn before it.

The sets of a batch are drawn side by side, in *turns*. In one turn each set draws its next row, or in a large set its
next group of rows, a column at a time. The noise of a cell is a hash of the seed, its set's id, its row and its column,
so no draw depends on the other sets of a batch. `RowModel` traces `draw`.
"""

from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.segments import Rows
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.conditionals import ColumnConditionals
from tfp_setflow.tables.context import RowContext, map_with_context
from tfp_setflow.tables.network import RowLayers

_NO_TURN = 2**30  # of a cell that is not to be drawn, or has been
_UNIFORMS_A_CELL = 3  # for its level, its component, and its value within that


class DrawOptions(NamedTuple):
    """The options of a draw."""

    in_sequence: bool | tf.Tensor = False  # whether a row sees just the rows before it, as those of a new set do
    with_gaps: bool | tf.Tensor = True  # whether a cell may come out as a gap
    in_range: bool | tf.Tensor = False  # whether numbers stay within the range of the fitted ones, and not just near it


def draw(
    layers: RowLayers,
    rows: Rows,
    condition: tf.Tensor,
    is_wanted: tf.Tensor,
    options: DrawOptions,
    set_ids: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """The rows' values [rows, columns], with the wanted cells drawn jointly. Columns are in the table's order."""
    layout = layers.layout
    rows = layout.with_sorted_columns(rows)
    is_wanted = layout.to_sorted(is_wanted)
    conditionals = ColumnConditionals.with_last(layers, tf.reduce_any(is_wanted, 0), options.in_sequence)
    sampler = _Sampler(layers, conditionals, options, rows.owner, condition, set_ids, seed)
    turns = _turns(layers, rows.owner, is_wanted, options.in_sequence)
    values, _, _ = tf.while_loop(
        lambda values, is_known, turns: tf.reduce_min(turns) < _NO_TURN,
        sampler.take_turn,
        _with_width(layout.count, rows.values, rows.is_known & ~is_wanted, turns),
        parallel_iterations=1,
    )
    return layout.to_table(values)


def _turns(layers: RowLayers, owner: tf.Tensor, is_wanted: tf.Tensor, in_sequence: tf.Tensor) -> tf.Tensor:
    """[rows, columns]: the turn in which each cell is drawn."""
    position = arrangement.positions(owner, tf.reduce_any(is_wanted, 1))
    row_turn = arrangement.count_seen_in_sequence(position, layers.order_column)
    # Out of sequence the order column takes a turn of its own, since it decides who the row's neighbours are.
    is_early = layers.is_order_column() & ~in_sequence
    return tf.where(is_wanted, 2 * row_turn[:, None] + tf.cast(~is_early, tf.int32), _NO_TURN)


class _Sampler:
    """Holds what stays the same through the turns of one draw."""

    def __init__(
        self,
        layers: RowLayers,
        conditionals: ColumnConditionals,
        options: DrawOptions,
        owner: tf.Tensor,
        condition: tf.Tensor,
        set_ids: tf.Tensor,
        seed: tf.Tensor,
    ) -> None:
        self._row_layers = layers
        self._conditionals = conditionals
        self._options = options
        self._condition = condition
        self._seed = seed
        # These have an entry for each row.
        self._owner = owner
        self._set_ids = tf.gather(set_ids, owner)
        self._set_sizes = arrangement.set_sizes(owner)
        self._positions = arrangement.positions(owner)

    def take_turn(self, values: tf.Tensor, is_known: tf.Tensor, turns: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Draws the cells whose turn is next, and returns the three arguments as they are afterwards."""
        rows = Rows(values, is_known, self._owner)
        is_due = turns == tf.reduce_min(turns)
        is_drawn = tf.reduce_any(is_due, 1)
        is_seen = tf.reduce_any(is_known, 1)
        involved = self._involved_rows(rows, is_drawn, is_seen)

        def draw_block(context: RowContext, block: Rows, indices: tf.Tensor) -> list[tf.Tensor]:
            row_indices = tf.gather(involved, indices)
            return [row_indices, self._draw_columns(context, block, row_indices, tf.gather(is_due, row_indices))]

        row_indices, drawn = map_with_context(
            draw_block,
            self._row_layers,
            rows.at(involved),
            self._condition,
            set_sizes=tf.gather(self._set_sizes, involved),
            is_seen=tf.gather(is_seen, involved),
            is_asked=tf.gather(is_drawn, involved),
            in_sequence=self._options.in_sequence,
        )
        values = tf.tensor_scatter_nd_update(values, row_indices[:, None], drawn)
        return _with_width(self._row_layers.layout.count, values, is_known | is_due, tf.where(is_due, _NO_TURN, turns))

    def _involved_rows(self, rows: Rows, is_drawn: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
        """The indices of the rows that this turn draws and of those that they see, in the order that they are read."""
        is_set_drawn = tf.math.segment_max(tf.cast(is_drawn, tf.int32), rows.owner) > 0
        indices = tf.where(tf.gather(is_set_drawn, rows.owner) & (is_drawn | is_seen))[:, 0]

        def in_row_order() -> tf.Tensor:
            return tf.gather(indices, arrangement.row_order(rows.at(indices), self._row_layers.order_column, 0))

        return tf.cond(self._options.in_sequence, lambda: indices, in_row_order)

    def _draw_columns(self, context: RowContext, block: Rows, row_indices: tf.Tensor, is_due: tf.Tensor) -> tf.Tensor:
        """The values of a block of rows, with the cells that are due drawn one column after another."""
        layout = self._row_layers.layout
        order = self._conditionals.order
        due_columns = tf.boolean_mask(order, tf.gather(tf.reduce_any(is_due, 0), order))
        is_drawable = layout.scales.drawable(self._options.with_gaps)
        seen_ends = layout.scales.seen_ends()
        set_ids = tf.gather(self._set_ids, row_indices)
        positions = tf.gather(self._positions, row_indices)

        def draw_column(step: tf.Tensor, values: tf.Tensor, is_known: tf.Tensor) -> tuple[tf.Tensor, ...]:
            column = due_columns[step]
            span = slice(column, column + 1)
            laws = self._conditionals.laws(context, layout.cells(Rows(values, is_known, block.owner)), span)
            uniforms = [
                arrangement.hashed_uniform(self._seed, set_ids, positions, column, stream)
                for stream in range(_UNIFORMS_A_CELL)
            ]
            allowed = self._allowed_levels(is_drawable, context, span)
            ends = tf.where(self._options.in_range, seen_ends[:, span], self._conditionals.plausible_ends(laws, span))
            level, scaled = laws.sample(tf.stack(uniforms, -1)[None], allowed, ends)
            drawn = layout.scales.values(level, scaled, span)  # [1, rows]
            is_new = is_due & (tf.range(layout.count) == column)
            values = tf.where(is_new, drawn[0, :, None], values)
            return step + 1, *_with_width(layout.count, values, is_known | is_new)

        _, values, _ = tf.while_loop(
            lambda step, values, is_known: step < tf.size(due_columns),
            draw_column,
            (0, *_with_width(layout.count, block.values, block.is_known)),
            parallel_iterations=1,
        )
        return values

    def _allowed_levels(self, is_drawable: tf.Tensor, context: RowContext, span: slice) -> list[tf.Tensor]:
        """A category whose text is hidden comes only in a set that has it, which can say what it is called."""
        layout = self._row_layers.layout
        drawable = layout.groups.split_levels(is_drawable, span)
        if not layout.scales.is_hidden.any():
            return drawable
        hidden = layout.groups.split_levels(tf.constant(layout.scales.is_hidden), span)
        counts = layout.groups.within(context.level_counts, span)
        return [
            is_allowed & (~is_hidden | (count > 0))
            for is_allowed, is_hidden, count in zip(drawable, hidden, counts, strict=True)
        ]


def _with_width(columns: int, *tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Gives tensors the static shape [None, columns], which a loop's variables must keep."""
    return tuple(tf.reshape(tensor, [-1, columns]) for tensor in tensors)
