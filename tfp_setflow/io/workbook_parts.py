"""What a zipped workbook says of its cells and calamine does not pass on, read from the parts of the archive."""

import dataclasses
import io
import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Place = tuple[int, int]  # a row and a column, from 0
Area = tuple[Place, Place]  # its first cell and its last

# A formula, an error, or a whole number that a float may not hold. Most sheets have none, and need no parsing.
_WORTH_PARSING = re.compile(rb"""[<:]f[ >/]|t=["']e["']|v>-?\d{16,}<""")
_SHEET_RECORD, _MERGE_RECORD = 156, 176  # BrtBundleSh and BrtMergeCell, of MS-XLSB


@dataclasses.dataclass
class Details:
    uncomputed: list[Place] = dataclasses.field(default_factory=list)  # formulas without a stored value
    errors: dict[Place, str] = dataclasses.field(default_factory=dict)  # such as #DIV/0!
    long_numbers: dict[Place, int] = dataclasses.field(default_factory=dict)
    merged: list[Area] = dataclasses.field(default_factory=list)  # in the formats for which calamine lists none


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


def cell_name(place: Place) -> str:
    """Such as AB12."""
    letters = ""
    column = place[1] + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{place[0] + 1}"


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
    target = {each.attrib["Id"]: each.attrib["Target"] for each in links}[link]
    name = target[1:] if target.startswith("/") else f"xl/{target.removeprefix('xl/')}"
    return archive.read({own.lower(): own for own in archive.namelist()}[name.lower()])


def _xlsx_details(archive: zipfile.ZipFile, sheet_name: str) -> Details:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = {each.attrib["name"]: _attributes(each)["id"] for each in workbook.iterfind("{*}sheets/{*}sheet")}
    content = _sheet_part(archive, "workbook.xml", links[sheet_name])
    details = Details()
    if not _WORTH_PARSING.search(content):
        return details
    results: dict[Place, str] = {}
    for place, cell in _xlsx_cells(content):
        kind = cell.get("t", "n")
        value = cell.findtext("{*}v") or ""
        if cell.find("{*}f") is not None:
            results[place] = value
            if not value and kind not in ("str", "inlineStr"):
                details.uncomputed.append(place)
        if kind == "e" and value not in ("", "#N/A"):
            details.errors[place] = value
        if kind == "n" and re.fullmatch(r"-?\d{16,}", value):
            details.long_numbers[place] = int(value)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to calculate them on opening.
    asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in workbook.iterfind("{*}calcPr"))
    if asks and set(results.values()) == {"0"}:
        details.uncomputed = list(results)
    return details


def _xlsx_cells(content: bytes) -> Iterator[tuple[Place, ElementTree.Element]]:
    """A row or a cell that does not state its place follows the one before."""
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
    at = 0
    while at < len(content):
        kind, at = _variable_number(content, at)
        length, at = _variable_number(content, at)
        if kind == wanted:
            yield content[at : at + length]
        at += length


def _variable_number(content: bytes, at: int) -> tuple[int, int]:
    """Seven bits in each byte, the lowest first; and the place after it."""
    number = 0
    for shift in range(0, 28, 7):
        number |= (content[at] & 127) << shift
        at += 1
        if content[at - 1] < 128:
            break
    return number, at


def _wide_text(content: bytes) -> tuple[str, bytes]:
    """UTF-16 after its length; and what follows it."""
    end = 4 + 2 * max(struct.unpack_from("<i", content)[0], 0)
    return content[4:end].decode("utf-16-le"), content[end:]


def _ods_details(archive: zipfile.ZipFile, sheet_name: str) -> Details:
    content = archive.read("content.xml")
    details = Details()
    if b"-spanned" not in content and b":formula" not in content:
        return details
    tables = {_attributes(each).get("name"): each for each in ElementTree.fromstring(content).iterfind(".//{*}table")}
    row = 0
    for line in tables[sheet_name].iterfind(".//{*}table-row"):
        column = 0
        for cell in line:
            own = _attributes(cell)
            height = int(own.get("number-rows-spanned", 1))
            width = int(own.get("number-columns-spanned", 1))
            if height * width > 1:
                details.merged.append(((row, column), (row + height - 1, column + width - 1)))
            if "formula" in own and "value-type" not in own and not len(cell):
                details.uncomputed.append((row, column))
            column += int(own.get("number-columns-repeated", 1))
        row += int(_attributes(line).get("number-rows-repeated", 1))
    return details
