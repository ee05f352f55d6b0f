"""The signatures of the model of a table that take a seed, and the rows of one set after another."""

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.schema import RARE
from tfp_setflow.columns.segments import Rows
from tfp_setflow.serving.requests import Input, Signature
from tfp_setflow.serving.settings import setting, under_settings
from tfp_setflow.tables.requests import Cells, by_input, cell_inputs, limited, read_cells, written_cells
from tfp_setflow.tables.row_passes import Drawing
from tfp_setflow.tables.table_model import TableModel


def table_signatures(model: TableModel) -> dict[str, Signature]:
    row_columns, own_columns, labels = model.schema.columns, model.schema.set_columns, len(model.schema.features)

    def log_prob(sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> Cells:
        values = read_cells(row_columns, cells, "")
        count = tf.shape(values, tf.int64)[0]
        holds = tf.reduce_all(sizes > 0) & (tf.size(sizes) > 0) & (tf.reduce_sum(tf.cast(sizes, tf.int64)) == count)
        sizes = limited(model, checked(sizes, holds, "sizes must be positive, and add up to the {} rows", count))
        sets = tf.RaggedTensor.from_row_lengths(values, sizes, validate=False)
        own_cells = {name: cells[name] for name in by_input(own_columns, "set_")}
        return under_settings(score_sets, {"sets": sets, **own_cells}, seed=seed)

    def score_sets(sets: tf.RaggedTensor, seed: tf.Tensor, **own_cells: tf.Tensor) -> Cells:
        rows, own = known_rows(model, sets.values, sets.row_lengths(), own_cells)
        return {"log_prob": log_likelihood(model, rows, own, seed)}

    def sample(sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> Cells:
        holds = tf.reduce_all(sizes >= 0) & (tf.size(sizes) > 0)
        sizes = checked(sizes, holds, "sizes must have an entry for each set: its size, or 0 to draw one")
        given = read_cells(own_columns, cells, "set_", limited(model, tf.maximum(sizes, 1)) * tf.sign(sizes))
        counts = [len(column.categories) if column.is_listed else np.inf for column in own_columns]
        given = checked(
            given, ~tf.reduce_any(given[:, :-1] >= counts), "set_categories has a category that the fit did not"
        )
        own = under_settings(draw_own_columns, {"given": given}, seed=seed)["own"]
        sizes = limited(model, tf.cast(own[:, -1], tf.int32))
        rows = under_settings(draw_rows, {"own": own, "sizes": sizes}, seed=seed)["rows"]
        written = written_cells(own_columns, own, "set_")
        if "set_categories" in written:  # A set's own hidden category comes only from the request.
            drawn, asked_with = written["set_categories"], cells["set_categories"]
            written["set_categories"] = tf.where((drawn == RARE) & (asked_with != ""), asked_with, drawn)
        return {"sizes": sizes, **written_cells(row_columns, rows, ""), **written}

    def draw_own_columns(given: tf.Tensor, seed: tf.Tensor) -> Cells:
        sets = tf.range(tf.shape(given)[0])
        own = Rows(given, ~tf.math.is_nan(given), sets)
        how = Drawing(~tf.reduce_any(own.is_known[:, labels:]), True, True)
        names = tf.cast(sets, tf.int64)
        drawn = model.own_model.passes.draw(own, _nothing(model, own), ~own.is_known, how, names, 2 * seed + 1)
        return {"own": tf.ensure_shape(drawn, given.shape)}

    def draw_rows(own: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor) -> Cells:
        sets = tf.range(tf.size(sizes))
        owner = tf.repeat(sets, sizes)
        is_wanted = tf.ones([tf.size(owner), len(row_columns)], tf.bool)
        rows = Rows(tf.zeros_like(is_wanted, tf.float64), ~is_wanted, owner)
        condition = model.conditions(Rows(own, tf.ones_like(own, tf.bool), sets), True)
        how = Drawing(True, True, True)
        names = tf.cast(sets, tf.int64)
        return {"rows": model.row_model.passes.draw(rows, condition, is_wanted, how, names, 2 * seed)}

    shared = {"sizes": Input(tf.int32, ("sets",), 1), "seed": setting(tf.int64, "sets")}
    shared |= cell_inputs(own_columns, ("sets",), "set_")
    return {
        "table_log_prob": Signature(log_prob, cell_inputs(row_columns, ("rows",), "") | shared),
        "table_sample": Signature(sample, shared),
    }


def known_rows(
    model: TableModel, values: tf.Tensor, sizes: tf.Tensor, cells: dict[str, tf.Tensor]
) -> tuple[Rows, Rows]:
    """A request's rows and its sets' own columns. Only a label that is a gap counts as not known."""
    own, sets = read_cells(model.schema.set_columns, cells, "set_", sizes), tf.range(tf.size(sizes))
    is_known = ~(tf.math.is_nan(own) & (np.arange(own.shape[1]) < len(model.schema.features)))
    return Rows(values, tf.ones_like(values, tf.bool), tf.repeat(sets, sizes)), Rows(own, is_known, sets)


def log_likelihood(model: TableModel, rows: Rows, own: Rows, seed: tf.Tensor | int = 0) -> tf.Tensor:
    """Of each set, given its label."""
    terms = model.row_model.passes.log_prob(rows, model.conditions(own, True), rows.owner >= 0, True, seed)
    own_terms = model.own_model.passes.log_prob(own, _nothing(model, own), own.owner >= 0, True, seed)
    total = tf.math.segment_sum(tf.reduce_sum(tf.cast(terms, tf.float64), 1), rows.owner)
    return total + tf.reduce_sum(tf.cast(own_terms[:, len(model.schema.features) :], tf.float64), 1)


def _nothing(model: TableModel, own: Rows) -> tf.Tensor:
    return tf.zeros([tf.size(own.owner), len(model.summarized)])
