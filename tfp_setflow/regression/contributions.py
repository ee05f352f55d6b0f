"""What moved one row's prediction away from that of reference rows: Shapley values, estimated along random paths.

A path starts at a reference row and takes over the row's own features one at a time. Each feature is credited with the
change that it makes (Štrumbelj and Kononenko, 2014). So the credits add up exactly, however few the paths are.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tfp_setflow.columns.schema import Schema

_MOST_PATHS = 128
_FEWEST_PATHS = 8
_MOST_ROWS = 8192  # on all paths together
_MOST_FEATURES = 1000


def shapley_values(
    predict: Callable[[np.ndarray], np.ndarray], row: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean prediction [K] of the reference rows that were used, and each feature's contribution [F, K].

    `predict` maps rows [count, F] to [count, K].
    """
    size = len(row)
    if size > _MOST_FEATURES:
        raise ValueError(f"the model reads {size:,} features, but at most {_MOST_FEATURES:,} can be explained")
    rng = np.random.default_rng(0)
    pairs = int(np.clip(_MOST_ROWS // (size + 1), _FEWEST_PATHS, _MOST_PATHS)) // 2
    if len(reference) < pairs:
        pairs -= pairs % len(reference)  # Each then counts equally.
    starts = reference[np.resize(rng.permutation(len(reference)), pairs)]
    turns = rng.permuted(np.tile(np.arange(size), (pairs, 1)), axis=1)

    # Each path is also taken in the reverse order, which is exact for effects of up to two features.
    starts = np.concatenate([starts, starts])
    turns = np.concatenate([turns, size - 1 - turns])
    is_taken = turns[:, None] < np.arange(size + 1)[:, None]  # [paths, steps, F]
    predictions = predict(np.where(is_taken, row, starts[:, None]).reshape(-1, size))
    predictions = predictions.reshape(len(starts), size + 1, -1)
    changes = np.take_along_axis(np.diff(predictions, axis=1), turns[..., None], 1)
    return predictions[:, 0].mean(0), changes.mean(0)


def contribution_table(schema: Schema, row: pd.DataFrame, start: np.ndarray, moves: np.ndarray) -> pd.DataFrame:
    """In the order of the row's columns. The `moves` are those of the numeric features, and then of the texts."""
    used = schema.numeric_features + schema.text_features
    by_column = {id(column): own for column, own in zip(used, moves, strict=True)}
    figures = [start, *(by_column.get(id(column), np.zeros(2)) for column in schema.features)]
    table = pd.DataFrame(figures, ["(reference)", *(column.name for column in schema.features)], ["mean", "std"])
    table.insert(0, "value", np.array([None, *row.astype(object).iloc[0]], object))
    return table
