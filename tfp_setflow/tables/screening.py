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
from tfp_setflow.rules.checking import Wishes, require_kept
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.keeping.choosing import choose_rulebook, with_ruled_columns
from tfp_setflow.tables.keeping.rulebook import Rulebook
from tfp_setflow.tables.schema import describe_table
from tfp_setflow.tables.time_steps import TimeStep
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
    time_column: int | None = None  # its index among the schema's columns
    time_step: TimeStep | None = None
    rulebook: Rulebook = Rulebook()
    wishes: str = ""  # the rules that the user declared and dropped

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
        settings = {"table": hashlib.sha256(repr((self.fingerprints(), kinds)).encode()).hexdigest()}
        if self.time_column is not None:
            settings["time_column"] = self.schema.names[self.time_column]
        if self.wishes:
            settings["rules"] = self.wishes
        return settings


def examples_of(
    data: GroupedTable, y: npt.ArrayLike | None, parameters: dict[str, Any], declared: Mapping[str, Declaration]
) -> TableExamples:
    """`parameters` are a `SetDensity`'s. `y` becomes the own column that its `label` or its `set_target` names."""
    require_enough(data.sizes)
    label = parameters["label"]
    if y is not None:
        data = data.with_own(label or parameters["set_target"], one_a_set(y, len(data.sizes)) if label else y)
    time_name = parameters["time_column"]
    wishes = Wishes.read(parameters["rules"], parameters["drop_rules"])
    declared = with_ruled_columns(declared, wishes, data, label)
    schema, notes = describe_table(data, parameters["columns"], label, declared, time_name)
    sets = grouped_cells.read_table_sets(data, schema)

    labels = None
    classes: list[Any] = list(schema.classes)
    if label:
        labels = sets.own.values[:, 0].astype(int)
        if y is not None or not data.table_of(label).is_file:  # A file's classes are text; others keep their type.
            classes = grouped_cells.as_series(schema.features[0], np.arange(len(classes), dtype=float)).tolist()
    set_dtype = grouped_cells.dtype_of(data, data.set_column) if data.set_column else "int64"
    examples = TableExamples(sets, labels, classes, schema, set_dtype, notes, _rest_of(data, schema, wishes))
    clock = None
    if time_name is not None:
        examples = _with_time_column(examples, data, time_name)
        clock = schema.names[examples.time_column or 0]
    rulebook, of_rules = choose_rulebook(TableValues.of_sets(sets, schema), data, wishes, clock)
    return examples._replace(rulebook=rulebook, wishes=str(wishes), notes=[*notes, *of_rules])


def fingerprints(sets: TableSets, ignored_bits: int = 0) -> list[str]:
    """Of each set with its own columns, in any order of its rows."""
    rows_of_sets = np.split(_without_nan(sets.rows), sets.rows.starts[1:])
    return [
        fingerprint(rows, ignored_bits) + fingerprint(own[None], ignored_bits)[:4]
        for rows, own in zip(rows_of_sets, _without_nan(sets.own), strict=True)
    ]


def _with_time_column(examples: TableExamples, data: GroupedTable, name: str) -> TableExamples:
    spellings = [data.table_of(each).find(each) for each in (name, *examples.schema.names)]
    if spellings[0] not in spellings[1:]:
        raise ValueError(f"the `time_column` {name!r} must be a column of the rows, and not the sets' names or classes")
    index = spellings[1:].index(spellings[0])
    column = examples.schema.columns[index]
    if column.is_listed:
        raise ValueError(
            f"the `time_column` {name!r} holds a {column.kind}, but must hold numbers, dates or times of day"
        )
    rows = examples.sets.rows
    return examples._replace(time_column=index, time_step=TimeStep.of(column, rows.values[:, index], rows.owner))


def _without_nan(cells: Records) -> np.ndarray:
    """A gap is infinity, and a cell that is not known minus infinity."""
    return np.where(cells.is_known, np.nan_to_num(cells.values, nan=np.inf), -np.inf)


def _rest_of(data: GroupedTable, schema: Schema, wishes: Wishes) -> Callable[[], Iterator[TableSets]] | None:
    read_rest = data.rest
    if read_rest is None:
        return None

    def read() -> Iterator[TableSets]:
        for part in read_rest():
            sets = grouped_cells.read_table_sets(part, schema)
            if wishes.declared:
                require_kept(wishes.declared, TableValues.of_sets(sets, schema), part)
            yield sets

    return read
