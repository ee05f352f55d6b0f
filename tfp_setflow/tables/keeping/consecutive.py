"""Fills the gaps in a set's clock, whose values also say where its rows stand. Tensors are [rows], in any order."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN, Segments, fill_nan, put_back, to_float64
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.keeping.along_clock import Course, Courses, greatest_before

_MOST_TICKS = 2**31


class Standing(NamedTuple):
    """Where rows stand in time, by the columns that rise or fall along the clock."""

    times: tf.Tensor  # The open ones are proposals, within their bounds.
    earliest: tf.Tensor
    latest: tf.Tensor
    precedence: tf.Tensor  # orders rows that have the same bounds

    @classmethod
    def of(
        cls, times: tf.Tensor, is_open: tf.Tensor, known: tf.Tensor, courses: Sequence[Course], owner: tf.Tensor
    ) -> "Standing":
        """`known` [columns, rows] has NaN in all other cells. The first of the `courses` is the clock's."""
        step = courses[0].spacing.least_step
        settled = tf.where(is_open, NAN, times)
        precedence = tf.zeros_like(times)
        earliest = precedence - INF
        latest = precedence + INF
        risings = [course.spacing.direction * known[course.column] for course in courses[1:]]
        for rising in risings:
            precedence += fill_nan(rising)
            earliest = tf.maximum(earliest, _latest_before(settled, rising, owner) + step)
            latest = tf.minimum(latest, -_latest_before(-settled, -rising, owner) - step)
        times = tf.where(is_open, tf.maximum(tf.minimum(times, latest), earliest), times)
        for rising in risings:  # Open rows must also be in order among themselves.
            times = tf.where(is_open, tf.maximum(times, _latest_before(times, rising, owner) + step), times)
        return cls(times, earliest, latest, precedence)


def consecutive(courses: Courses, standing: Standing, is_open: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """Gives the open rows the steps that their set lacks, in the order of their proposed times.

    Those are the holes between its known times first. The rest lie before the first, as far as that many are proposed
    there, and after the last. If there are too few open rows to close the holes, each takes its nearest step.
    """
    clock = courses.all[0]
    spacing = clock.spacing
    sets = Segments(owner)
    times = standing.times

    def in_set(terms: tf.Tensor) -> tf.Tensor:
        return sets.each(sets.sum(terms))

    is_known = ~tf.math.is_nan(times) & ~is_open
    is_proposed = is_open & tf.math.is_finite(times)
    counts = spacing.counted(times)
    open_count = in_set(is_open)
    first = -sets.each(sets.max(tf.where(is_known, -counts, -INF)))
    if spacing.start is None:
        middle = in_set(tf.where(is_proposed, counts, 0)) / in_set(is_proposed)
        first = tf.where(in_set(is_known) > 0, first, courses.on_grid(middle - spacing.step * (open_count - 1) / 2))
    else:
        first = tf.zeros_like(first) + spacing.start
    ticks = tf.round((counts - first) / spacing.step)
    holes = sets.each(sets.max(tf.where(is_known, ticks, -1))) + 1 - in_set(is_known)
    if spacing.start is None:
        is_earlier = is_proposed & (counts < first) & (in_set(is_known) > 0)
        in_front = tf.minimum(in_set(is_earlier), tf.maximum(open_count - holes, 0))
        first -= in_front * spacing.step
        ticks += in_front

    known_times = tf.where(is_known, times, NAN)
    free = _free_ticks(ticks, is_known, owner)
    _, free_ends, _ = spacing.uncounted(first + spacing.step * free, known_times, owner)
    turns = tf.minimum(sets.each(sets.starts) + _turns(standing, is_open, free_ends, owner), tf.size(owner) - 1)
    chosen = tf.where(is_proposed & (holes > open_count), ticks, tf.gather(free, turns))
    _, _, values = spacing.uncounted(first + spacing.step * chosen, known_times, owner)
    return tf.where(is_open & tf.math.is_finite(values), courses.as_written(clock, values), times)


def _latest_before(times: tf.Tensor, rising: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """The latest time of the rows in each row's set that have less of a rising column, or minus infinity."""
    has_value = ~tf.math.is_nan(rising)
    order = arrangement.sorted_by([fill_nan(rising, INF), owner], tf.range(tf.size(owner)))
    ties = arrangement.number_ties(tf.gather(fill_nan(rising, INF), order), owner)
    latest = greatest_before(tf.gather(tf.where(has_value, times, NAN), order)[None], ties[None], owner)[0]
    return tf.where(has_value, fill_nan(put_back(latest, order), -INF), -INF)


def _free_ticks(ticks: tf.Tensor, is_known: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """For the k-th row of each set, the k-th tick from 0 that no known row has."""
    positions = to_float64(arrangement.positions(owner))
    taken = tf.where(is_known, ticks, _MOST_TICKS)
    free_before = tf.gather(taken, arrangement.sorted_by([taken, owner], tf.range(tf.size(owner)))) - positions
    of_set = to_float64(owner) * 2 * _MOST_TICKS
    keys = tf.sort(of_set + tf.clip_by_value(free_before, 0, _MOST_TICKS))
    passed = tf.searchsorted(keys, of_set + positions, "right") - tf.searchsorted(owner, owner)
    return positions + to_float64(passed)


def _turns(standing: Standing, is_open: tf.Tensor, free_ends: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """Which of its set's free steps each open row gets. `free_ends` has the last moment of the k-th in the k-th row.

    Each step goes to the row that can wait the least, among those that may have it. Rows without bounds come in the
    order of their proposed times.
    """
    count = tf.size(owner)
    starts = tf.searchsorted(owner, owner)
    is_bounded = is_open & ((standing.earliest > -INF) | (standing.latest < INF))
    criteria = [standing.precedence, tf.where(is_open, standing.times, INF), standing.latest, owner]
    order = arrangement.sorted_by(criteria, tf.range(count))
    priority = tf.math.invert_permutation(order)

    def give_step(step: tf.Tensor, turns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_waiting = is_open & (turns < 0)
        is_early = tf.gather(free_ends, tf.minimum(starts + step, count - 1)) < standing.earliest
        urgency = tf.where(is_waiting, priority + count * tf.cast(is_early, tf.int32), 2 * count)
        is_next = is_waiting & (urgency == tf.gather(tf.math.segment_min(urgency, owner), owner))
        return step + 1, tf.ensure_shape(tf.where(is_next, step, turns), owner.shape)

    steps, turns = tf.while_loop(
        lambda _, turns: tf.reduce_any(is_bounded & (turns < 0)), give_step, (0, 0 * owner - 1)
    )
    among_rest = put_back(arrangement.positions(owner, tf.gather(is_open & (turns < 0), order)), order)
    return tf.where(turns < 0, steps + among_rest, turns)
