"""Decides which data gets a model of a table, and prepares its fit. It needs no TensorFlow."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.columns.cells import Written
from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.positions import is_attribute
from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import grouped_cells
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import NamedSet, SetCollection
from tfp_setflow.io.tables import Table
from tfp_setflow.sets import screening
from tfp_setflow.tables.schema import describe_table
from tfp_setflow.training.splits import require_enough


class TableExamples(NamedTuple):
    sets: TableSets
    schema: Schema
    facts: dict[str, Any]  # for the model's record
    numbers: screening.Examples | None  # for the flow of its numbers, if they have one
    notes: list[str]
    rest: Callable[[], Iterator[TableSets]] | None = None  # further sets to stream


def is_no_cloud(table: Table, options: ReadOptions) -> bool:
    """Points with x, y and z are for a flow: in a file of their own, or with nothing but such attributes as normals."""
    keys = {folded(name) for name in (options.set_column, options.label, "") if name is not None}
    names = {folded(name) for name in options.columns or table.names} - keys
    is_plain = not options.set_column or all(name in ("x", "y", "z") or is_attribute(name) for name in names)
    return not (names >= set("xyz") and is_plain)


def examples_of(
    data: GroupedTable, y: Any, parameters: dict[str, Any], declared: Mapping[str, Declaration]
) -> TableExamples:
    """`parameters` are a `SetDensity`'s."""
    require_enough(data.sizes)
    if (label := parameters["label"]) and y is not None:
        data = data.with_own(label, screening.one_a_set(y, len(data.sizes)))
    if (target := parameters["set_target"]) and y is not None:
        data = data.with_own(target, screening.targets_of(data, y, target))
    schema, notes = describe_table(data, parameters["columns"], label, declared)
    sets, facts = grouped_cells.read_table_sets(data, schema), {}
    if label:
        places, classes = sets.own.values[:, 0].astype(int), np.arange(len(schema.classes)) * 1.0
        typed = grouped_cells.as_series(schema.features[0], classes).tolist()
        is_typed = y is not None or not data.table_of(label).is_file
        facts = {"classes": typed if is_typed else list(schema.classes), "class_sizes": np.bincount(places).tolist()}
    numbers = _numbers(data, schema, parameters, label and np.array(facts["classes"], object)[places])
    own = [column.name for column in schema.columns if column.kind == "number"]
    facts["numbers"] = list(numbers.schema.names) if numbers else own
    if data.set_column:
        facts["set_dtype"] = grouped_cells.dtype_of(data, data.set_column)
    if not (more := data.rest):
        return TableExamples(sets, schema, facts, numbers, notes)
    return TableExamples(
        sets, schema, facts, numbers, notes, lambda: (grouped_cells.read_table_sets(each, schema) for each in more())
    )


def _holds_measurements(column: Written) -> bool:
    return column.holds_numbers and not (column.is_padded or column.is_long)


def _numbers(data: GroupedTable, schema: Schema, parameters: dict[str, Any], classes: Any) -> screening.Examples | None:
    """Those of the schema's columns that hold numbers and vary within the sets, unless any of them has a gap."""
    first = data.parts[0].table
    modelled = {column.name: column for column in (*schema.columns, *schema.own_columns)}
    names = [name for name in parameters["columns"] or schema.order if name in modelled and first.matches(name)]
    with contextlib.suppress(ValueError):  # The table's model has no need of them.
        names = [name for name in names if _holds_measurements(first.cells(name).written)]
        if not np.isnan(values := np.column_stack(list(map(data.numbers, names)))).any():
            each = zip(data.names, np.split(values, np.cumsum(data.sizes)[:-1]), strict=True)
            sets = SetCollection(tuple(names), [NamedSet(name, rows, np.zeros(0)) for name, rows in each])
            return screening.examples_of(sets, classes, parameters | {"columns": None, "preset": "latent"})
    return None
