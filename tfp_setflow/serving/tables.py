"""The signatures of the model of a table. Cells come as `numbers` and as `categories`, which are strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.encoding import read_texts, write_texts
from tfp_setflow.columns.schema import Column
from tfp_setflow.models.tables.arrangement import MOST_SEEN, Rows
from tfp_setflow.models.tables.row_passes import Drawing
from tfp_setflow.models.tables.table_model import TableModel
from tfp_setflow.serving.requests import Input, Signature

_MOST_CELLS, _MOST_REMEMBERED = 10_000_000, 500_000_000


def table_signatures(model: TableModel) -> dict[str, Signature]:
    row_columns, own_columns = model.schema.columns, model.schema.set_columns
    rows_of, own_of, labels = model.row_model.passes, model.own_model.passes, len(model.schema.features)

    def limited(sizes: tf.Tensor) -> tf.Tensor:
        cells = tf.reduce_sum(tf.cast(sizes, tf.int64)) * len(row_columns)
        seen = tf.reduce_sum(tf.cast(tf.minimum(sizes, MOST_SEEN), tf.int64)) * rows_of.values_a_row
        holds = (cells <= _MOST_CELLS) & (seen <= _MOST_REMEMBERED)
        return checked(
            sizes, holds, "the request has {} cells, too many for this model at once: send it in parts", cells
        )

    def each_set(values: tf.Tensor, is_known: tf.Tensor) -> tuple[Rows, tf.Tensor]:
        return Rows(values, is_known, tf.range(_count(values))), tf.zeros([_count(values), len(model.summarized)])

    def log_prob(sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> dict[str, tf.Tensor]:
        values = _read(row_columns, cells, "")
        holds = (
            tf.reduce_all(sizes > 0)
            & (tf.size(sizes) > 0)
            & (tf.reduce_sum(tf.cast(sizes, tf.int64)) == tf.cast(_count(values), tf.int64))
        )
        sizes = limited(checked(sizes, holds, "sizes must be positive, and add up to the {} rows", _count(values)))
        own = _read(own_columns, cells, "set_", sizes)
        is_known = ~(tf.math.is_nan(own) & (np.arange(own.shape[1]) < labels))
        rows = Rows(values, tf.ones_like(values, tf.bool), tf.repeat(tf.range(tf.size(sizes)), sizes))
        terms = rows_of.log_prob(rows, model.condition(own, is_known), rows.owner >= 0, True, seed)
        own_terms = own_of.log_prob(*each_set(own, is_known), sizes > 0, True, seed)[:, labels:]
        total = tf.math.segment_sum(tf.reduce_sum(tf.cast(terms, tf.float64), 1), rows.owner)
        return {"log_prob": total + tf.reduce_sum(tf.cast(own_terms, tf.float64), 1)}

    def sample(sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> dict[str, tf.Tensor]:
        holds = tf.reduce_all(sizes >= 0) & (tf.size(sizes) > 0)
        sizes = checked(sizes, holds, "sizes must have an entry for each set: its size, or 0 to draw one")
        given = _read(own_columns, cells, "set_", limited(tf.maximum(sizes, 1)) * tf.sign(sizes))
        counts = [len(column.categories) if column.is_listed else np.inf for column in own_columns]
        given = checked(
            given, ~tf.reduce_any(given[:, :-1] >= counts), "set_categories has a category that the fit did not"
        )
        is_known, names = ~tf.math.is_nan(given), tf.range(tf.size(sizes, tf.int64))
        how = Drawing(~tf.reduce_any(is_known[:, labels:]), True, True)
        own = own_of.draw(*each_set(given, is_known), ~is_known, how, names, 2 * seed + 1)
        sizes = limited(tf.cast(own[:, -1], tf.int32))
        owner = tf.repeat(tf.range(tf.size(sizes)), sizes)
        is_wanted = tf.ones([tf.size(owner), len(row_columns)], tf.bool)
        rows, condition = (
            Rows(tf.zeros_like(is_wanted, tf.float64), ~is_wanted, owner),
            model.condition(own, is_known | True),
        )
        values = rows_of.draw(rows, condition, is_wanted, Drawing(True, True, True), names, 2 * seed)
        return {"sizes": sizes, **_written(row_columns, values, ""), **_written(own_columns, own, "set_")}

    shared = {
        "sizes": Input(tf.int32, ("sets",), 1),
        "seed": Input(tf.int64, ()),
        **_inputs(own_columns, "sets", "set_"),
    }
    return {
        "table_log_prob": Signature(log_prob, _inputs(row_columns, "rows", "") | shared),
        "table_sample": Signature(sample, shared),
    }


def _count(values: tf.Tensor) -> tf.Tensor:
    return tf.shape(values)[0]


def _by_input(columns: Sequence[Column], prefix: str) -> dict[str, list[int]]:
    """The places of each input's columns. An input without any is absent."""
    names = [prefix + ("numbers" if column.kind == "number" else "categories") for column in columns]
    return {name: [at for at, own in enumerate(names) if own == name] for name in sorted(set(names), reverse=True)}


def _inputs(columns: Sequence[Column], axis: str, prefix: str) -> dict[str, Input]:
    return {
        name: Input(tf.float64, (axis, len(places)), np.nan)
        if name.endswith("numbers")
        else Input(tf.string, (axis, len(places)), "")
        for name, places in _by_input(columns, prefix).items()
    }


def _read(columns: Sequence[Column], cells: dict[str, tf.Tensor], prefix: str, sizes: Any = None) -> tf.Tensor:
    """With the `sizes` as a last column, in which 0 is NaN."""
    read = {}
    for name, places in _by_input(columns, prefix).items():
        given = cells[name]
        if given.dtype == tf.float64:
            given = checked(given, ~tf.reduce_any(tf.math.is_inf(given)), f"{name} holds infinity")
        for at, own in zip(places, tf.unstack(given, len(places), 1), strict=True):
            read[at] = own if own.dtype == tf.float64 else read_texts(columns[at], own)
    last = [] if sizes is None else [tf.where(sizes > 0, tf.cast(sizes, tf.float64), np.nan)]
    return tf.stack([read[at] for at in range(len(columns))] + last, 1)


def _written(columns: Sequence[Column], values: tf.Tensor, prefix: str) -> dict[str, tf.Tensor]:
    def cells(at: int) -> tf.Tensor:
        return values[:, at] if columns[at].kind == "number" else write_texts(columns[at], values[:, at])

    return {name: tf.stack(list(map(cells, places)), 1) for name, places in _by_input(columns, prefix).items()}
