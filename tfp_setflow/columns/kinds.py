"""The one inferrer of kinds: it decides what a column holds, from its name and its cells.

Flows, models of tables and regressors all ask `kind_of`, and then have `describe` note what it takes to read the
column again. Each `why_...` function gives the reason to leave a column out, or None to keep it.
"""

import dataclasses
import re

import numpy as np
import pandas as pd

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.schema import Column, Kind
from tfp_setflow.columns.spelling import TRUTHS, WHOLE_CODE, folded, usual_spellings

_FEW_TEXTS = 20  # So many different texts may always be categories.
_FEW_ROWS = 9  # So many may all differ, or count upward, by chance.
_LONG_TEXT = 40  # characters, on average, of free text
_TRUTH_PAIRS = [TRUTHS[start : start + 2] for start in range(0, len(TRUTHS), 2)]
_PROGRAM_MARKS = ("#n/a", "nan", "-nan", "null", "<na>", "\\n")  # No person means a category by these.
_PERSONAL_NAMES = ("Nan", "Null")  # Spelled so, they may be people.
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postal", "postalcode", "postcode", "fips"}
_COUNT_WORDS = {"of", "per", "num", "count", "lines", "total"}
_TIME_NAME = re.compile("year|month|week|day|date|time|epoch", re.IGNORECASE)


def kind_of(cells: Cells) -> Kind:
    written = cells.written
    if isinstance(written.given.dtype, pd.CategoricalDtype):
        return "category"
    if written.holds_numbers:
        if written.is_zero_or_one:
            return "boolean"
        return "category" if _are_codes(cells) else "number"
    texts = numerals.blank_gaps(pd.unique(cells.texts()))
    if len(texts) <= _FEW_TEXTS and _are_truths(set(cells.written.text.unique()) - gap_marks(cells)):
        return "boolean"
    if dates.are_times(texts):
        return "time"
    return "date" if dates.are_dates(texts) else "category"


def _are_codes(cells: Cells) -> bool:
    """Whether its numerals name things: 00501, an id of 19 digits, or whole numbers in shop_id but not in yearID."""
    written = cells.written
    if written.is_padded:
        return True
    if _TIME_NAME.search(cells.name) or not written.is_mostly_numerals:
        return False
    return written.is_long or (_is_code_name(cells.name) and written.is_whole)


def _is_code_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # shopId has two words.
    words = re.split(r"[ _.-]+", spaced.lower())
    return words[-1] in _CODE_WORDS and not set(words) & _COUNT_WORDS


def _are_truths(texts: set[str]) -> bool:
    return set(map(folded, texts)) in map(set, _TRUTH_PAIRS)


def gap_marks(cells: Cells) -> set[str]:
    """The texts that are gaps in a column of categories. `-` is a strand beside `+`, and `NA` a region beside `EU`."""
    written = cells.written
    marks = written.marks - {""}
    if not marks or isinstance(written.given.dtype, pd.CategoricalDtype):
        return {""}
    if written.is_mostly_numerals:
        return {"", *marks}
    others = written.text[~written.is_mark].unique().tolist()
    has_other_gaps = "" in written.marks or bool(cells.habits.gap_marks)

    def is_gap(mark: str) -> bool:
        if mark == "-" and "+" in others:
            return False
        if mark in cells.habits.gap_marks:
            return True
        if mark.lower() in _PROGRAM_MARKS and mark not in _PERSONAL_NAMES:
            return True
        return not (has_other_gaps or mark.lower() == "none" or _looks_like(mark, others))

    return {"", *filter(is_gap, marks)}


def _looks_like(mark: str, others: list[str]) -> bool:
    """As NA looks like EU and APAC, Na like Mg, and - like ++."""
    shapes = (r"[A-Z]{2,5}", r"[A-Z][a-z]?", r"[A-Z][a-z]+", r"[^\w\s]+")
    shape = next((shape for shape in shapes if re.fullmatch(shape, mark)), None)
    if shape is None or _are_truths(set(others)):
        return False
    return 2 * sum(re.fullmatch(shape, text) is not None for text in others) > len(others)


def describe(cells: Cells, kind: Kind) -> Column:
    """With all that it takes to read the column: its unit, its order of day and month, or its categories."""
    column = Column(cells.name, kind)
    if kind == "number":
        return _with_spelling_of_numbers(cells, column)
    if kind == "date":
        texts = numerals.blank_gaps(pd.unique(cells.texts()))
        is_day_first = dates.day_first(texts, f"column {cells.name!r}")
        return dataclasses.replace(column, is_day_first=is_day_first, first_year=dates.first_year_of(texts))
    if kind not in ("category", "boolean"):
        return column
    counts = _counts(cells)
    if kind == "boolean":
        categories = _truths(cells.name, list(counts))
    else:
        usual = dict.fromkeys(usual_spellings(counts).values())
        categories = tuple(re.sub(WHOLE_CODE, r"\1", text) for text in usual)
    return dataclasses.replace(column, categories=categories, has_gaps=sum(counts.values()) < len(cells.written.rows))


def _with_spelling_of_numbers(cells: Cells, column: Column) -> Column:
    """The decimal mark is kept only where the table has a habit that a later one may share."""
    written = cells.written
    habits = cells.habits
    if written.is_typed:
        return column
    is_telling = habits.given_decimal or habits.separator == ";" or written.bare.str.contains(",", regex=False).any()
    unit = max(written.units, key=len, default="")
    return dataclasses.replace(column, unit=unit, decimal=cells.decimal() if is_telling else None)


def _counts(cells: Cells) -> dict[str, int]:
    """Of each text that is no gap, the commonest first."""
    alphabetical = cells.written.text.value_counts().sort_index()
    counts = alphabetical.sort_values(ascending=False, kind="stable")
    gaps = gap_marks(cells)
    return {text: count for text, count in zip(counts.index, counts.tolist(), strict=True) if text not in gaps}


def _truths(name: str, texts: list[str]) -> tuple[str, ...]:
    """False and true, each in its commonest spelling."""
    spellings = {folded(text): text for text in reversed(texts)}
    for pair in _TRUTH_PAIRS:
        if set(spellings) <= set(pair):
            return tuple(spellings.get(word, word) for word in pair)
    raise ValueError(f"column {name!r} must hold true and false, but has {texts[:3]}")


def note_on_spellings(cells: Cells, column: Column) -> str | None:
    """Says so if some texts count as a category that is spelled otherwise."""
    if column.kind != "category":
        return None
    known = set(column.categories)
    merged = [text for text in _counts(cells) if re.sub(WHOLE_CODE, r"\1", text) not in known]
    if not merged:
        return None
    return f"In the column {cells.name!r}, rare spellings such as {merged[0]!r} count as the usual ones."


def why_units_differ(cells: Cells) -> str | None:
    written = cells.written
    if len(written.units) < 2 or written.is_mostly_numerals:
        return None
    first, second = written.text.iloc[list(written.units.values())[:2]]
    return f"its numbers have different units, as {first!r} and {second!r} do"


def why_no_numbers(cells: Cells) -> str | None:
    """The reason to leave out a column of numbers that nobody asked for, if there is one."""
    written = cells.written
    # The second cell of a row number is 1 or 2, which spares reading most columns.
    if len(written.rows) > _FEW_ROWS and written.is_plain and str(written.given.iloc[1])[:1] in "012":
        values = cells.numbers()
        if values[0] in (0, 1) and (np.diff(values) == 1).all():
            return "a row number"
    return why_units_differ(cells)


def why_no_categories(column: Column, indices: np.ndarray, is_drawn: bool) -> str | None:
    """The same for categories. A column that `is_drawn` needs more rows of each than one that is only read."""
    filled = indices[~np.isnan(indices)]
    distinct = len(np.unique(filled))
    if is_drawn and distinct > _FEW_TEXTS and np.mean([0, *map(len, column.categories)]) > _LONG_TEXT:
        return "free text"
    count = len(filled) if is_drawn else len(indices)  # Where the gaps are may tell something to one that reads them.
    most = max(_FEW_TEXTS, (0.5 if is_drawn else 0.8) * count)
    return "names or ids, not categories" if distinct > most or distinct == count > _FEW_ROWS else None


def is_serial(values: np.ndarray) -> bool:
    """Whether they are consecutive whole numbers in some order, each once."""
    ordered = np.sort(values)
    return bool(len(values) > _FEW_ROWS and ordered[0] % 1 == 0 and (np.diff(ordered) == 1).all())
