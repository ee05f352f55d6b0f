"""Gives a text file's cells types, for a result that is not text again, wherever that loses nothing."""

import decimal

import numpy as np
import pandas as pd

from tfp_setflow.columns import numerals
from tfp_setflow.columns.cells import Cells, Habits, Written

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
