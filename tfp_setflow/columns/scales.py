"""Places the values of a table's columns on the scales that their laws are on, and takes draws back.

A value is a float64: a number, a date or time in seconds, a category's place in its list, or NaN for a gap. Tensors
here are [columns, rows]. A cell has a level, which is one of the three below or else a category or an atom.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column, Scale

BODY, GAP, OTHER, FIRST_LISTED = range(4)  # BODY is any number but an atom; OTHER is what the schema has no place for.
OPEN = 1e4  # the place of the open end of a cell
_FARTHEST, _SUMMARY_WIDTH = 6.0, 1024


class Cells(NamedTuple):
    level: tf.Tensor  # int32
    is_known: tf.Tensor  # A cell that is not known is hidden, which says less than that it is a gap.
    is_number: tf.Tensor
    place: tf.Tensor  # float64, on the column's scale; 0 where there is no number
    values: tf.Tensor

    def showing(self, is_shown: tf.Tensor) -> "Cells":
        is_number = self.is_number & is_shown
        return Cells(self.level, self.is_known & is_shown, is_number, tf.where(is_number, self.place, 0), self.values)


class Interval(NamedTuple):
    """What a number stands for, on its scale. Without a grid the ends are equal."""

    lower: tf.Tensor
    upper: tf.Tensor
    log_width: tf.Tensor  # or without a grid, the log of the scale's slope
    in_body: tf.Tensor  # whether the body can give this value. On a grid it can give an atom too.
    log_unit: tf.Tensor  # turns the mass of a rounded measurement into a density, but for an atom on a bound


def count_levels(column: Column) -> int:
    return FIRST_LISTED + len(column.categories or column.atoms)


class Scales:
    def __init__(self, columns: Sequence[Column]) -> None:
        def each(describe: Any, dtype: Any = float) -> np.ndarray:
            return np.array([[describe(column)] for column in columns], dtype)

        self.columns, self.levels = tuple(columns), each(count_levels, np.int32)
        self.is_listed = each(lambda column: column.is_listed, bool)
        self.has_cells = each(lambda column: bool(column.grid or column.values), bool)
        self._has_values = each(lambda column: bool(column.values), bool)
        self._least = each(lambda column: column.grid.least if column.grid else 0)
        self._step = each(lambda column: column.grid.step if column.grid else 1)
        self._digits = 10.0 ** np.maximum(5 - np.floor(np.log10(self._step)), 0)
        self._digits[each(lambda column: column.is_discrete, bool)] = 1
        self._log_unit = np.log(self._step) * each(lambda column: not column.is_discrete)
        self._low, self._high = np.array([column.limits for column in columns], float).T[..., None]
        self._softness = each(lambda column: column.softness)
        self._first = np.where(self._has_values, 0, np.ceil((self._low - self._least) / self._step - 1e-6))
        last = np.floor((self._high - self._least) / self._step + 1e-6)
        self._last = np.where(self._has_values, each(lambda column: len(column.values) - 1), last)
        scales = [list(vars(column.scale or Scale()).values()) for column in columns]
        self._center, self._width, self._mean, self._deviation = np.array(scales, float).T[..., None]
        self._values, self._atoms = (_padded([getattr(each, name) for each in columns]) for name in ("values", "atoms"))
        self._slack = each(lambda column: 1e-3 * min(np.diff(column.values), default=1e-3 * abs(sum(column.values))))
        self._is_code = self._levels_where(lambda column: np.flatnonzero(np.isin(column.atoms, column.codes)))
        # A column whose categories are all hidden has no others to draw.
        self.is_hidden = self._levels_where(
            lambda column: column.hidden * (len(column.hidden) < len(column.categories))
        )
        self._periods = 86_400 * _padded([column.periods for column in columns])[:, None, :-1]

    def cells(self, values: tf.Tensor, is_known: tf.Tensor) -> Cells:
        is_gap = tf.math.is_nan(values)
        values = tf.where(is_gap, np.float64(0), values)
        steps, is_inside = self._steps(values)
        atoms, order = tf.constant(np.sort(self._atoms)), np.argsort(self._atoms).astype(np.int32)
        slack = np.where(self._has_values, self._slack, self.has_cells * self._step / 2)
        at = tf.minimum(tf.searchsorted(atoms, values - slack), atoms.shape[1] - 1)
        is_atom = tf.abs(tf.gather(atoms, at, batch_dims=1) - values) <= slack
        level = tf.where(is_atom, FIRST_LISTED + tf.gather(order, at, batch_dims=1), tf.where(is_inside, BODY, OTHER))
        is_category = (values >= 0) & (values < self.levels - FIRST_LISTED)
        category = tf.where(is_category, FIRST_LISTED + tf.cast(tf.where(is_category, values, 0), tf.int32), OTHER)
        level = tf.where(is_gap, GAP, tf.where(self.is_listed, category, level))
        is_number = ~is_gap & ~self.is_listed & (self.has_cells | is_inside) & ~self._are_codes(level)
        return Cells(level, tf.ones_like(is_gap), is_number, self._place(steps), values).showing(is_known)

    def interval(self, cells: Cells) -> Interval:
        steps, _ = self._steps(cells.values)
        lower = tf.where(steps <= self._first, np.float64(-OPEN), self._place(steps - 0.5))
        upper = tf.where(steps >= self._last, np.float64(OPEN), self._place(steps + 0.5))
        away = self._away(cells.values)
        slope = tf.where(
            np.isfinite(self._low) & np.isfinite(self._high),
            1 / (cells.values - self._low) + 1 / (self._high - cells.values),
            -1 / (tf.math.expm1(-away) * self._softness),
        )
        slope /= tf.sqrt(tf.square(steps - self._center) + self._width**2) * self._deviation
        is_listed = cells.level >= FIRST_LISTED
        in_body = (cells.level == BODY) | (is_listed & self.has_cells & ~self._are_codes(cells.level))
        is_end = is_listed & ((steps <= self._first) | (steps >= self._last))
        log_width = tf.math.log(tf.where(in_body, tf.where(self.has_cells, upper - lower, slope), 1) + 1e-300)
        lower, upper = (tf.where(self.has_cells & in_body, end, cells.place) for end in (lower, upper))
        return Interval(lower, upper, log_width, in_body, tf.where(in_body & ~is_end, self._log_unit, 0))

    def values(self, level: tf.Tensor, place: tf.Tensor, span: slice = slice(None)) -> tf.Tensor:
        """Of the columns in `span`. A number in the body is rounded to its grid, and never leaves its bounds."""

        def own(table: np.ndarray) -> tf.Tensor:
            return tf.constant(table)[span]

        moved = tf.clip_by_value(own(self._mean) + own(self._deviation) * place, -50, 50)
        steps = own(self._center) + own(self._width) * tf.sinh(moved)
        whole = tf.minimum(tf.maximum(tf.round(steps), own(self._first)), own(self._last))
        digits = own(self._digits)  # 0.3, not 0.30000000000000004. A graph would make a plain division a product.
        on_grid = tf.math.divide_no_nan(tf.round((own(self._least) + own(self._step) * whole) * digits), digits)
        at = tf.cast(tf.where(own(self._has_values), whole, 0), tf.int32)
        rounded = tf.where(own(self._has_values), tf.gather(own(self._values), at, batch_dims=1), on_grid)
        (low, high), softness = (own(self._low), own(self._high)), own(self._softness)
        free = tf.where(
            tf.math.is_finite(low),
            tf.where(
                tf.math.is_finite(high), low + (high - low) * tf.sigmoid(steps), low + softness * tf.nn.softplus(steps)
            ),
            tf.where(tf.math.is_finite(high), high - softness * tf.nn.softplus(-steps), steps),
        )
        listed = level - FIRST_LISTED
        atom = tf.gather(own(self._atoms), tf.clip_by_value(listed, 0, self._atoms.shape[1] - 1), batch_dims=1)
        values = tf.where(level == BODY, tf.where(own(self.has_cells), rounded, free), atom)
        values = tf.where(own(self.is_listed), tf.cast(listed, tf.float64), values)
        return tf.where(level == GAP, np.float64(np.nan), tf.where(values == 0, np.float64(0), values))  # and not -0

    def drawable(self, with_gaps: tf.Tensor) -> tf.Tensor:
        """[columns, levels]. A column that had no gaps gets none, and one that had nothing else gets only those.

        A code such as -999 is drawn only where gaps are.
        """
        level, has_gaps = np.arange(self.levels.max()), np.array([[column.has_gaps] for column in self.columns])
        is_empty = self.is_listed & (self.levels == FIRST_LISTED)
        return tf.where(
            level == GAP, (with_gaps & has_gaps) | is_empty, (level != OTHER) & (with_gaps | ~self._is_code)
        )

    def seen_ends(self, apply: tf.Tensor) -> tf.Tensor:
        """[2, columns, 1]: the places between which the fitted numbers lay, or ones that limit nothing."""
        seen, no_limits = np.array([column.seen or (np.nan, np.nan) for column in self.columns]), [-OPEN, OPEN]
        cells = self.cells(tf.constant(seen), tf.ones(seen.shape, tf.bool))
        interval = self.interval(cells)
        ends = tf.stack([interval.lower[:, 0], interval.upper[:, 1]], 1)
        return tf.transpose(tf.where(cells.is_number & apply, ends, np.array(no_limits)))[..., None]

    def features(self, cells: Cells, waves: int) -> tf.Tensor:
        """Float32 [columns, rows, count] that a network reads of each number. All are 0 for any other cell."""
        place = tf.cast(_FARTHEST * tf.tanh(cells.place / _FARTHEST), tf.float32)[..., None]
        parts = [tf.ones_like(place), place, (tf.square(place) - 1) / 2]
        if waves:
            parts += [wave(place * 2.0 ** np.arange(1, waves + 1)) for wave in (tf.sin, tf.cos)]
        if self._periods.size:
            angles = 2 * math.pi * cells.values[..., None] / self._periods
            parts += [tf.cast(wave(angles) * np.isfinite(self._periods), tf.float32) for wave in (tf.sin, tf.cos)]
        return tf.concat(parts, -1) * tf.cast(cells.is_number, tf.float32)[..., None]

    def count_features(self, waves: int) -> int:
        return 3 + 2 * waves + 2 * self._periods.shape[-1]

    def summary(self, cells: Cells) -> tf.Tensor:
        """Float32 [rows, size]: each column's `features`, and which of its commonest levels it has."""
        column, kind = self._summarized()
        is_level = tf.gather(tf.where(cells.is_known, cells.level, -1), column[kind >= 0]) == kind[kind >= 0, None]
        features = tf.transpose(self.features(cells, 0), [0, 2, 1])
        numbers = tf.gather_nd(features, np.column_stack([column, -1 - kind])[kind < 0])
        return tf.transpose(tf.concat([numbers, tf.cast(is_level, tf.float32)], 0))

    @property
    def summarized_columns(self) -> np.ndarray:
        """The column that each entry of a `summary` is of."""
        return self._summarized()[0]

    def _summarized(self) -> tuple[np.ndarray, np.ndarray]:
        most = max(_SUMMARY_WIDTH // len(self.columns), 8)
        numeric = [(at, column) for at, column in enumerate(self.columns) if not column.is_listed]
        pairs = [(at, -1 - each) for at, own in numeric for each in range(self.count_features(0) if own.periods else 3)]
        for at, column in enumerate(self.columns):
            pairs += [
                (at, level)
                for level in [GAP] * column.has_gaps + list(range(FIRST_LISTED, count_levels(column)))[:most]
            ]
        table = np.array(pairs, np.int32).reshape(-1, 2)
        return table[:, 0], table[:, 1]

    def _levels_where(self, places_of: Callable[[Column], Sequence[int] | np.ndarray]) -> np.ndarray:
        """[columns, levels]: true at the given places among each column's categories or atoms."""
        marks = np.zeros((len(self.columns), self.levels.max()), bool)
        for row, column in zip(marks, self.columns, strict=True):
            row[FIRST_LISTED + np.array(places_of(column), int)] = True
        return marks

    def _are_codes(self, level: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._is_code, level, batch_dims=1) if self._is_code.any() else tf.constant(False)

    def _steps(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each value's number on its grid, in its list or else on the whole line; and whether it has one."""
        at = tf.minimum(tf.searchsorted(self._values, values - self._slack), self._values.shape[1] - 1)
        is_listed = tf.abs(tf.gather(self._values, at, batch_dims=1) - values) <= self._slack
        listed = tf.minimum(tf.cast(at, tf.float64), self._last)
        whole = tf.where(self._has_values, listed, tf.round((values - self._least) / self._step))
        is_whole = tf.where(self._has_values, is_listed, (whole >= self._first) & (whole <= self._last))
        away, is_free = self._away(values), (values > self._low) & (values < self._high)
        has_low, has_high = np.isfinite(self._low), np.isfinite(self._high)
        beside = (away + tf.math.log(-tf.math.expm1(-away))) * np.where(has_low, 1.0, -1.0)
        between = tf.where(has_low, tf.math.log((values - self._low) / (self._high - values)), values)
        free = tf.where(is_free, tf.where(has_low == has_high, between, beside), 0)
        return tf.where(self.has_cells, whole, free), tf.where(self.has_cells, is_whole, is_free)

    def _away(self, values: tf.Tensor) -> tf.Tensor:
        return tf.minimum(values - self._low, self._high - values) / self._softness

    def _place(self, steps: tf.Tensor) -> tf.Tensor:
        moved = (tf.asinh((steps - self._center) / self._width) - self._mean) / self._deviation
        return tf.clip_by_value(moved, -OPEN / 2, OPEN / 2)


def _padded(lists: Sequence[Sequence[float]]) -> np.ndarray:
    """Each ends with at least one infinity."""
    table = np.full((len(lists), max(map(len, lists)) + 1), np.inf)
    for row, own in zip(table, lists, strict=True):
        row[: len(own)] = own
    return table
