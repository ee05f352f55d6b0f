"""Writes a model's values as new cells of a user's column: with its type, or in the spelling of its other cells.

A model's value is a float: a number, a date or a time in seconds, or a category's index. A user's column may hold text,
any type of NumPy, pandas or Arrow, or Python objects such as decimals. `frames.py` puts the new cells among the old.
"""

import dataclasses
import datetime
import decimal
import numbers
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import extensions, types

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.numerals import TEXT
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.values import as_moments
from tfp_setflow.io.grouped_cells import as_series, fits

_Dtype: TypeAlias = np.dtype | extensions.ExtensionDtype


def cells_like(examples: pd.Series, column: Column, values: np.ndarray, decimal_mark: str) -> pd.Series:
    """Cells of the type of the `examples`, unless that type cannot hold them."""
    dtype = examples.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = examples.astype(dtype.categories.dtype) if len(examples) else pd.Series(dtype.categories)
        return cells_like(levels, column, values, decimal_mark).astype("category")
    example = examples.iloc[0] if len(examples) else None
    has_string_type = types.is_string_dtype(dtype) and not types.is_object_dtype(dtype)
    if isinstance(example, str) or has_string_type:
        return pd.Series(_texts_like(examples, column, values, decimal_mark), dtype=object).astype(dtype)
    # A column of nothing but gaps is read as floats or objects, whatever it was meant to hold.
    is_type_telling = dtype.kind in "Mbiu" or (dtype.kind == "f" and column.kind == "number")
    if example is None and not is_type_telling:
        return as_series(column, values)
    if column.is_listed:
        cells = _categories_like(example, dtype, column, values)
    elif column.kind == "number":
        cells = _numbers_like(example, dtype, values)
    else:
        cells = _moments_like(example, dtype, column, values)
    return _with_type(cells, dtype)


def _texts_like(examples: pd.Series, column: Column, values: np.ndarray, decimal_mark: str) -> np.ndarray:
    if column.is_listed or (examples.empty and column.kind != "number"):
        return as_series(dataclasses.replace(column, dtype="str"), values).to_numpy(object)
    texts = pd.Series(examples.unique(), dtype=object).astype(TEXT).str.strip()
    if column.kind == "number":
        return numerals.written_like(values, texts, decimal_mark)
    distinct = texts.to_numpy(object)
    is_day_first = dates.day_first(distinct, f"column {column.name!r}", column.is_day_first)
    return dates.written_like(as_moments(values), distinct, is_day_first, column.first_year)


def _categories_like(example: object, dtype: _Dtype, column: Column, indices: np.ndarray) -> pd.Series:
    if isinstance(example, bool | np.bool_) or dtype.kind == "b":
        type_name = "bool" if column.kind == "boolean" else "object"
    elif isinstance(example, numbers.Integral) or dtype.kind in "iu":
        type_name = "uint64" if dtype.kind == "u" else "int64"
    elif isinstance(example, numbers.Real):
        type_name = "float64"
    else:
        type_name = column.dtype
    if type_name.endswith("int64") and any("." in name for name in column.names):
        type_name = "float64"
    return as_series(dataclasses.replace(column, dtype=type_name), indices)


def _numbers_like(example: object, dtype: _Dtype, values: np.ndarray) -> pd.Series:
    if not isinstance(example, decimal.Decimal):
        is_whole = isinstance(example, numbers.Integral) and fits(values, np.int64) and not np.isnan(values).any()
        return pd.Series(values.astype(np.int64) if is_whole else values)
    exact = [decimal.Decimal(repr(value)) for value in values.tolist()]
    if isinstance(dtype, pd.ArrowDtype):  # Such a type has a fixed number of decimals, as sums of money do.
        exact = [round(value, dtype.pyarrow_dtype.scale) for value in exact]
    return pd.Series(exact, dtype=object)


def _moments_like(example: object, dtype: _Dtype, column: Column, seconds: np.ndarray) -> pd.Series:
    moments = pd.Series(as_moments(seconds))
    if column.kind == "time":
        return moments.dt.time
    if isinstance(example, datetime.date) and not isinstance(example, datetime.datetime):
        return moments.dt.date
    zoned_type = getattr(dtype, "pyarrow_dtype", dtype)
    zone = getattr(example, "tzinfo", None) or getattr(zoned_type, "tz", None)
    return moments.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else moments


def _with_type(cells: pd.Series, dtype: _Dtype) -> pd.Series:
    """The cells in that type, or as they are if it would change them."""
    if not _keeps_values(cells, dtype):
        return cells
    try:
        return cells.astype(dtype)
    except (TypeError, ValueError, pyarrow.ArrowException):
        return cells


def _keeps_values(cells: pd.Series, dtype: _Dtype) -> bool:
    """pandas casts to numbers and booleans without a complaint, even where that rounds or wraps."""
    are_numbers = cells.dtype.kind in "iuf"
    if dtype.kind in "iu":
        return are_numbers and fits(cells.to_numpy(float, na_value=np.nan), dtype)
    if dtype.kind == "f":
        return are_numbers
    if dtype.kind == "b":
        return cells.dtype.kind == "b"
    return True
