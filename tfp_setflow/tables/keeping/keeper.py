"""Joins what all rules allow in the cells of one of a table's two models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import INF, NAN, Rows, fill_nan
from tfp_setflow.rules.sequences import Unique
from tfp_setflow.tables.keeping.allowed import Allowed, Windows, is_within
from tfp_setflow.tables.keeping.along_clock import Courses, Reach
from tfp_setflow.tables.keeping.equations import Equations
from tfp_setflow.tables.keeping.inequalities import Inequalities
from tfp_setflow.tables.keeping.keys import Key
from tfp_setflow.tables.keeping.rulebook import Rulebook
from tfp_setflow.tables.keeping.slots import UNKNOWN, Slots, Told


class Surroundings(NamedTuple):
    """What rows are `Told` beside their own cells. Each tensor has an entry for each row."""

    values: tf.Tensor  # [rows, slots after the model's columns]
    fixed: tf.Tensor  # [rows, courses]
    taken: list[tf.Tensor]

    def at(self, rows: tf.Tensor) -> "Surroundings":
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), self)


class Keeper:
    """Of the model of some `columns`, in the order that it holds them. `Slots` describes the arguments.

    Attributes:
        ruled: The indices of the columns that some rule is about.
        unique: Those of the columns in which a set has no value twice, unless their course sees to that.
    """

    def __init__(self, rulebook: Rulebook, columns: Sequence[Column], outer: Sequence[Column], size: int | None):
        self.slots = slots = Slots(rulebook, columns, outer, size)
        self.courses = Courses(slots)
        self.keys = Key.all_of(slots)
        self._inequalities = Inequalities(slots, self.courses)
        self._equations = Equations(slots)
        self.ruled = {slots.index(name) for rule in rulebook.rules for name in rule.names} & set(range(len(columns)))

        in_course = {course.column for course in self.courses.all[1:]}
        unique = {slots.index(rule.name) for rule in rulebook.of_kind(Unique)}
        self.unique = [] if slots.is_own else sorted(unique & self.ruled - in_course)
        self._unique_categories = [column for column in self.unique if columns[column].is_listed]

    @property
    def needs_single_rows(self) -> bool:
        """Whether two rows of a set could break a rule if they were drawn side by side."""
        return bool(self.unique or any(not course.spacing.is_exact for course in self.courses.all))

    def is_clock(self, order_column: tf.Tensor) -> tf.Tensor | bool:
        return bool(self.courses.all) and order_column == self.courses.all[0].column

    def surroundings(self, rows: Rows, outer: tf.Tensor, reach: Reach) -> Surroundings:
        """Of rows in the order of their clock. `outer` is [sets, outer slots]."""
        values = self.slots.without_codes(tf.transpose(tf.where(rows.is_known, rows.values, NAN)))
        bounds, fixed = self.courses.bounds(Rows(tf.transpose(values), rows.is_known, rows.owner), reach)
        taken = [self._taken(values[column], column, rows.owner, reach) for column in self._unique_categories]
        return Surroundings(tf.concat([tf.gather(outer, rows.owner), bounds], 1), fixed, taken)

    def told(self, rows: Rows, surroundings: Surroundings, ranks: tf.Tensor | None = None) -> Told:
        """With `ranks` of the columns, a cell is told only those of its row's cells that come before it."""
        values = tf.transpose(tf.concat([rows.values, surroundings.values], 1))
        is_known = tf.transpose(tf.concat([rows.is_known, surroundings.values != UNKNOWN], 1))
        if ranks is not None:
            ranks = tf.pad(ranks, [[0, len(self.slots.described) - len(self.slots.columns)]], constant_values=-1)
        return Told(
            self.slots.without_codes(values), is_known, ranks, tf.transpose(surroundings.fixed), surroundings.taken
        )

    def allowed(self, told: Told, always_rounds: bool = True) -> Allowed:
        """In every cell of some rows. What a cell holds itself makes no difference to that."""
        columns = self.slots.columns
        in_course = np.array([course.column for course in self.courses.all], int)
        windows = [
            Windows(in_course, NAN * told.fixed, NAN * told.fixed, told.fixed),
            *self._inequalities.windows(told),
            *self._equations.windows(told, always_rounds),
            *(window for key in self.keys for window in key.windows(told, of_gaps=False)),
        ]
        allowed = Allowed.by_all(windows, len(columns), told.values[0])
        of_gaps = [window for key in self.keys for window in key.windows(told, of_gaps=True)]
        if of_gaps:
            is_gap = Allowed.by_all(of_gaps, len(columns), told.values[0])
            allowed = allowed._replace(may_be_gap=is_gap.high > 0, may_be_value=is_gap.low < 1)

        levels = {column: ~taken for column, taken in zip(self._unique_categories, told.taken, strict=True)}
        for key in self.keys:
            if self.slots.is_column(key.slot) and columns[key.slot].is_listed:
                agrees = key.categories(told, len(columns[key.slot].categories))
                levels[key.slot] = agrees & levels.get(key.slot, True)
        return allowed._replace(levels=levels)

    def is_in_formula(self, told: Told) -> tf.Tensor:
        """[columns, rows]: whether a cell is told all others of some formula."""
        windows = self._equations.windows(told, always_rounds=False)
        return Allowed.by_all(windows, len(self.slots.columns), told.values[0]).high < INF

    def finished(
        self, values: tf.Tensor, column: tf.Tensor | int, allowed: Allowed, told: Told, only_stored: tf.Tensor | bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Values [rows] of one column, with what the rules fix in their place; and whether each keeps the rules.

        A gap stays one. With `only_stored`, a number that is a key becomes one of those that the rulebook stores.
        """
        is_gap = self.are_gaps(values, column)
        fixed = allowed.fixed[column]
        is_listed = tf.gather([each.is_listed for each in self.slots.columns], column)
        values = tf.where(is_gap | is_listed | tf.math.is_nan(fixed), values, fixed)
        values = tf.where(is_gap | allowed.may_be_value[column], values, NAN)
        is_gap |= tf.math.is_nan(values)

        lacks_key = tf.zeros_like(is_gap)
        for key in self.keys:
            if self.slots.is_column(key.slot) and not self.slots.columns[key.slot].is_listed:
                values, lacks_key = _as_key(key, values, lacks_key, is_gap, column, allowed, told, only_stored)
        is_kept = allowed.at(slice(column, column + 1)).admits(tf.where(is_gap, NAN, values)[None])[0] & ~lacks_key
        for index, levels in allowed.levels.items():
            is_kept &= has_allowed_level(values, levels) | (column != index)
        return values, is_kept

    def is_out_of_bounds(self, values: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """Of one column's values [rows]. A column that steps from row to row may go on as far as it will."""
        limits = np.array([each.limits for each in self.slots.columns], float)
        limits[[course.column for course in self.courses.all]] = -INF, INF
        low, high = tf.unstack(tf.gather(limits, column), 2)
        return (values < low) | (values > high)

    def are_gaps(self, values: tf.Tensor, column: tf.Tensor | int) -> tf.Tensor:
        """Of one column's values [rows]. Its codes count as gaps."""
        in_each_column = tf.tile(values[None], [len(self.slots.columns), 1])
        return tf.math.is_nan(self.slots.without_codes(in_each_column)[column])

    def _taken(self, values: tf.Tensor, column: int, owner: tf.Tensor, reach: Reach) -> tf.Tensor:
        count = len(self.slots.columns[column].categories)
        has = tf.one_hot(tf.cast(fill_nan(values, -1), tf.int32), count, dtype=tf.int32)
        before = tf.cumsum(has, exclusive=True)
        in_earlier = before - tf.gather(before, tf.searchsorted(owner, owner))
        in_others = tf.gather(tf.math.segment_sum(has, owner), owner) - has
        return tf.where(reach.to_later, in_others > 0, (in_earlier > 0) & reach.to_earlier)


def has_allowed_level(values: tf.Tensor, levels: tf.Tensor) -> tf.Tensor:
    """Of categories [rows], among `levels` [rows, categories]. Gaps and unlisted categories are allowed."""
    count = levels.shape[1]
    index = tf.cast(tf.where((values >= 0) & (values < count), values, count), tf.int32)
    return tf.gather(tf.pad(levels, [[0, 0], [0, 1]], constant_values=True), index, batch_dims=1)


def _as_key(
    key: Key,
    values: tf.Tensor,
    lacks_key: tf.Tensor,
    is_gap: tf.Tensor,
    column: tf.Tensor | int,
    allowed: Allowed,
    told: Told,
    only_stored: tf.Tensor | bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`Key.nearest`, if the column is that key's."""

    def nearest() -> tuple[tf.Tensor, tf.Tensor]:
        is_in_window = is_within(key.values, allowed.low[column][:, None], allowed.high[column][:, None])
        moved, has_none = key.nearest(tf.where(is_gap, NAN, values), key.agrees(told) & is_in_window, only_stored)
        return tf.where(is_gap, values, moved), has_none

    return tf.cond(tf.equal(column, key.slot), nearest, lambda: (values, lacks_key))
