"""A table's values by the names of its columns, with a set's own columns repeated in each of its rows."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import DAY_SECONDS, Column, Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import read_column

SECONDS_IN_UNIT = {"date": DAY_SECONDS, "time": 3600}  # In a formula, dates count in days and times in hours.
_MOST_DECIMALS = 9
_EXACT_DECIMALS = 4  # Numbers with more were probably computed, and then written with six digits or more.
_WRITTEN_ERROR = 5e-6
_FLOAT_ERROR = 1e-13


class Precision(NamedTuple):
    """How a column's numbers are written."""

    last_digit: float  # what that is worth, such as 0.01
    relative_error: float

    @classmethod
    def of(cls, column: Column, values: np.ndarray) -> "Precision":
        if column.kind != "number":
            return cls(0.0 if column.is_listed else 1 / SECONDS_IN_UNIT[column.kind], _FLOAT_ERROR)
        longer = values[~np.isnan(values)]
        for decimals in range(_MOST_DECIMALS + 1):
            scaled = longer * 10**decimals
            longer = longer[np.abs(scaled - scaled.round()) > _FLOAT_ERROR * np.abs(scaled)]
            if not len(longer):
                return cls(10.0**-decimals, _FLOAT_ERROR if decimals <= _EXACT_DECIMALS else _WRITTEN_ERROR)
        return cls(0.0, _WRITTEN_ERROR)


class Field(NamedTuple):
    column: Column
    is_own: bool
    precision: Precision


@dataclasses.dataclass(frozen=True, eq=False)
class TableValues:
    """Each set's rows are together. A code for no measurement, such as -999, is a gap here."""

    fields: dict[str, Field]  # in the table's order
    values: dict[str, np.ndarray]  # each [rows], as `columns.values` defines them
    sizes: np.ndarray  # [sets]
    reference: "TableValues | None" = None  # the table that this one is to agree with, where a column fixes another

    @classmethod
    def read(cls, table: GroupedTable, schema: Schema) -> "TableValues":
        own = {column.name: column for column in schema.set_columns}
        columns = {column.name: column for column in schema.columns} | own
        values = {name: _read(table, columns[name]) for name in schema.order if name in columns}
        fields = {name: Field(columns[name], name in own, Precision.of(columns[name], values[name])) for name in values}
        return cls(fields, values, table.sizes)

    @classmethod
    def of_sets(
        cls, sets: TableSets, schema: Schema, precisions: Mapping[str, Sequence[float]] | None = None
    ) -> "TableValues":
        """A cell that is not known counts as a gap. Without `precisions`, the values show their own."""
        fields = {}
        values = {}
        for columns, cells, is_own in ((schema.columns, sets.rows, False), (schema.set_columns, sets.own, True)):
            for at, column in enumerate(columns):
                has_value = cells.is_known[:, at] & ~np.isin(cells.values[:, at], column.codes)
                of_column = np.where(has_value, cells.values[:, at], np.nan)
                precision = Precision(*precisions[column.name]) if precisions else Precision.of(column, of_column)
                fields[column.name] = Field(column, is_own, precision)
                values[column.name] = of_column[sets.rows.owner] if is_own else of_column
        in_order = {name: fields[name] for name in (*schema.order, *fields) if name in fields}
        return cls(in_order, values, sets.rows.sizes)

    def read_alike(self, table: GroupedTable) -> "TableValues":
        """Another table with these columns, which has this one as its `reference`."""
        values = {name: _read(table, field.column) for name, field in self.fields.items()}
        return TableValues(self.fields, values, table.sizes, self)

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[self.spelled(name)]

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """The index of each row's set."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each set's first row."""
        return np.cumsum(self.sizes) - self.sizes

    def spelled(self, name: str) -> str:
        """The table's spelling of a name, which may differ in case and spacing."""
        if name in self.fields:
            return name
        alike = [known for known in self.fields if folded(known) == folded(name)]
        if len(alike) != 1:
            raise ValueError(f"there is no column {name!r} among {', '.join(list(self.fields)[:20])}")
        return alike[0]

    def field(self, name: str) -> Field:
        return self.fields[self.spelled(name)]

    def kind(self, name: str) -> str:
        return self.field(name).column.kind

    def names(self, *kinds: str) -> list[str]:
        """Of the columns of these kinds."""
        return [name for name, field in self.fields.items() if field.column.kind in kinds]

    def numbers(self, name: str) -> np.ndarray:
        """The values as a formula takes them: dates in days, times in hours, and true as 1."""
        return self[name] / SECONDS_IN_UNIT.get(self.kind(name), 1)

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """The `numbers` of some columns, [rows, columns]."""
        return np.array([self.numbers(name) for name in names]).reshape(len(names), len(self)).T

    def has_values(self, *names: str) -> np.ndarray:
        """Which rows have no gap in these columns."""
        return ~np.any([np.isnan(self[name]) for name in names], axis=0)

    def take(self, rows: np.ndarray) -> "TableValues":
        """The `rows`, which are in ascending order, and the sets that have any of them."""
        sizes = np.bincount(self.owner[rows])
        values = {name: values[rows] for name, values in self.values.items()}
        return dataclasses.replace(self, values=values, sizes=sizes[sizes > 0])

    def take_sets(self, sets: np.ndarray) -> "TableValues":
        return self.take(np.flatnonzero(np.isin(self.owner, sets)))

    def some_rows(self, most: int, rng: np.random.Generator) -> "TableValues":
        return self if len(self) <= most else self.take(np.sort(rng.choice(len(self), most, replace=False)))

    def some_sets(self, most_rows: int, least_sets: int, rng: np.random.Generator) -> "TableValues":
        """Whole sets at random, which have about `most_rows` together unless `least_sets` have more."""
        order = rng.permutation(len(self.sizes))
        count = max(int(np.searchsorted(np.cumsum(self.sizes[order]), most_rows, "right")), least_sets)
        return self if count >= len(order) else self.take_sets(order[:count])

    def neighbors(self, *names: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row that has a next one in its set, and that one, in the order of these columns and without gaps."""
        rows = np.flatnonzero(self.has_values(*names))
        keys = [self[name][rows] for name in reversed(names)]
        rows = rows[np.lexsort([*keys, self.owner[rows]])]
        is_same_set = np.diff(self.owner[rows]) == 0
        return rows[:-1][is_same_set], rows[1:][is_same_set]


def _read(table: GroupedTable, column: Column) -> np.ndarray:
    values = read_column(table, column)
    return np.where(np.isin(values, column.codes), np.nan, values)
