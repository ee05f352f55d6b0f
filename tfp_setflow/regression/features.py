"""Reads a regressor's features from a user's table. It does not import TensorFlow.

`describe_features` decides at fitting what each column is, and how it will be encoded. `read_features` then turns that
table, or a later one, into the two arrays that a model takes in Python and in a served request alike: one of numbers,
and one of texts for categories and dates. `columns/encoding.py` goes on from there.
"""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import TypeAlias, cast

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse
from pandas.api import types
from sklearn.utils import check_array

from tfp_setflow.arguments import MAX_FEATURES
from tfp_setflow.columns import dates, kinds
from tfp_setflow.columns.cells import Cells, cells_of
from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.numbers import far_codes
from tfp_setflow.columns.schema import Column, Kind, Schema
from tfp_setflow.columns.spelling import TRUTHS
from tfp_setflow.columns.values import as_moments, read_categories, read_values

Features: TypeAlias = pd.DataFrame | npt.ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix

_MAX_VALUES = 200_000_000  # rows times encoded columns
_MOST_ONE_HOT = 30  # categories. A column with more is a code, which is read by its levels' effects.


def as_table(X: Features) -> pd.DataFrame:
    """A DataFrame as it is, and anything else as one of numbers."""
    if isinstance(X, scipy.sparse.sparray | scipy.sparse.spmatrix):
        if X.ndim == 2:
            _require_room(*X.shape)
        X = X.toarray()
    if not isinstance(X, pd.DataFrame):
        return pd.DataFrame(check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X"))
    if X.empty:
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one column")
    return X


def describe_features(table: pd.DataFrame, declarations: Mapping[str, Declaration] | None = None) -> tuple[Column, ...]:
    """Each column of a training table, given what the user declared by the columns' names."""
    _require_room(*table.shape)
    declarations = declarations or {}
    columns = tuple(_describe(cells, declarations.get(cells.name, Declaration())) for cells in cells_of(table))
    if all(column.kind == "ignore" for column in columns):
        raise ValueError("X has no column to predict from: each is ignored, or holds names or ids")
    _require_room(len(table), sum(map(_encoded_size, columns)))
    return columns


def _encoded_size(column: Column) -> int:
    size = 1 if column.is_coded else max(len(column.categories), 1) + 2 * len(column.periods)
    return size + 1 if column.has_gaps else size


def _describe(cells: Cells, declaration: Declaration) -> Column:
    kind = feature_kind(cells, declaration.kind)
    if kind == "ignore":
        return Column(cells.name, "ignore")
    if kind == "number":
        return _describe_numbers(cells)
    if kind == "boolean" and is_one_or_zero(cells):
        column = Column(cells.name, "boolean")
        return dataclasses.replace(column, has_gaps=bool(np.isnan(_numbers(cells, column)).any()))

    column = kinds.describe(cells, kind)
    values = read_values(cells, column)
    column = dataclasses.replace(column, has_gaps=bool(np.isnan(values).any()))
    if kind == "boolean":
        return column
    if kind == "time":
        return dataclasses.replace(column, periods=(1.0,))
    if kind == "date":
        periods = dates.periods_of(as_moments(values))
        has_days_of_years = dates.YEAR_DAYS in periods and len(periods) > 1
        return dataclasses.replace(column, periods=periods, is_coded=has_days_of_years)

    is_asked_for = declaration.kind or isinstance(cells.written.given.dtype, pd.CategoricalDtype)
    reason = None if is_asked_for else kinds.why_no_categories(column, values, is_drawn=False)
    if reason:
        message = f"feature column {cells.name!r} is left out: {reason}. With .astype('category') it is used"
        warnings.warn(message, stacklevel=2)
        return Column(cells.name, "ignore")
    return dataclasses.replace(
        column,
        categories=tuple(sorted(column.categories)),
        is_coded=len(column.categories) > _MOST_ONE_HOT,
        is_declared=declaration.shows_names,
    )


def feature_kind(cells: Cells, declared: str | None) -> Kind:
    """An empty column is one of numbers. So is one of durations or complex numbers, which is then refused."""
    if declared:
        return "number" if declared in ("real", "count") else cast(Kind, declared)
    written = cells.written
    if written.given.dtype.kind in "cm" or written.is_mark.all():
        return "number"
    return "boolean" if written.given.dtype.kind == "b" else kinds.kind_of(cells)


def is_one_or_zero(cells: Cells) -> bool:
    """Whether a boolean is encoded as one number, as true and false are. Other words are two categories."""
    written = cells.written
    return written.holds_numbers or bool(written.text[~written.is_mark].str.lower().isin(TRUTHS[:2]).all())


def _describe_numbers(cells: Cells) -> Column:
    column = kinds.describe(cells, "number")
    values = _numbers(cells, column)
    codes = far_codes(values)
    return dataclasses.replace(column, codes=codes, has_gaps=bool(np.isnan(values).any() or codes))


def read_features(schema: Schema, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The table as a served model takes it: numbers with NaN in gaps, and categories and ISO dates with "" in gaps."""
    names = [str(name) for name in table.columns]
    fitted = [column.name for column in schema.features]
    if names != fitted and sorted(names) == sorted(fitted):  # scikit-learn compares only names that are text.
        raise ValueError(f"X has its columns in the order {names}, but fitting had {fitted}")
    numeric = [np.empty((len(table), 0))]
    texts = [np.empty((len(table), 0), object)]
    for column, cells in zip(schema.features, cells_of(table), strict=True):
        if column.is_numeric:
            numeric.append(_numbers(cells, column))
        elif column.kind != "ignore":
            texts.append(_texts(cells, column))
    return np.column_stack(numeric), np.column_stack(texts)


def _texts(cells: Cells, column: Column) -> np.ndarray:
    if column.is_listed:
        texts, levels = read_categories(cells, column)
        spelled_as_in_training = np.array([*column.categories, ""], object)[levels]
        return np.where(levels >= 0, spelled_as_in_training, texts)
    moments = as_moments(read_values(cells, column))
    texts = pd.Series(np.datetime_as_string(moments), dtype=object).mask(np.isnat(moments), "")
    if column.kind == "time":
        texts = texts.str[-len("14:30:00") :]
    return texts.to_numpy(object)


def warn_of_unseen(schema: Schema, texts: np.ndarray) -> None:
    """Warns of each column with categories that the model does not know. `texts` are from `read_features`."""
    for column, values in zip(schema.text_features, texts.T, strict=True):
        if not column.is_listed:
            continue
        unseen = values[(column.places(values) < 0) & (values != "")]
        if not len(unseen):
            continue
        cause = "training did not"
        if column.has_others:
            cause = f"are not among training's {len(column.categories)} commonest"
        warnings.warn(
            f"feature column {column.name!r} holds {sorted(set(unseen))[:3]}, which {cause}: "
            f"{len(unseen):,} of {len(values):,} rows are predicted as for an average category",
            stacklevel=2,
        )


def as_numbers(values: pd.Series, what: str, allow_infinite: bool = False) -> np.ndarray:
    """Float64, with NaN in gaps. An error calls the values `what`."""
    (cells,) = cells_of(values.to_frame())
    return _numbers(cells, None, what, allow_infinite)


def _numbers(cells: Cells, fitted: Column | None, what: str | None = None, allow_infinite: bool = False) -> np.ndarray:
    given = cells.written.given
    if types.is_complex_dtype(given) or given.dtype.kind in "mM":
        what = what or f"feature column {cells.name!r}"
        raise ValueError(f"{what} holds {given.dtype} values: turn them into real numbers")
    if types.infer_dtype(given) == "boolean":
        return given.astype("boolean").to_numpy(np.float64, na_value=np.nan)
    return cells.numbers(fitted, allow_infinite)


def _require_room(rows: int, size: int) -> None:
    if size > MAX_FEATURES or size * rows > _MAX_VALUES:
        raise ValueError(
            f"X has {rows:,} rows of {size:,} columns once categories are one-hot, but at most "
            f"{MAX_FEATURES:,} columns and {_MAX_VALUES:,} values can be fitted"
        )
