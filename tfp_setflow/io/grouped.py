"""A user's tables as sets of rows, whatever their columns hold."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import Cells, Written
from tfp_setflow.columns.schema import Column
from tfp_setflow.io.grouping import Part
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.stacking import stacked
from tfp_setflow.io.tables import Table, naming


@dataclasses.dataclass
class GroupedTable:
    """Every array that it gives has one entry for each row, with each set's rows together.

    `joined` has columns with one row for each set, as a table and each set's row there, or -1.
    """

    parts: list[Part]
    set_column: str | None
    notes: list[str] = dataclasses.field(default_factory=list)
    joined: list[tuple[str, Table, np.ndarray]] = dataclasses.field(default_factory=list)
    rest: Callable[[], Iterator["GroupedTable"]] | None = None  # if these sets are a sample of their files'
    answers_in_text: bool = False  # whether results that repeat a text file's cells are to be written as text

    @functools.cached_property
    def names(self) -> list[Any]:
        return [name for part in self.parts for name in part.names]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.concatenate([part.sizes for part in self.parts])

    @functools.cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def places(self) -> dict[str, Any]:
        """The set and the place of every row."""
        places = np.concatenate([part.places for part in self.parts])
        return {"set": pd.Series(self.names).repeat(self.sizes).array, "row": places}

    @property
    def columns(self) -> list[str]:
        """The first table's, and then the joined ones."""
        own = [name for name in self.parts[0].table.names if name]
        return own + [
            name for _, table, _ in self.joined for name in table.names if name and not self._is_in_rows(name)
        ]

    def table_of(self, name: str) -> Table:
        """The first that has the column."""
        tables = [*(part.table for part in self.parts), *(table for _, table, _ in self.joined)]
        with naming(self.parts[0].title):
            table = next((table for table in tables if table.matches(name)), tables[0])
            table.find(name)
        return table

    def is_joined(self, name: str) -> bool:
        return not self._is_in_rows(name) and any(table.matches(name) for _, table, _ in self.joined)

    def is_text(self, name: str) -> bool:
        """Whether only text files have the column."""
        return all(table.is_text for _, table in self._tables_of(name))

    def has(self, name: str) -> np.ndarray:
        return self._gathered(name, lambda table: np.ones(len(table), bool), False)

    def numbers(self, name: str, fitted: Column | None = None) -> np.ndarray:
        """Each file is read with its own decimal mark, but all must have one unit."""
        values = self._gathered(name, lambda table: table.numbers(name, fitted), np.nan)
        units = {unit: title for title, table in self._tables_of(name) for unit in table.cells(name).written.units}
        if len(units) > 1:
            found = " and ".join(f"{title} has {unit!r}" for unit, title in units.items())
            raise ValueError(f"column {name!r} must hold numbers in one unit, but {found}")
        return values

    def given(self, name: str) -> pd.Series:
        """As the user's table had it, with gaps where that lacks the column."""
        for _, table, at in self.joined if self.is_joined(name) else ():
            if table.matches(name):
                column = table.typed(name)
                padded = stacked([column, 1]) if (at < 0).any() else column
                return padded.iloc[at[self.owner]].reset_index(drop=True)
        return stacked(
            [
                part.table.typed(name).iloc[part.rows] if part.table.matches(name) else len(part.rows)
                for part in self.parts
            ]
        )

    def cells(self, name: str) -> Cells:
        """Of all its files together, with the habits of the first."""
        tables = [table for _, table in self._tables_of(name)]
        habits = tables[0].habits if tables else self.parts[0].table.habits
        written = Written(self.given(name), name, pd.RangeIndex(len(self.owner), name="row"))
        return Cells(written, habits, functools.partial(self.place, name))

    def telling_cells(self, name: str) -> Cells:
        """Of the first file that has any, to show how the column's numbers are written."""
        columns = [table.cells(name) for _, table in self._tables_of(name)]
        return next((cells for cells in columns if not cells.written.is_mark.all()), columns[0])

    def text(self, name: str) -> np.ndarray:
        return self.cells(name).texts()

    def place(self, name: str, row: int) -> str:
        """Where a cell is, for a message."""
        for title, table, at in self.joined if self.is_joined(name) else ():
            if table.matches(name):
                return f"{table.place(at[self.owner[row]])} of {title}"
        ends = np.cumsum([len(part.rows) for part in self.parts])
        part = self.parts[index := int(np.searchsorted(ends, row, "right"))]
        return f"{part.table.place(part.rows[row - ends[index]])} of {part.title}"

    def with_own(self, name: str, values: Any) -> "GroupedTable":
        """With a column that has one value for each set. It hides any of that name."""
        table = Table.of(pd.DataFrame({name: values}), ReadOptions())
        return dataclasses.replace(self, joined=[("`y`", table, np.arange(len(table))), *self.joined])

    def as_one_set(self) -> "GroupedTable":
        whole = dataclasses.replace(self, joined=[])
        whole.sizes, whole.names = self.sizes.sum(keepdims=True), ["query"]
        return whole

    def _is_in_rows(self, name: str) -> bool:
        is_hidden = any(title == "`y`" and table.matches(name) for title, table, _ in self.joined)
        return not is_hidden and any(part.table.matches(name) for part in self.parts)

    def _tables_of(self, name: str) -> list[tuple[str, Table]]:
        """Those that the column is read from, with their titles."""
        if self.is_joined(name):
            return [(title, table) for title, table, _ in self.joined if table.matches(name)][:1]
        return [(part.title, part.table) for part in self.parts if part.table.matches(name)]

    def _gathered(self, name: str, read: Callable[[Table], np.ndarray], blank: Any) -> np.ndarray:
        for title, table, at in self.joined if self.is_joined(name) else ():
            if table.matches(name):
                with naming(title):
                    return np.append(read(table), [blank])[at][self.owner]
        pieces = []
        for part in self.parts:
            with naming(part.title):
                has_it = part.table.matches(name)
                pieces.append(read(part.table)[part.rows] if has_it else np.full(len(part.rows), blank))
        return np.concatenate(pieces)
