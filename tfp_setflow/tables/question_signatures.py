"""The signatures of the model of a table that take one padded set as an instance, so that a server can batch them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.reference import Reference
from tfp_setflow.checks import checked
from tfp_setflow.columns.encoding import write_texts
from tfp_setflow.columns.scales import Scales
from tfp_setflow.columns.schema import RARE
from tfp_setflow.columns.segments import Rows
from tfp_setflow.density import signatures as questions
from tfp_setflow.density.set_target import SetTarget
from tfp_setflow.serving.requests import WARM_UP_ROWS, Input, Signature
from tfp_setflow.tables.anomalies import measure_known
from tfp_setflow.tables.cell_laws import CellLaws
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.tables.requests import Cells, by_input, cell_inputs, limited, read_cells
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.signatures import known_rows, log_likelihood


def table_questions(model: FittedTable, target: SetTarget | None) -> dict[str, Signature]:
    """`table_score`, `fill`, and those of `anomalies`, `classes` and `predict` that it can answer."""
    schema, record = model.schema, model.record
    reference: Any = record.reference and Reference.from_dict(record.reference)
    row_inputs = cell_inputs(schema.columns, ("sets", "n"), "")
    inputs = (
        row_inputs
        | {"sizes": Input(tf.int32, ("sets",), WARM_UP_ROWS)}
        | cell_inputs(schema.set_columns, ("sets",), "set_")
    )
    if schema.classes:
        shape = inputs["set_categories"].shape
        inputs["set_categories"] = Input(tf.string, shape, [schema.classes[0]] + [""] * (int(shape[1]) - 1))

    def anomalies(rows: Rows, own: Rows, length: tf.Tensor, _: Cells) -> Cells:
        if schema.classes:
            message = (
                f"set_categories must begin with the {schema.features[0].name} of each set, which is one of the classes"
            )
            own = own._replace(
                values=checked(own.values, tf.reduce_all(own.values[:, 0] < len(schema.classes)), message)
            )
        return questions.anomaly_outputs(reference, measure_known(model, reference.spacing, rows, own), length)

    def classes(rows: Rows, own: Rows, *_: Any) -> Cells:
        def under(place: tf.Tensor) -> tf.Tensor:
            values = tf.where(np.arange(own.values.shape[1]) == 0, place, own.values)
            return log_likelihood(model, rows, Rows(values, own.is_known | True, own.owner))

        return questions.class_outputs(record, schema.classes, rows, under)

    def fill(rows: Rows, own: Rows, length: tf.Tensor, given: Cells) -> Cells:
        rows, own = (each._replace(is_known=~tf.math.is_nan(each.values)) for each in (rows, own))
        filled = _filled(model.row_model, rows, model.conditions(own, False), "", given)
        filled = {
            name: questions.padded(each, given["sizes"], length, "" if each.dtype == tf.string else 0)
            for name, each in filled.items()
        }
        return filled | _filled(model.own_model, own, model.summaries(rows), "set_", given)

    def signature(answer: Callable[[Rows, Rows, tf.Tensor, Cells], Cells]) -> Signature:
        def serve(sizes: tf.Tensor, **cells: tf.Tensor) -> Cells:
            length = tf.shape(cells[next(iter(row_inputs))])[1]
            holds = tf.reduce_all((sizes > 0) & (sizes <= length)) & (tf.size(sizes) > 0)
            sizes = limited(
                model, checked(sizes, holds, "sizes must be from 1 to the {} rows that each set has", length)
            )
            cells |= {name: tf.boolean_mask(cells[name], tf.sequence_mask(sizes, length)) for name in row_inputs}
            rows, own = known_rows(model, read_cells(schema.columns, cells, ""), sizes, cells)
            return answer(rows, own, length, cells | {"sizes": sizes})

        return Signature(serve, inputs)

    answers: dict[str, Any] = {
        "table_score": lambda rows, own, *_: {"log_prob": log_likelihood(model, rows, own)},
        "fill": fill,
        "anomalies": reference and anomalies,
        "classes": schema.classes and classes,
        "predict": target and (lambda rows, *_: questions.target_outputs(target, rows)),
    }
    return {name: signature(answer) for name, answer in answers.items() if answer}


def _filled(part: RowModel, rows: Rows, condition: tf.Tensor, prefix: str, given: Cells) -> Cells:
    """The `given` cells, with each gap's typical value."""
    columns = part.columns[: -1 if prefix else None]  # A set's size is no gap.

    def typical(at: int) -> tf.Tensor:
        asked, *law = part.passes.law(rows, condition, at)
        is_named = _rows_that_name(rows, at, len(columns[at].categories), asked) >= 0 if columns[at].hidden else False
        found = CellLaws(Scales([columns[at]]), *law).typical("mean", is_named)
        return tf.tensor_scatter_nd_update(rows.values[:, at], asked[:, None], found)

    def column(at: int) -> tf.Tensor:
        return tf.cond(tf.reduce_all(rows.is_known[:, at]), lambda: rows.values[:, at], lambda: typical(at))

    def cells(at: int, asked_with: tf.Tensor) -> tf.Tensor:
        values = column(at)
        written = values if columns[at].kind == "number" else write_texts(columns[at], values)
        if columns[at].hidden:  # The model does not hold that text, but another row of the set does.
            gaps = tf.where(~rows.is_known[:, at])
            places = tf.cast(tf.gather(values, gaps[:, 0]), tf.int32)
            sources = tf.gather(
                _rows_that_name(rows, at, len(columns[at].categories), gaps[:, 0]), places, batch_dims=1
            )
            is_hidden = (tf.gather(written, gaps[:, 0]) == RARE) & (sources >= 0)
            written = tf.tensor_scatter_nd_update(written, gaps[is_hidden], tf.gather(asked_with, sources[is_hidden]))
        return tf.where(rows.is_known[:, at], asked_with, written)

    return {
        name: tf.stack([cells(at, given[name][:, place]) for place, at in enumerate(places)], 1)
        for name, places in by_input(columns, prefix).items()
    }


def _rows_that_name(rows: Rows, at: int, categories: int, asked: tf.Tensor) -> tf.Tensor:
    """[asked, categories]: a row of the same set whose column `at` has that category, or a negative number."""
    sets, set_of_asked = tf.unique(tf.gather(rows.owner, asked))
    set_of_row = tf.unique(tf.concat([sets, rows.owner], 0)).idx[tf.size(sets) :]
    names_one = rows.is_known[:, at] & (rows.values[:, at] < categories) & (set_of_row < tf.size(sets))
    places = tf.cast(tf.where(names_one, rows.values[:, at], 0), tf.int32)
    pairs = tf.where(names_one, set_of_row * categories + places, -1)
    found = tf.math.unsorted_segment_max(tf.range(tf.size(pairs)), pairs, tf.size(sets) * categories)
    return tf.gather(tf.reshape(found, [-1, categories]), set_of_asked)
