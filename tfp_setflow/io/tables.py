"""The one reader of tables: a file of any tabular format, or a DataFrame, becomes a `Table`.

A `Table` keeps the cells as they were given, finds columns by name, and hands each out as `Cells`, which read it as
numbers or as text. Flows, models of tables and regressors all get their columns here.
"""

import contextlib
import copy
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.columns import numerals
from tfp_setflow.columns.cells import Cells, Habits, Written
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import folded, tidied
from tfp_setflow.io import fcs
from tfp_setflow.io import table_formats as formats
from tfp_setflow.io.delimited import read_cells
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.summary_rows import refuse_summary_rows
from tfp_setflow.io.table_formats import MAX_FILE_BYTES, require_few_values, suffix_of

TABLE_SUFFIXES = (*formats.DELIMITED, ".parquet", ".fcs", *formats.JSON_LINES, *formats.WORKBOOKS)
_DECIMAL_MARKS = {"point": ".", "comma": ","}


@contextlib.contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Puts a file's name before what is wrong with it."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def require_readable_size(path: Path) -> None:
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,} a file")


def require_few_columns(count: int, most: int | None) -> None:
    if most and count > most:
        raise ValueError(f"the data has {count:,} columns, past the limit of {most:,}: choose some with `columns`")


class Table:
    """Names match whatever their case and spacing. Errors say the column and line; callers add the file.

    Attributes:
        given: The cells as the file or the DataFrame has them. No reading changes them.
        is_file: Whether they are a file's, and not a DataFrame's.
        is_text: Whether they are a text file's, and so have no types of their own.
        names: Of its columns. They start with any levels of a DataFrame's index that name the sets or their classes.
        habits: What all its numbers show of the way in which it was written.
    """

    def __init__(
        self,
        given: pd.DataFrame,
        rows: pd.Index,
        options: ReadOptions,
        *,
        is_file: bool = True,
        is_text: bool = False,
        separator: str | None = None,
        levels: Sequence[str] = (),
    ) -> None:
        """The `rows` are numbered for messages, and are named "line" or "row"."""
        if given.empty:
            raise ValueError("it has no rows")
        self.given = given
        self.is_file = is_file
        self.is_text = is_text
        self.has_header = any(isinstance(name, str) for name in [*levels, *given.columns])
        self.names = [*levels, *map(str, given.columns)] if self.has_header else default_names(given.shape[1])
        self._levels = levels
        self._rows = rows
        self._columns = self._written_columns()
        decimal_mark = _DECIMAL_MARKS[options.decimal] if options.decimal else None
        self.habits = Habits(self._columns, decimal_mark, separator)

    @classmethod
    def read(cls, path: Path, options: ReadOptions, wanted: Sequence[str] = ()) -> "Table":
        """`wanted` are names that the header is expected to hold, which tell it from a title."""
        require_readable_size(path)
        suffix = suffix_of(path)
        if suffix not in TABLE_SUFFIXES:
            raise ValueError(f"a table's name must end in one of {', '.join(TABLE_SUFFIXES)}")
        if suffix in (".parquet", ".fcs"):
            frame = formats.read_parquet(path) if suffix == ".parquet" else fcs.read_events(path)
            return cls(frame, pd.RangeIndex(1, len(frame) + 1, name="row"), options)
        if suffix in formats.WORKBOOKS:
            cells = read_cells(formats.sheet_as_text(path, options.key), wanted, is_sheet=True)
            return cls(cells, cells.index, options, is_text=True)
        text = formats.read_text(path, options.encoding)
        if suffix in formats.JSON_LINES:
            frame = formats.read_json_lines(text)
            return cls(frame, frame.index, options)
        cells = read_cells(text, wanted, is_xyz=suffix == ".xyz")
        return cls(cells, cells.index, options, is_text=True, separator=_separator_of(text, cells))

    @classmethod
    def of(cls, frame: pd.DataFrame, options: ReadOptions) -> "Table":
        """A DataFrame, whose rows count from 0. Its index may hold the set column or the label."""
        require_few_values(frame.size)
        refuse_summary_rows(frame)
        keys = {options.set_column, options.label} - {None, *frame.columns}
        levels = [name for name in frame.index.names if name in keys]
        return cls(frame, pd.RangeIndex(len(frame), name="row"), options, is_file=False, levels=levels)

    def take(self, rows: np.ndarray) -> "Table":
        """Some of its rows. What all of them say of the way in which it is written still holds."""
        part = copy.copy(self)
        part.given = self.given.iloc[rows]
        part.habits = self.habits.detached()
        part._rows = self._rows[rows]
        part._columns = part._written_columns()
        return part

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A released pickle has the `_cells` as text and numbers, and the `original` of a table that has types."""
        if "_cells" not in state:
            vars(self).update(state)
            return
        cells = state["_cells"]
        is_text = state["original"] is None
        given = cells if is_text else state["original"]
        mark = state["_given_decimal"] or state.get("_decimal")
        options = ReadOptions(decimal={".": "point", ",": "comma"}.get(mark or ""))
        vars(self).update(vars(Table(given, cells.index, options, is_file=state["is_file"], is_text=is_text)))
        self.names = state["names"]
        self.has_header = state["has_header"]

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def given_names(self) -> list[str]:
        """Of the `given` columns."""
        return self.names[len(self._levels) :]

    def place(self, row: int) -> str:
        """Where a row is, for a message: "line 7" or "row 6"."""
        return f"{self._rows.name} {self._rows[row]}"

    def find(self, name: str) -> str:
        """The table's own spelling of a name."""
        matches = self.matches(name)
        if len(matches) != 1:
            listed = ", ".join(map(repr, self.names[:30])) + (", ..." if len(self.names) > 30 else "")
            raise ValueError(f"it has {len(matches) or 'no'} columns named {name!r}; its columns are {listed}")
        return matches[0]

    def matches(self, name: str) -> list[str]:
        """Its names that are spelled exactly so, or else those that differ only in case and spacing."""
        if name in self.names:
            return [name] * self.names.count(name)
        return [other for other in self.names if folded(other) == folded(name)]

    def others(self, besides: Sequence[str | None]) -> list[str]:
        """The names of its columns, but for those."""
        taken = {self.find(name) for name in besides if name}
        return [name for name in self.names if name and name not in taken]

    def cells(self, name: str) -> Cells:
        return Cells(self._columns[self.names.index(self.find(name))], self.habits)

    def typed(self, name: str) -> pd.Series:
        """A column as it was given, with the type that it came with."""
        return self.cells(name).written.given.reset_index(drop=True)

    def numbers(self, name: str, fitted: Column | None = None) -> np.ndarray:
        """Float64, with NaN in gaps."""
        return self.cells(name).numbers(fitted)

    def text(self, name: str) -> np.ndarray:
        """Each cell as text, without the spaces around it."""
        return self.cells(name).texts()

    def keys(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The text of a column that names sets, in all or some `rows`. None of them may be empty."""
        rows = np.arange(len(self)) if rows is None else rows
        codes, distinct = pd.factorize(self.cells(name).written.text.iloc[rows])
        keys = np.array(list(map(tidied, distinct)), object)[codes]
        empty = rows[keys == ""]
        if len(empty):
            raise ValueError(f"column {name!r} is empty in {self.place(empty[0])}, but every row needs a value")
        return keys

    def are_dividers(self, has_sets: bool) -> np.ndarray:
        """Which lines of a text file only set rows apart: those of dashes, and those of gaps that name no set."""
        is_blank = np.full(len(self), self.is_text and len(self.names) > 1)
        for column in self._columns:
            if not is_blank.any():
                return is_blank
            is_blank &= column.is_mark
        rows = np.flatnonzero(is_blank)
        if not has_sets and len(rows):
            lines = pd.Series(self.given.iloc[rows].map(str.strip).sum(axis=1), dtype=numerals.TEXT)
            is_blank[rows] = numerals.matches(lines, "-+")
        return is_blank

    def refuse_gaps(self, names: Sequence[str], is_gap: np.ndarray) -> None:
        """`is_gap` is [rows, names]."""
        if is_gap.any():
            row, column = np.argwhere(is_gap)[0]
            raise ValueError(
                f"column {names[column]!r} has a gap in {self.place(row)}; `drop_gaps` leaves such rows out"
            )

    def _written_columns(self) -> list[Written]:
        levels = [pd.Series(self.given.index.get_level_values(name)) for name in self._levels]
        columns = [*levels, *(cells for _, cells in self.given.items())]
        return [Written(cells, name, self._rows) for cells, name in zip(columns, self.names, strict=True)]


def _separator_of(text: str, cells: pd.DataFrame) -> str | None:
    """A semicolon or a tab, if that is what stands between the cells of the first row."""
    line = next(itertools.islice(io.StringIO(text[:1_000_000], newline=""), cells.index[0] - 1, None), "")
    within = "".join(cells.iloc[0])
    return next((mark for mark in ";\t" if line.count(mark) > within.count(mark)), None)
