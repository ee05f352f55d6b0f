"""A column of a user's table, from a file or a DataFrame, as numbers or as text.

- `Written` is what one column's cells look like. A mark is a text that may stand for a gap, such as NA. A word is a
  cell that is neither a mark nor a numeral. `numerals` defines numerals and amounts.
- `Habits` is what all of a table's columns show together, such as its decimal mark.
- `Cells` has both, and so can read the column. It refuses where a number might be meant in two ways.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from tfp_setflow.columns import numerals
from tfp_setflow.columns.numerals import TEXT
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import TRUE_WORDS, TRUTHS

GREATEST_EXACT = 2**53  # Float64 holds every whole number up to this.
_FEW_CODES = 30  # A column with no more different cells may be one of codes.
_FEW_WORDS = 5  # different ones, among numbers, that may be mistakes or units
_MOST_MISTAKES = 2  # Among a few codes, more words than this are codes too.
_WHOLE = r"[-+]?[0-9]+(?:[.,](?:00?|0000+))?"
_TYPES_OF_NUMBERS = ("integer", "integer-na", "floating", "mixed-integer-float", "decimal")
_CURRENCIES_WITH_POINTS = ("$", "£", "¥")  # So $1,022 is a thousand and more.


def as_text(values: pd.Series) -> np.ndarray:
    """With "" in gaps. pandas stores whole numbers as floats beside a gap, so 2.0 is "2"."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # Lists and dicts have no hash.
        codes, distinct = pd.factorize(values.astype(object).map(str, na_action="ignore"))
    return np.array([*map(_text_of, distinct), ""], object)[codes]  # A gap's code is -1.


def _text_of(value: object) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


class Written:
    """What one column's cells look like, whatever its name and the other columns say."""

    def __init__(self, given: pd.Series, name: str, rows: pd.Index) -> None:
        """The `rows` are numbered for messages, and are named "line" or "row"."""
        self.given = given
        self.name = name
        self.rows = rows
        self._parsed: dict[str, np.ndarray] = {}

    @functools.cached_property
    def is_typed(self) -> bool:
        """Whether the cells are numbers already. Whole ones that no type of floats or integers holds are not."""
        if self.given.dtype.kind in "iuf":
            return True
        if isinstance(self.given.dtype, pd.StringDtype | pd.CategoricalDtype):
            return False
        if types.infer_dtype(self.given) not in _TYPES_OF_NUMBERS:
            return False
        return all(isinstance(cell, float) or abs(cell) <= GREATEST_EXACT for cell in self.given.dropna())

    @functools.cached_property
    def text(self) -> pd.Series:
        """Without the spaces around it, and "" where the table has no value."""
        is_text = isinstance(self.given.dtype, pd.StringDtype)
        texts = self.given.array if is_text else as_text(self.given)
        return pd.Series(texts, self.rows, TEXT, self.name).fillna("").str.strip()

    @functools.cached_property
    def is_mark(self) -> np.ndarray:
        """Which cells are empty, or hold what may stand for a gap."""
        return (self.given.isna() if self.is_typed else numerals.is_gap(self.text)).to_numpy(bool)

    @functools.cached_property
    def marks(self) -> set[str]:
        """The texts of those cells."""
        if self.is_typed:
            return {""} if self.is_mark.any() else set()
        return set(self.text[self.is_mark].unique())

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Whether it is meant to, even if a few cells are wrong or its units differ. 0, 1, 2 and 3+ are no numbers."""
        if self.is_mark.all():
            return False
        if self.is_typed or not self._is_word.any():
            return True
        filled = self.text[~self.is_mark]
        if self.is_mostly_numerals:
            return _are_mistakes(filled, self._is_word[~self.is_mark])
        if not numerals.matches(filled, r"[^0-9]{0,6}[0-9].*").mean() > 0.5:  # This spares most text the next step.
            return False
        return _are_amounts(filled, self._amounts[~self.is_mark])

    @property
    def is_mostly_numerals(self) -> bool:
        return self.is_typed or bool(2 * self._is_word.sum() < (~self.is_mark).sum())

    @property
    def is_plain(self) -> bool:
        """Whether every cell is a gap or a number without a unit."""
        return self.holds_numbers and (self.is_typed or not self._is_word.any())

    @property
    def holds_amounts(self) -> bool:
        return self.holds_numbers and not self.is_mostly_numerals

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether its numerals are, and have no groups of thousands."""
        if self.is_typed:
            return bool((self.values()[~self.is_mark] % 1 == 0).all())
        return bool((numerals.matches(self.text, _WHOLE) | self.is_mark | self._is_word).all())

    @functools.cached_property
    def is_zero_or_one(self) -> bool:
        """Whether it has both, and nothing else."""
        if self.is_typed:
            values = self.values()[~self.is_mark]
            return bool(((values == 0) | (values == 1)).all() and 0 < values.sum() < len(values))
        if not (numerals.matches(self.text, r"[01](?:[.,](?:00?|0000+))?") | self.is_mark).all():
            return False
        return self.text[~self.is_mark].str[0].nunique() == 2

    @functools.cached_property
    def is_padded(self) -> bool:
        """Whether its numerals have leading zeros, as 00501 does. Two digits, as in 05, are usual for a number too."""
        if self.is_typed or not numerals.matches(self.text, "0[0-9]{2,}").any():
            return False
        return bool((numerals.matches(self.text, "[0-9]{3,}") | self.is_mark | self._is_word).all())

    @functools.cached_property
    def is_long(self) -> bool:
        """Whether it has whole numbers that floats would change."""
        if self.is_typed:
            if self.given.dtype.kind not in "iu" or self.is_mark.all():
                return False
            return max(int(self.given.max()), -int(self.given.min())) > GREATEST_EXACT
        long = self.text[numerals.matches(self.text, "[-+]?[0-9]{16,400}")]
        return any(abs(int(text)) > GREATEST_EXACT for text in long) and self.is_whole

    @functools.cached_property
    def units(self) -> dict[str, int]:
        """Each unit, and the first row that has it. A bare number has "", but a zero needs none."""
        if self.is_typed or not self._is_word.any():
            return {}
        amounts = self._amounts
        is_bare_zero = (amounts.unit == "").to_numpy(bool) & numerals.matches(amounts.numeral, "[-0.,]*")
        rows = np.flatnonzero(~is_bare_zero)
        firsts = rows[~amounts.unit.iloc[rows].duplicated().to_numpy(bool)]
        return dict(zip(amounts.unit.iloc[firsts], firsts.tolist(), strict=True))

    @functools.cached_property
    def bare(self) -> pd.Series:
        """The text without any unit."""
        if not any(self.units):
            return self._signed
        return self._signed.mask((self._amounts.numeral != "").to_numpy(bool), self._amounts.numeral.array)

    @functools.cached_property
    def decimal_proofs(self) -> dict[str, str]:
        """Each decimal mark that some cell can only be read with, and that cell."""
        return {} if self.is_typed else numerals.decimal_proofs(self.bare)

    def values(self, mark: str = ".") -> np.ndarray:
        """Float64, with NaN in gaps. Text is read with that decimal `mark`."""
        if mark not in self._parsed:
            if self.is_typed:
                given = self.given.mask(self.is_mark, np.nan) if self.given.dtype == object else self.given
                self._parsed[mark] = given.to_numpy(np.float64, na_value=np.nan)
            else:
                self._parsed[mark] = numerals.parse(self.bare, mark)
        return self._parsed[mark]

    @functools.cached_property
    def _signed(self) -> pd.Series:
        """With -5.00 for (5.00) and 5.00-. The labels (1) and (2), and the grades 2 and 3-, stay as they are."""
        is_debit = numerals.matches(self.text, numerals.DEBIT)
        if not is_debit.any():
            return self.text
        is_whole = numerals.matches(self.text[is_debit], r"\(?[0-9]+[-)]").all()
        are_labels = is_whole and ((is_debit | self.is_mark).all() or _are_few(self.text[~self.is_mark]))
        return self.text if are_labels else numerals.with_leading_minus(self.text)

    @functools.cached_property
    def _is_word(self) -> np.ndarray:
        return ~numerals.matches(self._signed, numerals.NUMERAL) & ~self.is_mark

    @functools.cached_property
    def _amounts(self) -> pd.DataFrame:
        return numerals.split_amounts(self._signed)


def _are_few(filled: pd.Series) -> bool:
    return filled.nunique() <= min(_FEW_CODES, len(filled) // 2)


def _are_mistakes(filled: pd.Series, is_word: np.ndarray) -> bool:
    """Whether the words among some numbers are too few to be categories beside them."""
    if _are_few(filled):
        return bool(is_word.sum() <= _MOST_MISTAKES)
    return bool(filled[is_word].nunique() <= max(_FEW_WORDS, filled.nunique() / 10))


def _are_amounts(filled: pd.Series, amounts: pd.DataFrame) -> bool:
    """Such as $5, 12% and 3.5 mm, but not 2 door and 4 door, the seats 12A and 12B, or the id 007x."""
    is_word = (amounts.numeral == "").to_numpy(bool)
    if 2 * is_word.sum() >= len(filled) or (is_word.any() and not _are_mistakes(filled, is_word)):
        return False
    amounts = amounts[~is_word]
    units = set(amounts.unit.unique()) - {""}
    if len(units) > _FEW_WORDS or numerals.matches(amounts.numeral, "0[0-9]+").any():
        return False
    is_measured = not all(map(str.isalpha, units)) or not numerals.matches(amounts.numeral, "[0-9]+").all()
    if len(units) == 1:
        return is_measured or filled.nunique() > _FEW_WORDS
    return not _are_few(filled) and (is_measured or max(map(len, units), default=0) > 1)


class Habits:
    """What all of a table's numbers show of the way in which it was written."""

    def __init__(self, columns: Sequence[Written], given_decimal: str | None = None, separator: str | None = None):
        self.given_decimal = given_decimal
        self.separator = separator  # of a text file
        self._columns = columns

    @functools.cached_property
    def decimal_proofs(self) -> dict[str, list[str]]:
        """For each mark, a cell of each column that needs it."""
        proofs: dict[str, list[str]] = {}
        for column in self._columns:
            if column.holds_numbers:
                for mark, cell in column.decimal_proofs.items():
                    proofs.setdefault(mark, []).append(cell)
        return proofs

    @property
    def decimal(self) -> str | None:
        """The mark of most columns."""
        if self.given_decimal:
            return self.given_decimal
        usual = "," if self.separator == ";" else "."
        return max(self.decimal_proofs, key=lambda mark: (len(self.decimal_proofs[mark]), mark == usual), default=None)

    @functools.cached_property
    def gap_marks(self) -> set[str]:
        """With "" if some numbers are simply absent."""
        numeric = (column for column in self._columns if column.is_plain or column.holds_amounts)
        return {mark for column in numeric for mark in column.marks}

    def detached(self) -> "Habits":
        """The same, without the cells that showed them."""
        habits = Habits((), self.given_decimal, self.separator)
        habits.decimal_proofs = self.decimal_proofs
        habits.gap_marks = self.gap_marks
        return habits


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column in its table."""

    written: Written
    habits: Habits
    locate: Callable[[int], str] | None = None  # says where a row is, if the rows are of several files

    @property
    def name(self) -> str:
        return self.written.name

    def place(self, row: int) -> str:
        """Where a row is, for a message: "line 7" or "row 6"."""
        return self.locate(row) if self.locate else f"{self.written.rows.name} {self.written.rows[row]}"

    def texts(self) -> np.ndarray:
        return self.written.text.to_numpy(object)

    def numbers(self, fitted: Column | None = None, allow_infinite: bool = False) -> np.ndarray:
        """Float64, with NaN in gaps. A `fitted` column says what unit and decimal mark to expect."""
        if self.written.is_typed:
            values = self.written.values()
        elif fitted and self._are_truths(fitted):
            is_true = self.written.text.str.lower().isin(TRUE_WORDS)
            values = np.where(self.written.is_mark, np.nan, is_true)
        else:
            self._require_one_unit(fitted)
            values = self.written.values(self.decimal(fitted) or ".")
        if not allow_infinite and np.isinf(values).any():
            raise ValueError(f"column {self.name!r} holds infinity, first in {self.place(np.isinf(values).argmax())}")
        return values

    def decimal(self, fitted: Column | None = None) -> str | None:
        """The table's mark, or else the one that this column needs. Where either might be meant, it is an error."""
        if self.written.is_typed:
            return None
        if self.habits.given_decimal:
            return self.habits.given_decimal
        cells = self.written.bare
        proofs = {mark: found[0] for mark, found in self.habits.decimal_proofs.items()} | self.written.decimal_proofs
        is_doubtful = numerals.fits_either_mark(cells)
        if len(proofs) > 1:  # A column that has the table's usual mark is read all the same.
            needed = set(self.written.decimal_proofs)
            if needed - {self.habits.decimal} or (is_doubtful.any() and not needed):
                raise ValueError(f"it mixes decimal points and commas: {proofs['.']} and {proofs[',']}")
            return self.habits.decimal
        if proofs or not is_doubtful.any():
            return next(iter(proofs), None)
        return self._likely_decimal(is_doubtful, fitted)

    def _likely_decimal(self, is_doubtful: np.ndarray, fitted: Column | None) -> str:
        """For a table in which no number shows the mark."""
        cells = self.written.bare
        remembered = fitted.decimal if fitted else None
        has_comma = is_doubtful & numerals.matches(cells, ".*,.*")
        if has_comma.any():
            has_telling_currency = any(unit in _CURRENCIES_WITH_POINTS for unit in self.written.units)
            mark = remembered or ("." if has_telling_currency else None)
        elif self.habits.separator == ";":  # Those who write semicolons often group thousands with points.
            mark = remembered
        else:  # In a file with tabs, 1.033 beside 950 is more likely a thousand and more.
            is_mixed = self.habits.separator == "\t" and numerals.matches(cells, "[0-9]{3}").any()
            mark = None if remembered == "," or (is_mixed and not remembered) else "."
        if mark is None:
            row = int((has_comma if has_comma.any() else is_doubtful).argmax())
            raise ValueError(
                f"{numerals.quoted(cells, row)} may have a decimal {'comma' if has_comma.any() else 'point'} or a "
                "thousands separator: pass `decimal=comma` or `decimal=point`"
            )
        return mark

    def _are_truths(self, fitted: Column) -> bool:
        """True and false are 1 and 0 to any model. Yes and no are so to one that was fitted on booleans."""
        words = TRUTHS if fitted.kind == "boolean" else TRUTHS[:2]
        if self.written.holds_numbers:
            return False
        is_truth = self.written.text.str.lower().isin(words).to_numpy(bool)
        return bool((is_truth | self.written.is_mark).all())

    def _require_one_unit(self, fitted: Column | None) -> None:
        units = self.written.units
        examples = [f"{self.place(row)} has {self.written.text.iloc[row]!r}" for row in list(units.values())[:2]]
        if len(units) > 1:
            raise ValueError(f"column {self.name!r} must hold numbers in one unit, but {' and '.join(examples)}")
        if fitted and set(units) - {"", fitted.unit}:
            needed = f"in {fitted.unit}" if fitted.unit else "without a unit"
            raise ValueError(f"column {self.name!r} must hold numbers {needed}, as in the fit, but {examples[0]}")


def cells_of(frame: pd.DataFrame) -> list[Cells]:
    """Of a DataFrame, whose rows count from 0. One that was cut from a file has its decimal mark among its `attrs`."""
    rows = pd.RangeIndex(len(frame), name="row")
    columns = [Written(values, str(name), rows) for name, values in frame.items()]
    habits = Habits(columns, frame.attrs.get("decimal_mark"))
    return [Cells(column, habits) for column in columns]
