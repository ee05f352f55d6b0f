"""The signatures of the model of a table. They check and unpack a request; `TableModel` computes the answers.

`table_log_prob` and `table_sample` have the rows of one set after another, and a seed. The others take one padded set
as an instance, so that a server can batch them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.checks import checked
from tfp_setflow.columns.schema import RARE
from tfp_setflow.columns.segments import Rows
from tfp_setflow.serving.padding import padded
from tfp_setflow.serving.requests import WARM_UP_ROWS, Input, Signature, setting, under_settings
from tfp_setflow.tables.agreement import agreed_values
from tfp_setflow.tables.anomalies import measure_known
from tfp_setflow.tables.arrangement import MOST_SEEN
from tfp_setflow.tables.new_sets import draw_own_columns, draw_rows, planned_sizes
from tfp_setflow.tables.requests import CellTensors, Tensors
from tfp_setflow.tables.served_gaps import filled_reply, gap_quantiles, proposal
from tfp_setflow.tables.table_model import TableModel

_MOST_CELLS = 10_000_000  # of one request
_MOST_NETWORK_VALUES = 500_000_000


class TableRequest(NamedTuple):
    """It meets `density.protocols.Request`."""

    model: TableModel
    rows: Rows
    own: Rows
    sizes: tf.Tensor
    length: tf.Tensor
    cells: Tensors  # as they came, but without the padding

    def without_gaps(self) -> tuple[Rows, Rows]:
        """Its rows and own columns, with unknown cells in the place of gaps."""
        rows, own = (part._replace(is_known=~tf.math.is_nan(part.values)) for part in (self.rows, self.own))
        return rows, own

    def anomaly_statistics(self, spacing: SpacingScale) -> AnomalyStatistics:
        schema = self.model.schema
        own = self.own
        if schema.classes:
            label = schema.features[0].name
            message = f"set_categories must begin with the {label} of each set, which is one of the classes"
            has_class = tf.reduce_all(own.values[:, 0] < len(schema.classes))
            own = own._replace(values=checked(own.values, has_class, message))
        return measure_known(self.model, spacing, self.rows, own)

    def log_likelihood(self, label: tf.Tensor) -> tf.Tensor:
        is_label = np.arange(self.own.values.shape[1]) == 0
        own = Rows(tf.where(is_label, label, self.own.values), self.own.is_known | is_label, self.own.owner)
        return self.model.log_likelihood(self.rows, own)


class TableSignatures:
    """It meets `density.protocols.Signatures`."""

    def __init__(self, model: TableModel) -> None:
        self._model = model
        self._row_cells = CellTensors(model.schema.columns, "")
        self._own_cells = CellTensors(model.schema.set_columns, "set_")
        self.variables = [weight.value for layer in model.flow_layers for weight in layer.weights]

    def own(self) -> dict[str, Signature]:
        of_sets = {"sizes": Input(tf.int32, ("sets",), 1), "seed": setting(tf.int64, "sets")}
        of_sets |= self._own_cells.inputs("sets")
        signatures = {
            "table_log_prob": Signature(self._log_prob, self._row_cells.inputs("rows") | of_sets),
            "table_sample": Signature(self._sample, of_sets),
            "table_score": self.question(self._score, needs_class=True),
            "fill": self.question(self._fill, needs_class=True),
        }
        if "numbers" in self._row_cells.places or "set_numbers" in self._own_cells.places:
            signatures["fill_quantiles"] = self._fill_quantiles()
        return signatures

    def question(self, answer: Callable[[TableRequest], Tensors], needs_class: bool) -> Signature:
        """A class is one of a set's own columns, so every question takes the same inputs."""
        row_inputs = self._row_cells.inputs("sets", "n")
        inputs = row_inputs | {"sizes": Input(tf.int32, ("sets",), WARM_UP_ROWS)} | self._own_cells.inputs("sets")
        classes = self._model.schema.classes
        if classes:  # The warm-up needs a class.
            gaps = [""] * (len(self._own_cells.places["set_categories"]) - 1)
            inputs["set_categories"] = inputs["set_categories"]._replace(example=[classes[0], *gaps])

        def serve(sizes: tf.Tensor, **cells: tf.Tensor) -> Tensors:
            length = tf.shape(cells[next(iter(row_inputs))])[1]
            holds = tf.reduce_all((sizes > 0) & (sizes <= length)) & (tf.size(sizes) > 0)
            sizes = checked(sizes, holds, "sizes must be from 1 to the {} rows that each set has", length)
            sizes = self._within_limits(sizes)
            cells |= {name: tf.boolean_mask(cells[name], tf.sequence_mask(sizes, length)) for name in row_inputs}
            rows, own = self._known_rows(self._row_cells.read(cells), sizes, cells)
            return answer(TableRequest(self._model, rows, own, sizes, length, cells))

        return Signature(serve, inputs)

    def _score(self, request: TableRequest) -> Tensors:
        return {"log_prob": self._model.log_likelihood(request.rows, request.own)}

    def _log_prob(self, sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> Tensors:
        values = self._row_cells.read(cells)
        count = tf.shape(values, tf.int64)[0]
        holds = tf.reduce_all(sizes > 0) & (tf.size(sizes) > 0) & (tf.reduce_sum(tf.cast(sizes, tf.int64)) == count)
        sizes = self._within_limits(checked(sizes, holds, "sizes must be positive, and add up to the {} rows", count))

        def score(sets: tf.RaggedTensor, seed: tf.Tensor, **own_cells: tf.Tensor) -> Tensors:
            rows, own = self._known_rows(sets.values, sets.row_lengths(), own_cells)
            return {"log_prob": self._model.log_likelihood(rows, own, seed)}

        instances = {name: cells[name] for name in self._own_cells.places}
        instances["sets"] = tf.RaggedTensor.from_row_lengths(values, sizes, validate=False)
        return under_settings(score, instances, seed=seed)

    def _sample(self, sizes: tf.Tensor, seed: tf.Tensor, **cells: tf.Tensor) -> Tensors:
        model = self._model
        holds = tf.reduce_all(sizes >= 0) & (tf.size(sizes) > 0)
        sizes = checked(sizes, holds, "sizes must have an entry for each set: its size, or 0 to draw one")
        given = self._own_cells.read(cells, self._within_limits(tf.maximum(sizes, 1)) * tf.sign(sizes))
        counts = [len(column.categories) if column.is_listed else np.inf for column in self._own_cells.columns]
        are_known = ~tf.reduce_any(given[:, :-1] >= counts)
        given = checked(given, are_known, "set_categories has a category that the fit did not")

        def draw(given: tf.Tensor, seed: tf.Tensor) -> Tensors:
            return {"own": draw_own_columns(model, given, tf.range(tf.shape(given, tf.int64)[0]), seed)}

        def add_rows(given: tf.Tensor, own: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor) -> Tensors:
            sets = draw_rows(model, given, own, sizes, tf.range(tf.size(sizes, tf.int64)), seed)
            return {"own": sets.own, "rows": sets.checked_rows()}

        own = under_settings(draw, {"given": given}, seed=seed)["own"]
        sizes = tf.cast(own[:, -1], tf.int32)
        sizes = tf.minimum(sizes, self._within_limits(planned_sizes(model, sizes)))
        drawn = under_settings(add_rows, {"given": given, "own": own, "sizes": sizes}, seed=seed)
        reply = {"sizes": sizes} | self._row_cells.written(drawn["rows"]) | self._own_cells.written(drawn["own"])
        if "set_categories" in reply:  # The text of a set's own hidden category comes only from the request.
            asked_with = cells["set_categories"]
            is_hidden = (reply["set_categories"] == RARE) & (asked_with != "")
            reply["set_categories"] = tf.where(is_hidden, asked_with, reply["set_categories"])
        return reply

    def _fill_quantiles(self) -> Signature:
        """Each set has its own `levels`, since a server that batches joins every input along its first axis."""
        inputs = self.question(self._fill, needs_class=True).inputs | {
            "levels": Input(tf.float64, ("sets", "levels"), 0.5)
        }

        def serve(levels: tf.Tensor, **others: tf.Tensor) -> Tensors:
            is_between = tf.reduce_all((levels > 0) & (levels < 1)) & (tf.size(levels) > 0)
            levels = checked(levels, is_between, "levels must lie strictly between 0 and 1")
            return self.question(functools.partial(self._quantiles, levels), needs_class=True).answer(**others)

        return Signature(serve, inputs)

    def _quantiles(self, levels: tf.Tensor, request: TableRequest) -> Tensors:
        model = self._model
        rows, own = request.without_gaps()
        reply = {}
        if "numbers" in self._row_cells.places:
            places = self._row_cells.places["numbers"]
            of_rows = gap_quantiles(model.row_model, rows, model.row_condition(own, False), places, levels)
            reply["numbers"] = padded(of_rows, request.sizes, request.length, 0)
        if "set_numbers" in self._own_cells.places:
            places = self._own_cells.places["set_numbers"]
            reply["set_numbers"] = gap_quantiles(model.own_model, own, model.own_condition(rows), places, levels)
        return reply

    def _fill(self, request: TableRequest) -> Tensors:
        model = self._model
        rows, own = request.without_gaps()
        of_rows = proposal(model.row_model, rows, model.row_condition(own, with_size=False), len(model.schema.columns))
        of_own = proposal(model.own_model, own, model.own_condition(rows), len(model.schema.set_columns))
        row_values, own_values = agreed_values(model, of_rows, of_own)
        reply = filled_reply(own, own_values, self._own_cells, request.cells)
        for name, cells in filled_reply(rows, row_values, self._row_cells, request.cells).items():
            reply[name] = padded(cells, request.sizes, request.length, "" if cells.dtype == tf.string else 0)
        return reply

    def _known_rows(self, values: tf.Tensor, sizes: tf.Tensor, cells: Tensors) -> tuple[Rows, Rows]:
        """A request's rows and its sets' own columns. Only a label that is a gap counts as not known."""
        sets = tf.range(tf.size(sizes))
        own = self._own_cells.read(cells, sizes)
        is_label = np.arange(own.shape[1]) < len(self._model.schema.features)
        rows = Rows(values, tf.ones_like(values, tf.bool), tf.repeat(sets, sizes))
        return rows, Rows(own, ~(tf.math.is_nan(own) & is_label), sets)

    def _within_limits(self, sizes: tf.Tensor) -> tf.Tensor:
        cells = tf.reduce_sum(tf.cast(sizes, tf.int64)) * len(self._model.schema.columns)
        seen_rows = tf.reduce_sum(tf.cast(tf.minimum(sizes, MOST_SEEN), tf.int64))
        network_values = seen_rows * self._model.row_model.graphs.values_a_row
        holds = (cells <= _MOST_CELLS) & (network_values <= _MOST_NETWORK_VALUES)
        message = "the request has {} cells, too many for this model at once: send it in parts"
        return checked(sizes, holds, message, cells)
