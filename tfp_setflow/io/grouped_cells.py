"""A table's cells as a schema's numbers, and those numbers as a table again."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from tfp_setflow.columns import numerals
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import RARE, Column, Schema
from tfp_setflow.columns.spelling import TRUTHS, folded, unified
from tfp_setflow.columns.values import as_moments, read_values
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.stacking import nullable

_PLAIN_WHOLE = r"-?(?:0|[1-9][0-9]*)"


def read_column(table: GroupedTable, column: Column, name: str | None = None) -> np.ndarray:
    """Float64, with NaN in gaps. A category that is not listed gets a place past the list's end."""
    name = name or column.name
    return table.numbers(name, column) if column.kind == "number" else read_values(table.cells(name), column)


def each_sets_value(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NaN for a set that has none; and which sets have several."""
    least, greatest = (end.reduceat(values, np.cumsum(sizes) - sizes) for end in (np.fmin, np.fmax))
    return least, least < greatest


def each_sets_text(table: GroupedTable, label: str) -> np.ndarray:
    """It is empty for a set that has none."""
    codes, distinct = pd.factorize(unified(texts := table.text(label)))
    own, differs = each_sets_value(np.where(texts == "", np.nan, codes), table.sizes)
    for at in np.flatnonzero(differs)[:1]:
        first, second = pd.unique(distinct[codes[(table.owner == at) & (texts != "")]])[:2]
        raise ValueError(f"a set has one label, but {table.names[at]!r} has {label} {first!r} and {second!r}")
    return np.append(distinct, "")[np.nan_to_num(own, nan=-1).astype(int)]


def read_table_sets(
    table: GroupedTable, schema: Schema, names: Mapping[str, str] | None = None, warns: bool = True
) -> TableSets:
    """`names` has the table's name of each column that is to be read; by default all are, by their own names."""

    def read(column: Column) -> tuple[np.ndarray, np.ndarray]:
        if (name := column.name if names is None else names.get(column.name)) is None:
            return np.full(len(table.owner), np.nan), np.zeros(len(table.owner), bool)
        values = read_column(table, column, name)
        if (
            column.is_listed
            and not column.has_others
            and (unseen := np.flatnonzero(values == len(column.categories))).size
        ):
            example = table.text(name)[unseen[0]]
            message = (
                f"column {name!r} has categories that the fit did not, such as {example!r}, in {len(unseen):,} rows"
            )
            warnings.warn(message, stacklevel=2)
        return values, table.has(name)

    values, is_known = (np.column_stack(each) for each in zip(*map(read, schema.columns), strict=True))
    own, own_known, starts = [], [], np.cumsum(table.sizes) - table.sizes
    for column in schema.set_columns:
        cells, has = read(column)
        value, differs = each_sets_value(cells, table.sizes)
        for at in np.flatnonzero(differs)[: int(warns)]:
            message = (
                f"column {column.name!r} is a set's own, but varies in {differs.sum():,}, such as {table.names[at]!r}"
            )
            warnings.warn(f"{message}: it is ignored there", stacklevel=2)
        own.append(value)
        own_known.append(has[starts] & ~differs)
    ones = np.ones(len(starts), int)
    return TableSets(
        Records(values, is_known, table.sizes),
        Records(np.column_stack([*own, table.sizes * 1.0]), np.column_stack([*own_known, ones > 0]), ones),
    )


def dtype_of(table: GroupedTable, name: str, kind: str = "category") -> str:
    """The name of the pandas type that the column has. For text it is the one that would hold its values."""
    written = table.table_of(name).cells(name).written
    if table.is_text(name) or (kind == "number" and not written.is_typed):
        written = table.cells(name).written if len(table.parts) > 1 else written
        is_code = kind != "number" and (not written.is_plain or written.is_padded or written.is_long)
        if is_code or not written.holds_numbers:
            return "str"
        return "int64" if (numerals.matches(written.bare, "-?[0-9]{1,18}") | written.is_mark).all() else "float64"
    dtype = written.given.dtype
    if types.is_object_dtype(dtype) and not written.is_long:
        dtype = written.given.infer_objects().dtype
    if isinstance(dtype, pd.ArrowDtype):
        dtype = pyarrow.array([], dtype.pyarrow_dtype).to_pandas().dtype
    return "str" if isinstance(dtype, pd.StringDtype) else str(dtype)


def as_series(column: Column, values: np.ndarray) -> pd.Series:
    """With the column's own type, where that can hold the values."""
    dtype = types.pandas_dtype(column.dtype)
    if column.is_listed:
        return _as_categories(column, values, dtype)
    if column.kind == "number":
        is_held = dtype.kind == "f" or (dtype.kind in "iu" and fits(values, dtype))
        return _cast(pd.Series(values), dtype) if is_held else pd.Series(values)
    moments = pd.Series(as_moments(values))
    if dtype.kind == "M":
        return (moments.dt.tz_localize("UTC") if isinstance(dtype, pd.DatetimeTZDtype) else moments).astype(dtype)
    day = "%Y-%m-%d" if column.is_daily else "%Y-%m-%d %H:%M:%S"
    return _cast(moments.dt.strftime("%H:%M:%S" if column.kind == "time" else day), dtype)


def _as_categories(column: Column, places: np.ndarray, dtype: Any) -> pd.Series:
    """They are text if any of them is `RARE`, whatever their type is otherwise."""
    places = np.where(np.isnan(places), -1, places).astype(int)
    texts = pd.Series(np.array([*column.names, None], object)[places], dtype=object)
    shown = [name for name in column.names if name != RARE]
    if texts.eq(RARE).any():
        return _cast(texts, dtype if column.dtype in ("category", "object") else types.pandas_dtype("str"))
    typed: dict[str, Any]
    if dtype.kind == "b" or (column.dtype == "object" and set(shown) <= {"True", "False"}):
        typed = {name: folded(name) in TRUTHS[1::2] for name in shown}
    elif dtype.kind in "iuf" and column.kind == "boolean":
        typed = {name: place for place, name in enumerate(shown)}
    elif dtype.kind in "iuf" or (
        column.dtype == "category" and all(re.fullmatch(_PLAIN_WHOLE, name) for name in shown)
    ):
        typed = {name: pd.to_numeric(name, errors="coerce") for name in shown}
        if pd.isna(list(typed.values())).any():
            return _cast(texts, types.pandas_dtype("str"))
    else:
        return _cast(texts, dtype)
    values = np.array([*map(typed.get, column.names), None], object)[places]
    return _cast(pd.Series(values, dtype=object), dtype)


def _cast(cells: pd.Series, dtype: Any) -> pd.Series:
    """Its gaps stay gaps."""
    is_gap = cells.isna()
    if not is_gap.any():
        return cells.astype(dtype)
    return nullable(cells[~is_gap].astype(dtype)).reindex(cells.index)


def as_frame(schema: Schema, sets: TableSets, set_column: str, names: Sequence[object]) -> pd.DataFrame:
    """With the columns in the order that the fitted table had."""
    owner = sets.rows.owner
    columns = {set_column: pd.Series(names).iloc[owner].reset_index(drop=True)}
    for column, values in zip(schema.set_columns, sets.own.values.T, strict=False):
        columns[column.name] = as_series(column, values).iloc[owner].reset_index(drop=True)
    columns |= {
        column.name: as_series(column, values)
        for column, values in zip(schema.columns, sets.rows.values.T, strict=True)
    }
    order = [set_column if name == schema.set_column else name for name in schema.order]
    return pd.DataFrame({name: columns[name] for name in [set_column] * (set_column not in order) + order})


def fits(values: np.ndarray, dtype: Any) -> bool:
    """Whether a type of whole numbers holds them, gaps aside."""
    values = values[~np.isnan(values)]
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    return bool(((values % 1 == 0) & (values >= limits.min) & (values <= limits.max)).all())
