"""Pairs the rows of pandas objects by their index.

scikit-learn pairs `X` and `y` by position, which is silently wrong after only one of them was sorted. The estimators
go by the index wherever both have the same labels, and refuse or warn where that may not be meant.
"""

import warnings
from typing import Any, TypeVar, cast

import pandas as pd

Values = TypeVar("Values")


def index_of(*candidates: object) -> pd.Index | None:
    """That of the first one that is a Series or a DataFrame."""
    return next((given.index for given in candidates if isinstance(given, pd.Series | pd.DataFrame)), None)


def in_order_of(index: pd.Index | None, values: Values, name: str) -> Values:
    """Pandas `values` that have the labels of `index` in another order are put into its order.

    Any others stay as they are, and so go by position, as in scikit-learn.
    """
    labels = index_of(values)
    if index is None or labels is None or labels.equals(index) or not _have_same_labels(labels, index):
        return values
    by_position = f"pass {name}.to_numpy() to pair them by position"
    if not index.is_unique:
        raise ValueError(
            f"{name} has the rows' labels in another order, but some of them repeat: make the index unique, "
            f"or {by_position}"
        )
    if _is_default(labels):
        raise ValueError(
            f"the rows are shuffled, and {name} has the index 0, 1, 2, ..., which may be their labels or a new one: "
            f"pass {name}.loc[X.index] to pair them by label, or {by_position}"
        )
    if _is_default(index):
        warnings.warn(
            f"{name} has the labels 0, 1, 2, ... of the rows in another order, and goes by them: if the rows' index "
            f"was reset, {by_position}",
            stacklevel=2,
        )
    return cast(pd.Series, values).iloc[labels.get_indexer(index)]


def paired(index: pd.Index | None, name: str, y: Any, **others: Any) -> list[Any]:
    """`y` in the order of `index`, and then the `others`. One that does not have that index's labels follows `y`."""
    y = in_order_of(index, y, name)
    by_rows = {key: in_order_of(index, values, key) for key, values in others.items()}
    return [y, *(in_order_of(index_of(y), values, key) for key, values in by_rows.items())]


def _have_same_labels(first: pd.Index, second: pd.Index) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels:
        return False
    return bool(first.isin(second).all() and second.isin(first).all())


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))
