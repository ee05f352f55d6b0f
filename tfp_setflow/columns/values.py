"""Reads cells as the values of a column that has been described: the one way from any table into any model.

A value is a float64: a number, seconds for a date or a time, a category's index in its list, or NaN for a gap.
"""

import numpy as np
import pandas as pd

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.schema import Column

_LONGEST_PADDED_CODE = 12


def read_values(cells: Cells, column: Column) -> np.ndarray:
    """A category that the column does not list gets the index past the list's end."""
    if column.is_numeric:
        return cells.numbers(column)
    if column.is_listed:
        texts, indices = read_categories(cells, column)
        unlisted = np.where(texts == "", np.nan, len(column.categories))
        return np.where(indices >= 0, indices, unlisted)
    codes, distinct = pd.factorize(cells.texts())
    texts = numerals.blank_gaps(distinct)
    what = f"column {cells.name!r}"

    def locate(index: int) -> str:
        return cells.place(int(np.argmax(codes == index)))

    if column.kind == "time":
        return dates.parse_times(texts, what, locate)[codes]
    is_day_first = dates.day_first(texts, what, column.is_day_first)
    moments = dates.parse(texts, what, is_day_first, locate, column.first_year)
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))[codes]


def read_categories(cells: Cells, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's text, which is "" in a gap; and its index among the categories, or -1.

    A mark such as `NA` is a category if the fit took it for one, and otherwise a gap.
    """
    codes, distinct = pd.factorize(cells.texts())
    texts = np.array(distinct, object)
    indices = np.array(column.places(texts))
    _restore_zeros(texts, indices, column)
    is_gap = (indices < 0) & (numerals.blank_gaps(texts) == "")
    if not column.has_gaps:  # This mark is a plain word too.
        is_gap &= np.array([text.lower() != "none" for text in texts], bool)
    return np.where(is_gap, "", texts)[codes], indices[codes]


def _restore_zeros(texts: np.ndarray, indices: np.ndarray, column: Column) -> None:
    """A spreadsheet or pandas turns the code 00501 into 501, before the fit or after it."""
    unlisted = np.array([index for index in np.flatnonzero(indices < 0) if texts[index].isdecimal()], int)
    if not len(unlisted):
        return
    widths = range(1, _LONGEST_PADDED_CODE + 1)
    spellings = np.array([[text.lstrip("0").zfill(width) for width in widths] for text in texts[unlisted]], object)
    found = column.places(spellings.ravel()).reshape(spellings.shape)
    best = found.max(1)
    is_clear = (best >= 0) & ((found < 0) | (found == best[:, None])).all(1)
    indices[unlisted[is_clear]] = best[is_clear]
    texts[unlisted[is_clear]] = spellings[is_clear, found.argmax(1)[is_clear]]


def as_moments(seconds: np.ndarray) -> np.ndarray:
    """datetime64, with NaT in gaps."""
    moments = np.nan_to_num(seconds).round().astype(np.int64).astype("datetime64[s]")
    return np.where(np.isnan(seconds), np.datetime64("NaT", "s"), moments)
