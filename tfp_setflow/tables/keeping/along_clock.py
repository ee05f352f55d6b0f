"""What the rest of its set allows a row: rules that go from row to row, along the model's clock.

A column with such a rule has a *course*. It rises or falls from each row to the next by at least a step, which may be
0, or by exactly one. Once that step is taken out of each row, the column never falls, or is constant. So the greatest
of the earlier rows is a floor, and the least of the later ones a ceiling, which leave room for the rows between.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import DAY_SECONDS
from tfp_setflow.columns.segments import INF, NAN, Rows, fill_nan, to_float64
from tfp_setflow.rules.sequences import MONTHS_IN, SECONDS_IN, Counter, Monotone, Steps, Unique
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.keeping.equations import as_written
from tfp_setflow.tables.keeping.slots import Role, Slots

_MONTH_STARTS = np.arange("1600-01", "2500-01", dtype="datetime64[M]").astype("datetime64[s]").astype(float)
_SHORTEST_MONTH = 28 * DAY_SECONDS
_STEP_ERROR = 0.01  # of an exact step, since twelfths of a year are written with a few decimals


class Spacing(NamedTuple):
    """How a column moves from each row to the next."""

    direction: int = 1
    step: float = 0.0  # in the column's values, or in months
    is_exact: bool = False
    in_months: bool = False
    start: float | None = None  # of a counter

    @property
    def least_step(self) -> float:
        """In the column's values."""
        return self.step * (_SHORTEST_MONTH if self.in_months else 1)

    def counted(self, values: tf.Tensor) -> tf.Tensor:
        """The values in the units of the step."""
        if not self.in_months:
            return values
        months = tf.searchsorted(_MONTH_STARTS, fill_nan(values), "right") - 1
        return to_float64(months) + 0 * values

    def uncounted(self, counts: tf.Tensor, known: tf.Tensor, owner: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The least and the greatest value [rows] that have a count, and the one among them that a cell is to have.

        In a month, that is the latest day which a `known` value of the set has in its own.
        """
        if not self.in_months:
            return counts - _STEP_ERROR * self.step, counts + _STEP_ERROR * self.step, counts
        start = _start_of_month(counts)
        end = _start_of_month(counts + 1) - 1
        offsets = known - _start_of_month(self.counted(known))
        offset = tf.gather(tf.math.segment_max(fill_nan(offsets), owner), owner)
        return start, end, tf.minimum(start + offset, end + 1 - DAY_SECONDS + offset % DAY_SECONDS)


class Course(NamedTuple):
    spacing: Spacing
    column: int  # These three are slots.
    floor: int
    ceiling: int


class Reach(NamedTuple):
    """Which rows of its set bound a row, of those that are known. The rows are in the order of their clock."""

    to_earlier: bool | tf.Tensor
    to_later: bool | tf.Tensor  # If not, the rows are a set's first ones, in sequence.
    set_sizes: tf.Tensor  # [rows]
    has_clock: bool | tf.Tensor = True  # A baseline's rows are in no order.
    keeps_to_range: bool | tf.Tensor = False  # [rows]: whether a new set is to end within the fitted range


def courses_of(slots: Slots) -> dict[str, Spacing]:
    """By the names of the columns that have one."""
    rulebook = slots.rulebook
    if rulebook.clock is None:
        return {}
    spacings = {rulebook.clock: Spacing()}
    for monotone in rulebook.of_kind(Monotone):
        if rulebook.spelled(monotone.along) == rulebook.clock:
            spacings[rulebook.spelled(monotone.name)] = Spacing(-1 if monotone.never_rises else 1)
    for rule in (*rulebook.of_kind(Unique), *rulebook.of_kind(Steps), *rulebook.of_kind(Counter)):
        name = rulebook.spelled(rule.name)
        if name not in spacings:
            continue
        direction = spacings[name].direction
        if isinstance(rule, Unique):
            spacings[name] = Spacing(direction, slots.finest_step(slots.index(name)))
        elif isinstance(rule, Steps):
            step = rule.step * (SECONDS_IN | MONTHS_IN).get(rule.unit, 1)
            spacings[name] = Spacing(direction, step, is_exact=True, in_months=rule.unit in MONTHS_IN)
        elif isinstance(rule, Counter):
            spacings[name] = Spacing(direction, 1, is_exact=True, start=rule.start)
    return spacings


class Courses:
    """Those of a model of rows. It adds slots for their floors and ceilings, and for the number of rows `to_come`."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.all: list[Course] = []  # The clock's is the first.
        for name, spacing in ({} if slots.is_own else courses_of(slots)).items():
            slot = slots.index(name)
            if slots.is_column(slot):
                bounds = [slots.add(slots.described[slot], role) for role in (Role.FLOOR, Role.CEILING)]
                self.all.append(Course(spacing, slot, *bounds))
        self.to_come = slots.add(slots.columns[0], Role.TO_COME) if self.all else -1

    def bounds(self, rows: Rows, reach: Reach) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of those slots [rows, slots], and what each course fixes [rows, courses]. NaN says nothing.

        The rows have NaN in all cells that are gaps or not known.
        """
        if not self.all:
            return rows.values[:, :0], rows.values[:, :0]
        position = to_float64(arrangement.positions(rows.owner))
        to_come = to_float64(reach.set_sizes) - 1 - position
        reaches = tf.convert_to_tensor(reach.to_earlier) & reach.has_clock
        in_sequence = reaches & ~tf.convert_to_tensor(reach.to_later)
        bounds = []
        fixed = []
        for course, earlier, later in zip(self.all, *self._from_other_rows(rows, position, reach), strict=True):
            spacing = course.spacing
            earlier = tf.where(reaches, earlier, NAN)
            later = tf.where(reaches & reach.to_later, later, NAN)
            floor, ceiling = (earlier, later) if spacing.direction > 0 else (-later, -earlier)
            exact = NAN * floor
            if spacing.is_exact:
                count = spacing.direction * tf.where(tf.math.is_nan(earlier), later, earlier)
                if spacing.start is not None:
                    from_start = spacing.start + (position if spacing.direction > 0 else to_come)
                    has_place = in_sequence if course == self.all[0] else reaches
                    count = tf.where(tf.math.is_nan(count) & has_place, from_start, count)
                count = tf.where(tf.abs(earlier - later) > spacing.step / 2, NAN, count)  # The set breaks the rule.
                floor, ceiling, exact = spacing.uncounted(count, rows.values[:, course.column], rows.owner)
            if spacing.step and spacing.direction > 0:
                last = self._last_in_range(course, to_come)
                is_free = tf.math.is_nan(exact) & tf.math.is_nan(ceiling) & reach.keeps_to_range
                ceiling = tf.where(is_free, tf.where(floor > last, NAN, last), ceiling)
            bounds += [floor, ceiling]
            fixed.append(self.as_written(course, exact))
        has_time = ~tf.math.is_nan(rows.values[:, self.all[0].column])
        bounds.append(tf.where(in_sequence | (reaches & has_time), to_come, NAN))
        return tf.stack(bounds, 1), tf.stack(fixed, 1)

    def as_written(self, course: Course, values: tf.Tensor) -> tf.Tensor:
        column = self._slots.described[course.column]
        if column.kind != "number":
            return tf.round(values)
        return as_written(values, self._slots.rulebook.precision(column.name).last_digit)

    def on_grid(self, counts: tf.Tensor) -> tf.Tensor:
        """The nearest that the clock can have."""
        clock = self.all[0]
        column = self._slots.described[clock.column]
        if clock.spacing.in_months:
            return tf.round(counts)
        origin = column.grid.least if column.grid else min(column.values, default=0.0)
        step = column.grid.step if column.grid else clock.spacing.step
        return origin + step * tf.round((counts - origin) / step)

    def _from_other_rows(self, rows: Rows, position: tf.Tensor, reach: Reach) -> list[list[tf.Tensor]]:
        """For each course, the least count that the earlier rows leave, and the greatest that the later ones do.

        Those of a falling column have the other sign.
        """
        clock, *others = self.all
        times = rows.values[:, clock.column]
        in_sequence = ~tf.convert_to_tensor(reach.to_later)
        ticks = position
        if clock.spacing.is_exact:  # Some rows of a set may be left out.
            counts = clock.spacing.counted(times)
            first = tf.gather(counts, tf.searchsorted(rows.owner, rows.owner))
            ticks = tf.where(in_sequence, position, tf.round((counts - first) / clock.spacing.step))

        # Out of sequence the clock says where a row stands. A new row comes last if another column moves with each row.
        has_time = ~tf.math.is_nan(times)
        follows_last = any(course.spacing.step for course in others) and not clock.spacing.is_exact
        is_new = ~tf.reduce_any(rows.is_known, 1) & follows_last
        has_place = tf.stack([in_sequence | is_new, *[in_sequence | has_time] * len(others)])

        directions = np.array([[course.spacing.direction] for course in self.all], float)
        steps = np.array([[course.spacing.step] for course in self.all], float)
        trends = tf.where(steps > 0, steps * ticks, 0)
        counts = tf.stack([course.spacing.counted(rows.values[:, course.column]) for course in self.all])
        levelled = tf.where(has_time, directions * counts - trends, NAN)

        # Rows at one time may come in any order, unless the column moves with every row.
        ties = arrangement.number_ties(tf.where(has_time, times, INF), rows.owner)
        each_row = tf.range(tf.size(ties))
        groups = tf.stack([each_row, *(each_row if course.spacing.step else ties for course in others)])
        earlier = greatest_before(levelled, groups, rows.owner)
        later = -greatest_before(-levelled[:, ::-1], -groups[:, ::-1], -rows.owner[::-1])[:, ::-1]
        return [tf.unstack(tf.where(has_place, each + trends, NAN), len(self.all)) for each in (earlier, later)]

    def _last_in_range(self, course: Course, to_come: tf.Tensor) -> tf.Tensor:
        """The greatest value that leaves room for the rows to come among those that were fitted."""
        column = self._slots.described[course.column]
        if column.values:
            index = tf.maximum(len(column.values) - 1 - tf.cast(to_come, tf.int32), 0)
            return tf.gather(np.array(column.values, float), index)
        least, greatest = column.seen or (NAN, NAN)
        step = max(course.spacing.least_step, column.grid.step if column.grid else 0)
        return tf.maximum(greatest - step * (to_come - _STEP_ERROR), least)


def greatest_before(values: tf.Tensor, groups: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """[count, rows]: the greatest of the values in the earlier groups of each row's set, or NaN if there is none.

    The `groups` [count, rows] and the `owner` [rows] are rising numbers.
    """
    position = arrangement.positions(owner)

    def reach_twice_as_far(distance: tf.Tensor, greatest: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        farther = tf.where(position >= distance, tf.roll(greatest, distance, 1), -INF)
        return 2 * distance, tf.ensure_shape(tf.maximum(greatest, farther), greatest.shape)

    start = (1, fill_nan(values, -INF))
    _, greatest = tf.while_loop(lambda distance, _: distance <= tf.reduce_max(position), reach_twice_as_far, start)
    first_of_group = tf.searchsorted(groups, groups)
    before = tf.gather(greatest, tf.maximum(first_of_group - 1, 0), batch_dims=1)
    return tf.where((tf.gather(position, first_of_group) > 0) & (before > -INF), before, NAN)


def repeats(values: tf.Tensor, is_settled: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """[rows]: whether a value repeats another in its set, which is a settled one or else that of an earlier row."""
    keys: Sequence[tf.Tensor] = [tf.cast(~is_settled, tf.int32), fill_nan(values, INF), owner]
    order = arrangement.sorted_by(keys, tf.range(tf.size(owner)))
    ordered = tf.gather(values, order)
    is_repeated = (ordered == tf.roll(ordered, 1, 0)) & (arrangement.positions(owner) > 0)
    return tf.gather(is_repeated, tf.math.invert_permutation(order)) & ~is_settled


def _start_of_month(months: tf.Tensor) -> tf.Tensor:
    index = tf.clip_by_value(fill_nan(tf.round(months)), 0, len(_MONTH_STARTS) - 1)
    return tf.gather(_MONTH_STARTS, tf.cast(index, tf.int32)) + 0 * months
