"""Reads and writes numbers as people do: with a decimal point or comma, in groups of three, and with a unit.

A numeral is a number's text, such as 1,022.41. An amount is a numeral with a currency or a unit, such as $5 or 3 mm.
Cells are a Series of `TEXT`, whose index has the name "line" or "row", for messages.
"""

import re

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

TEXT = pd.StringDtype("pyarrow")
# What stands for a gap among numbers or dates. `kinds.gap_marks` says which of these do so among other texts.
GAPS = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "<na>", "-", "?", ".", "none", "\\n")

_MINUS = "\u2212"
_SIGN = f"[-+{_MINUS}]?"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_GROUP_SPACES = " '\u00a0\u2009\u202f\u2019"
_OTHER_MARK = {".": ",", ",": "."}


def _numeral_pattern(decimal: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[decimal]}{_GROUP_SPACES}][0-9]{{3}})+)"
    return f"{_SIGN}(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}"


_NUMERAL_WITH = {decimal: _numeral_pattern(decimal) for decimal in ".,"}
NUMERAL = f"(?:{_NUMERAL_WITH['.']}|{_NUMERAL_WITH[',']}|{_SIGN}(?:[nN]a[nN]|[iI]nf))"

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR"
_UNIT = r"\p{Sc}|[%‰]|°[CF]?|\pL{1,8}(?:/\pL{1,4})?[²³23]?"
_AMOUNT = (
    rf"^(?P<sign>{_SIGN})(?P<before>(?:(?:{_CURRENCY})\pZ?)?)"
    rf"(?P<numeral>{_NUMERAL_WITH['.']}|{_NUMERAL_WITH[',']})(?P<after>(?:\pZ?(?:{_UNIT}))?)$"
)
_UNSIGNED = rf"(?:(?:{_CURRENCY})\pZ?)?[0-9][0-9.,{_GROUP_SPACES}]*(?:%|\p{{Sc}})?"
DEBIT = rf"\(({_UNSIGNED})\)|({_UNSIGNED})-"  # (5.00) and 5.00-, as accountants write a negative sum


def is_numeral(cell: str) -> bool:
    return re.fullmatch(NUMERAL, cell.strip()) is not None


def matches(cells: pd.Series, pattern: str) -> np.ndarray:
    """Which cells are the pattern and nothing else."""
    return np.asarray(pyarrow.compute.match_substring_regex(pyarrow.array(cells), f"^(?:{pattern})$"), bool)


def replaced(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """With every match of the pattern replaced."""
    texts = pyarrow.compute.replace_substring_regex(pyarrow.array(cells), pattern, replacement)
    return pd.Series(pd.array(texts, TEXT), cells.index, name=cells.name)


def is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(GAPS)


def blank_gaps(texts: np.ndarray) -> np.ndarray:
    """With "" for each text that is among the `GAPS`."""
    cells = pd.Series(texts, dtype=TEXT).str.strip()
    return np.where(is_gap(cells).to_numpy(bool), "", texts)


def _row_name(cells: pd.Series, row: int) -> str:
    return f"{cells.index.name} {cells.index[row]}"


def split_amounts(cells: pd.Series) -> pd.DataFrame:
    """Each cell's signed `numeral`, its `unit`, and what stands `before` and `after` the numeral.

    They are all empty for a cell that is no amount.
    """
    found = pyarrow.compute.extract_regex(pyarrow.array(cells), _AMOUNT)
    fields = {field.name: pyarrow.compute.struct_field(found, field.name) for field in found.type}
    parts = pd.DataFrame({name: pd.array(field, TEXT) for name, field in fields.items()}, cells.index).fillna("")
    units = (parts.before + parts.after).str.strip()
    amounts = {
        "numeral": parts.sign + parts.numeral,
        "unit": units.str.replace(r"^([a-z]{3,})s$", r"\1", regex=True),  # 1 day and 2 days have one unit.
        "before": parts.before,
        "after": parts.after,
    }
    return pd.DataFrame(amounts)


def with_leading_minus(cells: pd.Series) -> pd.Series:
    """In place of the signs of a `DEBIT`."""
    return replaced(cells, f"^(?:{DEBIT})$", r"-\1\2")


def fits_either_mark(cells: pd.Series) -> np.ndarray:
    """Which cells, as 1.033 and 1,033 do, mean another number with the other decimal mark."""
    return matches(cells, f"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}")


def decimal_proofs(cells: pd.Series) -> dict[str, str]:
    """Each decimal mark that some cell can only be read with, and that cell for a message."""
    fits = {decimal: matches(cells, pattern) for decimal, pattern in _NUMERAL_WITH.items()}
    are_proofs = {decimal: fits[decimal] & ~fits[other] for decimal, other in _OTHER_MARK.items()}
    return {decimal: quoted(cells, int(found.argmax())) for decimal, found in are_proofs.items() if found.any()}


def quoted(cells: pd.Series, row: int) -> str:
    """A cell and where it is, for a message."""
    return f"{cells.iloc[row]!r} (column {cells.name!r}, {_row_name(cells, row)})"


def parse(cells: pd.Series, decimal: str) -> np.ndarray:
    """Float64, with NaN in gaps."""
    is_numeral = matches(cells, _NUMERAL_WITH[decimal])
    others = np.flatnonzero(~is_numeral)
    wrong = others[~is_gap(cells.iloc[others]).to_numpy(bool)]
    if len(wrong):
        raise ValueError(
            f"column {cells.name!r} must hold numbers, but {_row_name(cells, wrong[0])} has {cells.iloc[wrong[0]]!r}"
        )
    texts = pyarrow.compute.if_else(is_numeral, pyarrow.array(cells), "nan")
    texts = pyarrow.compute.replace_substring_regex(texts, f"[{_OTHER_MARK[decimal]}{_GROUP_SPACES}+]", "")
    texts = pyarrow.compute.replace_substring(texts, _MINUS, "-")
    texts = pyarrow.compute.replace_substring(texts, ",", ".")
    return np.array(texts.cast(pyarrow.float64()))


def written_like(values: np.ndarray, examples: pd.Series, decimal: str) -> np.ndarray:
    """Texts with the unit and the groups of the `examples`, and at least their decimals. No digit is lost."""
    amounts = split_amounts(examples)
    amounts = amounts[amounts.numeral != ""]
    before = max(amounts.before.unique(), key=len, default="")
    after = max(amounts.after.unique(), key=len, default="")
    spellings = amounts.numeral.unique()[:1000].tolist()
    fractions = [re.split("[eE]", text.partition(decimal)[2])[0] for text in spellings]
    least_decimals = min(map(len, fractions), default=0)
    separator = re.search(f"[{_OTHER_MARK[decimal]}{_GROUP_SPACES}]", "".join(spellings))

    def text_of(value: float) -> str:
        digits = repr(abs(value))
        if "e" in digits:
            numeral = digits.replace(".", decimal)
        else:
            whole, _, fraction = digits.partition(".")
            fraction = fraction.rstrip("0").ljust(least_decimals, "0")
            if len(fraction) == 3 and least_decimals != 3:  # It could be taken for a group of thousands.
                fraction += "0"
            numeral = f"{int(whole):_}".replace("_", separator[0] if separator else "")
            numeral += decimal + fraction if fraction else ""
        return f"{'-' if value < 0 else ''}{before}{numeral}{after}"

    return np.array(["" if np.isnan(value) else text_of(value) for value in values.tolist()], object)
