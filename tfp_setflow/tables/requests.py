"""A table's cells in requests and replies. They come as `numbers` and as `categories`, which are strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.encoding import read_texts, write_texts
from tfp_setflow.columns.schema import Column
from tfp_setflow.serving.requests import Input
from tfp_setflow.tables.arrangement import MOST_SEEN
from tfp_setflow.tables.table_model import TableModel

Cells = dict[str, tf.Tensor]

_MOST_CELLS, _MOST_REMEMBERED = 10_000_000, 500_000_000


def limited(model: TableModel, sizes: tf.Tensor) -> tf.Tensor:
    cells = tf.reduce_sum(tf.cast(sizes, tf.int64)) * len(model.schema.columns)
    seen = tf.reduce_sum(tf.cast(tf.minimum(sizes, MOST_SEEN), tf.int64)) * model.row_model.passes.values_a_row
    holds = (cells <= _MOST_CELLS) & (seen <= _MOST_REMEMBERED)
    return checked(sizes, holds, "the request has {} cells, too many for this model at once: send it in parts", cells)


def by_input(columns: Sequence[Column], prefix: str) -> dict[str, list[int]]:
    """The places of each input's columns. An input without any is absent."""
    names = [prefix + ("numbers" if column.kind == "number" else "categories") for column in columns]
    return {name: [at for at, own in enumerate(names) if own == name] for name in sorted(set(names), reverse=True)}


def cell_inputs(columns: Sequence[Column], axes: tuple[str, ...], prefix: str) -> dict[str, Input]:
    return {
        name: Input(tf.float64, (*axes, len(places)), np.nan)
        if name.endswith("numbers")
        else Input(tf.string, (*axes, len(places)), "")
        for name, places in by_input(columns, prefix).items()
    }


def read_cells(columns: Sequence[Column], cells: dict[str, tf.Tensor], prefix: str, sizes: Any = None) -> tf.Tensor:
    """With the `sizes` as a last column, in which 0 is NaN."""
    read = {}
    for name, places in by_input(columns, prefix).items():
        given = cells[name]
        if given.dtype == tf.float64:
            given = checked(given, ~tf.reduce_any(tf.math.is_inf(given)), f"{name} holds infinity")
        for at, own in zip(places, tf.unstack(given, len(places), 1), strict=True):
            read[at] = own if own.dtype == tf.float64 else read_texts(columns[at], own)
    last = [] if sizes is None else [tf.where(sizes > 0, tf.cast(sizes, tf.float64), np.nan)]
    return tf.stack([read[at] for at in range(len(columns))] + last, 1)


def written_cells(columns: Sequence[Column], values: tf.Tensor, prefix: str) -> dict[str, tf.Tensor]:
    def cells(at: int) -> tf.Tensor:
        return values[:, at] if columns[at].kind == "number" else write_texts(columns[at], values[:, at])

    return {name: tf.stack(list(map(cells, places)), 1) for name, places in by_input(columns, prefix).items()}
