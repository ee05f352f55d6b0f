"""Turns the table on a workbook's sheet into text, which `delimited` then reads as it reads a TSV file.

calamine reads the cells. It passes on nothing about formulas without a stored value, errors, whole numbers of many
digits or, in XLSB and ODS, merged cells. Those `Details` are read from the parts of the zipped workbook.
"""

import dataclasses
import datetime
import decimal
import io
import re
import struct
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from tfp_setflow.io.delimited import guarded

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Address = tuple[int, int]  # a row and a column, from 0
Area = tuple[Address, Address]  # its first cell and its last

# A formula, an error, or a whole number that a float may not hold. Most sheets have none, and need no parsing.
_WORTH_PARSING = re.compile(rb"""[<:]f[ >/]|t=["']e["']|v>-?\d{16,}<""")
_SHEET_RECORD = 156  # BrtBundleSh, of MS-XLSB
_MERGE_RECORD = 176  # BrtMergeCell
_MOST_NOTE_CELLS = 4  # in a column that stands apart from the table, its name included


@dataclasses.dataclass
class Details:
    """What a sheet says of its cells that calamine does not pass on."""

    uncomputed: list[Address] = dataclasses.field(default_factory=list)  # formulas without a stored value
    errors: dict[Address, str] = dataclasses.field(default_factory=dict)  # such as #DIV/0!
    long_numbers: dict[Address, int] = dataclasses.field(default_factory=dict)
    merged: list[Area] = dataclasses.field(default_factory=list)  # in the formats for which calamine lists none


def sheet_as_text(path: Path, name: str | None) -> str:
    """Separated by tabs. Each row ends in CRLF, and a line break inside a cell is LF."""
    try:
        import python_calamine
    except ImportError:
        raise ValueError("reading a workbook needs this package's extra [excel]") from None
    try:
        with path.open("rb") as file:
            book = python_calamine.load_workbook(file)
        worksheets = [entry for entry in book.sheets_metadata if entry.typ == python_calamine.SheetTypeEnum.WorkSheet]
        sheet = _chosen([book.get_sheet_by_name(entry.name) for entry in worksheets], name)
    except python_calamine.CalamineError as error:
        raise ValueError(f"it is not a readable workbook: {error}") from error
    if sheet is None:
        return ""
    cells = np.array(sheet.to_python(skip_empty_area=False), object)
    details = details_of(path, sheet.name)
    _check_formulas(details, path.name)
    for address, number in details.long_numbers.items():
        cells[address] = number
    try:
        merged = sheet.merged_cell_ranges or details.merged
    except python_calamine.CalamineError:  # for ODS, where its earlier releases give None
        merged = details.merged
    _spread_merged(cells, merged)
    _blank_notes(cells, path.name)
    return "".join("\t".join(map(_cell_text, row)) + "\r\n" for row in cells)


def _check_formulas(details: Details, file_name: str) -> None:
    if details.uncomputed:
        raise ValueError(
            f"cell {cell_name(details.uncomputed[0])} has a formula whose value is not stored: open the workbook in a "
            "spreadsheet, let it calculate, and save it"
        )
    if details.errors:
        address, error = next(iter(details.errors.items()))
        warnings.warn(
            f"{len(details.errors):,} cells of {file_name} hold errors, such as {error} in {cell_name(address)}: "
            "they are read as gaps",
            stacklevel=1,
        )


def _chosen(sheets: "list[CalamineSheet]", name: str | None) -> "CalamineSheet | None":
    """The sheet of that name, or the only one that has cells. None if none has."""
    filled = [sheet for sheet in sheets if any(cell != "" for row in sheet.to_python() for cell in row)]
    chosen = [sheet for sheet in filled if name is None or sheet.name.casefold() == name.casefold()]
    if filled and len(chosen) != 1:
        raise ValueError(
            f"its sheets are {', '.join(repr(sheet.name) for sheet in filled)}: name one of them with `key`"
        )
    return chosen[0] if chosen else None


def _are_text(cells: np.ndarray) -> np.ndarray:
    """An empty cell is text too."""
    return np.vectorize(lambda cell: isinstance(cell, str), otypes=[bool])(cells)


def _spread_merged(cells: np.ndarray, merged: list[Area]) -> None:
    """Gives every cell of a merged area the value that is stored in its first."""
    if not merged:
        return
    merged = [(first, last) for first, last in merged if first[0] < cells.shape[0] and first[1] < cells.shape[1]]
    for (top, left), (bottom, right) in merged:
        value = cells[top, left]
        cells[top : bottom + 1, left : right + 1] = ""  # Covered cells may keep what they held before.
        cells[top, left] = value

    own_counts = (cells != "").sum(axis=1)
    has_values = ~_are_text(cells).all(axis=1)
    first_full_row = int(np.argmax(own_counts == own_counts.max()))
    first_data_row = first_full_row + 1
    if has_values.any():
        first_data_row = min(int(np.argmax(has_values)), first_data_row)

    # First downward, and then across.
    for (top, left), (bottom, _) in merged:
        rows = top + np.flatnonzero(own_counts[top : bottom + 1])  # A row without a cell of its own is only height.
        cells[rows, left] = cells[top, left]
    is_alone = (cells != "").sum(axis=1) == 1
    for (top, left), (bottom, right) in merged:
        # A title, a heading over several columns and a footnote are no values of those columns.
        if top >= first_data_row and not is_alone[top]:
            cells[top : bottom + 1, left : right + 1] = cells[top : bottom + 1, [left]]


def _blank_notes(cells: np.ndarray, file_name: str) -> None:
    """A note is a few cells beside the table, in a column that has no name or that an empty one sets apart."""
    is_filled = cells != ""
    counts = is_filled.sum(axis=0)
    dense = np.flatnonzero(2 * counts > counts.max())
    named = dense[1:] if len(dense) > 1 else dense  # The first may be an index, which has no name.
    are_full = is_filled[:, named].all(axis=1)
    header = int(np.argmax(are_full))
    if not are_full.any() or not _are_text(cells[: header + 1, dense]).all():
        return
    notes = np.zeros_like(is_filled)
    for columns in (range(dense[-1] + 1, len(counts)), range(dense[0] - 1, -1, -1)):
        is_apart = False
        for column in columns:
            is_unnamed = not is_filled[header, column]
            is_apart |= is_unnamed
            if is_unnamed or (is_apart and counts[column] <= _MOST_NOTE_CELLS):
                notes[header:, column] = is_filled[header:, column]
    if notes.any():
        address = cell_name(tuple(np.argwhere(notes)[0]))
        warnings.warn(
            f"what stands beside the table in {file_name}, from {address} on, is taken for a note", stacklevel=1
        )
        cells[notes] = ""


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        text = guarded(re.sub(r"\r\n?", "\n", cell))
        return '"' + text.replace('"', '""') + '"' if re.search(r'^ |["\t\n]', text) else text
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        sign = "-" if cell.days < 0 else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e30:
        return str(int(decimal.Decimal(repr(cell))))  # int(1e23) has digits that nobody wrote.
    if isinstance(cell, float):  # With a last 0, 1.234 cannot be taken for a thousand beside text with decimal commas.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))
    return str(cell)


def details_of(path: Path, sheet_name: str) -> Details:
    if not zipfile.is_zipfile(path):
        return Details()
    try:
        with zipfile.ZipFile(path) as archive:
            parts = set(archive.namelist())
            if "xl/workbook.xml" in parts:
                return _xlsx_details(archive, sheet_name)
            if "xl/workbook.bin" in parts:
                return _xlsb_details(archive, sheet_name)
            return _ods_details(archive, sheet_name) if "content.xml" in parts else Details()
    except (ElementTree.ParseError, LookupError, struct.error, zipfile.BadZipFile) as error:
        raise ValueError(f"it is not a readable workbook: {error}") from error


def cell_name(address: Address) -> str:
    """Such as AB12."""
    letters = ""
    column = address[1] + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{address[0] + 1}"


def _column_of(name: str) -> int:
    column = 0
    for letter in name.rstrip("0123456789").upper():
        column = 26 * column + ord(letter) - ord("A") + 1
    return column - 1


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    """By their names without the namespace, which differs between versions of a format."""
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _sheet_part(archive: zipfile.ZipFile, workbook: str, link: str) -> bytes:
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{workbook}.rels"))
    target = {node.attrib["Id"]: node.attrib["Target"] for node in links}[link]
    name = target[1:] if target.startswith("/") else f"xl/{target.removeprefix('xl/')}"
    members = {member.lower(): member for member in archive.namelist()}
    return archive.read(members[name.lower()])


def _xlsx_details(archive: zipfile.ZipFile, sheet_name: str) -> Details:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = {node.attrib["name"]: _attributes(node)["id"] for node in workbook.iterfind("{*}sheets/{*}sheet")}
    content = _sheet_part(archive, "workbook.xml", links[sheet_name])
    details = Details()
    if not _WORTH_PARSING.search(content):
        return details
    results: dict[Address, str] = {}
    for address, cell in _xlsx_cells(content):
        kind = cell.get("t", "n")
        value = cell.findtext("{*}v") or ""
        if cell.find("{*}f") is not None:
            results[address] = value
            if not value and kind not in ("str", "inlineStr"):
                details.uncomputed.append(address)
        if kind == "e" and value not in ("", "#N/A"):
            details.errors[address] = value
        if kind == "n" and re.fullmatch(r"-?\d{16,}", value):
            details.long_numbers[address] = int(value)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to calculate them on opening.
    asks = any(node.get("fullCalcOnLoad") in ("1", "true") for node in workbook.iterfind("{*}calcPr"))
    if asks and set(results.values()) == {"0"}:
        details.uncomputed = list(results)
    return details


def _xlsx_cells(content: bytes) -> Iterator[tuple[Address, ElementTree.Element]]:
    """A row or a cell that does not state its address follows the one before."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.endswith("}row"):
            row = int(element.get("r", row + 2)) - 1
            column = -1
            for cell in element.iterfind("{*}c"):
                column = _column_of(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                yield (row, column), cell
            element.clear()


def _xlsb_details(archive: zipfile.ZipFile, sheet_name: str) -> Details:
    links = {}
    for record in _records(archive.read("xl/workbook.bin"), _SHEET_RECORD):
        link, rest = _wide_text(record[8:])
        links[_wide_text(rest)[0]] = link
    details = Details()
    for record in _records(_sheet_part(archive, "workbook.bin", links[sheet_name]), _MERGE_RECORD):
        top, bottom, left, right = struct.unpack_from("<4I", record)
        details.merged.append(((top, left), (bottom, right)))
    return details


def _records(content: bytes, wanted: int) -> Iterator[bytes]:
    """Those of one type. Each record has its type, its length and its bytes."""
    offset = 0
    while offset < len(content):
        kind, offset = _variable_number(content, offset)
        length, offset = _variable_number(content, offset)
        if kind == wanted:
            yield content[offset : offset + length]
        offset += length


def _variable_number(content: bytes, offset: int) -> tuple[int, int]:
    """Seven bits in node byte, the lowest first; and the address after it."""
    number = 0
    for shift in range(0, 28, 7):
        number |= (content[offset] & 127) << shift
        offset += 1
        if content[offset - 1] < 128:
            break
    return number, offset


def _wide_text(content: bytes) -> tuple[str, bytes]:
    """UTF-16 after its length; and what follows it."""
    end = 4 + 2 * max(struct.unpack_from("<i", content)[0], 0)
    return content[4:end].decode("utf-16-le"), content[end:]


def _ods_details(archive: zipfile.ZipFile, sheet_name: str) -> Details:
    content = archive.read("content.xml")
    details = Details()
    if b"-spanned" not in content and b":formula" not in content:
        return details
    tables = {_attributes(node).get("name"): node for node in ElementTree.fromstring(content).iterfind(".//{*}table")}
    row = 0
    for line in tables[sheet_name].iterfind(".//{*}table-row"):
        column = 0
        for cell in line:
            attributes = _attributes(cell)
            height = int(attributes.get("number-rows-spanned", 1))
            width = int(attributes.get("number-columns-spanned", 1))
            if height * width > 1:
                details.merged.append(((row, column), (row + height - 1, column + width - 1)))
            if "formula" in attributes and "value-type" not in attributes and not len(cell):
                details.uncomputed.append((row, column))
            column += int(attributes.get("number-columns-repeated", 1))
        row += int(_attributes(line).get("number-rows-repeated", 1))
    return details
