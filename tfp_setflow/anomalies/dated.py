"""Finds the columns whose values move on with time, which are dates and years, and hides them from the model.

Otherwise every set that is later than the fitted ones would be an anomaly.
"""

import re

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import NAN, Rows, Segments

_YEAR = re.compile(r"(?i)(calendar|fiscal|survey)?[ _.]?(year|yr)[ _.]?(id)?")
_HOLDS_YEAR = re.compile(r"(?i)year(?!s)|(?<![a-z])yr(?![a-z])|season")
_CALENDAR_YEARS = (1700, 2200)
_FAR_SPANS = 2  # of all fitted dates: a row's date that lies so far from the rest of its set is judged


def moves_on(column: Column) -> bool:
    """Dates do, and years: a number that is called just that, or that has the word in its name and four digits."""
    if column.kind != "number":
        return column.kind == "date"
    least, greatest = _fitted_range(column)
    has_four_digits = _CALENDAR_YEARS[0] <= least and greatest <= _CALENDAR_YEARS[1]
    return bool(_YEAR.fullmatch(column.name) or (has_four_digits and _HOLDS_YEAR.search(column.name)))


def without_dates(columns: tuple[Column, ...], rows: Rows) -> Rows:
    """With the cells that move on made unknown. Gaps stay, and so does a date far from the others of its set.

    The rows may have further columns after the given ones.
    """
    if not any(map(moves_on, columns)):
        return rows
    sets = Segments(rows.owner)
    is_hidden = [tf.zeros_like(rows.owner, tf.bool)] * rows.values.shape[1]
    for at in np.flatnonzero([moves_on(column) for column in columns]):
        dates = rows.values[:, at]
        median = sets.quantile(sets.sorted(dates), 0.5, sets.sum(~tf.math.is_nan(dates)))
        span = np.ptp(_fitted_range(columns[at]))
        is_hidden[at] = tf.abs(dates - sets.each(median)) <= _FAR_SPANS * span
    hidden = tf.stack(is_hidden, 1)
    return Rows(tf.where(hidden, NAN, rows.values), rows.is_known & ~hidden, rows.owner)


def _fitted_range(column: Column) -> tuple[float, float]:
    known = column.seen or column.values or (0.0,)
    return float(min(known)), float(max(known))
