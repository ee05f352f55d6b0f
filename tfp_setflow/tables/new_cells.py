"""A model's values as cells of a user's own column: with its type, or in the spelling of its other cells."""

import dataclasses
import datetime
import decimal
import numbers
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from tfp_setflow.columns import dates, numerals
from tfp_setflow.columns.numerals import TEXT
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.values import as_moments
from tfp_setflow.io.grouped_cells import as_series, fits


def cells_like(examples: pd.Series, column: Column, values: np.ndarray, mark: str) -> pd.Series:
    """They have the type of the `examples`, unless that cannot hold them. Text gets that decimal `mark`."""
    dtype = examples.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = examples.astype(dtype.categories.dtype) if len(examples) else pd.Series(dtype.categories)
        return cells_like(levels, column, values, mark).astype("category")
    example = examples.iloc[0] if len(examples) else None
    if isinstance(example, str) or (types.is_string_dtype(dtype) and not types.is_object_dtype(dtype)):
        return pd.Series(_texts_like(examples, column, values, mark), dtype=object).astype(dtype)
    if example is None and dtype.kind not in "Mbiu" and not (dtype.kind == "f" and column.kind == "number"):
        return as_series(column, values)
    if column.is_listed:
        cells = _categories_like(example, dtype, column, values)
    elif column.kind == "number":
        cells = _numbers_like(example, dtype, values)
    else:
        cells = _moments_like(example, dtype, column, values)
    return _with_type(cells, dtype)


def _texts_like(examples: pd.Series, column: Column, values: np.ndarray, mark: str) -> np.ndarray:
    if column.is_listed:
        return as_series(dataclasses.replace(column, dtype="str"), values).to_numpy(object)
    texts = pd.Series(examples.unique(), dtype=object).astype(TEXT).str.strip()
    if column.kind == "number":
        return numerals.written_like(values, texts, mark)
    if texts.empty:
        return as_series(dataclasses.replace(column, dtype="str"), values).to_numpy(object)
    distinct = texts.to_numpy(object)
    is_day_first = dates.day_first(distinct, f"column {column.name!r}", column.is_day_first)
    return dates.written_like(as_moments(values), distinct, is_day_first, column.first_year)


def _categories_like(example: Any, dtype: Any, column: Column, places: np.ndarray) -> pd.Series:
    if isinstance(example, bool | np.bool_) or dtype.kind == "b":
        own = "bool" if column.kind == "boolean" else "object"
    elif isinstance(example, numbers.Integral) or dtype.kind in "iu":
        own = "uint64" if dtype.kind == "u" else "int64"
    else:
        own = "float64" if isinstance(example, numbers.Real) else column.dtype
    if own.endswith("int64") and any("." in name for name in column.names):
        own = "float64"
    return as_series(dataclasses.replace(column, dtype=own), places)


def _numbers_like(example: Any, dtype: Any, values: np.ndarray) -> pd.Series:
    if not isinstance(example, decimal.Decimal):
        is_whole = isinstance(example, numbers.Integral) and fits(values, np.int64) and not np.isnan(values).any()
        return pd.Series(values.astype(np.int64) if is_whole else values)
    exact = [decimal.Decimal(repr(value)) for value in values.tolist()]
    if isinstance(dtype, pd.ArrowDtype):  # Such a type has a fixed number of decimals, as sums of money do.
        exact = [round(value, dtype.pyarrow_dtype.scale) for value in exact]
    return pd.Series(exact, dtype=object)


def _moments_like(example: Any, dtype: Any, column: Column, seconds: np.ndarray) -> pd.Series:
    moments = pd.Series(as_moments(seconds))
    if column.kind == "time":
        return moments.dt.time
    if isinstance(example, datetime.date) and not isinstance(example, datetime.datetime):
        return moments.dt.date
    zone = getattr(example, "tzinfo", None) or getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    return moments.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else moments


def _with_type(cells: pd.Series, dtype: Any) -> pd.Series:
    """As they are, if that type would change them."""
    if dtype.kind in "iu" and not (cells.dtype.kind in "iuf" and fits(cells.to_numpy(float, na_value=np.nan), dtype)):
        return cells
    if dtype.kind in "bf" and cells.dtype.kind not in ("b" if dtype.kind == "b" else "iuf"):
        return cells
    try:
        return cells.astype(dtype)
    except (TypeError, ValueError, pyarrow.ArrowException):
        return cells
