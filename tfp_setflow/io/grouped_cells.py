"""Turns a `GroupedTable`'s cells into the float64 values that the model of a table reads, and those back into cells.

A value is a number, seconds for a date or a time, a category's index, or NaN for a gap. A set's own columns have one
value for the whole set. On the way back, each column gets the pandas type that it had in the fitted table.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from tfp_setflow.columns import numerals
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import RARE, Column, Schema
from tfp_setflow.columns.spelling import TRUE_WORDS, folded, unified
from tfp_setflow.columns.values import as_moments, read_values
from tfp_setflow.io.cell_types import nullable
from tfp_setflow.io.grouped import GroupedTable

_PLAIN_WHOLE = r"-?(?:0|[1-9][0-9]*)"

Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype


def read_column(table: GroupedTable, column: Column, name: str | None = None) -> np.ndarray:
    """Float64, with NaN in gaps. A category that is not listed gets the index past the list's end."""
    name = name or column.name
    return table.numbers(name, column) if column.kind == "number" else read_values(table.cells(name), column)


def each_sets_value(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The one value in each set's rows, or NaN if it has none; and which sets have several."""
    starts = np.cumsum(sizes) - sizes
    least = np.fmin.reduceat(values, starts)
    greatest = np.fmax.reduceat(values, starts)
    return least, least < greatest


def each_sets_text(table: GroupedTable, label: str) -> np.ndarray:
    """The one text that each set has in the column `label`, or "" if it has none."""
    texts = table.text(label)
    codes, distinct = pd.factorize(unified(texts))
    code_of_set, differs = each_sets_value(np.where(texts == "", np.nan, codes), table.sizes)
    if differs.any():
        index = differs.argmax()
        first, second = pd.unique(distinct[codes[(table.owner == index) & (texts != "")]])[:2]
        raise ValueError(f"a set has one label, but {table.names[index]!r} has {label} {first!r} and {second!r}")
    return np.append(distinct, "")[np.nan_to_num(code_of_set, nan=-1).astype(int)]


def read_table_sets(
    table: GroupedTable, schema: Schema, names: Mapping[str, str] | None = None, warns: bool = True
) -> TableSets:
    """All of a schema's columns. One that is not read is unknown.

    Args:
        table: The user's sets.
        schema: Describes the columns.
        names: The table's name for each column that is to be read. By default all are, by their own names.
        warns: Whether to warn of a set's own column that varies within a set.
    """
    if names is None:
        names = {column.name: column.name for column in (*schema.columns, *schema.set_columns)}
    read = [_values_and_known(table, column, names.get(column.name)) for column in schema.columns]
    values = np.column_stack([values for values, _ in read])
    is_known = np.column_stack([is_known for _, is_known in read])
    return TableSets(Records(values, is_known, table.sizes), _own_records(table, schema, names, warns))


def _own_records(table: GroupedTable, schema: Schema, names: Mapping[str, str], warns: bool) -> Records:
    """One row for each set: its own columns, and then its size."""
    starts = np.cumsum(table.sizes) - table.sizes
    values = []
    is_known = []
    for column in schema.set_columns:
        row_values, is_row_known = _values_and_known(table, column, names.get(column.name))
        set_values, differs = each_sets_value(row_values, table.sizes)
        if warns and differs.any():
            warnings.warn(
                f"column {column.name!r} is a set's own, but varies in {differs.sum():,}, "
                f"such as {table.names[differs.argmax()]!r}: it is ignored there",
                stacklevel=3,
            )
        values.append(set_values)
        is_known.append(is_row_known[starts] & ~differs)
    values.append(table.sizes.astype(float))
    is_known.append(np.ones(len(starts), bool))
    return Records(np.column_stack(values), np.column_stack(is_known), np.ones(len(starts), int))


def _values_and_known(table: GroupedTable, column: Column, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    if name is None:
        return np.full(len(table.owner), np.nan), np.zeros(len(table.owner), bool)
    values = read_column(table, column, name)
    if column.is_listed and not column.has_others:
        unseen = np.flatnonzero(values == len(column.categories))
        if len(unseen):
            warnings.warn(
                f"column {name!r} has categories that the fit did not, such as {table.text(name)[unseen[0]]!r}, "
                f"in {len(unseen):,} rows",
                stacklevel=2,
            )
    return values, table.has(name)


def dtype_of(table: GroupedTable, name: str, kind: str = "category") -> str:
    """The name of the pandas type that the column has. For text it is the one that would hold its values."""
    written = table.table_of(name).cells(name).written
    if table.is_text(name) or (kind == "number" and not written.is_typed):
        if len(table.parts) > 1:
            written = table.cells(name).written
        is_code = kind != "number" and (not written.is_plain or written.is_padded or written.is_long)
        if is_code or not written.holds_numbers:
            return "str"
        is_whole = numerals.matches(written.bare, "-?[0-9]{1,18}") | written.is_mark
        return "int64" if is_whole.all() else "float64"
    dtype = written.given.dtype
    if types.is_object_dtype(dtype) and not written.is_long:
        dtype = written.given.infer_objects().dtype
    if isinstance(dtype, pd.ArrowDtype):
        dtype = pyarrow.array([], dtype.pyarrow_dtype).to_pandas().dtype
    return "str" if isinstance(dtype, pd.StringDtype) else str(dtype)


def as_frame(schema: Schema, sets: TableSets, set_column: str, names: Sequence[object]) -> pd.DataFrame:
    """The sets, which have these `names`, with the columns in the order that the fitted table had."""

    def for_each_row(of_sets: pd.Series) -> pd.Series:
        return of_sets.iloc[sets.rows.owner].reset_index(drop=True)

    columns = {set_column: for_each_row(pd.Series(names))}
    for index, column in enumerate(schema.set_columns):
        columns[column.name] = for_each_row(as_series(column, sets.own.values[:, index]))
    for index, column in enumerate(schema.columns):
        columns[column.name] = as_series(column, sets.rows.values[:, index])
    order = [set_column if name == schema.set_column else name for name in schema.order]
    if set_column not in order:
        order.insert(0, set_column)
    return pd.DataFrame({name: columns[name] for name in order})


def as_series(column: Column, values: np.ndarray) -> pd.Series:
    """With the column's own type, where that can hold the values."""
    dtype = types.pandas_dtype(column.dtype)
    if column.is_listed:
        return _as_categories(column, values, dtype)
    if column.kind == "number":
        is_held = dtype.kind == "f" or (dtype.kind in "iu" and fits(values, dtype))
        return _cast(pd.Series(values), dtype) if is_held else pd.Series(values)
    moments = pd.Series(as_moments(values))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return moments.dt.tz_localize("UTC").astype(dtype)
    if dtype.kind == "M":
        return moments.astype(dtype)
    if column.kind == "time":
        return _cast(moments.dt.strftime("%H:%M:%S"), dtype)
    return _cast(moments.dt.strftime("%Y-%m-%d" if column.is_daily else "%Y-%m-%d %H:%M:%S"), dtype)


def _as_categories(column: Column, values: np.ndarray, dtype: Dtype) -> pd.Series:
    """They are text if any of them is `RARE`, whatever their type is otherwise."""
    indices = np.where(np.isnan(values), -1, values).astype(int)
    texts = pd.Series(np.array([*column.names, None], object)[indices], dtype=object)
    text_type = types.pandas_dtype("str")
    if texts.eq(RARE).any():
        return _cast(texts, dtype if column.dtype in ("category", "object") else text_type)
    typed = _typed_categories(column, dtype)
    if typed is None:
        return _cast(texts, dtype)
    if pd.isna(list(typed.values())).any():
        return _cast(texts, text_type)
    cells = np.array([*map(typed.get, column.names), None], object)[indices]
    return _cast(pd.Series(cells, dtype=object), dtype)


def _typed_categories(column: Column, dtype: Dtype) -> dict[str, float] | None:
    """The boolean or the number that each category's text stands for, or NaN. None if the column holds text."""
    names = [name for name in column.names if name != RARE]
    if dtype.kind == "b" or (column.dtype == "object" and set(names) <= {"True", "False"}):
        return {name: folded(name) in TRUE_WORDS for name in names}
    if dtype.kind in "iuf" and column.kind == "boolean":
        return {name: index for index, name in enumerate(names)}
    if dtype.kind in "iuf" or (column.dtype == "category" and all(re.fullmatch(_PLAIN_WHOLE, name) for name in names)):
        return {name: pd.to_numeric(name, errors="coerce") for name in names}
    return None


def _cast(cells: pd.Series, dtype: Dtype) -> pd.Series:
    """Its gaps stay gaps."""
    is_gap = cells.isna()
    if not is_gap.any():
        return cells.astype(dtype)
    return nullable(cells[~is_gap].astype(dtype)).reindex(cells.index)


def fits(values: np.ndarray, dtype: Dtype) -> bool:
    """Whether a type of whole numbers holds the values, gaps aside."""
    values = values[~np.isnan(values)]
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    return bool(((values % 1 == 0) & (values >= limits.min) & (values <= limits.max)).all())
