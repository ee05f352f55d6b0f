"""Changes the pandas types of columns without changing any cell.

`pd.concat` would turn whole numbers beside a gap into floats, which rounds long ids. Results that repeat a user's
table must give each cell back as it was, so they are put together here. A text file's cells get a type
wherever that loses nothing.
"""

import decimal
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from tfp_setflow.columns import numerals
from tfp_setflow.columns.cells import GREATEST_EXACT, Cells, Habits, Written
from tfp_setflow.columns.numerals import TEXT


def stacked(pieces: Sequence[pd.Series | int]) -> pd.Series:
    """With the pieces' type, or else the nearest one that holds them all. A number stands for that many gaps."""
    columns = [piece for piece in pieces if isinstance(piece, pd.Series)]
    lengths = [len(piece) if isinstance(piece, pd.Series) else piece for piece in pieces]
    if not columns:
        return pd.Series([None] * sum(lengths), dtype=object)
    column = pd.concat(_of_one_type(columns), ignore_index=True)
    if len(columns) == len(pieces):
        return column
    is_given = np.repeat([isinstance(piece, pd.Series) for piece in pieces], lengths)
    return nullable(column).set_axis(np.flatnonzero(is_given)).reindex(range(len(is_given)))


def nullable(column: pd.Series) -> pd.Series:
    """With a type that can hold a gap. Beside one, NumPy's whole numbers would become floats."""
    return column.convert_dtypes() if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub" else column


def _of_one_type(columns: list[pd.Series]) -> list[pd.Series]:
    if all(column.dtype == columns[0].dtype for column in columns):
        return columns
    if all(isinstance(column.dtype, pd.CategoricalDtype) for column in columns):
        levels = pd.unique(np.concatenate([column.cat.categories.to_numpy(object) for column in columns]))
        is_ordered = columns[0].cat.ordered
        return [column.cat.set_categories(pd.Index(levels.tolist()), is_ordered) for column in columns]
    filled = [column for column in columns if column.notna().any()]
    if filled and len(filled) < len(columns):  # A column of nothing but gaps has a type only by chance.
        model = nullable(pd.concat(_of_one_type(filled), ignore_index=True))
        gaps = model.iloc[:0]
        return [
            column.astype(model.dtype) if column.notna().any() else gaps.reindex(range(len(column)))
            for column in columns
        ]
    if all(column.dtype.kind in "iuf" for column in columns) and all(map(_fits_floats, columns)):
        return _as_numbers(columns)
    if all(types.is_string_dtype(column.dtype) and column.dtype != object for column in columns):
        return [column.astype(TEXT) for column in columns]
    return [column.astype(object) for column in columns]


def _fits_floats(column: pd.Series) -> bool:
    return column.dtype.kind == "f" or not (column.astype(object).dropna().abs() > GREATEST_EXACT).any()


def _as_numbers(columns: list[pd.Series]) -> list[pd.Series]:
    """Of the first one's family of types: NumPy's, the nullable ones or Arrow's."""
    is_whole = all(column.dtype.kind in "iu" for column in columns)
    if isinstance(columns[0].dtype, pd.ArrowDtype):
        dtype = pd.ArrowDtype(pyarrow.int64() if is_whole else pyarrow.float64())
    elif all(isinstance(column.dtype, np.dtype) for column in columns):
        dtype = np.dtype(np.int64 if is_whole else np.float64)
    else:
        dtype = pd.Int64Dtype() if is_whole else pd.Float64Dtype()
    return [column.astype(dtype) for column in columns]


_MOST_DIGITS = 17  # that tell two floats apart


def typed_without_loss(texts: pd.Series, habits: Habits, are_codes: bool = False) -> pd.Series:
    """As numbers if they are plain ones that a type holds exactly, and else as they are.

    `are_codes` says that 1.1 and 1.10 may be two things.
    """
    written = Written(texts, str(texts.name), pd.RangeIndex(len(texts), name="row"))
    if written.is_typed or not written.is_plain or written.is_padded:
        return texts
    filled = written.text.mask(written.is_mark)
    if (numerals.matches(written.text, "0|-?[1-9][0-9]*") | written.is_mark).all():
        try:
            whole = filled.astype("int64[pyarrow]")
        except ValueError:  # They have more than 64 bits.
            return texts
        return whole.astype("Int64" if written.is_mark.any() else "int64").set_axis(texts.index)
    if are_codes or written.is_long or numerals.matches(written.text, "0[0-9]+").any():
        return texts
    try:
        values = Cells(written, habits).numbers()
    except ValueError:  # The table does not show its decimal mark.
        return texts
    return pd.Series(values, texts.index, name=texts.name) if _keeps_digits(written.text, values) else texts


def _keeps_digits(texts: pd.Series, values: np.ndarray) -> bool:
    """Whether the floats have every significant digit of the texts that they were read from."""
    digits = texts.str.replace("[eE].*|[^0-9]", "", regex=True).str.strip("0")
    is_long = (digits.str.len() > _MOST_DIGITS).to_numpy(bool)
    for given, value in zip(digits[is_long], values[is_long].tolist(), strict=True):
        scientific = f"{abs(decimal.Decimal(value)):.{len(given) - 1}e}"
        if scientific.partition("e")[0].replace(".", "") != given:
            return False
    return True
