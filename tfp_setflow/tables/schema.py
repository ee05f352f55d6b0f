"""Infers the schema of a table of sets, before anything is fitted and without TensorFlow.

For each column it finds the kind, the categories or the scale, and whether the column is a set's *own*, which means
that it has one value for a whole set. A column that is no measurement, such as an id or free text, is left out with a
note. The kinds themselves come from `columns.kinds`.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from tfp_setflow.columns import dates, kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.numbers import describe_measurements, describe_numbers
from tfp_setflow.columns.schema import Bound, Column, Kind, Schema
from tfp_setflow.columns.values import as_moments, read_values
from tfp_setflow.columns.weeks import weekly_pattern
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import dtype_of, each_sets_text, each_sets_value

MOST_CATEGORIES = 5000  # The rarer ones share one level.
_LAST_SECOND_OF_DAY = 86_399
# The fields of a column that say how its cells are read and written, rather than what its values are like.
_READING_FIELDS = ("kind", "dtype", "is_declared", "is_day_first", "first_year", "unit", "decimal")


class _LeftOut(Exception):
    """A column is not modelled. The exception's text is the reason."""


class _Described(NamedTuple):
    column: Column
    is_own: bool
    note: str | None


def describe_table(
    table: GroupedTable,
    chosen: Sequence[str] | None,
    label: str | None,
    declared: Mapping[str, Declaration],
    time_column: str | None = None,
) -> tuple[Schema, list[str]]:
    """The schema, and notes on what it left out or merged.

    A column that is `chosen` or `declared` is always kept, and so is the `time_column`, as one of the rows.
    """

    def spelled(name: str) -> str:
        return table.table_of(name).find(name)

    declared = {spelled(name): declaration for name, declaration in declared.items()}
    # `kept` and `candidates` map the table's spelling of a name to the user's, which the schema keeps.
    kept = {spelled(name): name for name in (label, table.set_column) if name}
    for name in kept:
        if name in declared and (declared[name].kind != "category" or declared[name].bounds):
            raise ValueError(f"the column {name!r} names the sets or their classes, so it takes no kind or bounds")
    candidates = {spelled(name): name for name in chosen or table.columns}
    if time_column is not None:
        spelling = spelled(time_column)
        candidates.setdefault(spelling, time_column)
        declared[spelling] = dataclasses.replace(declared.get(spelling, Declaration()), own=False)

    notes = []
    row_columns = []
    own_columns = []
    for spelling, name in candidates.items():
        if spelling in kept:
            continue
        is_required = bool(chosen) or spelling in declared
        try:
            described = _describe(table, name, declared.get(spelling, Declaration()), is_required)
        except _LeftOut as reason:
            notes.append(f"Left out the column {spelling!r}: {reason}.")
            continue
        kept[spelling] = name
        if described.note:
            notes.append(described.note)
        if described.is_own:
            own_columns.append(described.column)
        else:
            row_columns.append(described.column)
    if not row_columns:
        raise ValueError("\n".join([*notes, "no column varies within the sets, so their rows have nothing to model"]))

    in_table_order = dict.fromkeys([*table.columns, *kept])
    order = tuple(kept[spelling] for spelling in in_table_order if kept.get(spelling))
    labels = (_describe_label(table, label),) if label else ()
    return Schema(tuple(row_columns), labels, table.set_column, tuple(own_columns), order), notes


def describe_sizes(sizes: np.ndarray) -> Column:
    """The column of the sets' sizes. No set is drawn that is more than twice as large as any here."""
    grid = Grid(1.0, float(sizes.min()), float(sizes.max()))
    return describe_numbers("size", sizes.astype(float), np.arange(len(sizes)), (1, 2 * grid.greatest), grid)


def _describe(table: GroupedTable, name: str, declaration: Declaration, is_required: bool) -> _Described:
    """Raises `_LeftOut` for a column that is to be ignored, or that is no measurement and not required."""
    if declaration.kind == "ignore":
        raise _LeftOut("the schema says to ignore it")
    cells = table.cells(name)
    kind = _kind(name, cells, declaration)
    if kind == "number" and not is_required:
        _leave_out_for(kinds.why_units_differ(cells))
    try:
        column, values = _read(table, cells, kind)
    except ValueError as error:
        if is_required or kind == "number":
            raise
        raise _LeftOut(str(error)) from error

    is_own = _is_own(table, name, values, declaration.own)
    owners = table.owner
    if is_own:
        values, _ = each_sets_value(values, table.sizes)
        owners = np.arange(len(table.sizes))
    if not is_required:
        _leave_out_for(_why_no_measurement(column, values))

    note = kinds.note_on_spellings(cells, column)
    is_declared = declaration.shows_names or bool(declaration.bounds)
    column = dataclasses.replace(column, dtype=dtype_of(table, name, kind), is_declared=is_declared)
    if column.is_listed:
        return _Described(_with_commonest_categories(column, values), is_own, note)
    if np.isnan(values).all():
        raise ValueError(f"the column {name!r} is empty")
    return _Described(_with_scale(table, column, values, owners, declaration), is_own, note)


def _leave_out_for(reason: str | None) -> None:
    if reason:
        raise _LeftOut(reason)


def _kind(name: str, cells: Cells, declaration: Declaration) -> Kind:
    if declaration.kind in ("number", "real", "count"):
        return "number"
    if not declaration.kind:
        return "number" if declaration.bounds else kinds.kind_of(cells)
    if declaration.bounds:
        raise ValueError(f"the column {name!r} is a {declaration.kind}, but only numbers take `bounds`")
    return cast(Kind, declaration.kind)


def _read(table: GroupedTable, cells: Cells, kind: Kind) -> tuple[Column, np.ndarray]:
    if kind == "number":  # The values are read first, since an error then names its file.
        values = table.numbers(cells.name)
        return kinds.describe(table.telling_cells(cells.name), kind), values
    column = kinds.describe(cells, kind)
    return column, read_values(cells, column)


def _is_own(table: GroupedTable, name: str, values: np.ndarray, is_declared_own: bool | None) -> bool:
    """Whether no set has two values, although enough sets could have."""
    set_values, differs = each_sets_value(values, table.sizes)
    if is_declared_own and differs.any():
        raise ValueError(
            f"`schema` calls {name!r} a set's own, but the set {table.names[differs.argmax()]!r} has several values"
        )
    if is_declared_own is not None:
        return is_declared_own
    if table.is_joined(name):
        return True
    if differs.any():
        return False
    # A column that is nearly all gaps has one value in each set just because it has no second.
    counts = np.bincount(table.owner, ~np.isnan(values))
    is_all_or_nothing = ((counts == 0) | (counts == table.sizes)).all()
    is_repeated = counts.sum() >= 2 * (~np.isnan(set_values)).sum()
    return bool(is_all_or_nothing or is_repeated)


def _why_no_measurement(column: Column, values: np.ndarray) -> str | None:
    if column.kind == "category":
        return kinds.why_no_categories(column, values, is_drawn=True)
    if column.kind == "number" and kinds.is_serial(values):
        return "a serial number"
    return None


def _with_commonest_categories(column: Column, values: np.ndarray) -> Column:
    return dataclasses.replace(
        column,
        categories=column.categories[:MOST_CATEGORIES],
        has_others=len(column.categories) > MOST_CATEGORIES,
        has_gaps=bool(np.isnan(values).any()),
    )


def _with_scale(
    table: GroupedTable, column: Column, values: np.ndarray, owners: np.ndarray, declaration: Declaration
) -> Column:
    """A column of numbers, dates or times with its grid, its bounds, its atoms and its scale."""
    is_count = declaration.kind == "count"
    limits = declaration.bounds
    grid: Grid | bool = declaration.kind != "real"  # True has it inferred.
    if is_count:
        limits = limits or (0, math.inf)
        grid = Grid(1.0, float(np.nanmin(values)), float(np.nanmax(values)))
    if limits:
        _check_declared_range(table, column.name, limits, is_count)

    describe = describe_measurements if column.kind == "number" else describe_numbers
    found = describe(column.name, values, owners, limits, grid)
    if column.kind == "date":
        periods = dates.periods_of(as_moments(values))
        found = dataclasses.replace(found, periods=periods, low=_date_bound(found.low), high=_date_bound(found.high))
    if column.kind == "date" and found.grid:
        week = weekly_pattern(values[~np.isin(values, found.atoms)], found.grid.step)
        found = dataclasses.replace(found, week=week)
    if column.kind == "time" and not found.values:
        low, high = found.limits
        found = describe_numbers(column.name, values, owners, (low, min(high, _LAST_SECOND_OF_DAY)))
    return dataclasses.replace(found, **{field: getattr(column, field) for field in _READING_FIELDS})


def _date_bound(bound: Bound | None) -> Bound | None:
    """Numbers of one sign are bounded at 0, but for dates that is just the start of 1970."""
    return None if bound is None or bound.at == 0 else bound


def _check_declared_range(table: GroupedTable, name: str, limits: tuple[float, float], is_count: bool) -> None:
    values = table.numbers(name)
    low, high = limits
    is_wrong = (values < low) | (values > high)
    if is_count:
        is_wrong |= values % 1 > 0
    if is_wrong.any():
        row = int(is_wrong.argmax())
        needed = "a count" if is_count else "within its `bounds`"
        raise ValueError(f"column {name!r} is {values[row]:g} in {table.place(name, row)}, which is not {needed}")


def _describe_label(table: GroupedTable, name: str) -> Column:
    dtype = dtype_of(table, name)
    classes = each_sets_text(table, name)
    is_missing = classes == ""
    if is_missing.any():
        raise ValueError(f"there is a `label`, but the set {table.names[is_missing.argmax()]!r} has no class")
    return Column(name, "category", categories=tuple(sorted(set(classes))), dtype=dtype, is_declared=True)
