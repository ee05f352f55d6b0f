"""pandas' index in `SetDensity`: which set each entry of `y` is of, and which set or row each answer is of."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd


class NamedSets(Protocol):
    """What `SetDensity.read` gives."""

    @property
    def names(self) -> list[Any]: ...

    @property
    def sizes(self) -> np.ndarray: ...

    @property
    def places(self) -> dict[str, Any]: ...


def in_order_of_sets(y: Any, X: object, data: NamedSets, set_column: str | None) -> Any:
    """`y` with one entry for each set, in their order.

    A Series goes by its index, which has the sets' names or else labels of the rows of `X`. It goes by position only
    if the sets have no names, or if its index says nothing.
    """
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, Mapping):
        y = pd.Series(y)
    has_names = bool(set_column) or isinstance(X, Mapping) or data.names != list(range(len(data.names)))
    if not isinstance(y, pd.Series) or not has_names:
        return y

    is_counter = y.index.name is None and y.index.equals(pd.RangeIndex(len(y)))
    is_of_rows = isinstance(X, pd.DataFrame) and y.index.equals(X.index)
    if is_of_rows:
        return _each_sets_value(y.iloc[data.places["row"]], data)
    places = _places_by_name(y.index, data.names)
    if (places >= 0).all() and not (is_counter and len(y) > len(places)):
        return y.iloc[places].reset_index(drop=True)
    if is_counter:
        return y
    if isinstance(X, pd.DataFrame) and X.index.is_unique and y.index.is_unique and y.index.name == X.index.name:
        labels = X.index[data.places["row"]]
        if np.logical_or.reduceat(labels.isin(y.index), _starts(data)).all():
            return _each_sets_value(y.astype(object).reindex(labels), data)
    raise ValueError(
        f"`y` goes by its index, which must name each set once, but does not so name {data.names[places.argmin()]!r}: "
        "index it by the sets' names, or pass y.to_numpy() if it is in the order in which the sets first appear"
    )


def by_set(answers: np.ndarray, X: object, data: NamedSets, set_column: str | None, columns: Any = None) -> Any:
    """If `X` is a DataFrame or a dict of them, a Series or a DataFrame whose index is the sets' names."""
    if not (isinstance(X, pd.DataFrame) or (isinstance(X, Mapping) and _frames(X))):
        return answers
    index = pd.Index(data.names, name=set_column, tupleize_cols=False)
    return pd.Series(answers, index) if answers.ndim == 1 else pd.DataFrame(answers, index, columns)


def by_row(answers: pd.DataFrame, X: object, data: NamedSets) -> pd.DataFrame:
    """If `X` is DataFrames, answers that come set by set get the order and the index of its rows."""
    frames = _frames(X)
    rows = np.asarray(data.places["row"])
    if isinstance(X, pd.DataFrame):
        order = np.argsort(rows)
        return answers.iloc[order].set_axis(X.index[rows[order]])
    if not frames:
        return answers
    first, *others = (frame.index[own] for frame, own in zip(frames, np.split(rows, _starts(data)[1:]), strict=True))
    return answers.set_axis(first.append(others))


def _frames(X: object) -> list[pd.DataFrame]:
    """Those of a list or a dict that holds nothing else."""
    parts = list(X.values()) if isinstance(X, Mapping) else X if isinstance(X, Sequence) else []
    return list(parts) if all(isinstance(part, pd.DataFrame) for part in parts) else []


def _starts(data: NamedSets) -> np.ndarray:
    return np.cumsum(data.sizes) - data.sizes


def _places_by_name(index: pd.Index, names: list[Any]) -> np.ndarray:
    """-1 for a name that the index lacks or repeats. A file's names are text, so they are compared as text."""

    def as_text(labels: Any) -> pd.Index:
        return pd.Index(pd.Series(list(labels)).convert_dtypes().astype(str).str.strip())

    places = pd.Series(np.arange(len(index)), as_text(index))
    return places[~places.index.duplicated(keep=False)].reindex(as_text(names), fill_value=-1).to_numpy()


def _each_sets_value(of_rows: pd.Series, data: NamedSets) -> pd.Series:
    by_owner = of_rows.groupby(np.repeat(np.arange(len(data.sizes)), data.sizes))
    varies = by_owner.nunique().to_numpy() > 1
    if varies.any():
        raise ValueError(f"`y` has several values for the rows of the set {data.names[varies.argmax()]!r}")
    return by_owner.first().infer_objects()
