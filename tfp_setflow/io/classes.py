"""The classes that a caller gives for some sets, as places among those that a model knows, and names for new sets."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from tfp_setflow.columns.cells import as_text
from tfp_setflow.columns.spelling import respelled
from tfp_setflow.io.options import SET_COLUMN

Classes: TypeAlias = npt.ArrayLike | Sequence[Hashable] | None  # one for each set, or one for all


def one_a_set(classes: Classes, count: int) -> pd.Series:
    """From one class for each set, or one for all."""
    values = np.asarray(classes, object)
    given = pd.Series([classes] * count if values.ndim == 0 else values.ravel())
    if len(given) != count:
        raise ValueError(f"`y` has {len(given):,} classes, but there are {count:,} sets")
    return given.infer_objects()


def labels_of(known: Sequence[str], names: Sequence[Hashable], classes: Classes, is_given: bool) -> np.ndarray:
    """Of the sets that have those `names`. `is_given` is whether the classes came as `y`, and not from a column."""
    texts = as_text(one_a_set(classes, len(names)))
    labels = pd.Index(known).get_indexer(respelled(texts, known))
    if (labels < 0).any():
        at = labels.argmin()
        source = "`y` is" if is_given else f"the set {names[at]!r} has the class"
        raise ValueError(f"{source} {texts[at]!r}, but the model knows {', '.join(known)}: pass one as `y`")
    return labels


def sample_names(count: int, classes: Sequence[str], labels: np.ndarray | None) -> list[Hashable]:
    """New sets are numbered from 1, after their class if they have one."""
    numbers = range(1, count + 1)
    if labels is None:
        return list(numbers)
    return [f"{classes[label]} {number}" for label, number in zip(labels, numbers, strict=True)]


def default_set_column(columns: Sequence[str]) -> str:
    """What names the sets of a result that has these columns, if the model knows no set column."""
    return f"{SET_COLUMN}_name" if SET_COLUMN in columns else SET_COLUMN
