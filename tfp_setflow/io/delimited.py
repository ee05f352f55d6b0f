"""Splits delimited text (CSV, TSV, TXT and XYZ) into a DataFrame of text cells.

`headers` finds the separator and the header in the first lines, and pyarrow splits the rows below them. It is given
whole rows of equal width, since it would neither count lines for a message nor object to quotes that do not pair up.

A spreadsheet runs a cell such as =A1 as a formula. `guarded` prevents that in what we write, and reading undoes it.
"""

import io
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv

from tfp_setflow.columns.numerals import TEXT, matches, replaced
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import headers
from tfp_setflow.io.summary_rows import refuse_summary_rows

_SAMPLE_LINES = 200  # in which the header is looked for
_BLOCK_BYTES = 2**26  # that pyarrow splits at a time
_QUOTED_CELL = '"(?:[^"]|"")*"'
_WHITESPACE = r"[\s\pZ\v\x1c-\x1f\x85]"  # what `str.strip` takes off

_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # Spreadsheets in East Asia take the wide forms too.
_DIGITS = r"\d(?:[\d.,'\u2019 \u00a0\u202f]*)"
# Signs alone, and numbers: -1.5e3, -0,5, -$5 and +12%. They hold no operation and no name.
_HARMLESS = re.compile(rf"[-+]+|[-+](?:inf|nan|[$€£¥]? ?[.,]?{_DIGITS}(?:e[-+]?\d+)?[%$€£¥°]?)", re.IGNORECASE)


def read_cells(text: str, wanted: Sequence[str], is_xyz: bool = False, is_sheet: bool = False) -> pd.DataFrame:
    """Text cells, indexed by line. The columns are the header's names, or whole numbers if there is no header.

    Args:
        text: The whole file.
        wanted: Names that the header is expected to hold, which tell it from a title.
        is_xyz: Whether it is a cloud, which may start with the count of its points.
        is_sheet: Whether it is from `workbooks.sheet_as_text`, so that only CRLF ends a line.
    """
    lines = text.split("\r\n") if is_sheet else io.StringIO(text, newline="").readlines()
    leading = lines[:_SAMPLE_LINES]
    names = {folded(name) for name in wanted}
    separator = "\t" if is_sheet else headers.find_separator(leading, names, is_xyz)
    sample = list(headers.split_lines(leading, separator))
    if len(leading) == _SAMPLE_LINES and len(sample) > 2:
        sample.pop()  # It may be cut inside a cell.
    if not sample:
        raise ValueError("it is empty")

    header, first_line = headers.find_xyz_start(sample) if is_xyz else headers.find_start(sample, names, separator)
    sample_rows = [line for line in sample if line.number >= first_line]
    is_numbered = header is None and headers.numbers_the_columns(sample_rows)
    if is_numbered:
        first_line += 1
    rows = _rows(lines, first_line, separator)
    if header and len(header) > 1:
        rows = _without_footnotes(rows, lines, separator)
    if rows.empty:
        raise ValueError("it has a header but no rows")
    first_cells = _row_at(rows.index[0], lines, separator).cells
    cells = _split(rows, _names(header or first_cells, first_cells), bool(header), separator)
    if is_numbered and not sample_rows[0].cells[0]:  # The first column is an index.
        cells = cells.iloc[:, 1:]

    if is_xyz:
        counts = [int(line.cells[0]) for line in sample if line.number < first_line and headers.is_count(line)]
        if counts and len(cells) not in counts:
            raise ValueError(f"it starts with the count {counts[0]}, but {len(cells)} rows follow")
    else:
        refuse_summary_rows(cells)
    return cells


def _rows(lines: list[str], first_line: int, separator: str) -> pd.Series:
    """The text of each row that is not blank, without its line break, by the number of its first line."""
    rows = pd.Series(lines[first_line - 1 :], pd.RangeIndex(first_line, len(lines) + 1, name="line"), TEXT)
    if separator == " ":
        rows = rows.str.replace("\t", " ", regex=False).str.strip()
    rows = _with_quotes_closed(rows, lines, separator).str.rstrip("\r\n")

    blank_cell = f'(?: *"{_WHITESPACE}*"|{_WHITESPACE}*)'
    is_blank = matches(rows, f"{blank_cell}(?:[{separator}]{blank_cell})*")
    # We write a row of gaps with "" as its first cell. Programs that quote every cell write blank rows with more.
    blank = rows[is_blank]
    is_blank[is_blank] = matches(blank, '[^"]*') | matches(blank, '(?s).*"".*"".*')
    return rows[~is_blank]


def _with_quotes_closed(rows: pd.Series, lines: list[str], separator: str) -> pd.Series:
    """Joins the lines of each row that has a line break between quotes."""
    cell = f' *(?:{_QUOTED_CELL}|[^" {separator}\r\n][^{separator}\r\n]*)?'
    is_closed = matches(rows, f"{cell}(?:[{separator}]{cell})*[\r\n]*")
    if is_closed.all():
        return rows
    texts = rows.to_numpy(object)
    is_kept = np.ones(len(rows), bool)
    for position in np.flatnonzero(~is_closed):
        if is_kept[position]:
            row = _row_at(rows.index[position], lines, separator)
            end = position + row.next_number - row.number
            texts[position] = "".join(texts[position:end])
            is_kept[position + 1 : end] = False
    return pd.Series(texts, rows.index, TEXT)[is_kept]


def _row_at(number: int, lines: list[str], separator: str) -> headers.Line:
    """The row that starts at a line, even if it is blank."""
    following = (lines[index] for index in range(number - 1, len(lines)))
    return next(headers.split_lines(following, separator, strict=True, first_number=number, keeps_blank=True))


def _without_footnotes(rows: pd.Series, lines: list[str], separator: str) -> pd.Series:
    """A footnote is a sentence on a line of its own, below the last row and an empty line."""
    end = len(rows)
    for position in range(len(rows) - 1, 0, -1):
        row = _row_at(rows.index[position], lines, separator)
        if not _is_sentence(row.cells):
            break
        if _row_at(rows.index[position - 1], lines, separator).next_number < row.number:
            end = position
    if end < len(rows):
        warnings.warn(f"the text from line {rows.index[end]} on is taken for a note below the table", stacklevel=1)
    return rows.iloc[:end]


def _is_sentence(cells: list[str]) -> bool:
    filled = headers.filled_cells(cells)
    return len(filled) == 1 and (len(filled[0].split()) > 2 or ": " in filled[0] or filled[0].startswith("*"))


def _split(rows: pd.Series, names: list[str], has_header: bool, separator: str) -> pd.DataFrame:
    """A row must have a cell for each name. It may have more, if they are empty."""
    # With a separator in front, every cell follows one, and no row is empty.
    rows = _without_initial_spaces(separator + rows, separator)
    unquoted = replaced(rows, f"[{separator}]{_QUOTED_CELL}", separator)
    widths = np.asarray(pyarrow.compute.count_substring(pyarrow.array(unquoted), separator))

    is_ragged = pd.Series(widths < len(names), rows.index)
    block_of_row = np.cumsum(rows.str.len().to_numpy(np.int64)) // _BLOCK_BYTES
    blocks = []
    for (width, _), block in rows.groupby([widths, block_of_row]):
        cells = _parse(block, width, separator)
        for _, surplus in cells.iloc[:, len(names) :].items():
            is_ragged[surplus.index[surplus.str.strip() != ""]] = True
        blocks.append(cells.iloc[:, : len(names)])
    if is_ragged.any():
        position = is_ragged.argmax()
        model = "the header" if has_header else f"line {rows.index[0]}"
        raise ValueError(f"line {rows.index[position]} has {widths[position]} cells, but {model} has {len(names)}")

    table = pd.concat(blocks).sort_index()
    if rows.str.contains("'", regex=False).any():
        table = table.apply(_unguarded_cells)
    return table.set_axis(names, axis=1) if has_header else table


def _without_initial_spaces(rows: pd.Series, separator: str) -> pd.Series:
    """Spaces after a separator are no part of the cell. Several spaces are one separator."""
    if not rows.str.contains(f"{separator} ", regex=False).any():
        return rows
    return replaced(rows, f"([{separator}]) *({_QUOTED_CELL})?", r"\1\2")


def _parse(rows: pd.Series, width: int, separator: str) -> pd.DataFrame:
    """Of rows that each have `width` cells, and a separator before the first."""
    content = "\n".join([*rows.to_numpy(object), ""]).encode(errors="replace")
    columns = [str(index) for index in range(width)]
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=["", *columns], block_size=len(content) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(columns, pyarrow.large_string()), include_columns=columns
        ),
    )
    cells = table.to_pandas(types_mapper=lambda _: TEXT)
    return cells.set_axis(rows.index).set_axis(range(width), axis=1)


def _names(header: list[str], first_cells: list[str]) -> list[str]:
    """Without the empty names that a separator at the end of each line leaves."""
    names = [unguarded(cell).strip() for cell in header]
    while len(names) > 1 and not names[-1]:
        if len(first_cells) >= len(names) and first_cells[len(names) - 1].strip():
            break
        names.pop()
    return names


def _unguarded_cells(cells: pd.Series) -> pd.Series:
    has_apostrophe = cells.str.startswith("'")
    if not has_apostrophe.any():
        return cells
    return cells.mask(has_apostrophe, cells[has_apostrophe].map(unguarded).astype(TEXT))


def guarded(text: str) -> str:
    """With an apostrophe before what would run. Text that looks guarded gets another, so that it reads back too."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`. Other apostrophes stay, as in 't Hooft."""
    return text[1:] if text.startswith("'") and _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'").strip()
    return bare.startswith(_FORMULA_SIGNS) and not _HARMLESS.fullmatch(bare)
