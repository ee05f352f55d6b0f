"""Turns the table on a workbook's sheet into text."""

import datetime
import decimal
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tfp_setflow.io import workbook_parts
from tfp_setflow.io.formulas import guarded
from tfp_setflow.io.workbook_parts import Area, cell_name

_MOST_NOTE_CELLS = 4


def sheet_as_text(path: Path, name: str | None) -> str:
    """Separated by tabs. Each row ends in CRLF, and a line break inside a cell is LF."""
    try:
        import python_calamine
    except ImportError:
        raise ValueError("reading a workbook needs this package's extra [excel]") from None
    try:
        with path.open("rb") as file:
            book = python_calamine.load_workbook(file)
        names = [each.name for each in book.sheets_metadata if each.typ == python_calamine.SheetTypeEnum.WorkSheet]
        sheet = _chosen([book.get_sheet_by_name(each) for each in names], name)
    except python_calamine.CalamineError as error:
        raise ValueError(f"it is not a readable workbook: {error}") from error
    if sheet is None:
        return ""
    cells = np.array(sheet.to_python(skip_empty_area=False), object)
    details = workbook_parts.details_of(path, sheet.name)
    if details.uncomputed:
        raise ValueError(
            f"cell {cell_name(details.uncomputed[0])} has a formula whose value is not stored: open the workbook in a "
            "spreadsheet, let it calculate, and save it"
        )
    if details.errors:
        place, error_text = next(iter(details.errors.items()))
        message = (
            f"{len(details.errors):,} cells of {path.name} hold errors, such as {error_text} in {cell_name(place)}"
        )
        warnings.warn(f"{message}: they are read as gaps", stacklevel=1)
    for place, number in details.long_numbers.items():
        cells[place] = number
    _spread_merged(cells, [*(sheet.merged_cell_ranges or ()), *details.merged])
    _blank_notes(cells, path.name)
    return "".join("\t".join(map(_cell_text, row)) + "\r\n" for row in cells)


def _chosen(sheets: list[Any], name: str | None) -> Any:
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
    first_data_row = min(int(np.argmax(has_values)), first_full_row + 1) if has_values.any() else first_full_row + 1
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
    are_full = is_filled[:, dense[len(dense) > 1 :]].all(axis=1)  # An index has no name.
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
        place = cell_name(tuple(np.argwhere(notes)[0]))
        warnings.warn(
            f"what stands beside the table in {file_name}, from {place} on, is taken for a note", stacklevel=1
        )
        cells[notes] = ""


def _cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        text = guarded(re.sub(r"\r\n?", "\n", cell))
        return '"' + text.replace('"', '""') + '"' if re.search(r'^ |["\t\n]', text) else text
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e30:
        return str(int(decimal.Decimal(repr(cell))))  # int(1e23) has digits that nobody wrote.
    if isinstance(cell, float):  # With a last 0, 1.234 cannot be taken for a thousand beside text with decimal commas.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))
    return str(cell)
