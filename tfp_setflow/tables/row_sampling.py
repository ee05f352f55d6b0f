"""Draws the cells of rows, each from its conditional given all that is known or has been drawn before it.

The sets of a batch are drawn side by side, in *turns*. In one turn each set draws its next row, or in a large set its
next group of rows, a column at a time. The noise of a cell is a hash of the seed, its set's id, its row and its column,
so no draw depends on the other sets of a batch. `RowModel` traces `draw`.

Each law is cut to what the table's rules allow. A row's first cells may still leave no value for a later one, and then
the row is drawn again.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.segments import NAN, Rows
from tfp_setflow.distributions.column_laws import ColumnLaws
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.conditionals import ColumnConditionals
from tfp_setflow.tables.context import RowContext, map_with_context
from tfp_setflow.tables.keeping.along_clock import Reach, repeats
from tfp_setflow.tables.keeping.cuts import CutLaws
from tfp_setflow.tables.keeping.keeper import Keeper, Surroundings
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.network import RowLayers

_NO_TURN = 2**30  # of a cell that is not to be drawn, or has been
_UNIFORMS_A_CELL = 3  # for its level, its component, and its value within that
_MOST_ATTEMPTS = 16  # at one row
_ATTEMPTS_IN_RANGE = 4  # of those, in which a new set is to end within the fitted range
_LAST_RESORT = -1e3  # is added to a logit
# What can be wrong with a drawn row. A computed number past its column's bounds breaks no rule.
_OUT_OF_BOUNDS = 1
_BROKEN = 2


class DrawOptions(NamedTuple):
    """The options of a draw."""

    in_sequence: bool | tf.Tensor = False  # whether a row sees just the rows before it, as those of a new set do
    with_gaps: bool | tf.Tensor = True  # whether a cell may come out as a gap
    in_range: bool | tf.Tensor = False  # whether numbers stay within the range of the fitted ones, and not just near it


class Drawn(NamedTuple):
    values: tf.Tensor  # [rows, columns]
    is_stuck: tf.Tensor  # [rows]: whether no attempt at a row kept the rules


class _Progress(NamedTuple):
    """Of a draw, between two turns."""

    values: tf.Tensor  # These three are [rows, columns].
    is_known: tf.Tensor
    turns: tf.Tensor
    attempts: tf.Tensor  # [rows]: how many have failed
    is_stuck: tf.Tensor


def draw(
    layers: RowLayers,
    keeper: Keeper | None,
    rows: Rows,
    condition: Condition,
    is_wanted: tf.Tensor,
    options: DrawOptions,
    set_ids: tf.Tensor,
    seed: tf.Tensor,
) -> Drawn:
    """The rows' values, with the wanted cells drawn jointly. Columns are in the table's order."""
    layout = layers.layout
    rows = layout.with_sorted_columns(rows)
    is_wanted = layout.to_sorted(is_wanted)
    conditionals = ColumnConditionals.with_last(layers, tf.reduce_any(is_wanted, 0), options.in_sequence)
    sampler = _Sampler(layers, keeper, conditionals, options, rows.owner, condition, set_ids, seed)
    turns = _turns(layers, rows.owner, is_wanted, options.in_sequence, bool(keeper and keeper.needs_single_rows))
    values, is_known, turns = _with_width(layout.count, rows.values, rows.is_known & ~is_wanted, turns)
    (done,) = tf.while_loop(
        lambda progress: tf.reduce_min(progress.turns) < _NO_TURN,
        lambda progress: [sampler.take_turn(progress)],
        [_Progress(values, is_known, turns, attempts=tf.zeros_like(rows.owner), is_stuck=rows.owner < 0)],
        parallel_iterations=1,
    )
    return Drawn(layout.to_table(done.values), done.is_stuck)


def _turns(
    layers: RowLayers, owner: tf.Tensor, is_wanted: tf.Tensor, in_sequence: tf.Tensor, takes_single_rows: bool
) -> tf.Tensor:
    """[rows, columns]: the turn in which each cell is drawn."""
    position = arrangement.positions(owner, tf.reduce_any(is_wanted, 1))
    row_turn = position if takes_single_rows else arrangement.count_seen_in_sequence(position, layers.order_column)
    # Out of sequence the order column takes a turn of its own, since it decides who the row's neighbours are.
    is_early = layers.is_order_column() & ~in_sequence
    return tf.where(is_wanted, 2 * row_turn[:, None] + tf.cast(~is_early, tf.int32), _NO_TURN)


class _Sampler:
    """Holds what stays the same through the turns of one draw."""

    def __init__(
        self,
        layers: RowLayers,
        keeper: Keeper | None,
        conditionals: ColumnConditionals,
        options: DrawOptions,
        owner: tf.Tensor,
        condition: Condition,
        set_ids: tf.Tensor,
        seed: tf.Tensor,
    ) -> None:
        self._row_layers = layers
        self._keeper = keeper
        self._conditionals = conditionals
        self._options = options
        self._condition = condition
        self._seed = seed
        # These have an entry for each row.
        self._owner = owner
        self._set_ids = tf.gather(set_ids, owner)
        self._set_sizes = arrangement.set_sizes(owner)
        self._positions = arrangement.positions(owner)

    def take_turn(self, progress: _Progress) -> _Progress:
        """Draws the cells whose turn is next."""
        values, is_known, turns, attempts, is_stuck = progress
        rows = Rows(values, is_known, self._owner)
        is_due = turns == tf.reduce_min(turns)
        is_drawn = tf.reduce_any(is_due, 1)
        is_seen = tf.reduce_any(is_known, 1)
        involved = self._involved_rows(rows, is_drawn, is_seen)
        surroundings = self._surroundings(rows.at(involved), involved, attempts)

        def draw_block(context: RowContext, block: Rows, indices: tf.Tensor) -> list[tf.Tensor]:
            row_indices = tf.gather(involved, indices)
            noise = self._noise(row_indices, tf.gather(attempts, row_indices))
            around = surroundings.at(indices) if surroundings else None
            return [row_indices, *self._draw_columns(context, block, tf.gather(is_due, row_indices), noise, around)]

        row_indices, drawn, faults = map_with_context(
            draw_block,
            self._row_layers,
            rows.at(involved),
            self._condition.features,
            set_sizes=tf.gather(self._set_sizes, involved),
            is_seen=tf.gather(is_seen, involved),
            is_asked=tf.gather(is_drawn, involved),
            in_sequence=self._options.in_sequence,
        )
        values = tf.tensor_scatter_nd_update(values, row_indices[:, None], drawn)
        if self._keeper:
            faults = tf.tensor_scatter_nd_update(tf.zeros_like(attempts), row_indices[:, None], faults)
            for column in self._keeper.unique:
                cells = tf.where(is_known[:, column] | is_due[:, column], values[:, column], NAN)
                faults = tf.where(repeats(cells, ~is_due[:, column], self._owner), _BROKEN, faults)
            is_lost = tf.gather(tf.math.segment_max(tf.cast(is_stuck, tf.int32), self._owner) > 0, self._owner)
            tries_again = (faults > 0) & (attempts < _MOST_ATTEMPTS - 1) & ~(is_lost & self._options.in_sequence)
            is_due &= ~tries_again[:, None]
            attempts = tf.reshape(attempts + tf.cast(tries_again, tf.int32), [-1])
            is_stuck = tf.reshape(is_stuck | ((faults == _BROKEN) & ~tries_again), [-1])
        turns = tf.where(is_due, _NO_TURN, turns)
        values, is_known, turns = _with_width(self._row_layers.layout.count, values, is_known | is_due, turns)
        return _Progress(values, is_known, turns, attempts, is_stuck)

    def _involved_rows(self, rows: Rows, is_drawn: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
        """The indices of the rows that this turn draws and of those that they see, in the order that they are read."""
        is_set_drawn = tf.math.segment_max(tf.cast(is_drawn, tf.int32), rows.owner) > 0
        indices = tf.where(tf.gather(is_set_drawn, rows.owner) & (is_drawn | is_seen))[:, 0]

        def in_row_order() -> tf.Tensor:
            return tf.gather(indices, arrangement.row_order(rows.at(indices), self._row_layers.order_column, 0))

        return tf.cond(self._options.in_sequence, lambda: indices, in_row_order)

    def _surroundings(self, rows: Rows, indices: tf.Tensor, attempts: tf.Tensor) -> Surroundings | None:
        if not self._keeper:
            return None
        keeps_to_range = self._options.in_range & (tf.gather(attempts, indices) < _ATTEMPTS_IN_RANGE)
        in_sequence = self._options.in_sequence
        sizes = tf.where(in_sequence, tf.gather(self._set_sizes, indices), arrangement.set_sizes(rows.owner))
        reach = Reach(True, ~in_sequence, sizes, keeps_to_range=keeps_to_range)
        return self._keeper.surroundings(rows, self._condition.outer, reach)

    def _noise(self, row_indices: tf.Tensor, attempts: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        """It gives the uniform numbers [1, rows, count] of a column's cells."""
        set_ids = tf.gather(self._set_ids, row_indices)
        positions = tf.gather(self._positions, row_indices)

        def of_column(column: tf.Tensor) -> tf.Tensor:
            streams = [_UNIFORMS_A_CELL * attempts + stream for stream in range(_UNIFORMS_A_CELL)]
            uniforms = [arrangement.hashed_uniform(self._seed, set_ids, positions, column, each) for each in streams]
            return tf.stack(uniforms, -1)[None]

        return of_column

    def _draw_columns(
        self,
        context: RowContext,
        block: Rows,
        is_due: tf.Tensor,
        noise: Callable[[tf.Tensor], tf.Tensor],
        surroundings: Surroundings | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of a block of rows, with the cells that are due drawn one column after another; and its faults."""
        layout = self._row_layers.layout
        order = self._conditionals.order
        due_columns = tf.boolean_mask(order, tf.gather(tf.reduce_any(is_due, 0), order))

        def draw_column(
            step: tf.Tensor, faults: tf.Tensor, values: tf.Tensor, is_known: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            column = due_columns[step]
            rows = Rows(values, is_known, block.owner)
            drawn, fault = self._draw_cells(context, rows, column, noise(column), surroundings)
            is_new = is_due & (tf.range(layout.count) == column)
            values = tf.where(is_new, drawn[:, None], values)
            faults = tf.maximum(faults, tf.where(is_due[:, column], fault, 0))
            return step + 1, tf.reshape(faults, [-1]), *_with_width(layout.count, values, is_known | is_new)

        _, faults, values, _ = tf.while_loop(
            lambda step, *_: step < tf.size(due_columns),
            draw_column,
            (0, tf.zeros_like(block.owner), *_with_width(layout.count, block.values, block.is_known)),
            parallel_iterations=1,
        )
        return values, faults

    def _draw_cells(
        self, context: RowContext, rows: Rows, column: tf.Tensor, uniforms: tf.Tensor, surroundings: Surroundings | None
    ) -> tuple[tf.Tensor, tf.Tensor | int]:
        """One column's values [rows], and what is wrong with each."""
        layout = self._row_layers.layout
        scales = layout.scales
        span = slice(column, column + 1)
        laws = self._conditionals.laws(context, layout.cells(rows), span)
        plausible_ends = self._conditionals.plausible_ends(laws, span)
        ends = tf.where(self._options.in_range, scales.seen_ends()[:, span], plausible_ends)
        drawable = layout.groups.split_levels(scales.drawable(self._options.with_gaps), span)

        def sample(laws: ColumnLaws, ends: tf.Tensor) -> tf.Tensor:
            level, place = self._without_nameless(laws, context, span).sample(uniforms, drawable, ends)
            return scales.values(level, place, span)[0]

        keeper = self._keeper
        if not (keeper and surroundings):
            return sample(laws, ends), 0
        told = keeper.told(rows, surroundings)
        allowed = keeper.allowed(told)
        cut = CutLaws.of(laws, allowed, layout, span)
        drawn = sample(cut.laws, cut.ends_within(ends))
        drawn, is_kept = keeper.finished(drawn, column, allowed, told, only_stored=self._options.in_range)
        is_outside = cut.is_fixed[0] & keeper.is_out_of_bounds(drawn, column)
        return drawn, tf.where(is_kept, tf.where(is_outside, _OUT_OF_BOUNDS, 0), _BROKEN)

    def _without_nameless(self, laws: ColumnLaws, context: RowContext, span: slice) -> ColumnLaws:
        """A category whose text is hidden comes only in a set that has it, which can say what it is called.

        It is also drawn where the rules leave no other.
        """
        layout = self._row_layers.layout
        if not layout.scales.is_hidden.any():
            return laws
        hidden = layout.groups.split_levels(tf.constant(layout.scales.is_hidden), span)
        counts = layout.groups.within(context.level_counts, span)
        log_levels = [
            logits + tf.where(is_hidden & (count <= 0), _LAST_RESORT, 0.0)
            for logits, is_hidden, count in zip(laws.log_levels, hidden, counts, strict=True)
        ]
        return laws._replace(log_levels=log_levels)


def _with_width(columns: int, *tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Gives tensors the static shape [None, columns], which a loop's variables must keep."""
    return tuple(tf.reshape(tensor, [-1, columns]) for tensor in tensors)
