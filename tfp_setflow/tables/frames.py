"""Results that repeat a user's table. Every cell that it had comes back as it was, and new ones are like those."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import Habits
from tfp_setflow.columns.numerals import TEXT
from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.io.echoing import typed_without_loss
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import as_frame, as_series, read_column
from tfp_setflow.io.options import SET_COLUMN
from tfp_setflow.io.stacking import stacked
from tfp_setflow.tables.new_cells import cells_like


def filled_frame(
    table: GroupedTable,
    schema: Schema,
    names: Mapping[str, str],
    sets: TableSets,
    quantiles: Mapping[str, np.ndarray],
    levels: Sequence[float],
) -> pd.DataFrame:
    """In its own order, with the values of the `sets` in its gaps and its missing columns, and their `quantiles`."""
    given = _GivenRows(table)
    speller = _Speller(table, schema, names)
    for column, values, is_own in _each_column(schema, sets):
        name = speller.name_of(column)
        if name in given.index_names:
            continue
        is_gap = np.isnan(read_column(table, column, name)) & ~np.isnan(values)
        given.put(name, speller.cells(column, values, table.owner, is_gap, is_own), is_gap)
        for at, level in enumerate(levels if column.name in quantiles else ()):
            given.add(f"{name}_q{level:g}", speller.further(column, quantiles[column.name][:, at]))
    return given.frame(speller)


def completed_frame(
    table: GroupedTable, schema: Schema, names: Mapping[str, str], sets: TableSets, set_column: str
) -> pd.DataFrame:
    """New rows of the table's sets, which repeat those sets' own cells."""
    frame = as_frame(schema, sets, set_column, table.names)
    speller = _Speller(table, schema, names)
    for column, values, is_own in _each_column(schema, sets):
        name = speller.name_of(column)
        is_exact = column.kind in ("number", "boolean") and table.is_text(name)
        if speller.is_writing or column.hidden or (is_own and table.has(name).any() and not is_exact):
            cells = speller.cells(column, values, sets.rows.owner, np.ones(len(values), bool), is_own)
            frame[column.name] = speller.typed(name, cells)
    return frame.rename(columns=names)


def echoed(table: GroupedTable, name: str) -> pd.Series:
    """A column as it was given. A text file's holds numbers where that loses nothing, unless the result is text."""
    cells = table.given(name)
    is_kept = table.answers_in_text or not table.is_text(name)
    return cells if is_kept else typed_without_loss(cells, table.table_of(name).habits)


def _each_column(schema: Schema, sets: TableSets) -> Iterator[tuple[Column, np.ndarray, bool]]:
    """With a value for each row, and whether it is a set's own."""
    for at, column in enumerate(schema.set_columns):
        yield column, sets.own.values[sets.rows.owner, at], True
    for at, column in enumerate(schema.columns):
        yield column, sets.rows.values[:, at], False


class _Speller:
    """Turns a model's values into cells of the user's table."""

    def __init__(self, table: GroupedTable, schema: Schema, names: Mapping[str, str]) -> None:
        self._table = table
        self._names = names
        self._columns = {self.name_of(column): column for column in (*schema.set_columns, *schema.columns)}
        self.is_writing = table.answers_in_text and all(part.table.is_text for part in table.parts)
        numeric = {
            name: each for name, each in self._columns.items() if each.kind == "number" and table.has(name).any()
        }
        marks = (table.telling_cells(name).decimal(column) for name, column in numeric.items())
        self._habits = Habits((), next(filter(None, marks), None), table.parts[0].table.habits.separator)
        self._mark = self._habits.decimal or "."

    def name_of(self, column: Column) -> str:
        """As the table spells it."""
        name = self._names.get(column.name, column.name)
        return self._table.table_of(name).find(name) if self._table.has(name).any() else name

    def cells(
        self, column: Column, values: np.ndarray, owners: np.ndarray, is_new: np.ndarray, is_own: bool
    ) -> pd.Series:
        """One for each value that `is_new`. `owners` has each value's set."""
        name = self.name_of(column)
        values, owners = values[is_new], owners[is_new]
        if not self._table.has(name).any():
            return self.further(column, values)
        given = self._table.given(name)
        read = read_column(self._table, column, name)
        sources = self._same_cells(column, name, read, values, owners, is_own)
        is_unlisted = column.is_listed & (values >= len(column.categories))
        is_written = (sources < 0) & ~np.isnan(values) & ~is_unlisted
        pieces: list[pd.Series | int] = [given.iloc[sources[sources >= 0]]]
        if is_written.any():
            pieces.append(cells_like(given[~np.isnan(read)], column, values[is_written], self._mark))
        group = np.select([sources >= 0, is_written], [0, 1], 2)
        if (group == 2).any():
            pieces.append(int((group == 2).sum()))
        return stacked(pieces).iloc[np.argsort(np.argsort(group, kind="stable"))].reset_index(drop=True)

    def further(self, column: Column, values: np.ndarray) -> pd.Series:
        """For a column that the table lacks."""
        if self.is_writing and column.kind == "number":
            return cells_like(pd.Series([], dtype=TEXT), column, values, self._mark)
        return as_series(column, np.where(column.is_listed & (values >= len(column.categories)), np.nan, values))

    def typed(self, name: str, cells: pd.Series) -> pd.Series:
        """A text file's column holds numbers where that loses nothing, unless the result is text too."""
        if self._table.answers_in_text or cells.dtype != TEXT or not self._table.is_text(name):
            return cells
        column = self._columns.get(name)
        return typed_without_loss(cells, self._habits, are_codes=bool(column and column.is_listed))

    def _same_cells(
        self, column: Column, name: str, read: np.ndarray, values: np.ndarray, owners: np.ndarray, is_own: bool
    ) -> np.ndarray:
        """For each value, a row of the table that has it already, or -1: one of its set's, or its category's."""
        sources = np.full(len(values), -1)
        if column.is_listed:
            rows = np.flatnonzero(read < len(column.categories))
            spellings = pd.factorize(self._table.text(name)[rows])[0]
            rows = rows[np.argsort(-np.bincount(spellings)[spellings], kind="stable")]  # the usual spelling first
            sources = _first_rows(rows, [read[rows]], [values])
        if is_own:
            rows = np.flatnonzero(~np.isnan(read))
            of_set = _first_rows(rows, [self._table.owner[rows], read[rows]], [owners, values])
            sources = np.where(of_set >= 0, of_set, sources)
        return sources


def _first_rows(rows: np.ndarray, keys: list[np.ndarray], wanted: list[np.ndarray]) -> np.ndarray:
    """The first of the `rows` whose `keys` are the `wanted` ones, or -1."""
    index = pd.MultiIndex.from_arrays(keys)
    is_first = ~index.duplicated()
    return np.append(rows[is_first], -1)[index[is_first].get_indexer(pd.MultiIndex.from_arrays(wanted))]


@dataclasses.dataclass
class _Given:
    label: object  # as the user's table has it
    name: str
    cells: pd.Series


class _GivenRows:
    """All rows of a user's tables, in their own order. A line that is no row of a set stays as it is."""

    def __init__(self, table: GroupedTable) -> None:
        self._table = table
        first = table.parts[0].table
        starts = np.cumsum([0, *(len(part.table) for part in table.parts)])
        self._count = int(starts[-1])
        self._places = np.concatenate([start + part.rows for start, part in zip(starts, table.parts, strict=False)])
        self.index_names = set(first.names) - set(first.given_names)
        self._columns = self._stacked_columns()

    def put(self, name: str, cells: pd.Series, is_gap: np.ndarray) -> None:
        """`is_gap` says which of the sets' rows the `cells` go to."""
        column = next((column for column in self._columns if column.name == name), None)
        if column is None:  # It is new, or is of the table of sets.
            self.add(name, self._table.given(name))
            column = self._columns[-1]
        if is_gap.any():
            is_kept = np.ones(self._count, bool)
            is_kept[self._places[is_gap]] = False
            is_lacking = not self._table.has(name).any() and not is_kept.any()
            merged = cells if is_lacking else stacked([column.cells[is_kept], cells])
            order = np.concatenate([np.flatnonzero(is_kept), self._places[is_gap]])
            column.cells = merged.set_axis(order).sort_index()

    def add(self, name: str, cells: pd.Series) -> None:
        """With a cell for each of the sets' rows."""
        if len(cells) < self._count:
            cells = stacked([cells, self._count - len(cells)])
        order = np.concatenate([self._places, np.setdiff1d(np.arange(self._count), self._places)])
        self._columns.append(_Given(name, name, cells.set_axis(order).sort_index()))

    def frame(self, speller: _Speller) -> pd.DataFrame:
        """Several files get a column of their sets. DataFrames keep their index."""
        table = self._table
        set_name = table.set_column and table.table_of(table.set_column).find(table.set_column)
        for column in self._columns:
            if column.name not in (set_name, ""):
                column.cells = speller.typed(column.name, column.cells)
        if len(table.parts) > 1 or (not table.set_column and len(table.names) > 1):
            is_taken = any(column.name == SET_COLUMN for column in self._columns)
            self.add(SET_COLUMN + "_name" * is_taken, pd.Series(table.places["set"]))
            self._columns.insert(0, self._columns.pop())
        cells = [column.cells.reset_index(drop=True) for column in self._columns]
        first, *others = (part.table.given for part in table.parts)
        labels = pd.Index([column.label for column in self._columns], name=first.columns.name)
        frame = pd.concat(cells, axis=1).set_axis(labels, axis=1)
        if table.parts[0].table.is_file:
            return frame
        return frame.set_axis(first.index.append([other.index for other in others]) if others else first.index)

    def _stacked_columns(self) -> list[_Given]:
        """Columns without a name, or with the same one, are matched in their order."""
        labels: dict[tuple[str, int], object] = {}
        pieces: list[dict[tuple[str, int], pd.Series]] = []
        for part in self._table.parts:
            pieces.append({})
            for name, (label, cells) in zip(part.table.given_names, part.table.given.items(), strict=True):
                name = self._table.table_of(name).find(name) if name and part is not self._table.parts[0] else name
                key = (name, sum(name == other for other, _ in pieces[-1]))
                labels.setdefault(key, label if part.table.has_header else name)
                pieces[-1][key] = cells
        lengths = [len(part.table) for part in self._table.parts]
        return [
            _Given(label, key[0], stacked([own.get(key, length) for own, length in zip(pieces, lengths, strict=True)]))
            for key, label in labels.items()
        ]
