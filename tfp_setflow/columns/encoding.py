"""Turns a table of features, with categories and gaps, into the numbers that a model reads."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from pandas.api import types
from sklearn.utils import check_array

from tfp_setflow.models.regression.regression_flow import MAX_FEATURES

_MAX_VALUES = 200_000_000  # rows times encoded columns
_MAX_CATEGORIES = 200
_FEW_CODES = 20  # Text such as "1", "2" and "3" may be a category. More distinct numbers than this are a mistake.


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    categories: list[str] | None  # None for numbers
    has_gaps: bool
    has_others: bool  # categories too rare to be listed


@dataclasses.dataclass(frozen=True)
class Features:
    """Numbers pass through and a category is one-hot. What is unknown is NaN, which a model reads as the mean.

    A column that had gaps in training also says where they are.
    """

    columns: list[Column]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Features":
        features = cls([_describe(str(name), values) for name, values in table.items()])
        size = sum(len(column.categories or [0]) + column.has_gaps for column in features.columns)
        if size > MAX_FEATURES or size * len(table) > _MAX_VALUES:
            raise ValueError(
                f"X has {len(table):,} rows of {size:,} columns once categories are one-hot, but at most "
                f"{MAX_FEATURES:,} columns and {_MAX_VALUES:,} values can be fitted"
            )
        return features

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Features":
        return cls([Column(**column) for column in fields["columns"]])

    def names(self, categorical: bool) -> list[str]:
        return [column.name for column in self.columns if (column.categories is not None) == categorical]

    def read(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The numeric columns as float64 with NaN in gaps, and the categorical ones as text with "" in gaps."""
        names, own = [str(name) for name in table.columns], [column.name for column in self.columns]
        if names != own and sorted(names) == sorted(own):  # scikit-learn compares only names that are text.
            raise ValueError(f"X has its columns in the order {names}, but fitting had {own}")
        numbers, texts = [np.empty((len(table), 0))], [np.empty((len(table), 0), object)]
        for column, (_, values) in zip(self.columns, table.items(), strict=True):
            if column.categories is None:
                numbers.append(as_numbers(values, f"feature column {column.name!r}"))
            else:
                texts.append(_as_text(values))
        return np.column_stack(numbers), np.column_stack(texts)

    def warn_of_unseen(self, texts: np.ndarray) -> None:
        categorical = [column for column in self.columns if column.categories is not None]
        for column, values in zip(categorical, texts.T, strict=True):
            if not column.has_others and (unseen := sorted(set(values) - {*(column.categories or []), ""})):
                warnings.warn(
                    f"feature column {column.name!r} holds {unseen[:3]}, which training did not: "
                    "these rows are predicted as for an average category",
                    stacklevel=2,
                )

    def encode(self, numbers: Any, texts: Any) -> tf.Tensor:
        """What `read` returns, as float64 [rows, size]. It runs in a served graph too."""
        numbers, texts = tf.convert_to_tensor(numbers, tf.float64), tf.convert_to_tensor(texts, tf.string)
        numeric = [column for column in self.columns if column.categories is None]
        gappy = np.flatnonzero([column.has_gaps for column in numeric])
        parts = [numbers, tf.cast(tf.math.is_nan(tf.gather(numbers, gappy, axis=1)), tf.float64)]
        for index, column in enumerate(column for column in self.columns if column.categories is not None):
            matches = tf.equal(texts[:, index, None], [*(column.categories or []), *[""] * column.has_gaps])
            parts.append(tf.where(tf.reduce_any(matches, 1, keepdims=True), tf.cast(matches, tf.float64), np.nan))
        return tf.concat(parts, 1)


def as_table(X: Any) -> pd.DataFrame:
    """A DataFrame as it is, and anything else as one of numbers."""
    if not isinstance(X, pd.DataFrame):
        return pd.DataFrame(check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X"))
    if X.empty:
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one column")
    return X.infer_objects()


def as_numbers(values: pd.Series, what: str) -> np.ndarray:
    """Float64, with NaN in gaps."""
    if types.is_complex_dtype(values) or values.dtype.kind in "mM":
        raise ValueError(f"{what} holds {values.dtype} values: turn them into real numbers")
    if not types.is_numeric_dtype(values):
        parsed = pd.to_numeric(values.astype(object), errors="coerce")
        if (wrong := np.flatnonzero(parsed.isna() & values.notna())).size:
            raise ValueError(f"{what} must hold numbers, but row {wrong[0]} is {values.iloc[wrong[0]]!r}")
        values = parsed
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if (wrong := np.flatnonzero(np.isinf(numbers))).size:
        raise ValueError(f"{what} holds infinity, first in row {wrong[0]}")
    return numbers


def _describe(name: str, values: pd.Series) -> Column:
    if types.is_numeric_dtype(values) or values.dtype.kind in "mM" or values.isna().all():
        return Column(name, None, bool(values.isna().any()), False)
    counts = pd.Series(_as_text(values)).value_counts().sort_index()
    has_gaps, counts = "" in counts, counts.drop("", errors="ignore")
    numeric = counts.index.str.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
    if not isinstance(values.dtype, pd.CategoricalDtype) and numeric.sum() > max(_FEW_CODES, 0.9 * len(counts)):
        examples = [*counts.index[numeric][:2], *counts.index[~numeric][:1]]
        raise ValueError(
            f"feature column {name!r} is text, but mostly looks like numbers ({examples}): convert it to numbers, "
            "or with .astype('category') if these are codes"
        )
    return Column(name, sorted(counts.nlargest(_MAX_CATEGORIES).index), has_gaps, len(counts) > _MAX_CATEGORIES)


def _as_text(values: pd.Series) -> np.ndarray:
    """pandas stores whole numbers as floats beside a gap, so 2.0 is "2"."""
    codes, distinct = pd.factorize(values)
    texts = [
        str(int(each) if isinstance(each, float | np.floating) and each.is_integer() else each) for each in distinct
    ]
    return np.array([*texts, ""], object)[codes]  # A gap's code is -1.
