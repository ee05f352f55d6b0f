"""The DataFrames of results that repeat a user's table: with its gaps filled, or with new rows of its sets.

Every cell that the table had comes back as it was, and new cells are written like those (see `new_cells.py`). In this
file `names` maps the model's names of columns to the table's, where they differ.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns.cells import Habits
from tfp_setflow.columns.numerals import TEXT
from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.io.cell_types import stacked, typed_without_loss
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import as_frame, as_series, read_column
from tfp_setflow.io.options import SET_COLUMN
from tfp_setflow.tables.new_cells import cells_like

_PROBABILITY = Column("probability")


def filled_frame(
    table: GroupedTable,
    schema: Schema,
    names: Mapping[str, str],
    sets: TableSets,
    details: Mapping[str, np.ndarray],
    levels: Sequence[float],
) -> pd.DataFrame:
    """The table in its own order, with the values of the `sets` in its gaps and its missing columns.

    A column that has `details` gets further columns: its quantiles at the `levels`, or its categories' probabilities.
    """
    result = _EditedTable(table)
    writer = _CellWriter(table, schema, names)
    for column, values, is_own in _each_column(schema, sets):
        name = writer.name_of(column)
        if name in result.index_names:
            continue
        is_filled = np.isnan(read_column(table, column, name)) & ~np.isnan(values)
        result.put(name, writer.cells(column, values[is_filled], table.owner[is_filled], is_own), is_filled)
        if column.name in details:
            for title, cells in writer.detail_columns(column, details[column.name], levels):
                result.add(title, cells)
    return result.frame(writer)


def completed_frame(
    table: GroupedTable, schema: Schema, names: Mapping[str, str], sets: TableSets, set_column: str
) -> pd.DataFrame:
    """New rows of the table's sets, which repeat those sets' own cells."""
    frame = as_frame(schema, sets, set_column, table.names)
    writer = _CellWriter(table, schema, names)
    for column, values, is_own in _each_column(schema, sets):
        name = writer.name_of(column)
        # For numbers and booleans of a text file, the model's values already say all that the cells did.
        is_exact = column.kind in ("number", "boolean") and table.is_text(name)
        repeats_given_cells = is_own and table.has(name).any() and not is_exact
        if writer.writes_text or column.hidden or repeats_given_cells:
            frame[column.name] = writer.typed(name, writer.cells(column, values, sets.rows.owner, is_own))
    return frame.rename(columns=names)


def forecast_frame(
    table: GroupedTable,
    schema: Schema,
    names: Mapping[str, str],
    sets: TableSets,
    set_column: str,
    details: Mapping[str, np.ndarray],
    levels: Sequence[float],
) -> pd.DataFrame:
    """As `completed_frame`, with the further columns of `filled_frame`."""
    writer = _CellWriter(table, schema, names)
    parts: list[pd.DataFrame | pd.Series] = [completed_frame(table, schema, names, sets, set_column)]
    for column in schema.columns:
        if column.name in details:
            parts += [
                cells.rename(title) for title, cells in writer.detail_columns(column, details[column.name], levels)
            ]
    return pd.concat(parts, axis=1)


def echoed(table: GroupedTable, name: str) -> pd.Series:
    """A column as it was given. A text file's holds numbers where that loses nothing, unless the result is text."""
    cells = table.given(name)
    if table.answers_in_text or not table.is_text(name):
        return cells
    return typed_without_loss(cells, table.table_of(name).habits)


def _each_column(schema: Schema, sets: TableSets) -> Iterator[tuple[Column, np.ndarray, bool]]:
    """Each column, with a value for each row, and whether it is a set's own."""
    for index, column in enumerate(schema.set_columns):
        yield column, sets.own.values[sets.rows.owner, index], True
    for index, column in enumerate(schema.columns):
        yield column, sets.rows.values[:, index], False


class _CellWriter:
    """Turns a model's values into cells of the user's table."""

    def __init__(self, table: GroupedTable, schema: Schema, names: Mapping[str, str]) -> None:
        self._table = table
        self._names = names
        self._columns = {self.name_of(column): column for column in (*schema.set_columns, *schema.columns)}
        self.writes_text = table.answers_in_text and all(part.table.is_text for part in table.parts)
        self._habits = Habits((), self._shown_decimal_mark(), table.parts[0].table.habits.separator)
        self._decimal_mark = self._habits.decimal or "."

    def name_of(self, column: Column) -> str:
        """The column's name as the table spells it."""
        name = self._names.get(column.name, column.name)
        return self._table.table_of(name).find(name) if self._table.has(name).any() else name

    def cells(self, column: Column, values: np.ndarray, owners: np.ndarray, is_own: bool) -> pd.Series:
        """A cell for each value, whose set is in `owners`. It is a copy of a given one, written anew, or a gap."""
        name = self.name_of(column)
        if not self._table.has(name).any():
            return self.new_column(column, values)
        given = self._table.given(name)
        given_values = read_column(self._table, column, name)
        sources = self._rows_to_copy(column, given_values, values, owners, is_own)
        is_copied = sources >= 0
        is_written = ~is_copied & ~np.isnan(values) & ~_is_unlisted(column, values)
        is_gap = ~is_copied & ~is_written

        pieces: list[pd.Series | int] = [given.iloc[sources[is_copied]]]
        if is_written.any():
            examples = given[~np.isnan(given_values)]
            pieces.append(cells_like(examples, column, values[is_written], self._decimal_mark))
        if is_gap.any():
            pieces.append(int(is_gap.sum()))
        stacked_order = np.concatenate([np.flatnonzero(mask) for mask in (is_copied, is_written, is_gap)])
        return stacked(pieces).iloc[np.argsort(stacked_order)].reset_index(drop=True)

    def new_column(self, column: Column, values: np.ndarray) -> pd.Series:
        """The cells of a column that the table lacks."""
        if self.writes_text and column.kind == "number":
            return cells_like(pd.Series([], dtype=TEXT), column, values, self._decimal_mark)
        return as_series(column, np.where(_is_unlisted(column, values), np.nan, values))

    def detail_columns(
        self, column: Column, details: np.ndarray, levels: Sequence[float]
    ) -> Iterator[tuple[str, pd.Series]]:
        """Titles such as `wage_q0.05` or `p(shop=kiosk)`, with their cells. Hidden categories share one column."""
        name = self.name_of(column)
        if not column.is_listed:
            for level, quantiles in zip(levels, details.T, strict=True):
                yield f"{name}_q{level:g}", self.new_column(column, quantiles)
            return
        by_name = pd.DataFrame(details.T).groupby(list(column.names), sort=False).sum()
        for category, shares in zip(by_name.index, by_name.to_numpy(), strict=True):
            yield f"p({name}={category})", self.new_column(_PROBABILITY, shares)

    def typed(self, name: str, cells: pd.Series) -> pd.Series:
        """A text file's column holds numbers where that loses nothing, unless the result is text too."""
        if self._table.answers_in_text or cells.dtype != TEXT or not self._table.is_text(name):
            return cells
        are_codes = name in self._columns and self._columns[name].is_listed
        return typed_without_loss(cells, self._habits, are_codes=are_codes)

    def _shown_decimal_mark(self) -> str | None:
        """That of the first column of numbers which shows one."""
        for name, column in self._columns.items():
            if column.kind == "number" and self._table.has(name).any():
                mark = self._table.telling_cells(name).decimal(column)
                if mark:
                    return mark
        return None

    def _rows_to_copy(
        self, column: Column, given_values: np.ndarray, values: np.ndarray, owners: np.ndarray, is_own: bool
    ) -> np.ndarray:
        """For each value, a row of the table that has it already, or -1.

        An own column copies from its set, and a category otherwise from a row with its usual spelling.
        """
        sources = np.full(len(values), -1)
        if column.is_listed:
            rows = np.flatnonzero(given_values < len(column.categories))
            spellings, _ = pd.factorize(self._table.text(self.name_of(column))[rows])
            frequencies = np.bincount(spellings)[spellings]
            rows = rows[np.argsort(-frequencies, kind="stable")]
            sources = _first_matches(rows, [given_values[rows]], [values])
        if is_own:
            rows = np.flatnonzero(~np.isnan(given_values))
            in_own_set = _first_matches(rows, [self._table.owner[rows], given_values[rows]], [owners, values])
            sources = np.where(in_own_set >= 0, in_own_set, sources)
        return sources


def _is_unlisted(column: Column, values: np.ndarray) -> np.ndarray:
    """Whether each value is a category that the model has no name for."""
    return column.is_listed & (values >= len(column.categories))


def _first_matches(rows: np.ndarray, keys: list[np.ndarray], wanted: list[np.ndarray]) -> np.ndarray:
    """For each of the `wanted` keys, the first of the `rows` that has them, or -1."""
    index = pd.MultiIndex.from_arrays(keys)
    is_first = ~index.duplicated()
    matches = index[is_first].get_indexer(pd.MultiIndex.from_arrays(wanted))
    return np.append(rows[is_first], -1)[matches]  # No match is -1, which takes the appended entry.


@dataclasses.dataclass
class _EditedColumn:
    label: Hashable  # as the user's table has it, which need not be text
    name: str
    cells: pd.Series


class _ColumnKey(NamedTuple):
    """Matches the columns of several tables. Those without a name, or with the same one, match in their order."""

    name: str
    occurrence: int


class _EditedTable:
    """All lines of a user's tables, in their own order. A line that is no row of a set stays as it is."""

    def __init__(self, table: GroupedTable) -> None:
        self._table = table
        lengths = [len(part.table) for part in table.parts]
        starts = np.cumsum(lengths) - lengths
        self._line_count = sum(lengths)
        self._row_lines = np.concatenate([start + part.rows for start, part in zip(starts, table.parts, strict=True)])
        first = table.parts[0].table
        self.index_names = set(first.names) - set(first.given_names)
        self._columns = self._stacked_columns(lengths)

    def put(self, name: str, cells: pd.Series, is_replaced: np.ndarray) -> None:
        """Puts the `cells` into a column, in those of the sets' rows that are to be replaced."""
        column = next((column for column in self._columns if column.name == name), None)
        if column is None:  # It is new, or is of the table of sets.
            column = self._column_of_rows(name, self._table.given(name))
            self._columns.append(column)
        if not is_replaced.any():
            return
        replaced_lines = self._row_lines[is_replaced]
        is_kept = np.ones(self._line_count, bool)
        is_kept[replaced_lines] = False
        if self._table.has(name).any() or is_kept.any():  # Otherwise the new cells alone decide the column's type.
            cells = stacked([column.cells[is_kept], cells])
        lines = np.concatenate([np.flatnonzero(is_kept), replaced_lines])
        column.cells = cells.set_axis(lines).sort_index()

    def add(self, name: str, cells: pd.Series) -> None:
        """Appends a column that has a cell for each of the sets' rows."""
        self._columns.append(self._column_of_rows(name, cells))

    def frame(self, writer: _CellWriter) -> pd.DataFrame:
        """The result. Several files get a column of their sets, and DataFrames keep their index."""
        table = self._table
        set_name = table.table_of(table.set_column).find(table.set_column) if table.set_column else None
        for column in self._columns:
            if column.name not in (set_name, ""):
                column.cells = writer.typed(column.name, column.cells)
        if len(table.parts) > 1 or (not table.set_column and len(table.names) > 1):
            is_taken = any(column.name == SET_COLUMN for column in self._columns)
            name = f"{SET_COLUMN}_name" if is_taken else SET_COLUMN
            self._columns.insert(0, self._column_of_rows(name, pd.Series(table.places["set"])))

        first, *others = (part.table.given for part in table.parts)
        labels = pd.Index([column.label for column in self._columns], name=first.columns.name)
        cells = [column.cells.reset_index(drop=True) for column in self._columns]
        frame = pd.concat(cells, axis=1).set_axis(labels, axis=1)
        if table.parts[0].table.is_file:
            return frame
        index = first.index.append([other.index for other in others]) if others else first.index
        return frame.set_axis(index)

    def _column_of_rows(self, name: str, cells: pd.Series) -> _EditedColumn:
        """From a cell for each of the sets' rows. The other lines get gaps."""
        other_lines = np.setdiff1d(np.arange(self._line_count), self._row_lines)
        if len(cells) < self._line_count:
            cells = stacked([cells, self._line_count - len(cells)])
        lines = np.concatenate([self._row_lines, other_lines])
        return _EditedColumn(name, name, cells.set_axis(lines).sort_index())

    def _stacked_columns(self, lengths: list[int]) -> list[_EditedColumn]:
        """Each column of any of the tables, with gaps in the lines of those that lack it."""
        labels: dict[_ColumnKey, Hashable] = {}
        pieces: dict[_ColumnKey, list[pd.Series | int]] = {}  # `stacked` takes a number for that many gaps.
        for number, part in enumerate(self._table.parts):
            occurrences: collections.Counter[str] = collections.Counter()
            for name, (label, cells) in zip(part.table.given_names, part.table.given.items(), strict=True):
                if name and number > 0:
                    name = self._table.table_of(name).find(name)
                key = _ColumnKey(name, occurrences[name])
                occurrences[name] += 1
                if key not in pieces:
                    labels[key] = label if part.table.has_header else name
                    pieces[key] = list(lengths)
                pieces[key][number] = cells
        return [_EditedColumn(label, key.name, stacked(pieces[key])) for key, label in labels.items()]
