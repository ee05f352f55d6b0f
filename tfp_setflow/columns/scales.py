"""Puts the values of a table's columns on the scales that their laws are on, and takes draws back.

A value is a float64: a number, a date or a time in seconds, a category's index in its list, or NaN for a gap. Tensors
here are [columns, rows]. A model first gives each cell a *level*, which is one of these:

- `BODY`: any number but an atom. An atom is a value with a mass of its own, such as a spending of 0.
- `GAP`: no value.
- `OTHER`: what the schema does not allow for, such as a new category or a number past a bound.
- From `FIRST_LISTED` on: each of the column's categories, or each of its atoms.

A number then gets its *place*, on which the column is about standard normal, in two moves:

    steps = its index on the column's grid or among its listed values; or else its image on the whole line,
            which is a logit between two bounds and an inverse softplus beside one
    place = (arcsinh((steps - center) / width) - mean) / deviation

The steps of dates that have a weekly pattern are first warped by it, as `week_warp.py` describes.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.columns.schema import DAY_SECONDS, Column, Scale
from tfp_setflow.columns.week_warp import WeekWarp

BODY, GAP, OTHER, FIRST_LISTED = range(4)
OPEN = 1e4  # stands for infinity, as the place of an interval's open end
_FARTHEST_FEATURE = 6.0  # A network reads places squashed to within this.
_LEAST_WARPED_WIDTH = 1e-17  # A second of a closed hour may be narrower than the last digit of its place.
_PLAIN_FEATURES = 3  # of a number, besides waves and phases
_SUMMARY_LEVELS = 1024  # of all columns together


class Cells(NamedTuple):
    """Values as a model reads them."""

    level: tf.Tensor  # int32
    is_known: tf.Tensor  # A cell that is not known is hidden, which says less than that it is a gap.
    is_number: tf.Tensor
    place: tf.Tensor  # float64: the number on its column's scale, or 0 where there is no number
    values: tf.Tensor  # with 0 in gaps

    def showing(self, is_shown: tf.Tensor) -> "Cells":
        """With all other cells unknown."""
        is_number = self.is_number & is_shown
        return Cells(self.level, self.is_known & is_shown, is_number, tf.where(is_number, self.place, 0), self.values)


class Interval(NamedTuple):
    """The places that a number stands for. Without a grid the ends are equal."""

    lower: tf.Tensor
    upper: tf.Tensor
    log_width: tf.Tensor  # or without a grid, the log of the scale's slope
    in_body: tf.Tensor  # whether the body can give this value. On a grid it can give an atom too.
    log_unit: tf.Tensor  # turns the mass of a rounded measurement into a density, but for an atom on a bound


def count_levels(column: Column) -> int:
    return FIRST_LISTED + len(column.categories or column.atoms)


class Scales:
    """The scales of several columns, as arrays [columns, 1] that broadcast over the rows.

    Attributes:
        levels: How many levels each column has.
        is_listed: Whether it holds categories.
        has_cells: Whether its numbers stand for intervals, since it has a grid or lists its values.
        is_hidden: [columns, levels]: the categories that are not to be drawn, since their texts are hidden.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self.levels = _per_column([count_levels(column) for column in columns], np.int32)
        self.is_listed = _per_column([column.is_listed for column in columns], bool)
        self.has_cells = _per_column([bool(column.grid or column.values) for column in columns], bool)

        self._low = _per_column([column.limits[0] for column in columns])
        self._high = _per_column([column.limits[1] for column in columns])
        self._softness = _per_column([column.softness for column in columns])

        is_discrete = _per_column([column.is_discrete for column in columns], bool)
        self._least = _per_column([column.grid.least if column.grid else 0 for column in columns])
        self._step = _per_column([column.grid.step if column.grid else 1 for column in columns])
        decimals = np.maximum(5 - np.floor(np.log10(self._step)), 0)  # that a drawn number keeps
        self._rounding = np.where(is_discrete, 1, 10.0**decimals)
        self._log_unit = np.log(self._step) * ~is_discrete

        self._has_values = _per_column([bool(column.values) for column in columns], bool)
        self._values = _padded([column.values for column in columns])
        self._atoms = _padded([column.atoms for column in columns])
        self._slack = _per_column([_slack(column.values) for column in columns])

        # The steps that the bounds allow.
        first_on_grid = np.ceil((self._low - self._least) / self._step - 1e-6)
        last_on_grid = np.floor((self._high - self._least) / self._step + 1e-6)
        last_listed = _per_column([len(column.values) - 1 for column in columns])
        self._first = np.where(self._has_values, 0, first_on_grid)
        self._last = np.where(self._has_values, last_listed, last_on_grid)

        scales = [column.scale or Scale() for column in columns]
        self._center = _per_column([scale.center for scale in scales])
        self._width = _per_column([scale.width for scale in scales])
        self._mean = _per_column([scale.mean for scale in scales])
        self._deviation = _per_column([scale.deviation for scale in scales])
        self._warp = WeekWarp(columns)
        self._periods = DAY_SECONDS * _padded([column.periods for column in columns])[:, None, :-1]

        self._is_code = self._mark_levels([np.flatnonzero(np.isin(column.atoms, column.codes)) for column in columns])
        # A column whose categories are all hidden has no others to draw.
        hidden = [column.hidden if len(column.hidden) < len(column.categories) else () for column in columns]
        self.is_hidden = self._mark_levels(hidden)

    def cells(self, values: tf.Tensor, is_known: tf.Tensor) -> Cells:
        """Each value's level and place."""
        is_gap = tf.math.is_nan(values)
        values = tf.where(is_gap, np.float64(0), values)
        steps, is_allowed = self._steps(values)
        level = tf.where(self.is_listed, self._category_level(values), self._number_level(values, is_allowed))
        level = tf.where(is_gap, GAP, level)
        is_number = ~is_gap & ~self.is_listed & (self.has_cells | is_allowed) & ~self._are_codes(level)
        return Cells(level, tf.ones_like(is_gap), is_number, self._place(steps), values).showing(is_known)

    def interval(self, cells: Cells) -> Interval:
        """A number on a grid stands for half a step to either side, and for all beyond if it is on a bound."""
        steps, _ = self._steps(cells.values)
        is_first = steps <= self._first
        is_last = steps >= self._last
        lower = tf.where(is_first, np.float64(-OPEN), self._place(steps - 0.5))
        upper = tf.where(is_last, np.float64(OPEN), self._place(steps + 0.5))

        is_atom = cells.level >= FIRST_LISTED
        in_body = (cells.level == BODY) | (is_atom & self.has_cells & ~self._are_codes(cells.level))
        width = tf.where(self.has_cells, upper - lower, self._slope(cells.values, steps))
        width = tf.maximum(width, _LEAST_WARPED_WIDTH * self._warp.has_pattern)
        is_interval = self.has_cells & in_body
        is_atom_on_bound = is_atom & (is_first | is_last)
        return Interval(
            lower=tf.where(is_interval, lower, cells.place),
            upper=tf.where(is_interval, upper, cells.place),
            log_width=tf.math.log(tf.where(in_body, width, 1) + 1e-300),
            in_body=in_body,
            log_unit=tf.where(in_body & ~is_atom_on_bound, self._log_unit, 0),
        )

    def values(self, level: tf.Tensor, place: tf.Tensor, span: slice = slice(None)) -> tf.Tensor:
        """The reverse of `cells`, for the columns in `span`. A number is rounded to its grid, within its bounds."""
        arcsinh = tf.clip_by_value(_part(self._mean, span) + _part(self._deviation, span) * place, -50, 50)
        steps = _part(self._center, span) + _part(self._width, span) * tf.sinh(arcsinh)
        steps = self._warp.inverse(steps, span)
        body = tf.where(_part(self.has_cells, span), self._rounded(steps, span), self._bounded(steps, span))
        index = level - FIRST_LISTED
        atom_index = tf.clip_by_value(index, 0, self._atoms.shape[1] - 1)
        atom = tf.gather(_part(self._atoms, span), atom_index, batch_dims=1)
        values = tf.where(level == BODY, body, atom)
        values = tf.where(_part(self.is_listed, span), tf.cast(index, tf.float64), values)
        values = tf.where(values == 0, np.float64(0), values)  # and not -0
        return tf.where(level == GAP, np.float64(np.nan), values)

    def places_between(self, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The ends of the places whose values lie from `low` to `high`. They cross if there are none."""
        bounds = tf.clip_by_value(tf.concat([low, high], 1), -1e300, 1e300)
        steps, _ = self._steps(bounds)
        steps = tf.minimum(tf.maximum(steps, self._first), self._last)
        misses = (self._rounded(steps, slice(None)) - bounds) / (1e-12 * tf.abs(bounds) + 1e-300)
        first, last = tf.split(steps, 2, 1)
        first += tf.cast(tf.split(misses, 2, 1)[0] < -1, tf.float64)
        last -= tf.cast(tf.split(misses, 2, 1)[1] > 1, tf.float64)
        lower = tf.where(first > self._last, np.float64(OPEN), self._place(first - 0.5))
        upper = tf.where(last < self._first, np.float64(-OPEN), self._place(last + 0.5))
        lower = tf.where((first <= self._first) | (low == -np.inf), np.float64(-OPEN), lower)
        upper = tf.where((last >= self._last) | (high == np.inf), np.float64(OPEN), upper)

        exact = tf.where(bounds <= self._low, np.float64(-OPEN), self._place(self._unbounded(bounds)))
        exact = tf.where(bounds >= self._high, np.float64(OPEN), exact)
        exact_lower, exact_upper = tf.split(exact, 2, 1)
        return tf.where(self.has_cells, lower, exact_lower), tf.where(self.has_cells, upper, exact_upper)

    def drawable(self, with_gaps: tf.Tensor) -> tf.Tensor:
        """[columns, levels]. A column that had no gaps gets none, and one that had nothing else gets only those.

        A code such as -999 is drawn only where gaps are.
        """
        level = np.arange(self.levels.max())
        has_gaps = _per_column([column.has_gaps for column in self.columns], bool)
        is_empty = self.is_listed & (self.levels == FIRST_LISTED)
        may_be_gap = (with_gaps & has_gaps) | is_empty
        may_be_value = (level != OTHER) & (with_gaps | ~self._is_code)
        return tf.where(level == GAP, may_be_gap, may_be_value)

    def seen_ends(self) -> tf.Tensor:
        """[2, columns, 1]: the places between which the fitted numbers lay."""
        return tf.constant(self._seen_ends)

    def possible_ends(self) -> tf.Tensor:
        """[2, columns, 1]: places that keep numbers off the bounds that only their sign gave them."""
        return tf.constant(self._possible_ends)

    def atoms(self) -> Cells:
        """[columns, levels]: each atom at its level. All other cells are unknown."""
        values = np.full((len(self.columns), self.levels.max()), np.nan)
        for of_column, column in zip(values, self.columns, strict=True):
            of_column[FIRST_LISTED : FIRST_LISTED + len(column.atoms)] = column.atoms
        return self.cells(tf.constant(values), tf.constant(~np.isnan(values)))

    def features(self, cells: Cells, waves: int) -> tf.Tensor:
        """Float32 [columns, rows, count] that a network reads of each number. All are 0 for any other cell.

        They are 1, the place, its square, its sines and cosines at `waves` frequencies, and a date's phases.
        """
        place = tf.cast(_FARTHEST_FEATURE * tf.tanh(cells.place / _FARTHEST_FEATURE), tf.float32)[..., None]
        parts = [tf.ones_like(place), place, (tf.square(place) - 1) / 2]
        if waves:
            parts += [wave(place * 2.0 ** np.arange(1, waves + 1)) for wave in (tf.sin, tf.cos)]
        if self._periods.size:
            angles = 2 * math.pi * cells.values[..., None] / self._periods
            parts += [tf.cast(wave(angles) * np.isfinite(self._periods), tf.float32) for wave in (tf.sin, tf.cos)]
        return tf.concat(parts, -1) * tf.cast(cells.is_number, tf.float32)[..., None]

    def count_features(self, waves: int) -> int:
        return _PLAIN_FEATURES + 2 * waves + 2 * self._periods.shape[-1]

    def summary(self, cells: Cells) -> tf.Tensor:
        """Float32 [rows, size]: each column's `features`, and which of its commonest levels it has."""
        features = tf.transpose(self.features(cells, waves=0), [0, 2, 1])
        numbers = tf.gather_nd(features, self._summarized_features())
        columns, levels = self._summarized_levels().T
        known_levels = tf.where(cells.is_known, cells.level, -1)
        has_level = tf.gather(known_levels, columns) == levels[:, None]
        return tf.transpose(tf.concat([numbers, tf.cast(has_level, tf.float32)], 0))

    @property
    def summarized_columns(self) -> np.ndarray:
        """The column that each entry of a `summary` is of."""
        return np.concatenate([self._summarized_features()[:, 0], self._summarized_levels()[:, 0]])

    @functools.cached_property
    def _seen_ends(self) -> np.ndarray:
        return self._ends([column.seen or (np.nan, np.nan) for column in self.columns])

    @functools.cached_property
    def _possible_ends(self) -> np.ndarray:
        return self._ends([_just_within_unseen_bounds(column) for column in self.columns])

    def _ends(self, ranges: Sequence[Sequence[float]]) -> np.ndarray:
        """Of each column's least and greatest value, either of which may be NaN. They are constants in a graph."""
        with tf.init_scope():
            cells = self.cells(tf.constant(ranges, tf.float64), tf.ones([len(ranges), 2], tf.bool))
            interval = self.interval(cells)
            ends = tf.stack([interval.lower[:, 0], interval.upper[:, 1]], 1)
            places = np.where(cells.is_number, ends, [-OPEN, OPEN])
        return places.T[..., None]

    def _summarized_features(self) -> np.ndarray:
        """[entries, 2]: a column, and one of its features."""
        pairs = []
        for index, column in enumerate(self.columns):
            if not column.is_listed:
                count = self.count_features(waves=0) if column.periods else _PLAIN_FEATURES
                pairs += [(index, feature) for feature in range(count)]
        return np.array(pairs, np.int32).reshape(-1, 2)

    def _summarized_levels(self) -> np.ndarray:
        """[entries, 2]: a column, and one of its levels."""
        most = max(_SUMMARY_LEVELS // len(self.columns), 8)
        pairs = []
        for index, column in enumerate(self.columns):
            if column.has_gaps:
                pairs.append((index, GAP))
            pairs += [(index, level) for level in range(FIRST_LISTED, count_levels(column))[:most]]
        return np.array(pairs, np.int32).reshape(-1, 2)

    def _mark_levels(self, indices: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
        """[columns, levels]: true at these indices among each column's categories or atoms."""
        marks = np.zeros((len(self.columns), self.levels.max()), bool)
        for row, marked in zip(marks, indices, strict=True):
            row[FIRST_LISTED + np.array(marked, int)] = True
        return marks

    def _are_codes(self, level: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._is_code, level, batch_dims=1) if self._is_code.any() else tf.constant(False)

    def _category_level(self, values: tf.Tensor) -> tf.Tensor:
        is_category = (values >= 0) & (values < self.levels - FIRST_LISTED)
        index = tf.cast(tf.where(is_category, values, 0), tf.int32)
        return tf.where(is_category, FIRST_LISTED + index, OTHER)

    def _number_level(self, values: tf.Tensor, is_allowed: tf.Tensor) -> tf.Tensor:
        slack = np.where(self._has_values, self._slack, self.has_cells * self._step / 2)
        rank, is_atom = _look_up(tf.constant(np.sort(self._atoms)), values, slack)
        atom_index = tf.gather(np.argsort(self._atoms).astype(np.int32), rank, batch_dims=1)
        return tf.where(is_atom, FIRST_LISTED + atom_index, tf.where(is_allowed, BODY, OTHER))

    def _steps(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each value's steps, and whether the column's bounds or its list allow the value."""
        index, is_among_values = _look_up(self._values, values, self._slack)
        index = tf.minimum(tf.cast(index, tf.float64), self._last)
        whole = tf.where(self._has_values, index, tf.round((values - self._least) / self._step))
        is_whole_allowed = tf.where(self._has_values, is_among_values, (whole >= self._first) & (whole <= self._last))
        is_within = (values > self._low) & (values < self._high)
        unbounded = tf.where(is_within, self._unbounded(values), 0)
        return tf.where(self.has_cells, whole, unbounded), tf.where(self.has_cells, is_whole_allowed, is_within)

    def _unbounded(self, values: tf.Tensor) -> tf.Tensor:
        """Moves values from within their bounds to the whole line."""
        has_low = np.isfinite(self._low)
        has_high = np.isfinite(self._high)
        distance = self._distance_to_bound(values)
        inverse_softplus = (distance + tf.math.log(-tf.math.expm1(-distance))) * np.where(has_low, 1.0, -1.0)
        logit = tf.math.log((values - self._low) / (self._high - values))
        return tf.where(has_low != has_high, inverse_softplus, tf.where(has_low, logit, values))

    def _bounded(self, steps: tf.Tensor, span: slice) -> tf.Tensor:
        """The reverse of `_unbounded`."""
        low = _part(self._low, span)
        high = _part(self._high, span)
        softness = _part(self._softness, span)
        has_high = tf.math.is_finite(high)
        with_low = tf.where(has_high, low + (high - low) * tf.sigmoid(steps), low + softness * tf.nn.softplus(steps))
        without_low = tf.where(has_high, high - softness * tf.nn.softplus(-steps), steps)
        return tf.where(tf.math.is_finite(low), with_low, without_low)

    def _rounded(self, steps: tf.Tensor, span: slice) -> tf.Tensor:
        """The nearest value on the grid or in the list."""
        whole = tf.minimum(tf.maximum(tf.round(steps), _part(self._first, span)), _part(self._last, span))
        on_grid = _part(self._least, span) + _part(self._step, span) * whole
        # 0.3, not 0.30000000000000004. A graph would turn a plain division into an inexact product.
        rounding = _part(self._rounding, span)
        on_grid = tf.math.divide_no_nan(tf.round(on_grid * rounding), rounding)
        has_values = _part(self._has_values, span)
        index = tf.cast(tf.where(has_values, whole, 0), tf.int32)
        return tf.where(has_values, tf.gather(_part(self._values, span), index, batch_dims=1), on_grid)

    def _distance_to_bound(self, values: tf.Tensor) -> tf.Tensor:
        return tf.minimum(values - self._low, self._high - values) / self._softness

    def _place(self, steps: tf.Tensor) -> tf.Tensor:
        place = (tf.asinh((self._warp.forward(steps) - self._center) / self._width) - self._mean) / self._deviation
        return tf.clip_by_value(place, -OPEN / 2, OPEN / 2)

    def _slope(self, values: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        """The derivative of the place by the value, for columns without cells."""
        of_logit = 1 / (values - self._low) + 1 / (self._high - values)
        of_inverse_softplus = -1 / (tf.math.expm1(-self._distance_to_bound(values)) * self._softness)
        of_steps = tf.where(np.isfinite(self._low) & np.isfinite(self._high), of_logit, of_inverse_softplus)
        return of_steps / (tf.sqrt(tf.square(steps - self._center) + self._width**2) * self._deviation)


def _just_within_unseen_bounds(column: Column) -> tuple[float, float]:
    """NaN for an end that has no bound, or whose bound the fitted numbers reached or the user declared."""
    if column.is_declared or not column.seen:
        return np.nan, np.nan
    margin = column.grid.step if column.grid else column.softness / 100
    low, high = column.limits
    least, greatest = column.seen
    is_low_unseen = column.low and least > low and low not in column.atoms
    is_high_unseen = column.high and greatest < high and high not in column.atoms
    return low + margin if is_low_unseen else np.nan, high - margin if is_high_unseen else np.nan


def _per_column(facts: Sequence[float], dtype: npt.DTypeLike = float) -> np.ndarray:
    return np.array(facts, dtype)[:, None]


def _part(array: np.ndarray, span: slice) -> tf.Tensor:
    """The ends of the `span` may be tensors, which NumPy cannot slice by."""
    return tf.constant(array)[span]


def _padded(lists: Sequence[Sequence[float]]) -> np.ndarray:
    """One row for each list, which ends with at least one infinity."""
    table = np.full((len(lists), max(map(len, lists)) + 1), np.inf)
    for row, entries in zip(table, lists, strict=True):
        row[: len(entries)] = entries
    return table


def _slack(values: tuple[float, ...]) -> float:
    """How far a number may lie from one of a column's listed values, and still be it."""
    return float(1e-3 * min(np.diff(values), default=1e-3 * abs(sum(values))))


def _look_up(ordered: tf.Tensor | np.ndarray, values: tf.Tensor, slack: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Each value's index in its column's sorted list, and whether it is within `slack` of the entry there."""
    index = tf.minimum(tf.searchsorted(ordered, values - slack), ordered.shape[1] - 1)
    return index, tf.abs(tf.gather(ordered, index, batch_dims=1) - values) <= slack
