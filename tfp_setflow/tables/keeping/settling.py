"""Makes the values that fill gaps agree with each other.

Each gap's law is cut by the cells that are known, but the means of two such laws may still break a rule between them.
So the columns are settled one after another, and each value moves to the nearest that the settled cells allow. A cell
that a formula or a lookup determines is always settled before the next free one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN, Rows, fill_nan, to_float64
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.keeping.allowed import Allowed, is_within
from tfp_setflow.tables.keeping.along_clock import Course, Reach, repeats
from tfp_setflow.tables.keeping.consecutive import Standing, consecutive
from tfp_setflow.tables.keeping.keeper import Keeper
from tfp_setflow.tables.keeping.slots import Told
from tfp_setflow.tables.layout import ColumnLayout
from tfp_setflow.tracing import traced
from tfp_setflow.training.graph_options import quick_to_start

_MOST_ROUNDS = 10_000


class Settler:
    """Of one model, whose columns it takes and gives in the table's order.

    Attributes:
        clock: The column along which rules go from row to row, if there is one.
        exact_clock: The same, if it goes by exact steps.
    """

    def __init__(self, keeper: Keeper, layout: ColumnLayout, specs: tuple[Rows, tf.TensorSpec]) -> None:
        """`specs` are those of the rows and of the outer values."""
        self._keeper = keeper
        self._layout = layout
        courses = keeper.courses.all
        self.clock = int(layout.table_indices[courses[0].column]) if courses else None
        self.exact_clock = self.clock if courses and courses[0].spacing.is_exact else None
        signature = [*specs, tf.TensorSpec([None], tf.int32)]
        self._allowed = quick_to_start(traced(self._allowed_in, *signature))
        self._with_determined = quick_to_start(traced(self._determine, *specs))

    def is_ruled(self, column: int) -> bool:
        return self._layout.sorted_indices[column] in self._keeper.ruled

    def are_kept(self, rows: Rows, outer: tf.Tensor) -> tf.Tensor:
        """[rows]: whether each cell is allowed beside all the others, which are known."""
        allowed, told = self._allowed(rows, outer, tf.range(tf.size(rows.owner)))
        return tf.reduce_all(allowed.admits(told.values[: self._layout.count]), 0)

    def settled_table(
        self, rows: Rows, outer: tf.Tensor, order: Sequence[int], rankings: Mapping[int, tf.Tensor]
    ) -> tf.Tensor:
        """The values of rows whose unknown cells hold proposals. The columns are settled in that order.

        A column of categories may have a ranking [rows, categories] of how well each would do.
        """
        for column in filter(self.is_ruled, order):

            def with_column(rows: Rows = rows, column: int = column) -> Rows:
                rows = self._with_determined(rows, outer)
                asked = tf.cast(tf.where(~rows.is_known[:, column])[:, 0], tf.int32)
                values = tf.gather(rows.values[:, column], asked)
                described = self._keeper.slots.columns[self._layout.sorted_indices[column]]
                if not described.categories:
                    return with_cells(rows, column, asked, self.settled_numbers(rows, outer, column, asked, values))
                if column in rankings:
                    ranking = tf.gather(rankings[column], asked)
                else:
                    proposed = tf.cast(fill_nan(values, -1), tf.int32)
                    ranking = tf.one_hot(proposed, len(described.categories), dtype=tf.float64)
                chosen = self._settled_categories(rows, outer, column, asked, values, ranking)
                return with_cells(rows, column, asked, chosen)

            rows = tf.cond(tf.reduce_all(rows.is_known[:, column]), lambda rows=rows: rows, with_column)
        return rows.values

    def settled_numbers(
        self, rows: Rows, outer: tf.Tensor, column: int, asked: tf.Tensor, values: tf.Tensor
    ) -> tf.Tensor:
        """The `values` [asked] that are proposed for a column's unknown cells in those rows, as the rules allow them.

        A clock's value may be infinite, to ask for the set's next one.
        """
        keeper = self._keeper
        slot = int(self._layout.sorted_indices[column])
        course = next((course for course in keeper.courses.all if course.column == slot), None)
        is_clock = column == self.clock
        if course and course.spacing.is_exact and course.spacing.start is None and not is_clock:
            rows = self._with_anchors(rows, course, column, asked, values)
        allowed, told = self._allowed(rows, outer, asked)
        has_room = allowed.low[slot] <= allowed.high[slot]
        is_moved = has_room & (values < INF) & ~keeper.are_gaps(values, slot)
        values = tf.where(is_moved, tf.clip_by_value(values, allowed.low[slot], allowed.high[slot]), values)
        values = tf.where(tf.gather(rows.is_known[:, column], asked), tf.gather(rows.values[:, column], asked), values)
        finished, _ = keeper.finished(values, slot, allowed, told, only_stored=not is_clock)
        values = tf.where(values == INF, INF, finished)
        if course is None or (course.spacing.is_exact and not is_clock):
            return values
        if is_clock:
            return self._settled_clock(rows, column, asked, values)

        allowed, _ = self._allowed(with_cells(rows, column, asked, values), outer, asked)
        if course.spacing.direction > 0:
            return tf.where(has_room & (values < allowed.low[slot]), allowed.low[slot], values)
        return tf.where(has_room & (values > allowed.high[slot]), allowed.high[slot], values)

    def _settled_categories(
        self, rows: Rows, outer: tf.Tensor, column: int, asked: tf.Tensor, values: tf.Tensor, ranking: tf.Tensor
    ) -> tf.Tensor:
        """In a unique column, the rows of a set that have the fewest choices choose first, and then the earliest."""
        slot = int(self._layout.sorted_indices[column])
        categories = tf.range(len(self._keeper.slots.columns[slot].categories), dtype=tf.float64)

        def choose(values: tf.Tensor, is_open: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            allowed, _ = self._allowed(with_cells(rows, column, asked, tf.where(is_open, NAN, values)), outer, asked)
            is_allowed = is_within(categories, allowed.low[slot, :, None], allowed.high[slot, :, None])
            is_allowed &= allowed.levels.get(slot, True)
            has_choice = is_open & tf.reduce_any(is_allowed, 1)
            best = to_float64(tf.argmax(tf.where(is_allowed, ranking, -INF), 1))
            chosen = tf.where(allowed.may_be_value[slot], tf.where(has_choice, best, values), NAN)
            is_open = tf.zeros_like(has_choice)
            if slot in self._keeper.unique:
                choices = tf.where(has_choice, tf.reduce_sum(to_float64(is_allowed), 1), INF)
                owner = tf.gather(rows.owner, asked)
                fewest = tf.math.unsorted_segment_min(choices, owner, rows.owner[-1] + 1)
                is_due = has_choice & (choices == tf.gather(fewest, owner))
                is_repeated = _repeat(rows, column, asked, tf.where(has_choice & ~is_due, NAN, chosen), is_due)
                is_open = has_choice & (~is_due | is_repeated)
            return tf.ensure_shape(chosen, values.shape), tf.ensure_shape(is_open, values.shape)

        start = (values, tf.ones_like(values, tf.bool))
        return tf.while_loop(lambda _, is_open: tf.reduce_any(is_open), choose, start)[0]

    def _settled_clock(self, rows: Rows, column: int, asked: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        courses = self._keeper.courses
        clock = courses.all[0]
        sorted_rows = self._layout.with_sorted_columns(rows)
        known = tf.transpose(tf.where(sorted_rows.is_known, sorted_rows.values, NAN))
        known = self._keeper.slots.without_codes(known)
        times = tf.tensor_scatter_nd_update(known[clock.column], asked[:, None], values)
        is_open = ~tf.math.is_nan(times) & ~rows.is_known[:, column]
        standing = Standing.of(times, is_open, known, courses.all, rows.owner)
        if clock.spacing.is_exact:
            return tf.gather(consecutive(courses, standing, is_open, rows.owner), asked)

        values = tf.gather(standing.times, asked)
        if clock.column not in self._keeper.unique:
            return values
        described = self._keeper.slots.columns[clock.column]
        step = described.grid.step if described.grid else clock.spacing.step

        def move_repeats(values: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            is_repeated = _repeat(rows, column, asked, values, tf.ones_like(values, tf.bool))
            moved = tf.where(is_repeated, courses.as_written(clock, values + step), values)
            return tf.ensure_shape(moved, values.shape), tf.reduce_any(is_repeated)

        start = (courses.as_written(clock, values), tf.constant(True))
        return tf.while_loop(lambda _, goes_on: goes_on, move_repeats, start, maximum_iterations=_MOST_ROUNDS)[0]

    def _with_anchors(self, rows: Rows, course: Course, column: int, asked: tf.Tensor, values: tf.Tensor) -> Rows:
        """In a set that knows none of a column's exact steps, the first row's proposal stands, and fixes the rest."""
        has_value = tf.cast(rows.is_known[:, column] & ~tf.math.is_nan(rows.values[:, column]), tf.int32)
        lacks_any = tf.gather(tf.math.segment_max(has_value, rows.owner) == 0, rows.owner)
        is_anchor = tf.gather(lacks_any & (arrangement.positions(rows.owner) == 0), asked)
        return with_cells(rows, column, asked[is_anchor], self._keeper.courses.as_written(course, values)[is_anchor])

    def _determine(self, rows: Rows, outer: tf.Tensor) -> Rows:
        """Settles each unknown cell that the known ones determine, and then those that follow from it."""
        layout = self._layout
        in_course = np.isin(np.arange(layout.count), [course.column for course in self._keeper.courses.all])[:, None]

        def settle_some(rows: Rows, _: tf.Tensor) -> tuple[Rows, tf.Tensor]:
            asked = tf.cast(tf.where(~tf.reduce_all(rows.is_known, 1)), tf.int32)
            open_rows = layout.with_sorted_columns(rows.at(asked[:, 0]))
            allowed, told = self._allowed(rows, outer, asked[:, 0])
            proposed = tf.transpose(open_rows.values)
            is_fixed = ~tf.math.is_nan(allowed.fixed)
            is_narrowed = self._keeper.is_in_formula(told) & (allowed.low <= allowed.high) & ~in_course
            is_number = ~tf.math.is_nan(self._keeper.slots.without_codes(proposed))
            is_due = (is_fixed | is_narrowed) & is_number & allowed.may_be_value & ~tf.transpose(open_rows.is_known)
            is_inside = is_within(proposed, allowed.low, allowed.high)
            values = tf.where(is_fixed, allowed.fixed, tf.where(is_inside, proposed, (allowed.low + allowed.high) / 2))
            values = layout.to_table(tf.transpose(tf.where(is_due, values, proposed)))
            is_known = layout.to_table(tf.transpose(is_due) | open_rows.is_known)
            values = tf.ensure_shape(tf.tensor_scatter_nd_update(rows.values, asked, values), rows.values.shape)
            is_known = tf.ensure_shape(tf.tensor_scatter_nd_update(rows.is_known, asked, is_known), rows.values.shape)
            return Rows(values, is_known, rows.owner), tf.reduce_any(is_due)

        return tf.while_loop(lambda _, goes_on: goes_on, settle_some, (rows, tf.constant(True)))[0]

    def _allowed_in(self, rows: Rows, outer: tf.Tensor, asked: tf.Tensor) -> tuple[Allowed, Told]:
        """The cells of the rows that are `asked`, by their sorted columns."""
        keeper = self._keeper
        rows = self._layout.with_sorted_columns(rows)
        order = tf.range(tf.size(rows.owner))
        if keeper.courses.all:
            order = arrangement.row_order(rows, tf.constant(keeper.courses.all[0].column), 0)
        reach = Reach(True, True, arrangement.set_sizes(rows.owner))
        surroundings = keeper.surroundings(rows.at(order), outer, reach)
        surroundings = surroundings.at(tf.gather(tf.math.invert_permutation(order), asked))
        told = keeper.told(rows.at(asked), surroundings)
        return keeper.allowed(told, always_rounds=False), told


def with_cells(rows: Rows, column: int, indices: tf.Tensor, values: tf.Tensor) -> Rows:
    """With these values known in one column of some rows."""
    cells = tf.stack([tf.cast(indices, tf.int32), tf.fill(tf.shape(indices), column)], 1)
    is_known = tf.tensor_scatter_nd_update(rows.is_known, cells, tf.ones_like(values, tf.bool))
    return Rows(tf.tensor_scatter_nd_update(rows.values, cells, values), is_known, rows.owner)


def _repeat(rows: Rows, column: int, asked: tf.Tensor, values: tf.Tensor, is_open: tf.Tensor) -> tf.Tensor:
    """`repeats`, of the values of the rows that are asked about. Those that are not open are settled."""
    known = tf.where(rows.is_known[:, column], rows.values[:, column], NAN)
    cells = tf.tensor_scatter_nd_update(known, asked[:, None], values)
    is_settled = tf.tensor_scatter_nd_update(tf.ones_like(cells, tf.bool), asked[:, None], ~is_open)
    return tf.gather(repeats(cells, is_settled, rows.owner), asked) & (values < INF)
