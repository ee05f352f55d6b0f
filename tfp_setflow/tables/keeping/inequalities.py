"""The bounds that a cell has from orders, limits and sums. Each is a linear inequality over the slots of its row."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN
from tfp_setflow.rules.formulas import Sum
from tfp_setflow.rules.orders import Limit, Order
from tfp_setflow.tables.keeping.allowed import Windows
from tfp_setflow.tables.keeping.along_clock import Course, Courses, courses_of
from tfp_setflow.tables.keeping.equations import Equation
from tfp_setflow.tables.keeping.slots import Role, Slots, Told, padded


class Inequality(NamedTuple):
    """The weighted slots and the constant add up to at least 0."""

    weights: dict[int, float]
    constant: float
    relative_error: float = 0.0  # of the values, as they are written


class Inequalities:
    """Solves each inequality for each of the model's columns in it.

    Another slot that is not told takes its most favourable value, so that a bound leaves room for the cells to come.
    """

    def __init__(self, slots: Slots, courses: Courses) -> None:
        limits = list(_limits(slots))
        chained = _chained_orders(slots, courses.all)
        orders = [Inequality({greater: 1, lesser: -1}, -margin) for (lesser, greater), margin in chained.items()]
        inequalities = [
            *limits,
            *orders,
            *_sums(slots),
            *_room_to_come(slots, courses, [*limits, *orders]),
            *_room_for_rows(slots, chained, limits),
        ]
        ranges = _ranges(slots, limits)
        solved = [(each, slot) for each in inequalities for slot in each.weights if slots.is_column(slot)]
        others = [{slot: weight for slot, weight in each.weights.items() if slot != own} for each, own in solved]
        self._targets = np.array([slot for _, slot in solved], np.int32)
        self._own_weights = np.array([[each.weights[slot]] for each, slot in solved])
        self._constants = np.array([[each.constant] for each, _ in solved])
        self._relative_errors = np.array([[each.relative_error] for each, _ in solved])
        self._sources = padded([list(each) for each in others], 0, np.int32)
        self._weights = padded([list(each.values()) for each in others], 0)[..., None]
        greatest_terms = [[max(weight * ranges[slot]) for slot, weight in each.items()] for each in others]
        self._greatest_terms = padded(greatest_terms, 0)[..., None]

    def windows(self, told: Told) -> list[Windows]:
        if not len(self._targets):
            return []
        values, is_told = told.of(self._sources, self._targets[:, None])
        terms = tf.where(is_told & (self._weights != 0), self._weights * values, self._greatest_terms)
        slack = 2 * self._relative_errors * tf.reduce_sum(tf.abs(terms), 1)
        bounds = -(self._constants + tf.reduce_sum(terms, 1) + slack) / self._own_weights  # NaN beside a gap
        is_low = self._own_weights > 0
        return [Windows(self._targets, tf.where(is_low, bounds, NAN), tf.where(is_low, NAN, bounds), NAN * bounds)]


def _chained_orders(slots: Slots, courses: Sequence[Course]) -> dict[tuple[int, int], float]:
    """For pairs of a lesser and a greater slot, by how much at least they differ. A chain holds unless it has a gap."""
    margins: dict[tuple[int, int], float] = {}
    for order in slots.rulebook.of_kind(Order):
        lesser = slots.index(order.lesser, Role.GREATEST)
        greater = slots.index(order.greater, Role.LEAST)
        if not (slots.is_column(lesser) or slots.is_column(greater)):
            lesser, greater = map(slots.index, order.names)
        margins[lesser, greater] = order.is_strict * min(slots.finest_step(lesser), slots.finest_step(greater))
    for course in courses:
        margins[course.floor, course.column] = margins[course.column, course.ceiling] = 0

    # To the own columns a column of the rows has several slots, which all lie between its least and its greatest.
    if slots.is_own:
        ruled = {slots.index(name) for rule in slots.rulebook.rules for name in rule.names}
        for name in (slots.described[slot].name for slot in sorted(ruled) if slots.is_outer(slot)):
            chain = [slots.index(name, role) for role in (Role.LEAST, Role.VALUE, Role.GREATEST)]
            margins |= dict.fromkeys(itertools.pairwise(chain), 0)
    for link in sorted({slot for pair in margins for slot in pair}):
        if not (slots.described[link].has_gaps or slots.described[link].codes):
            below = [(lesser, margin) for (lesser, greater), margin in margins.items() if greater == link]
            above = [(greater, margin) for (lesser, greater), margin in margins.items() if lesser == link]
            for (lesser, first), (greater, second) in itertools.product(below, above):
                if lesser != greater:
                    margins[lesser, greater] = max(margins.get((lesser, greater), 0), first + second)
    return margins


def _limits(slots: Slots) -> Iterator[Inequality]:
    for limit in slots.rulebook.of_kind(Limit):
        slot = slots.index(limit.name)
        sign = 1 if limit.sign.startswith(">") else -1
        margin = 0 if limit.sign.endswith("=") else slots.finest_step(slot) / 2
        yield Inequality({slot: sign}, -sign * limit.value - margin)


def _ranges(slots: Slots, limits: Sequence[Inequality]) -> np.ndarray:
    """[slots, 2]: the least and the greatest value that a slot can turn out to have. One that may be a gap has none."""
    ranges = np.array([(0, len(each.categories) - 1) if each.is_listed else each.limits for each in slots.described])
    ranges = ranges.astype(float)
    for limit in limits:
        ((slot, sign),) = limit.weights.items()
        end = 0 if sign > 0 else 1
        ranges[slot, end] = sign * max(sign * ranges[slot, end], -limit.constant)
    is_open = [column.has_gaps or bool(column.codes) for column in slots.described]
    ranges[is_open] = -INF, INF
    ranges[len(slots.columns) + slots.outer_count :] = -INF, INF
    return ranges


def _sums(slots: Slots) -> Iterator[Inequality]:
    """A sum bounds each of its columns before it fixes the last, as `net = gross - tax` does where none is negative."""
    for formula in slots.rulebook.of_kind(Sum):
        equation = Equation.of(formula, slots)
        weights = dict(zip(equation.slots, equation.weights / equation.units, strict=True))
        allowance = float(np.abs(equation.weights) @ equation.errors) * (1 + 1e-6)
        for sign in (1, -1):
            signed = {slot: sign * weight for slot, weight in weights.items()}
            yield Inequality(signed, sign * formula.constant + allowance, equation.relative_errors.max())


def _room_to_come(slots: Slots, courses: Courses, inequalities: Sequence[Inequality]) -> Iterator[Inequality]:
    """A column that moves toward a bound of its whole set must leave a step for each row to come."""
    for course, inequality in itertools.product(courses.all, inequalities):
        others = set(inequality.weights) - {course.column}
        is_ahead = inequality.weights.get(course.column) == -course.spacing.direction
        if course.spacing.step and is_ahead and all(map(slots.is_outer, others)):
            yield inequality._replace(weights=inequality.weights | {courses.to_come: -course.spacing.least_step})


def _room_for_rows(
    slots: Slots, chained: dict[tuple[int, int], float], limits: Sequence[Inequality]
) -> Iterator[Inequality]:
    """A set's size must leave each row a value of its own, between the bounds that its own columns set."""
    if slots.size is None:
        return
    for name, spacing in courses_of(slots).items():
        least = slots.index(name, Role.LEAST)
        greatest = slots.index(name, Role.GREATEST)
        value = slots.index(name)
        lowest, highest = _ranges(slots, limits)[value]
        if spacing.start is not None:
            lowest = spacing.start
        lower = [Inequality({slot: -1}, -margin) for (slot, other), margin in chained.items() if other == least]
        upper = [Inequality({slot: 1}, -margin) for (other, slot), margin in chained.items() if other == greatest]
        lower = [each for each in lower if all(map(slots.is_column, each.weights))]
        upper = [each for each in upper if all(map(slots.is_column, each.weights))]
        step = spacing.least_step
        for first, last in itertools.product([*lower, Inequality({}, -lowest)], [*upper, Inequality({}, highest)]):
            constant = first.constant + last.constant + step
            if step and (first.weights or last.weights) and np.isfinite(constant):
                yield Inequality(first.weights | last.weights | {slots.size: -step}, constant + 1e-6 * step)
