"""A user's tables as sets of rows, whatever their columns hold."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import Cells, Written
from tfp_setflow.columns.schema import Column
from tfp_setflow.io.options import MOST_SET_ROWS, SET_COLUMN, ReadOptions
from tfp_setflow.io.stacking import stacked
from tfp_setflow.io.tables import Table, naming


class Part(NamedTuple):
    """One file or DataFrame."""

    title: str
    table: Table
    rows: np.ndarray  # those that are kept, set by set
    sizes: np.ndarray
    names: list[Any]
    places: np.ndarray  # of those rows in what the user gave

    @property
    def firsts(self) -> np.ndarray:
        """Each set's first row in the table."""
        return self.rows[np.cumsum(self.sizes) - self.sizes]

    def take(self, is_kept: np.ndarray) -> "Part":
        """Some of its sets, without the cells of the others."""
        rows = np.repeat(is_kept, self.sizes)
        names = list(itertools.compress(self.names, is_kept))
        table = self.table.take(self.rows[rows])
        return Part(self.title, table, np.arange(rows.sum()), self.sizes[is_kept], names, self.places[rows])


class Source(NamedTuple):
    """Where sets come from."""

    title: str  # for messages
    name: Any  # of a set that has none of its own
    is_alone: bool = True  # Otherwise that name also stands before the sets' own.

    def name_of(self, own: Any) -> Any:
        if isinstance(own, str) and not own:
            return self.name
        return own if self.is_alone else f"{self.name}:{own}"


def listed(source: Any) -> dict[Any, Any]:
    """A path, a DataFrame, or a list or dict of things, as a dict."""
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        return {0: source}
    return dict(source if isinstance(source, Mapping) else enumerate(source))


def as_paths(named: dict[Any, Any]) -> list[Path] | None:
    """None unless they all are."""
    if all(isinstance(each, str | os.PathLike) for each in named.values()):
        return [Path(each).expanduser() for each in named.values()]
    return None


def read_table(path: Path, options: ReadOptions) -> Table:
    """Its header is the line that names the set column, or else the first of the columns."""
    return Table.read(path, options, [options.set_column] if options.set_column else options.columns[:1])


def set_column_of(table: Table, options: ReadOptions) -> str | None:
    """A DataFrame that a model is asked about may be its own sample, which names its sets in `SET_COLUMN`."""
    is_sample = options.columns and not options.is_for_fit and SET_COLUMN in set(table.names) - set(options.columns)
    return options.set_column or (SET_COLUMN if is_sample else None)


def grouped(table: Table, source: Source, set_column: str | None, needed: Sequence[str], notes: list[str]) -> Part:
    """Without the rows that have a gap in a `needed` column, of which it adds a note."""
    rows = np.flatnonzero(~table.are_rules(has_sets=bool(set_column)))
    keys = table.keys(set_column, rows) if set_column else np.full(len(rows), "", object)
    owners = pd.factorize(keys)[0]
    is_whole = np.ones(len(rows), bool)
    for name in needed:
        is_whole &= ~table.cells(name).written.is_mark[rows]
    if not is_whole.any():
        raise ValueError("it has no row without a gap")

    sizes = np.bincount(owners[is_whole], minlength=owners.max() + 1)
    if not is_whole.all():
        lost = f", and with them {(sizes == 0).sum():,} whole sets" if (sizes == 0).any() else ""
        notes.append(f"Left out {(~is_whole).sum():,} rows of {source.title} that have gaps{lost}.")
    sizes = sizes[sizes > 0]
    order = np.flatnonzero(is_whole)[np.argsort(owners[is_whole], kind="stable")]
    part = Part(source.title, table, rows[order], sizes, [], rows[order])
    names = [source.name_of(name) for name in _own_names(table, set_column, part.firsts)]
    require_small_set(names[sizes.argmax()] if set_column else None, sizes.max())
    return part._replace(names=names)


def _own_names(table: Table, set_column: str | None, rows: np.ndarray) -> list[Any]:
    """A file's text, or a DataFrame's own values."""
    if not set_column:
        return [""]
    column = table.cells(set_column).written
    return (column.text if table.is_file else column.given).iloc[rows].tolist()


def require_small_set(name: Any, size: int) -> None:
    """A set without a `name` is all that its source holds."""
    if size > MOST_SET_ROWS:
        which = "it" if name is None else f"the set {name!r}"
        raise ValueError(f"{which} has {size:,} rows, past the limit of {MOST_SET_ROWS:,} a set: take a sample")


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
