"""Infers the schema of a table of sets: each column's kind, and whether it is a set's own."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfp_setflow.columns import dates, kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.numbers import describe_measurements, describe_numbers
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.values import as_moments, read_values
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import dtype_of, each_sets_text, each_sets_value

MOST_CATEGORIES = 5000


class _LeftOut(Exception):
    """Its text is the reason."""


def describe_table(
    table: GroupedTable, chosen: Sequence[str] | None, label: str | None, declared: Mapping[str, Declaration]
) -> tuple[Schema, list[str]]:
    """And notes on what it left out or merged. A column that is `chosen` or `declared` is never left out."""

    def spelled(name: str) -> str:
        return table.table_of(name).find(name)

    declared, keys = {spelled(name): own for name, own in declared.items()}, [table.set_column, label]
    set_column, label_column = (name and spelled(name) for name in keys)
    for name in {set_column, label_column} & {
        name for name, own in declared.items() if own.kind != "category" or own.bounds
    }:
        raise ValueError(f"the column {name!r} names the sets or their classes, so it takes no kind or bounds")
    names = {spelled(name): name for name in chosen or table.columns}
    notes: list[str] = []
    described, kept = [], {label_column: label, set_column: table.set_column}
    for name in [name for name in names if name not in kept]:
        try:
            is_asked = bool(chosen) or name in declared
            described.append(_describe(table, names[name], declared.get(name, Declaration()), is_asked, notes))
            kept[name] = names[name]
        except _LeftOut as reason:
            notes.append(f"Left out the column {name!r}: {reason}.")
    rows, own = (tuple(column for column, is_own in described if is_own == wanted) for wanted in (False, True))
    if not rows:
        raise ValueError("\n".join([*notes, "no column varies within the sets, so their rows have nothing to model"]))
    order = tuple(filter(None, map(kept.get, dict.fromkeys([*table.columns, *kept]))))
    return Schema(rows, (_label(table, label),) if label else (), table.set_column, own, order), notes


def describe_sizes(sizes: np.ndarray) -> Column:
    """No set is drawn that is more than twice as large as any here."""
    grid = Grid(1.0, float(sizes.min()), float(sizes.max()))
    return describe_numbers("size", sizes * 1.0, np.arange(len(sizes)), (1, 2 * grid.greatest), grid)


def _describe(
    table: GroupedTable, name: str, said: Declaration, is_asked: bool, notes: list[str]
) -> tuple[Column, bool]:
    if said.kind == "ignore":
        raise _LeftOut("the schema says to ignore it")
    cells = table.cells(name)
    kind: Any = said.kind or ("number" if said.bounds else kinds.kind_of(cells))
    kind = "number" if kind in ("real", "count") else kind
    if said.bounds and kind != "number":
        raise ValueError(f"the column {name!r} is a {kind}, but only numbers take `bounds`")
    reason = kinds.why_units_differ(cells) if kind == "number" and not is_asked else None
    if reason:
        raise _LeftOut(reason)
    try:
        column, values = _read(table, cells, kind)
    except ValueError as error:
        if is_asked or kind == "number":
            raise
        raise _LeftOut(str(error)) from error
    is_own, owners = _is_own(table, name, values, said.own), table.owner
    if is_own:
        values, owners = each_sets_value(values, table.sizes)[0], np.arange(len(table.sizes))
    reason = None if is_asked else _why_no_measurement(column, values)
    if reason:
        raise _LeftOut(reason)
    notes.extend(filter(None, [kinds.note_on_spellings(cells, column)]))
    column = dataclasses.replace(
        column, dtype=dtype_of(table, name, kind), is_declared=said.shows_names or bool(said.bounds)
    )
    if column.is_listed:
        return _commonest(column, values), is_own
    if np.isnan(values).all():
        raise ValueError(f"the column {name!r} is empty")
    return _described_numbers(table, column, values, owners, said), is_own


def _read(table: GroupedTable, cells: Cells, kind: Any) -> tuple[Column, np.ndarray]:
    if kind == "number":  # They are read first, since an error then names its file.
        values = table.numbers(cells.name)
        return kinds.describe(table.telling_cells(cells.name), kind), values
    column = kinds.describe(cells, kind)
    return column, read_values(cells, column)


def _is_own(table: GroupedTable, name: str, values: np.ndarray, is_declared: bool | None) -> bool:
    """Whether no set has two values, although enough sets could have."""
    own, differs = each_sets_value(values, table.sizes)
    if is_declared and differs.any():
        raise ValueError(
            f"`schema` calls {name!r} a set's own, but the set {table.names[differs.argmax()]!r} has several values"
        )
    if is_declared is not None or table.is_joined(name):
        return is_declared is not False
    counts = np.bincount(table.owner, ~np.isnan(values))
    is_shown = ((counts == 0) | (counts == table.sizes)).all() or counts.sum() >= 2 * (~np.isnan(own)).sum()
    return bool(is_shown and not differs.any())


def _why_no_measurement(column: Column, values: np.ndarray) -> str | None:
    if column.kind == "category":
        return kinds.why_no_categories(column, values, is_drawn=True)
    return "a serial number" if column.kind == "number" and kinds.is_serial(values) else None


def _commonest(column: Column, values: np.ndarray) -> Column:
    listed, has_gaps = column.categories, bool(np.isnan(values).any())
    return dataclasses.replace(
        column, categories=listed[:MOST_CATEGORIES], has_others=len(listed) > MOST_CATEGORIES, has_gaps=has_gaps
    )


def _described_numbers(
    table: GroupedTable, column: Column, values: np.ndarray, owners: np.ndarray, said: Declaration
) -> Column:
    name, limits = column.name, said.bounds
    grid: Grid | bool = said.kind != "real"
    if said.kind == "count":
        limits, grid = limits or (0, math.inf), Grid(1.0, float(np.nanmin(values)), float(np.nanmax(values)))
    if limits:
        cells = table.numbers(name)
        is_wrong = (cells < limits[0]) | (cells > limits[1]) | ((cells % 1 > 0) & (said.kind == "count"))
        for row in np.flatnonzero(is_wrong)[:1]:
            needed = "a count" if said.kind == "count" else "within its `bounds`"
            raise ValueError(f"column {name!r} is {cells[row]:g} in {table.place(name, row)}, which is not {needed}")
    describe = describe_measurements if column.kind == "number" else describe_numbers
    found = describe(name, values, owners, limits, grid)
    if column.kind == "date":
        periods = dates.periods_of(as_moments(values))
        low, high = (end if end and end.at else None for end in (found.low, found.high))  # 1970 is no bound.
        found = dataclasses.replace(found, periods=periods, low=low, high=high)
    if column.kind == "time" and not found.values:
        found = describe_numbers(name, values, owners, (found.limits[0], min(found.limits[1], 86_399)))
    reading = ("kind", "dtype", "is_declared", "is_day_first", "first_year", "unit", "decimal")
    return dataclasses.replace(found, **{field: getattr(column, field) for field in reading})


def _label(table: GroupedTable, name: str) -> Column:
    dtype = dtype_of(table, name)
    for at in np.flatnonzero((texts := each_sets_text(table, name)) == "")[:1]:
        raise ValueError(f"there is a `label`, but the set {table.names[at]!r} has no class")
    return Column(name, "category", categories=tuple(sorted(set(texts))), dtype=dtype, is_declared=True)
