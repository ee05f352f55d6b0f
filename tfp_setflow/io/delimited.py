"""Splits a text table into cells, whatever its separator and whatever stands above its header."""

import collections
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_setflow.columns.numerals import is_numeral

_SEPARATORS = ("\t", ";", "|", ",", " ")  # the least likely to occur inside a cell first
_LEADING_LINES, _BLOCK_CELLS = 200, 500_000
_TOTALS = ("total", "totals", "grand total", "sum")
TEXT = pd.StringDtype("pyarrow")

Line = tuple[int, list[str]]  # its number in the file, and its cells


def folded(name: str) -> str:
    """What two spellings of one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold() or name.strip()


def unified(texts: Sequence[str] | np.ndarray, known: Iterable[str] = ()) -> np.ndarray:
    """One spelling of each text: a `known` one, or else its first. An empty text becomes None."""
    known, distinct = list(known), list(dict.fromkeys(texts))
    spellings = {folded(text): text for text in reversed([*known, *distinct])}
    chosen = {text: spellings[folded(text)] or None for text in distinct} | {text: text for text in known}
    return np.array([chosen[text] for text in texts], object)


def read_cells(path: Path, encoding: str, wanted: Sequence[str]) -> pd.DataFrame:
    """Text cells, indexed by line. The columns are the header's names, or whole numbers if there is no header.

    The header is the first line that holds the `wanted` names, or else the first full line without a number.
    """
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding} text: save it as UTF-8, or pass an --encoding such as cp1252"
        ) from error
    leading = text.split("\n", _LEADING_LINES)[:_LEADING_LINES]
    is_xyz, names = path.suffix.lower() == ".xyz", {folded(name) for name in wanted}
    separator = _separator(leading, names, is_xyz)
    sample = list(_lines(leading, separator, strict=False))
    if not sample:
        raise ValueError("it is empty")
    header, first = _xyz_start(sample) if is_xyz else _table_start(sample, names)
    lines = itertools.islice(io.StringIO(text), first - 1, None)
    cells = _frame(_lines(lines, separator, strict=True, skipped=first - 1), header)
    counts = [int(cells[0]) for line, cells in sample if line < first and len(cells) == 1 and cells[0].isdecimal()]
    if is_xyz and counts and len(cells) not in counts:
        raise ValueError(f"it starts with the count {counts[0]}, but {len(cells)} rows follow")
    _refuse_totals(cells)
    return cells


def _refuse_totals(cells: pd.DataFrame) -> None:
    """A spreadsheet's last line, unless its word is one that other lines have there too."""
    for column, word in enumerate(cells.iloc[-1]):
        if folded(word).rstrip(":") in _TOTALS and (cells.iloc[:, column] == word).sum() == 1:
            raise ValueError(f"line {cells.index[-1]} looks like a summary ({word!r}), not data: remove or rename it")


def _lines(text: Iterable[str], separator: str, strict: bool, skipped: int = 0) -> Iterator[Line]:
    """Those that hold anything."""
    if separator == " ":
        text = (line.replace("\t", " ").strip() for line in text)
    reader, start = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict), skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"the quotes from line {start} on do not pair up ({error})") from error


def _separator(leading: list[str], names: set[str], is_xyz: bool) -> str:
    samples = {each: [cells for _, cells in _lines(leading, each, strict=False)] for each in _SEPARATORS}
    if is_xyz and samples[" "] and len(samples[" "][-1]) > 1 and all(map(is_numeral, samples[" "][-1])):
        return " "  # Any commas are decimal marks.
    splitting = [each for each, rows in samples.items() if rows and _usual_width(rows) > 1]
    naming = [each for each in splitting if names and any(names <= set(map(folded, row)) for row in samples[each])]
    return [*naming, *splitting, "\t"][0]


def _usual_width(rows: list[list[str]]) -> int:
    return collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _table_start(sample: list[Line], names: set[str]) -> tuple[list[str] | None, int]:
    """The header, and the line after it."""
    for line, cells in sample:
        if names and names <= set(map(folded, cells)) and (len(cells) > 1 or len(sample[-1][1]) == 1):
            return cells, line + 1 + "".join(cells).count("\n")
    filled = max(sum(bool(cell.strip()) for cell in cells) for _, cells in sample[len(sample) // 2 :])
    for index, (line, cells) in enumerate(sample):
        own = [cell for cell in cells if cell.strip()]
        # One name may be missing: that of an index, which comes first.
        if len(own) + (not cells[0].strip()) >= filled and not any(map(is_numeral, own)):
            return cells, line + 1 + "".join(cells).count("\n")
        if all(map(is_numeral, own)) and len(own) > (filled > 1):
            if index:
                break
            return None, line
    raise ValueError("no line near its top names every column: add a header, with the separator of the rows")


def _xyz_start(sample: list[Line]) -> tuple[list[str] | None, int]:
    """Rows start at the first line that starts with a number, unless that is a count. Few files have a header."""
    header = None
    for line, cells in sample:
        if is_numeral(cells[0]) and not (len(cells) == 1 and cells[0].isdecimal()):
            return header, line
        names = [name for cell in cells if (name := re.sub(r"^[#/\s]+", "", cell))]
        header = names if {"x", "y", "z"} <= set(map(folded, names)) else header
    raise ValueError("no line near its top starts with a number, as a line of x, y and z does")


def _frame(lines: Iterator[Line], header: list[str] | None) -> pd.DataFrame:
    if (first := next(lines, None)) is None:
        raise ValueError("it has a header but no rows")
    names = [cell.strip() for cell in header or first[1]]
    while not names[-1] and (len(names) > len(first[1]) or not first[1][len(names) - 1].strip()):
        names.pop()  # A separator ends each line.
    lines, width, blocks = itertools.chain([first], lines), len(names), []
    while block := list(itertools.islice(lines, _BLOCK_CELLS // width + 1)):
        for line, cells in block:
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                model = "the header" if header else f"line {first[0]}"
                raise ValueError(f"line {line} has {len(cells)} cells, but {model} has {width}")
        blocks.append(pd.DataFrame([cells[:width] for _, cells in block], [line for line, _ in block], dtype=TEXT))
    table = pd.concat(blocks).apply(lambda column: column.str.strip())
    return table.set_axis(names, axis=1) if header else table
