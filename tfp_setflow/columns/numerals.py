"""Reads numbers as people write them: with a decimal point or comma, and perhaps in groups of three.

Cells are a Series of `TEXT`, whose index has the name "line" or "row", for messages.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow")
GAPS = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "<na>", "-", "?")
_SIGN, _EXPONENT, _SPACES = "[-+\u2212]?", "(?:[eE][-+]?[0-9]+)?", " '\u00a0\u2009\u202f\u2019"


def _pattern(decimal: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_other(decimal)}{_SPACES}][0-9]{{3}})+)"
    return f"{_SIGN}(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}"


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."


_WITH = {decimal: _pattern(decimal) for decimal in ".,"}
_ANY = f"(?:{_WITH['.']}|{_WITH[',']}|{_SIGN}(?:[nN]a[nN]|[iI]nf))"


def is_numeral(cell: str) -> bool:
    return re.fullmatch(_ANY, cell.strip()) is not None


def is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(GAPS)


def blank_gaps(texts: np.ndarray) -> np.ndarray:
    return np.where(is_gap(pd.Series(texts, dtype=TEXT).str.strip()).to_numpy(bool), "", texts)


def mostly_numerals(columns: Sequence[pd.Series]) -> np.ndarray:
    """For each of some equally long columns. They are matched together, since each pattern is compiled anew."""
    cells = pd.concat(columns, ignore_index=True)
    is_filled = ~is_gap(cells).to_numpy(bool).reshape(len(columns), -1)
    return 2 * (cells.str.fullmatch(_ANY).to_numpy(bool).reshape(is_filled.shape) & is_filled).sum(1) > is_filled.sum(1)


def mostly_amounts(cells: pd.Series) -> bool:
    """Such as $5, 12% and 3.5 mm."""
    filled = cells[~is_gap(cells)]
    return 2 * int(filled.str.fullmatch(f"-?[$€£¥] ?{_ANY}|{_ANY}(?:[%$€£°]| [^ 0-9]{{1,4}})").sum()) > len(filled)


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The mark that some number can only be read with, if there is one."""
    proofs: dict[str, str] = {}
    for cells in columns:
        fits = {decimal: cells.str.fullmatch(pattern) for decimal, pattern in _WITH.items()}
        for decimal in _WITH:
            for line, cell in cells[fits[decimal] & ~fits[_other(decimal)]].head(1).items():
                proofs.setdefault(decimal, f"{cell!r} (column {cells.name!r}, {cells.index.name} {line})")
    if len(proofs) > 1:
        raise ValueError(f"it mixes decimal points and commas: {' and '.join(proofs.values())}")
    return next(iter(proofs), None)


def parse(cells: pd.Series, decimal: str | None) -> np.ndarray:
    """Float64, with NaN in gaps. Without a `decimal`, a point is one and a comma is ambiguous."""
    if decimal is None:
        for line, cell in cells[cells.str.fullmatch(_WITH[","]) & cells.str.contains(",")].head(1).items():
            raise ValueError(
                f"{cell!r} (column {cells.name!r}, {cells.index.name} {line}) may have a decimal comma or a thousands "
                "separator: pass `decimal=comma` or `decimal=point`"
            )
        decimal = "."
    gaps = is_gap(cells)
    for line, cell in cells[~gaps & ~cells.str.fullmatch(_WITH[decimal])].head(1).items():
        raise ValueError(f"column {cells.name!r} must hold numbers, but {cells.index.name} {line} has {cell!r}")
    plain = cells.str.replace(f"[{_other(decimal)}{_SPACES}+]", "", regex=True).str.replace("\u2212", "-")
    return (
        plain.str.replace(",", ".").mask(gaps, "nan").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    )
