"""The model of a table: p(a set's own columns and its size) p(its rows | those).

A set's own columns are those that it has once, such as a patient's sex. A label is the first of them, and the size the
last. Each factor is a `RowModel`: to the first, every set is a single row.

The methods that take `Rows` are TensorFlow operations on one batch, which Python and a served graph both run. Those
that take `Records` cut the sets into such batches. `new_sets.py` draws from it.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import AnyRows, Rows, Segments, to_float64
from tfp_setflow.models.base import FlowModel
from tfp_setflow.networks.dense import Parameter, exact_matmul
from tfp_setflow.tables.cell_laws import CellLaws
from tfp_setflow.tables.keeping.rulebook import Rulebook
from tfp_setflow.tables.keeping.slots import told_of_own_columns, told_of_rows
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.mixed.parameters import FARTHEST
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.row_model import PartRules, RowModel
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tracing import traced
from tfp_setflow.training.graph_options import quick_to_start

MOST_EMBEDDED = 16
_BATCH_VALUES = 24_000_000  # that the network holds for the rows of one batch


class ModelPart(NamedTuple):
    """One of the two models, with its cells and with what it is told of the other's."""

    model: RowModel
    cells: Records
    condition: Condition


@keras.saving.register_keras_serializable(package="tfp_setflow")
class TableModel(FlowModel):
    """Each of its two models can be told a summary of the other's cells, so that either can fill a gap from both.

    Attributes:
        summarized: For each entry of the `summaries`, the column of the rows that it is about.
        conditioning: For each entry of the `conditions`, the own column that it is about.
    """

    likelihood = "lower_bound"

    def __init__(
        self, schema: Schema, size: Column, row_sizes: RowSizes, own_sizes: RowSizes, rulebook: Rulebook
    ) -> None:
        super().__init__("float32", "table")
        self.schema = schema
        self.size = size
        own_columns = (*schema.set_columns, size)
        row_scales = Scales(schema.columns)
        own_scales = Scales(own_columns)
        self.summarized = row_scales.summarized_columns
        self.conditioning = own_scales.summarized_columns
        self._summaries = _graph_of(_summaries, row_scales)
        self._conditions = _graph_of(_conditions, own_scales, tf.TensorSpec([], tf.bool))
        self.rulebook = rulebook
        drawn_first = [*(column.name for column in schema.set_columns), *filter(None, [rulebook.clock])]
        of_rows = PartRules(rulebook, schema.set_columns, drawn_first, is_own=False)
        of_own = PartRules(rulebook, schema.columns, [column.name for column in schema.features], is_own=True)
        self.row_model = RowModel(schema.columns, self.conditioning.tolist(), row_sizes, of_rows)
        self.own_model = RowModel(own_columns, self.summarized.tolist(), own_sizes, of_own)
        self.flow_layers = [*self.row_model.flow_layers, *self.own_model.flow_layers]
        specs = Rows.spec(len(schema.columns)), Rows.spec(len(own_columns))
        self._log_likelihood = quick_to_start(traced(lambda rows, own: self.log_likelihood(rows, own), *specs))
        traits = len(self.summarized) + len(self.conditioning)
        self.embedding = Parameter(np.zeros((1 + traits, MOST_EMBEDDED)), "float64", trainable=False)

    def conditions(self, own: AnyRows, with_size: bool) -> tf.Tensor:
        """What the rows are told of their sets' own columns."""
        return self._conditions(_as_rows(own), with_size)

    def summaries(self, rows: AnyRows) -> tf.Tensor:
        """What the own columns are told of each set's rows: the mean of their features, shrunk by one row of zeros."""
        return self._summaries(_as_rows(rows))

    def row_condition(self, own: AnyRows, with_size: bool) -> Condition:
        """The `conditions`, with what the rules of the rows are told."""
        features = self.conditions(own, with_size)
        if not self.row_model.has_rules:
            return Condition.without_rules(features)
        return Condition(features, told_of_own_columns(own))

    def own_condition(self, rows: AnyRows) -> Condition:
        """The `summaries`, with what the rules of the own columns are told."""
        features = self.summaries(rows)
        if not self.own_model.has_rules:
            return Condition.without_rules(features)
        return Condition(features, told_of_rows(rows, [column.codes for column in self.schema.columns]))

    def traits(self, rows: AnyRows, own: AnyRows) -> tf.Tensor:
        """What each of the two models is told of the other's cells, but for a set's size and its label."""
        is_label = self.conditioning < len(self.schema.features)
        return to_float64(tf.concat([self.summaries(rows), tf.where(is_label, 0.0, self.conditions(own, False))], 1))

    def embed(self, rows: AnyRows, own: AnyRows) -> tf.Tensor:
        """The leading principal components of the `traits`, whitened over the sets that were fitted."""
        with tf.init_scope():
            matrix = self.embedding.weight.numpy()
        components = max(matrix.any(0).sum(), 1)
        return (exact_matmul(self.traits(rows, own), matrix[1:]) + matrix[0])[:, :components]

    def shifts(self, rows: Rows) -> tf.Tensor:
        """[sets, columns]: each set's mean of each number, in deviations of such means under the random effects.

        Only the anomaly scores of model format 6 use it.
        """
        model = self.row_model

        def counts_and_totals(block: slice) -> tf.Tensor:
            values = tf.gather(tf.transpose(rows.values[block]), model.table_indices)
            is_known = tf.gather(tf.transpose(rows.is_known[block]), model.table_indices)
            cells = model.scales.cells(values, is_known)
            is_body = to_float64(cells.is_known & (cells.level == BODY))
            return tf.transpose(tf.concat([is_body, is_body * tf.clip_by_value(cells.place, -FARTHEST, FARTHEST)], 0))

        sums, _ = Segments(rows.owner).pooled(counts_and_totals, 2 * len(self.schema.columns))
        count, total = tf.split(sums, 2, 1)
        center, within, between = tf.unstack(to_float64(model.classical.effects)[..., 0], 3)
        between += tf.reduce_sum(to_float64(model.classical.fixed)[2], 1)
        shifts = (total - count * center) / tf.sqrt(tf.maximum(count, 1) * within + tf.square(count) * between)
        return tf.gather(shifts, np.argsort(model.table_indices), axis=1)

    def log_likelihood(self, rows: Rows, own: Rows, seed: tf.Tensor | int = 0) -> tf.Tensor:
        """Of each set, given its label. The seed draws the order of the rows, so this is a draw of a lower bound."""
        row_terms = self.row_model.graphs.log_prob(rows, self.row_condition(own, True), rows.owner >= 0, True, seed)
        # The own columns come first, so they are told nothing of the rows.
        own_terms = self.own_model.graphs.log_prob(own, self.own_model.no_condition(own), own.owner >= 0, True, seed)
        of_rows = Segments(rows.owner).sum(tf.reduce_sum(to_float64(row_terms), 1))
        return of_rows + tf.reduce_sum(to_float64(own_terms[:, len(self.schema.features) :]), 1)

    def score_sets(self, sets: TableSets) -> np.ndarray:
        """`log_likelihood` of any number of sets."""
        scores = np.zeros(len(sets.rows.sizes))
        for chosen, _, rows in batches(self.row_model, sets.rows):
            scores[chosen] = self._log_likelihood(rows, _as_rows(sets.own.take(chosen)))
        return scores

    def score_classes(self, sets: TableSets) -> np.ndarray:
        """Each set's log-likelihood under each class, [sets, classes]."""
        own = Records(sets.own.values.copy(), sets.own.is_known.copy(), sets.own.sizes)
        own.is_known[:, 0] = True
        scores = []
        for label in range(len(self.schema.classes)):
            own.values[:, 0] = label
            scores.append(self.score_sets(TableSets(sets.rows, own)))
        return np.transpose(scores)

    def log_class_shares(self) -> np.ndarray:
        """How common the model takes each class to be, [classes]."""
        labels = np.arange(len(self.schema.classes))
        values = np.full((len(labels), len(self.schema.set_columns) + 1), np.nan)
        values[:, 0] = labels
        own = tf.nest.map_structure(tf.constant, Rows(values, ~np.isnan(values), labels.astype(np.int32)))
        condition = self.own_model.no_condition(own)
        return self.own_model.graphs.log_prob(own, condition, own.owner >= 0, True, 0).numpy()[:, 0]

    def part(self, sets: TableSets, is_own: bool) -> ModelPart:
        """For questions about some cells given all the rest."""
        if is_own:
            return ModelPart(self.own_model, sets.own, self.own_condition(sets.rows))
        return ModelPart(self.row_model, sets.rows, self.row_condition(sets.own, with_size=False))

    def _settings(self) -> dict[str, Any]:
        return {
            "schema": dataclasses.asdict(self.schema),
            "size": dataclasses.asdict(self.size),
            "row_sizes": dataclasses.asdict(self.row_model.sizes),
            "own_sizes": dataclasses.asdict(self.own_model.sizes),
            "rulebook": dataclasses.asdict(self.rulebook),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(
            Schema.from_dict(settings["schema"]),
            Column.from_dict(settings["size"]),
            RowSizes(**settings["row_sizes"]),
            RowSizes(**settings["own_sizes"]),
            Rulebook.from_dict(settings.get("rulebook", {})),
        )


def _conditions(scales: Scales, own: Rows, with_size: tf.Tensor) -> tf.Tensor:
    is_size = np.arange(len(scales.columns)) == len(scales.columns) - 1
    is_told = own.is_known & (~is_size | with_size)
    return scales.summary(scales.cells(tf.transpose(own.values), tf.transpose(is_told)))


def _summaries(scales: Scales, rows: Rows) -> tf.Tensor:
    sets = Segments(rows.owner)
    values = tf.transpose(rows.values)
    is_known = tf.transpose(rows.is_known)

    def features(block: slice) -> tf.Tensor:
        return scales.summary(scales.cells(values[:, block], is_known[:, block]))

    totals, _ = sets.pooled(features, len(scales.summarized_columns))
    counts = tf.gather(sets.sum(rows.is_known), scales.summarized_columns, axis=1)
    return tf.cast(totals / (counts + 1), tf.float32)


def _graph_of(function: Callable[..., tf.Tensor], scales: Scales, *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    """Of a function of the scales, of rows that have their columns, and of any further tensors."""
    return quick_to_start(traced(functools.partial(function, scales), Rows.spec(len(scales.columns)), *specs))


def _as_rows(rows: AnyRows) -> Rows:
    return Rows(rows.values, rows.is_known, rows.owner)


def score_cells(
    model: RowModel,
    records: Records,
    condition: Condition,
    in_sequence: bool,
    is_seen: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """[rows, columns]. Out of sequence, each row is given all the others of its set that are seen."""
    if is_seen is None:
        is_seen = np.asarray(records.is_known.any(1) | in_sequence)
    terms = np.zeros(records.values.shape, np.float32)
    for sets, places, rows in batches(model, records):
        terms[places] = model.graphs.log_prob(rows, condition.at(sets), is_seen[places], in_sequence, seed)
    return terms


def draw_cells(
    model: RowModel, records: Records, condition: Condition, is_wanted: np.ndarray, seed: int, how: DrawOptions
) -> np.ndarray:
    """The values, with the wanted cells drawn jointly."""
    values = records.values.copy()
    for sets, places, rows in batches(model, records, np.any(is_wanted, axis=1)):
        values[places] = model.graphs.draw(rows, condition.at(sets), is_wanted[places], how, sets, seed).values
    return values


def laws_of_cells(
    model: RowModel, records: Records, condition: Condition, column: int
) -> Iterator[tuple[np.ndarray, CellLaws]]:
    """Of one column's cells that are not known, in parts, each with the places of its rows."""
    scales = Scales([model.columns[column]])
    for sets, places, rows in batches(model, records, ~records.is_known[:, column]):
        asked, *parameters = map(np.asarray, model.graphs.law(rows, condition.at(sets), column))
        for part, laws in CellLaws.in_parts(scales, *parameters):
            yield places[asked[part]], laws


def batches(
    model: RowModel, records: Records, is_asked: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, Rows]]:
    """The sets, the places of their rows, and those rows. A set in which no row is asked about is left out."""
    asked = np.arange(len(records.sizes)) if is_asked is None else np.unique(records.owner[is_asked])
    for sets in batches_of_sets(model, records.sizes, asked):
        places = records.rows_of(sets)
        owner = np.repeat(np.arange(len(sets), dtype=np.int32), records.sizes[sets])
        yield sets, places, Rows(records.values[places], records.is_known[places], owner)


def batches_of_sets(model: RowModel, sizes: np.ndarray, asked: np.ndarray) -> list[np.ndarray]:
    """The `asked` sets, from the smallest to the largest."""
    if not len(asked):
        return []
    by_size = asked[np.argsort(sizes[asked], kind="stable")]
    batch_of_set = np.cumsum(sizes[by_size]) * model.graphs.values_a_row // _BATCH_VALUES
    return np.split(by_size, np.flatnonzero(np.diff(batch_of_set)) + 1)
