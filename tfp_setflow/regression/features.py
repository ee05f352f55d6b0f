"""A regressor's features: how each kind of column is encoded, and a later table as the model takes it."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types
from sklearn.utils import check_array

from tfp_setflow.arguments import MAX_FEATURES
from tfp_setflow.columns import dates, kinds
from tfp_setflow.columns.cells import Cells, cells_of
from tfp_setflow.columns.cells import as_text as as_text
from tfp_setflow.columns.numbers import far_codes
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import TRUTHS
from tfp_setflow.columns.values import as_moments, read_categories, read_values

if TYPE_CHECKING:
    from tfp_setflow.columns.declarations import Declaration

_MAX_VALUES = 200_000_000  # rows times encoded columns
_MOST_ONE_HOT = 30


def as_table(X: Any) -> pd.DataFrame:
    """A DataFrame as it is, and anything else as one of numbers."""
    if scipy.sparse.issparse(X):
        if X.ndim == 2:
            _require_room(*X.shape)
        X = X.toarray()
    if not isinstance(X, pd.DataFrame):
        return pd.DataFrame(check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X"))
    if X.empty:
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one column")
    return X


def describe_features(table: pd.DataFrame, said: "Mapping[str, Declaration] | None" = None) -> tuple[Column, ...]:
    """`said` has what the user declared, by the columns' names."""
    _require_room(*table.shape)
    columns = tuple(describe_feature(cells, (said or {}).get(cells.name)) for cells in cells_of(table))
    if all(column.kind == "ignore" for column in columns):
        raise ValueError("X has no column to predict from: each is ignored, or holds names or ids")
    sizes = (1 if each.is_coded else len(each.categories or [0]) + 2 * len(each.periods) for each in columns)
    _require_room(len(table), sum(sizes) + sum(each.has_gaps for each in columns))
    return columns


def describe_feature(cells: Cells, said: "Declaration | None") -> Column:
    declared = said.kind if said else None
    kind: Any = declared or feature_kind(cells)
    if kind == "ignore":
        return Column(cells.name, "ignore")
    if kind in ("number", "real", "count"):
        return _number_feature(cells)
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
        return dataclasses.replace(column, periods=periods, is_coded=dates.YEAR_DAYS in periods and len(periods) > 1)
    is_asked = declared or isinstance(cells.written.given.dtype, pd.CategoricalDtype)
    reason = None if is_asked else kinds.why_no_categories(column, values, is_drawn=False)
    if reason:
        message = f"feature column {cells.name!r} is left out: {reason}. With .astype('category') it is used"
        warnings.warn(message, stacklevel=2)
        return Column(cells.name, "ignore")
    return dataclasses.replace(
        column,
        categories=tuple(sorted(column.categories)),
        is_coded=len(column.categories) > _MOST_ONE_HOT,
        is_declared=bool(said and said.shows_names),
    )


def feature_kind(cells: Cells) -> str:
    """An empty column is one of numbers. So is one of durations or complex numbers, which is then refused."""
    written = cells.written
    if written.given.dtype.kind in "cm" or written.is_mark.all():
        return "number"
    return "boolean" if written.given.dtype.kind == "b" else kinds.kind_of(cells)


def is_one_or_zero(cells: Cells) -> bool:
    """Whether a boolean is encoded as one number, as true and false are. Other words are two categories."""
    written = cells.written
    return written.holds_numbers or bool(written.text[~written.is_mark].str.lower().isin(TRUTHS[:2]).all())


def _number_feature(cells: Cells) -> Column:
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
        texts, places = read_categories(cells, column)
        return np.where(places >= 0, np.array([*column.categories, ""], object)[places], texts)
    moments = as_moments(read_values(cells, column))
    texts = pd.Series(np.datetime_as_string(moments), dtype=object).mask(np.isnat(moments), "")
    return (texts.str[-8:] if column.kind == "time" else texts).to_numpy(object)


def warn_of_unseen(schema: Schema, texts: np.ndarray) -> None:
    for column, values in zip(schema.text_features, texts.T, strict=True):
        unseen = values[(column.places(values) < 0) & (values != "")] if column.is_listed else ()
        if len(unseen):
            cause = f"are not among training's {len(column.categories)} commonest"
            warnings.warn(
                f"feature column {column.name!r} holds {sorted(set(unseen))[:3]}, which "
                f"{cause if column.has_others else 'training did not'}: "
                f"{len(unseen):,} of {len(values):,} rows are predicted as for an average category",
                stacklevel=2,
            )


def as_numbers(values: pd.Series, what: str, allow_infinite: bool = False) -> np.ndarray:
    """Float64, with NaN in gaps."""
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
