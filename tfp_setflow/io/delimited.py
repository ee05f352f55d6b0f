"""Splits a text table into cells, whatever its separator and whatever stands above its header."""

import collections
import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from tfp_setflow.columns.numerals import TEXT, is_numeral
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.summary_rows import refuse_summary_rows

_SEPARATORS = ("\t", ";", "|", ",", " ")  # the least likely to occur inside a cell first
_LEADING_LINES, _BLOCK_CELLS, _LONGEST_CELL = 200, 500_000, 2**24
COMMENT = re.compile(r"\s*(#|%|//)+\s*")
_QUOTED = re.compile(r'(?<![^\t;|, \r\n])"((?:[^"]|"")*+)"(?![^\t;|, \r\n])')  # a whole cell, whatever the separator


class Line(NamedTuple):
    number: int  # in the file
    cells: list[str]
    text: str  # as it is written
    next_number: int  # A cell may hold line breaks.


def read_cells(
    text: str, wanted: Sequence[str], is_xyz: bool = False, separator: str | None = None, keeps_spaces: bool = False
) -> pd.DataFrame:
    """Text cells, indexed by line. The columns are the header's names, or whole numbers if there is no header.

    The header is the first line that holds the `wanted` names, or else the first full line without a number.
    A `separator` is given for a sheet's text, whose rows end in CRLF and are counted as lines.
    Cells lose the spaces around them, unless it `keeps_spaces`: they are then as `writing.as_text` was given them.
    """
    is_sheet = separator is not None
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))

    def text_lines() -> Iterator[str]:
        return iter(text.split("\r\n")) if is_sheet else io.StringIO(text, newline="")

    leading = list(itertools.islice(text_lines(), _LEADING_LINES))
    names = {folded(name) for name in wanted}
    separator = separator or _separator(leading, names, is_xyz)
    sample = list(_lines(leading, separator, strict=False))
    if len(leading) == _LEADING_LINES and len(sample) > 2:
        sample.pop()  # It may be cut inside a cell.
    if not sample:
        raise ValueError("it is empty")
    header, first = _xyz_start(sample) if is_xyz else _table_start(sample, names, separator)
    rows = [line for line in sample if line.number >= first]
    is_numbered = header is None and _numbers_the_columns(rows)
    first += is_numbered
    lines = _lines(itertools.islice(text_lines(), first - 1, None), separator, strict=True, skipped=first - 1)
    cells = _frame(_without_footnotes(lines, len(header or ())), header)
    if is_numbered and not rows[0].cells[0]:  # The first column is an index.
        cells = cells.iloc[:, 1:]
    counts = [int(line.cells[0]) for line in sample if line.number < first and _is_count(line.cells)]
    if is_xyz and counts and len(cells) not in counts:
        raise ValueError(f"it starts with the count {counts[0]}, but {len(cells)} rows follow")
    if not is_xyz:
        refuse_summary_rows(cells)
    return cells if keeps_spaces else cells.apply(lambda column: column.str.strip())


def _is_count(cells: list[str]) -> bool:
    return len(cells) == 1 and cells[0].isdecimal()


def _numbers_the_columns(rows: list[Line]) -> bool:
    """Whether the first row is a header such as 0,1,2, which pandas writes above an array."""
    (line, cells, *_), *rest = rows
    names = [cell.strip() for cell in cells[not cells[0] :]]
    is_from_zero, is_from_one = (names == list(map(str, range(start, start + len(names)))) for start in (0, 1))
    are_whole = [all(re.fullmatch(r"\s*-?\d*\s*", cell) for cell in row.cells) for row in rest]
    if (is_from_zero or (is_from_one and len(names) > 2)) and len(rest) > 1 and not any(are_whole):
        warnings.warn(f"a first line of {', '.join(names[:4])} is taken for a header, not a row", stacklevel=1)
        return True
    if is_from_zero and len(names) > 1 and cells[0]:
        raise ValueError(f"line {line} may number the columns or be a row: remove it, or put a line of names above it")
    return is_from_zero and not cells[0]


def _uncommented(cells: list[str]) -> list[str]:
    """A header as NumPy writes it, without the mark before its first name."""
    if not (mark := COMMENT.match(cells[0])):
        return cells
    return [*filter(None, [cells[0][mark.end() :]]), *cells[1:]] or [""]


def _lines(text: Iterable[str], separator: str, strict: bool, skipped: int = 0) -> Iterator[Line]:
    """Those that hold anything. A row of gaps does, if its first cell alone is written as ""."""
    taken: list[str] = []

    def fed() -> Iterator[str]:
        for line in text:
            taken.append(line)
            yield line.replace("\t", " ").strip() if separator == " " else line

    reader = csv.reader(fed(), delimiter=separator, skipinitialspace=True, strict=strict)
    number = skipped + 1
    try:
        for cells in reader:
            written = "".join(taken)
            if "".join(cells).strip() or ('"' in written and written.count('""') < 2):
                yield Line(number, cells, written, number + len(taken))
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        if strict:
            raise ValueError(f"the quotes from line {number} on do not pair up ({error})") from error


def _without_footnotes(lines: Iterator[Line], width: int) -> Iterator[Line]:
    """A footnote is a sentence on a line of its own, below the last row and an empty line."""
    notes: list[Line] = []
    next_number = None
    for line in lines:
        is_apart = bool(notes) or (next_number is not None and line.number > next_number)
        next_number = line.next_number
        if is_apart and width > 1 and _is_sentence(line.cells):
            notes.append(line)
            continue
        yield from notes
        notes.clear()
        yield line
    if notes:
        warnings.warn(f"the text from line {notes[0].number} on is taken for a note below the table", stacklevel=1)


def _is_sentence(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) == 1 and (len(filled[0].split()) > 2 or ": " in filled[0] or filled[0].startswith("*"))


def _separator(leading: list[str], names: set[str], is_xyz: bool) -> str:
    # What stands between quotes separates nothing.
    masked = io.StringIO(_QUOTED.sub(_without_separators, "".join(leading)), newline="").readlines()
    samples = {each: [line.cells for line in _lines(masked, each, strict=False)] for each in _SEPARATORS}
    if is_xyz and samples[" "] and len(samples[" "][-1]) > 1 and all(map(is_numeral, samples[" "][-1])):
        return " "  # Any commas are decimal marks.
    splitting = [each for each, rows in samples.items() if rows and _usual_width(rows) > 1]
    if splitting == [",", " "] and _commas_are_decimal(samples[","], samples[" "]):
        fitting = [" "]
    else:
        fitting = [each for each in splitting if not _is_inside_cells(samples[each], samples)]
    for each in splitting:
        if any(_naming(line.cells, names) for line in _lines(leading, each, strict=False)):
            return each
    return [*fitting, "\t"][0]


def _without_separators(quoted: re.Match[str]) -> str:
    return '"' + re.sub(r"[\t;|, \r\n]", "", quoted[1]) + '"'


def _is_inside_cells(rows: list[list[str]], samples: dict[str, list[list[str]]]) -> bool:
    """Whether a mark that splits most `rows` is no separator, as in a list of genres such as Drama|War.

    It is not if the first line lacks it, and another mark splits every line into more cells.
    """
    if len(rows[0]) > 1:
        return False
    rivals = [{len(cells) for cells in own} for each, own in samples.items() if each != " "]
    return any(len(widths) == 1 and max(widths) > _usual_width(rows) for widths in rivals)


def _naming(cells: list[str], names: set[str]) -> list[str] | None:
    """A line as a header that holds the `names`, if it is one."""
    return next((each for each in (cells, _uncommented(cells)) if names and names <= set(map(folded, each))), None)


def _commas_are_decimal(by_comma: list[list[str]], by_space: list[list[str]]) -> bool:
    """If each stands inside a number, and no header has them between its names."""
    width, cells = _usual_width(by_comma), (cell for row in by_space[len(by_space) // 2 :] for cell in row)
    has_header = any(len(row) == width and not any(character.isdigit() for character in row[0]) for row in by_comma)
    return not has_header and all(is_numeral(cell) and cell.strip(",") == cell for cell in cells if "," in cell)


def _usual_width(rows: list[list[str]]) -> int:
    return collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _table_start(sample: list[Line], names: set[str], separator: str) -> tuple[list[str] | None, int]:
    """The header, and the line after it."""
    if _is_quoted_header(sample):
        return sample[0].cells, sample[0].next_number
    for index, line in enumerate(sample[:-1]):
        if len(line.cells) == len(sample[-1].cells) - 1 and _lacks_name_of_rows(line, sample[index + 1 :], separator):
            return ["", *line.cells], line.next_number
    for line in sample:
        header = _naming(line.cells, names)
        if header and (len(line.cells) > 1 or len(sample[-1].cells) == 1):
            is_shifted = len(header) > len(sample[-1].cells)  # The mark of a comment has a cell of its own.
            return _uncommented(header) if is_shifted else header, line.next_number
    filled = max(sum(bool(cell.strip()) for cell in line.cells) for line in sample[len(sample) // 2 :])
    comments = list(itertools.takewhile(lambda line: COMMENT.match(line.cells[0]), sample))
    rest = sample[len(comments) :]
    if comments and rest and all(map(is_numeral, filter(None, rest[0].cells))):
        last = comments[-1].cells
        fitting = [each for each in (_uncommented(last), last) if len(each) == len(rest[0].cells)]
        return next((each for each in fitting if each[0] == "#" or each is not last), None), rest[0].number
    for index, line in enumerate(sample):
        own = [cell for cell in line.cells if cell.strip()]
        # One name may be missing: that of an index, which comes first.
        if own and len(own) + (not line.cells[0].strip()) >= filled and not any(map(is_numeral, own)):
            return line.cells, line.next_number
        if all(map(is_numeral, own)) and len(own) > (filled > 1):
            if index:
                break
            return None, line.number
    raise ValueError("no line near its top names every column: add a header, with the separator of the rows")


def _is_all_quoted(line: Line) -> bool:
    return len(_QUOTED.findall(line.text)) == len(line.cells)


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
    return not quotes_numbers and not any("," in cell and is_numeral(cell) for cell in first.cells)


def _lacks_name_of_rows(header: Line, rows: list[Line], separator: str) -> bool:
    """Whether each row starts with a name of its own for which the header has no cell, as R's write.table has it."""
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


def _xyz_start(sample: list[Line]) -> tuple[list[str] | None, int]:
    """Rows start at the first line that starts with a number, unless that is a count. Few files have a header."""
    header = None
    for line in sample:
        if is_numeral(line.cells[0]) and not _is_count(line.cells):
            return header, line.number
        names = [name for cell in line.cells if (name := re.sub(r"^[#/\s]+", "", cell))]
        header = names if {"x", "y", "z"} <= set(map(folded, names)) else header
    raise ValueError("no line near its top starts with a number, as a line of x, y and z does")


def _frame(lines: Iterator[Line], header: list[str] | None) -> pd.DataFrame:
    first = next(lines, None)
    if first is None:
        raise ValueError("it has a header but no rows")
    names = [unguarded(cell).strip() for cell in header or first.cells]
    while len(names) > 1 and not names[-1] and not "".join(first.cells[len(names) - 1 : len(names)]).strip():
        names.pop()  # A separator ends each line.
    lines = itertools.chain([first], lines)
    width = len(names)
    blocks = []
    while block := list(itertools.islice(lines, _BLOCK_CELLS // width + 1)):
        for number, cells, _, _ in block:
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                model = "the header" if header else f"line {first.number}"
                raise ValueError(f"line {number} has {len(cells)} cells, but {model} has {width}")
        rows = [list(map(unguarded, line.cells[:width])) if "'" in line.text else line.cells[:width] for line in block]
        blocks.append(pd.DataFrame(rows, [line.number for line in block], dtype=TEXT))
    table = pd.concat(blocks)
    return (table.set_axis(names, axis=1) if header else table).rename_axis("line")


_SIGNS = "=+-@\uff1d\uff0b\uff0d\uff20"  # Spreadsheets in East Asia take the wide forms too.
_DIGITS = r"\d(?:[\d.,'\u2019 \u00a0\u202f]*)"
# Signs alone, and numbers: -1.5e3, -0,5, -$5 and +12%. They hold no operation and no name.
_HARMLESS = re.compile(rf"[-+]+|[-+](?:inf|nan|[$€£¥]? ?[.,]?{_DIGITS}(?:e[-+]?\d+)?[%$€£¥°]?)", re.IGNORECASE)


def guarded(text: str) -> str:
    """With an apostrophe before what would run. Text that looks guarded gets another, so that it reads back too."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`. Other apostrophes stay, as in 't Hooft."""
    return text[1:] if text.startswith("'") and _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'").strip()
    return bare.startswith(tuple(_SIGNS)) and not _HARMLESS.fullmatch(bare)
