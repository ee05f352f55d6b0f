"""A table's cells as a schema's numbers, and those numbers as a table again."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import folded, respelled, unified
from tfp_setflow.io.grouped import GroupedTable


def read_column(table: GroupedTable, column: Column, name: str | None = None) -> np.ndarray:
    """Float64, with NaN in gaps. A category that is not listed gets a place past the list's end."""
    name = name or column.name
    if column.kind == "number":
        return table.numbers(name)
    (codes, distinct), what = pd.factorize(table.text(name)), f"column {name!r}"
    plain = numerals.blank_gaps(distinct)
    if column.is_listed:
        at = pd.Index(column.spellings, object).get_indexer(respelled(distinct, column.spellings))
        unlisted = np.where(plain == "", np.nan, len(column.categories))
        return np.where(at >= 0, at % max(len(column.categories), 1), unlisted)[codes]

    def place(at: int) -> str:
        return table.place(name, int(np.argmax(codes == at)))

    if column.kind == "time":
        return dates.parse_times(plain, what, place)[codes]
    moments = dates.parse(plain, what, dates.day_first(plain, what, column.is_day_first), place)
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))[codes]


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


def dtype_of(table: GroupedTable, name: str) -> str:
    """The name of the pandas type that the column has, or that pandas would give a text file's."""
    own = table.table_of(name)
    if own.original is None:
        is_whole = table.is_numeric(name) and own.typed(name).str.fullmatch(r"-?\d{1,18}|\D*").all()
        dtype = np.dtype(int if is_whole else float if table.is_numeric(name) else str)
    elif isinstance(dtype := own.typed(name).dtype, pd.ArrowDtype):
        dtype = pyarrow.array([], dtype.pyarrow_dtype).to_pandas().dtype
    return "str" if dtype.kind == "U" or isinstance(dtype, pd.StringDtype) else str(dtype)


def as_series(column: Column, values: np.ndarray) -> pd.Series:
    """With the column's own type, where that can hold the values."""
    dtype, is_gap = types.pandas_dtype(column.dtype), np.isnan(values)
    if column.is_listed:
        listed = pd.Series([*column.categories, None], dtype=object)
        if dtype.kind == "b" or (column.dtype == "object" and set(column.categories) <= {"True", "False"}):
            listed = pd.Series([*(folded(text) == "true" for text in column.categories), None], dtype=object)
        elif dtype.kind in "iuf" or (column.dtype == "category" and listed[:-1].str.fullmatch(r"-?(0|[1-9]\d*)").all()):
            listed = pd.Series([*map(pd.to_numeric, column.categories), None], dtype=object)
        cells = listed.iloc[np.where(is_gap, -1, values).astype(int)].reset_index(drop=True)
    elif column.kind == "number":
        cells = pd.Series(values)
        if dtype.kind not in "iuf" or (dtype.kind != "f" and not _fits(values[~is_gap], dtype)):
            return cells
    else:
        cells = pd.Series(
            np.where(is_gap, np.iinfo(np.int64).min, values.round()).astype(np.int64).astype("datetime64[s]")
        )
        if dtype.kind == "M":
            return (cells.dt.tz_localize("UTC") if isinstance(dtype, pd.DatetimeTZDtype) else cells).astype(dtype)
        cells = cells.dt.strftime(
            "%H:%M:%S" if column.kind == "time" else "%Y-%m-%d" + " %H:%M:%S" * (not column.is_daily)
        )
    if is_gap.any() and isinstance(dtype, np.dtype) and dtype.kind in "iub":
        return cells.astype(pd.Series([], dtype=dtype).convert_dtypes().dtype)
    return cells.astype(dtype).mask(is_gap) if column.dtype == "str" else cells.astype(dtype)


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


def _fits(values: np.ndarray, dtype: Any) -> bool:
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    return bool(((values % 1 == 0) & (values >= limits.min) & (values <= limits.max)).all())
