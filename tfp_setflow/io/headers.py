"""Finds how a text table is laid out: what separates its cells, and which line is its header.

Both are guessed from a sample, which is the file's first lines. People put titles and comments above a header, R
leaves the name of its first column out, and many files of numbers have no header at all. `delimited` then reads all
the rows below the header.
"""

import collections
import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfp_setflow.columns.numerals import is_numeral
from tfp_setflow.columns.spelling import folded

COMMENT = re.compile(r"\s*(#|%|//)+\s*")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # the least likely to occur inside a cell first
_QUOTED = re.compile(r'(?<![^\t;|, \r\n])"((?:[^"]|"")*+)"(?![^\t;|, \r\n])')  # a whole cell, whatever the separator
_LONGEST_CELL = 2**24  # characters

Rows = list[list[str]]


class Line(NamedTuple):
    """One row of the file. It takes several of the file's lines if a quoted cell holds line breaks."""

    number: int  # from 1
    cells: list[str]
    text: str  # as it is written
    next_number: int


class Start(NamedTuple):
    """Where a table's rows start."""

    header: list[str] | None
    first_line: int


def split_lines(
    texts: Iterable[str], separator: str, strict: bool = False, first_number: int = 1, keeps_blank: bool = False
) -> Iterator[Line]:
    """Splits a few lines into cells, and passes over the blank ones.

    A row of gaps is not blank if its first cell alone is written as "". Quotes that do not pair up are an error if
    the reading is `strict`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    consumed: list[str] = []

    def feed() -> Iterator[str]:
        for text in texts:
            consumed.append(text)
            yield text.replace("\t", " ").strip() if separator == " " else text

    number = first_number
    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=strict):
            text = "".join(consumed)
            if keeps_blank or "".join(cells).strip() or ('"' in text and text.count('""') < 2):
                yield Line(number, cells, text, number + len(consumed))
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        if strict:
            raise ValueError(f"the quotes from line {number} on do not pair up ({error})") from error


def find_separator(leading: list[str], names: set[str], is_xyz: bool) -> str:
    """The mark that splits a header into the wanted `names`, or else the likeliest that splits most lines."""
    # What stands between quotes separates nothing.
    masked_text = _QUOTED.sub(_without_separators, "".join(leading))
    masked = io.StringIO(masked_text, newline="").readlines()
    rows_by_mark = {mark: [line.cells for line in split_lines(masked, mark)] for mark in _SEPARATORS}
    by_space = rows_by_mark[" "]
    if is_xyz and by_space and len(by_space[-1]) > 1 and all(map(is_numeral, by_space[-1])):
        return " "  # Any commas are decimal marks.

    splitting = [mark for mark, rows in rows_by_mark.items() if rows and _usual_width(rows) > 1]
    for mark in splitting:
        if any(_header_with(names, line.cells) for line in split_lines(leading, mark)):
            return mark
    if splitting == [",", " "] and _commas_are_decimal(rows_by_mark[","], by_space):
        return " "
    return next((mark for mark in splitting if not _is_inside_cells(mark, rows_by_mark)), "\t")


def _without_separators(quoted: re.Match[str]) -> str:
    return '"' + re.sub(r"[\t;|, \r\n]", "", quoted[1]) + '"'


def _is_inside_cells(mark: str, rows_by_mark: dict[str, Rows]) -> bool:
    """Whether a mark that splits most rows is no separator, as in a list of genres such as Drama|War.

    It is none if the first line lacks it, and another mark splits every line into more cells.
    """
    rows = rows_by_mark[mark]
    if len(rows[0]) > 1:
        return False
    rival_widths = [set(map(len, rival_rows)) for rival, rival_rows in rows_by_mark.items() if rival != " "]
    return any(len(widths) == 1 and max(widths) > _usual_width(rows) for widths in rival_widths)


def _commas_are_decimal(by_comma: Rows, by_space: Rows) -> bool:
    """Whether each comma stands inside a number, and no header has commas between its names."""
    width = _usual_width(by_comma)
    if any(len(row) == width and not any(map(str.isdigit, row[0])) for row in by_comma):
        return False
    later_rows = by_space[len(by_space) // 2 :]
    with_commas = [cell for row in later_rows for cell in row if "," in cell]
    return all(is_numeral(cell) and cell.strip(",") == cell for cell in with_commas)


def _usual_width(rows: Rows) -> int:
    """The commonest number of cells. A tie goes to the later rows, since titles come first."""
    return collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]


def find_start(sample: list[Line], names: set[str], separator: str) -> Start:
    """The header is the first line that holds the wanted `names`, or else the first full line without a number."""
    if _is_quoted_header(sample):
        return Start(sample[0].cells, sample[0].next_number)
    return (
        _header_above_named_rows(sample, separator)
        or _header_by_names(sample, names)
        or _numbers_below_comments(sample)
        or _first_full_line(sample)
    )


def _is_quoted_header(sample: list[Line]) -> bool:
    """Whether quotes make names of a first line that looks like a row or a comment, as in "country","2019","2020"."""
    first, *rows = sample
    if not rows or not _is_all_quoted(first) or len(first.cells) != _usual_width([line.cells for line in rows]):
        return False
    if not any(is_numeral(cell) or COMMENT.match(cell) for cell in first.cells):
        return False
    # Some programs quote every cell, and a decimal comma needs its quotes.
    quoted = (cell for line in rows for cell in _QUOTED.findall(line.text))
    quotes_numbers = any(is_numeral(cell) and not re.search(r"[,\s]", cell) for cell in quoted)
    return not quotes_numbers and not any(map(is_comma_numeral, first.cells))


def is_comma_numeral(cell: str) -> bool:
    """Whether it is a number such as 1,5, whose quotes do not make it a name. With a space after it, it is none."""
    return "," in cell and is_numeral(cell) and not cell.endswith(" ")


def _is_all_quoted(line: Line) -> bool:
    return len(_QUOTED.findall(line.text)) == len(line.cells)


def _header_above_named_rows(sample: list[Line], separator: str) -> Start | None:
    """R's write.table starts each row with a name of its own, for which the header has no cell."""
    for index, line in enumerate(sample[:-1]):
        if len(line.cells) == len(sample[-1].cells) - 1 and _lacks_name_of_rows(line, sample[index + 1 :], separator):
            return Start(["", *line.cells], line.next_number)
    return None


def _lacks_name_of_rows(header: Line, rows: list[Line], separator: str) -> bool:
    if any(not cell.strip() or COMMENT.match(cell) for cell in header.cells):
        return False
    if any(len(row.cells) != len(header.cells) + 1 for row in rows) or not any(row.cells[-1].strip() for row in rows):
        return False
    row_names = [row.cells[0] for row in rows]
    if len(set(row_names)) < len(rows) or any(is_numeral(name) and not name.isdecimal() for name in row_names):
        return False
    if not any(map(is_numeral, rows[0].cells)) and any(is_numeral(cell) for row in rows for cell in row.cells):
        return False  # The next line is the header, and this one a title.
    if _is_all_quoted(header) and all(row.text.startswith('"') for row in rows):
        return True
    # Without quotes, the cell too many may come from a decimal comma, or from a space in a name.
    are_counted = row_names == [str(number + 1) for number in range(len(rows))]
    has_row_names = separator == "\t" or (separator != "," and are_counted)
    return has_row_names and len(header.cells) > 1 and not any(map(is_numeral, header.cells))


def _header_by_names(sample: list[Line], names: set[str]) -> Start | None:
    width = len(sample[-1].cells)
    for line in sample:
        header = _header_with(names, line.cells)
        if header and (len(line.cells) > 1 or width == 1):
            if len(header) > width:  # The mark of a comment has a cell of its own.
                header = _uncommented(header)
            return Start(header, line.next_number)
    return None


def _header_with(names: set[str], cells: list[str]) -> list[str] | None:
    """A line's cells as a header that holds the `names`, if they are one."""
    for header in (cells, _uncommented(cells)):
        if names and names <= set(map(folded, header)):
            return header
    return None


def _uncommented(cells: list[str]) -> list[str]:
    """A header as NumPy writes it, without the mark before its first name."""
    mark = COMMENT.match(cells[0])
    if not mark:
        return cells
    first_name = cells[0][mark.end() :]
    if first_name:
        return [first_name, *cells[1:]]
    return cells[1:] or [""]


def _numbers_below_comments(sample: list[Line]) -> Start | None:
    """The last comment above rows of numbers is their header, if it has as many cells."""
    comments = list(itertools.takewhile(lambda line: COMMENT.match(line.cells[0]), sample))
    if len(comments) in (0, len(sample)):
        return None
    first_row = sample[len(comments)]
    if not all(is_numeral(cell) for cell in first_row.cells if cell):
        return None
    comment = comments[-1].cells
    if len(_uncommented(comment)) == len(first_row.cells):
        return Start(_uncommented(comment), first_row.number)
    if len(comment) == len(first_row.cells) and comment[0] == "#":  # That is the first column's name.
        return Start(comment, first_row.number)
    return Start(None, first_row.number)


def _first_full_line(sample: list[Line]) -> Start:
    """It is the header if it holds no number. A file that starts with a line of numbers has no header."""
    full_width = max(len(filled_cells(line.cells)) for line in sample[len(sample) // 2 :])
    for index, line in enumerate(sample):
        filled = filled_cells(line.cells)
        has_unnamed_index = not line.cells[0].strip()
        if filled and len(filled) + has_unnamed_index >= full_width and not any(map(is_numeral, filled)):
            return Start(line.cells, line.next_number)
        least_numbers = 2 if full_width > 1 else 1  # A lone number above a wider table is a title.
        if len(filled) >= least_numbers and all(map(is_numeral, filled)):
            if index > 0:
                break
            return Start(None, line.number)
    raise ValueError("no line near its top names every column: add a header, with the separator of the rows")


def filled_cells(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def find_xyz_start(sample: list[Line]) -> Start:
    """Rows start at the first line that starts with a number, unless that is a count. Few files have a header."""
    header = None
    for line in sample:
        if is_numeral(line.cells[0]) and not is_count(line):
            return Start(header, line.number)
        unmarked = (re.sub(r"^[#/\s]+", "", cell) for cell in line.cells)
        names = [name for name in unmarked if name]
        if {"x", "y", "z"} <= set(map(folded, names)):
            header = names
    raise ValueError("no line near its top starts with a number, as a line of x, y and z does")


def is_count(line: Line) -> bool:
    """Whether it is one whole number, with which an XYZ file may announce its points."""
    return len(line.cells) == 1 and line.cells[0].isdecimal()


def numbers_the_columns(rows: list[Line]) -> bool:
    """Whether the first row is a header such as 0,1,2, which pandas writes above an array."""
    first, *others = rows
    has_index = not first.cells[0]
    names = [cell.strip() for cell in (first.cells[1:] if has_index else first.cells)]
    is_from_zero = names == [str(number) for number in range(len(names))]
    is_from_one = len(names) > 2 and names == [str(number + 1) for number in range(len(names))]
    has_whole_row = any(all(re.fullmatch(r"\s*-?\d*\s*", cell) for cell in row.cells) for row in others)
    if (is_from_zero or is_from_one) and len(others) > 1 and not has_whole_row:
        warnings.warn(f"a first line of {', '.join(names[:4])} is taken for a header, not a row", stacklevel=1)
        return True
    if is_from_zero and len(names) > 1 and not has_index:
        raise ValueError(
            f"line {first.number} may number the columns or be a row: remove it, or put a line of names above it"
        )
    return is_from_zero and has_index
