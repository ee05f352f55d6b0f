"""Groups the rows of a user's tables into sets, whatever their columns hold.

`group_rows` makes a `Part` of one file or DataFrame. Tables are grouped by it whether a flow or the model of a table
takes them. A `GroupedTable` puts parts one below the other, and gives their columns as if they were one table's.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from tfp_setflow.columns.cells import Cells, Written
from tfp_setflow.columns.schema import Column
from tfp_setflow.io.cell_types import stacked
from tfp_setflow.io.options import MOST_SET_ROWS, ReadOptions
from tfp_setflow.io.sources import Source
from tfp_setflow.io.tables import Table, naming

_GIVEN_VALUES = "`y`"  # the title of a column that a caller gives beside the table


class Part(NamedTuple):
    """The sets of one file or DataFrame."""

    title: str  # for messages
    table: Table
    rows: np.ndarray  # the table's rows that are kept, set by set
    sizes: np.ndarray  # [sets]
    names: list[Hashable]  # [sets]
    places: np.ndarray  # the number of each of the `rows` in what the user gave, from 0

    @property
    def first_rows(self) -> np.ndarray:
        """Each set's first row in the table."""
        return self.rows[np.cumsum(self.sizes) - self.sizes]

    def take(self, is_kept: np.ndarray) -> "Part":
        """Some of its sets, without the cells of the others."""
        is_row_kept = np.repeat(is_kept, self.sizes)
        table = self.table.take(self.rows[is_row_kept])
        names = list(itertools.compress(self.names, is_kept))
        return Part(self.title, table, np.arange(len(table)), self.sizes[is_kept], names, self.places[is_row_kept])


def group_rows(table: Table, source: Source, set_column: str | None, needed: Sequence[str], notes: list[str]) -> Part:
    """Sets come in the order of their first rows. Rows with a gap in a `needed` column are left out, with a note."""
    rows = np.flatnonzero(~table.are_dividers(has_sets=bool(set_column)))
    keys = table.keys(set_column, rows) if set_column else np.full(len(rows), "", object)
    owners, _ = pd.factorize(keys)
    is_complete = np.ones(len(rows), bool)
    for name in needed:
        is_complete &= ~table.cells(name).written.is_mark[rows]
    if not is_complete.any():
        raise ValueError("it has no row without a gap")

    sizes = np.bincount(owners[is_complete], minlength=owners.max() + 1)
    if not is_complete.all():
        lost_sets = f", and with them {(sizes == 0).sum():,} whole sets" if (sizes == 0).any() else ""
        notes.append(f"Left out {(~is_complete).sum():,} rows of {source.title} that have gaps{lost_sets}.")
    sizes = sizes[sizes > 0]
    rows = rows[is_complete][np.argsort(owners[is_complete], kind="stable")]

    names = [source.name]
    if set_column:  # A file's sets are named by its text, and a DataFrame's by its own values.
        column = table.cells(set_column).written
        cells = column.text if table.is_file else column.given
        first_rows = rows[np.cumsum(sizes) - sizes]
        names = [source.name_of(name) for name in cells.iloc[first_rows].tolist()]
    require_small_set(names[sizes.argmax()] if set_column else None, sizes.max())
    return Part(source.title, table, rows, sizes, names, places=rows)


def require_small_set(name: Hashable, size: int) -> None:
    """A set whose `name` is None is all that its source holds."""
    if size > MOST_SET_ROWS:
        which = "it" if name is None else f"the set {name!r}"
        raise ValueError(f"{which} has {size:,} rows, past the limit of {MOST_SET_ROWS:,} a set: take a sample")


class SetTable(NamedTuple):
    """Further columns, with one row for each set."""

    title: str
    table: Table
    row_of_set: np.ndarray  # [sets], with -1 for a set that it lacks


@dataclasses.dataclass
class GroupedTable:
    """Sets of rows from one or more tables. A column comes with an entry for each row, and each set's rows together."""

    parts: list[Part]
    set_column: str | None
    notes: list[str] = dataclasses.field(default_factory=list)
    joined: list[SetTable] = dataclasses.field(default_factory=list)
    rest: Callable[[], Iterator["GroupedTable"]] | None = None  # if these sets are a sample of their files'
    answers_in_text: bool = False  # whether results that repeat a text file's cells are to be written as text

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A released pickle has plain tuples in `joined`."""
        vars(self).update(state)
        self.joined = [SetTable(*fields) for fields in self.joined]

    @functools.cached_property
    def names(self) -> list[Hashable]:
        """Of its sets."""
        return [name for part in self.parts for name in part.names]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.concatenate([part.sizes for part in self.parts])

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """The index of each row's set."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def places(self) -> dict[str, npt.ArrayLike]:
        """The columns that say which row a result is about: its set's name, and its number in what the user gave."""
        numbers = np.concatenate([part.places for part in self.parts])
        return {"set": pd.Series(self.names).repeat(self.sizes).array, "row": numbers}

    @property
    def columns(self) -> list[str]:
        """The first table's, and then the joined ones."""
        in_rows = [name for name in self.parts[0].table.names if name]
        joined = [name for set_table in self.joined for name in set_table.table.names if name and self.is_joined(name)]
        return in_rows + joined

    def table_of(self, name: str) -> Table:
        """The first that has the column."""
        tables = [part.table for part in self.parts] + [set_table.table for set_table in self.joined]
        table = next((table for table in tables if table.matches(name)), tables[0])
        with naming(self.parts[0].title):
            table.find(name)
        return table

    def is_joined(self, name: str) -> bool:
        return self._set_table_of(name) is not None

    def is_text(self, name: str) -> bool:
        """Whether only text files have the column."""
        return all(holder.table.is_text for holder in self._holders_of(name))

    def has(self, name: str) -> np.ndarray:
        """Which rows are from a table that has the column."""
        return self._gather(name, lambda table: np.ones(len(table), bool), False)

    def numbers(self, name: str, fitted: Column | None = None) -> np.ndarray:
        """Each file is read with its own decimal mark, but all must have one unit."""
        values = self._gather(name, lambda table: table.numbers(name, fitted), np.nan)
        titles = {
            unit: holder.title for holder in self._holders_of(name) for unit in holder.table.cells(name).written.units
        }
        if len(titles) > 1:
            found = " and ".join(f"{title} has {unit!r}" for unit, title in titles.items())
            raise ValueError(f"column {name!r} must hold numbers in one unit, but {found}")
        return values

    def given(self, name: str) -> pd.Series:
        """As the user's table had it, with gaps where that lacks the column."""
        set_table = self._set_table_of(name)
        if set_table:
            column = set_table.table.typed(name)
            if (set_table.row_of_set < 0).any():
                column = stacked([column, 1])  # -1 then picks a gap.
            return column.iloc[set_table.row_of_set[self.owner]].reset_index(drop=True)
        pieces = [
            part.table.typed(name).iloc[part.rows] if part.table.matches(name) else len(part.rows)
            for part in self.parts
        ]
        return stacked(pieces)

    def cells(self, name: str) -> Cells:
        """Of all its files together, with the habits of the first."""
        first = (self._holders_of(name) or self.parts)[0]
        written = Written(self.given(name), name, pd.RangeIndex(len(self.owner), name="row"))
        return Cells(written, first.table.habits, functools.partial(self.place, name))

    def telling_cells(self, name: str) -> Cells:
        """Of the first file that has any, to show how the column's numbers are written."""
        columns = [holder.table.cells(name) for holder in self._holders_of(name)]
        return next((cells for cells in columns if not cells.written.is_mark.all()), columns[0])

    def text(self, name: str) -> np.ndarray:
        return self.cells(name).texts()

    def place(self, name: str, row: int) -> str:
        """Where a cell is, for a message: "line 7 of a.csv"."""
        set_table = self._set_table_of(name)
        if set_table:
            return f"{set_table.table.place(set_table.row_of_set[self.owner[row]])} of {set_table.title}"
        for part in self.parts:
            if row < len(part.rows):
                break
            row -= len(part.rows)
        return f"{part.table.place(part.rows[row])} of {part.title}"

    def with_own(self, name: str, values: Sequence[Hashable] | np.ndarray | pd.Series) -> "GroupedTable":
        """With a column that has one value for each set. It hides any other of that name."""
        table = Table.of(pd.DataFrame({name: values}), ReadOptions())
        return dataclasses.replace(self, joined=[SetTable(_GIVEN_VALUES, table, np.arange(len(table))), *self.joined])

    def as_one_set(self) -> "GroupedTable":
        """With all rows in one set, and so without the columns of sets."""
        whole = dataclasses.replace(self, joined=[])
        whole.sizes = self.sizes.sum(keepdims=True)
        whole.names = ["query"]
        return whole

    def _set_table_of(self, name: str) -> SetTable | None:
        """The joined table that a column is read from. The parts come first, unless the caller gave the column."""
        set_table = next((set_table for set_table in self.joined if set_table.table.matches(name)), None)
        if set_table is None or set_table.title == _GIVEN_VALUES:
            return set_table
        return None if any(part.table.matches(name) for part in self.parts) else set_table

    def _holders_of(self, name: str) -> Sequence[Part | SetTable]:
        """All that the column is read from."""
        set_table = self._set_table_of(name)
        return [set_table] if set_table else [part for part in self.parts if part.table.matches(name)]

    def _gather(self, name: str, read: Callable[[Table], np.ndarray], missing: float) -> np.ndarray:
        """What `read` gives for each row of the tables that have the column, and `missing` for the other rows."""
        set_table = self._set_table_of(name)
        if set_table:
            with naming(set_table.title):
                values = np.append(read(set_table.table), [missing])
            return values[set_table.row_of_set][self.owner]
        pieces = []
        for part in self.parts:
            if part.table.matches(name):
                with naming(part.title):
                    pieces.append(read(part.table)[part.rows])
            else:
                pieces.append(np.full(len(part.rows), missing))
        return np.concatenate(pieces)
