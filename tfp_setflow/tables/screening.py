"""Prepares a table for the fit of its model. It needs no TensorFlow, so a mistake in the data is told at once."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.io import grouped_cells
from tfp_setflow.io.classes import one_a_set
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.tables.schema import describe_table
from tfp_setflow.training.splits import fingerprint, require_enough


class TableExamples(NamedTuple):
    """Sets that the model of a table can be fitted to."""

    sets: TableSets
    labels: np.ndarray | None  # places among the schema's classes
    classes: list[Any]  # those, as the user gave them
    schema: Schema
    set_dtype: str  # of the set column
    notes: list[str]
    rest: Callable[[], Iterator[TableSets]] | None  # further sets to stream, if the `sets` are only a sample

    def fingerprints(self, ignored_bits: int = 0) -> list[str]:
        return fingerprints(self.sets, ignored_bits)

    def checkpoint_settings(self) -> dict[str, str]:
        """Stored checkpoints depend on the form of this digest.

        It covers what decides the shapes of the weights, without the floats that machines may round differently.
        """
        kinds = [
            (column.name, column.kind, column.limits, bool(column.grid), column.categories, column.atoms)
            for column in (*self.schema.columns, *self.schema.set_columns)
        ]
        return {"table": hashlib.sha256(repr((self.fingerprints(), kinds)).encode()).hexdigest()}


def examples_of(
    data: GroupedTable, y: npt.ArrayLike | None, parameters: dict[str, Any], declared: Mapping[str, Declaration]
) -> TableExamples:
    """`parameters` are a `SetDensity`'s. `y` becomes the own column that its `label` or its `set_target` names."""
    require_enough(data.sizes)
    label = parameters["label"]
    if y is not None:
        data = data.with_own(label or parameters["set_target"], one_a_set(y, len(data.sizes)) if label else y)
    schema, notes = describe_table(data, parameters["columns"], label, declared)
    sets = grouped_cells.read_table_sets(data, schema)

    labels = None
    classes: list[Any] = list(schema.classes)
    if label:
        labels = sets.own.values[:, 0].astype(int)
        if y is not None or not data.table_of(label).is_file:  # A file's classes are text; others keep their type.
            classes = grouped_cells.as_series(schema.features[0], np.arange(len(classes), dtype=float)).tolist()
    set_dtype = grouped_cells.dtype_of(data, data.set_column) if data.set_column else "int64"
    return TableExamples(sets, labels, classes, schema, set_dtype, notes, _rest_of(data, schema))


def fingerprints(sets: TableSets, ignored_bits: int = 0) -> list[str]:
    """Of each set with its own columns, in any order of its rows."""
    rows_of_sets = np.split(_without_nan(sets.rows), sets.rows.starts[1:])
    return [
        fingerprint(rows, ignored_bits) + fingerprint(own[None], ignored_bits)[:4]
        for rows, own in zip(rows_of_sets, _without_nan(sets.own), strict=True)
    ]


def _without_nan(cells: Records) -> np.ndarray:
    """A gap is infinity, and a cell that is not known minus infinity."""
    return np.where(cells.is_known, np.nan_to_num(cells.values, nan=np.inf), -np.inf)


def _rest_of(data: GroupedTable, schema: Schema) -> Callable[[], Iterator[TableSets]] | None:
    read_rest = data.rest
    if read_rest is None:
        return None
    return lambda: (grouped_cells.read_table_sets(part, schema) for part in read_rest())
