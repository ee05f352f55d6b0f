"""Reads the tables of a comparison. The real one says what the columns are, as it would in a fit."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_reading import FrameOrPath, read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.schema import describe_table

_MOST_COLUMNS = 1000
_LEAST_SETS = 5


class Side(NamedTuple):
    table: GroupedTable
    values: TableValues


class Sides(NamedTuple):
    real: Side
    synthetic: Side
    held_out: Side | None
    has_sets: bool  # Otherwise each row counts as a set.
    notes: list[str]

    @property
    def left_out(self) -> list[str]:
        """The real table's columns that are not compared."""
        table = self.real.table
        used = {folded(name) for name in (*self.real.values.fields, table.set_column) if name}
        return [name for name in table.columns if folded(name) not in used]


@dataclasses.dataclass(frozen=True)
class SidesReader:
    options: ReadOptions
    set_table: FrameOrPath | None  # of the real and the held-out sets
    declared: Mapping[str, Declaration]
    rules: Sequence[Rule]  # whose columns are kept, even if they look like ids

    def read(self, real: object, synthetic: object, held_out: object) -> Sides:
        options = dataclasses.replace(self.options, most_columns=_MOST_COLUMNS, is_for_fit=True)
        real_table = _read_table("real", real, options, self.set_table)
        has_sets = bool(options.set_column) or len(real_table.sizes) > 1
        schema, notes = describe_table(real_table, options.columns, None, self._declarations(real_table))
        real_values = _in_sets("real", TableValues.read(real_table, schema), has_sets)

        options = dataclasses.replace(self.options, columns=tuple(real_values.fields))
        synthetic_table = _read_table("synthetic", synthetic, options, None)
        lacking = [name for name in real_values.fields if not synthetic_table.has(name).any()]
        if lacking:
            notes.append(f"Left out the columns that the synthetic table lacks: {', '.join(map(repr, lacking))}.")
            real_values = _in_sets("real", TableValues.read(real_table, _without(schema, lacking)), has_sets)

        def side(role: str, table: GroupedTable) -> Side:
            for name in real_values.fields:
                table.table_of(name)  # It says so if there is no such column.
            notes.extend(table.notes)
            return Side(table, _in_sets(role, real_values.read_alike(table), has_sets))

        synthetic_side = side("synthetic", synthetic_table)
        held_out_side = None
        if held_out is not None:
            held_out_side = side("held-out", _read_table("held-out", held_out, options, self.set_table))
        return Sides(Side(real_table, real_values), synthetic_side, held_out_side, has_sets, real_table.notes + notes)

    def _declarations(self, table: GroupedTable) -> dict[str, Declaration]:
        taken = {folded(name) for name in (*self.declared, self.options.set_column) if name}
        present = set(map(folded, table.columns))
        ruled = [name for rule in self.rules for name in rule.names if folded(name) in present - taken]
        return {**dict.fromkeys(ruled, Declaration()), **self.declared}


def _read_table(role: str, data: object, options: ReadOptions, set_table: FrameOrPath | None) -> GroupedTable:
    """Messages call a DataFrame by its role, and a file by its name."""
    title = f"the {role} table"
    try:
        table = read_grouped(data, options, set_table)
    except ValueError as error:
        raise ValueError(re.sub("^the table", title, str(error))) from error
    if table is None:
        raise ValueError(f"{title} must be a DataFrame, or files of tables with a header")
    table.parts = [part if part.table.is_file else part._replace(title=title) for part in table.parts]
    return table


def _in_sets(role: str, values: TableValues, has_sets: bool) -> TableValues:
    if not has_sets:
        values = dataclasses.replace(values, sizes=np.ones(len(values), int))
    if len(values.sizes) < _LEAST_SETS:
        raise ValueError(
            f"the {role} table has {len(values.sizes)} {'set' if has_sets else 'row'}(s), "
            f"but a comparison needs {_LEAST_SETS}"
        )
    return values


def _without(schema: Schema, names: Sequence[str]) -> Schema:
    return dataclasses.replace(schema, order=tuple(name for name in schema.order if name not in names))
