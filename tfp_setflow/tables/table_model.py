"""The model of a table: p(a set's own columns and its size) p(its rows | those).

A set's own columns are those that it has once, such as a patient's sex. A label is the first of them, and the size the
last. Each factor is a `RowModel`: to the first, every set is a single row.

The methods that take `Rows` are TensorFlow operations on one batch, which Python and a served graph both run. Those
that take `Records` cut the sets into such batches.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import INF, NAN, AnyRows, Rows, Segments, to_float64
from tfp_setflow.models.base import FlowModel
from tfp_setflow.networks.dense import Parameter, exact_matmul
from tfp_setflow.tables.arrangement import positions
from tfp_setflow.tables.cell_laws import CellLaws
from tfp_setflow.tables.context import MOST_COUNTED
from tfp_setflow.tables.layout import NO_ORDER_COLUMN
from tfp_setflow.tables.mixed.parameters import FARTHEST
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.resampling import draw_given
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.row_sampling import DrawOptions

MOST_EMBEDDED = 16
_BATCH_VALUES = 24_000_000  # that the network holds for the rows of one batch


class ModelPart(NamedTuple):
    """One of the two models, with its cells and with what it is told of the other's."""

    model: RowModel
    cells: Records
    conditions: tf.Tensor


@keras.saving.register_keras_serializable(package="tfp_setflow")
class TableModel(FlowModel):
    """Each of its two models can be told a summary of the other's cells, so that either can fill a gap from both.

    Attributes:
        summarized: For each entry of the `summaries`, the column of the rows that it is about.
        conditioning: For each entry of the `conditions`, the own column that it is about.
    """

    likelihood = "lower_bound"

    def __init__(self, schema: Schema, size: Column, row_sizes: RowSizes, own_sizes: RowSizes) -> None:
        super().__init__("float32", "table")
        self.schema = schema
        self.size = size
        own_columns = (*schema.set_columns, size)
        self._row_scales = Scales(schema.columns)
        self._own_scales = Scales(own_columns)
        self.summarized = self._row_scales.summarized_columns
        self.conditioning = self._own_scales.summarized_columns
        self.row_model = RowModel(schema.columns, self.conditioning.tolist(), row_sizes)
        self.own_model = RowModel(own_columns, self.summarized.tolist(), own_sizes)
        self.flow_layers = [*self.row_model.flow_layers, *self.own_model.flow_layers]
        traits = len(self.summarized) + len(self.conditioning)
        self.embedding = Parameter(np.zeros((1 + traits, MOST_EMBEDDED)), "float64", trainable=False)

    def conditions(self, own: AnyRows, with_size: bool) -> tf.Tensor:
        """What the rows are told of their sets' own columns."""
        is_size = np.arange(own.values.shape[1]) == len(self.schema.set_columns)
        is_told = own.is_known & (~is_size | with_size)
        return self._own_scales.summary(self._own_scales.cells(tf.transpose(own.values), tf.transpose(is_told)))

    def summaries(self, rows: AnyRows) -> tf.Tensor:
        """What the own columns are told of each set's rows: the mean of their features, shrunk by one row of zeros."""
        scales = self._row_scales
        sets = Segments(rows.owner)
        values = tf.transpose(rows.values)
        is_known = tf.transpose(rows.is_known)

        def features(block: slice) -> tf.Tensor:
            return scales.summary(scales.cells(values[:, block], is_known[:, block]))

        totals, _ = sets.pooled(features, len(self.summarized))
        counts = tf.gather(sets.sum(rows.is_known), self.summarized, axis=1)
        return tf.cast(totals / (counts + 1), tf.float32)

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
        row_terms = self.row_model.graphs.log_prob(rows, self.conditions(own, True), rows.owner >= 0, True, seed)
        own_terms = self.own_model.graphs.log_prob(own, self._no_summaries(own), own.owner >= 0, True, seed)
        of_rows = Segments(rows.owner).sum(tf.reduce_sum(to_float64(row_terms), 1))
        return of_rows + tf.reduce_sum(to_float64(own_terms[:, len(self.schema.features) :]), 1)

    def draw_own_columns(self, given: Rows, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
        """The own columns and sizes of new sets, of which some may be `given`.

        Here and in `draw_rows`, a set's noise depends only on the seed and on its entry in `numbers`. A size outside
        the fitted ones tells as much as the nearest of those.
        """
        if self._is_released:
            has_given = tf.reduce_any(given.is_known[:, len(self.schema.features) :])
            how = DrawOptions(in_sequence=~has_given, with_gaps=True, in_range=True)
            conditions = self._no_summaries(given)
            return self.own_model.graphs.draw(given, conditions, ~given.is_known, how, numbers, 2 * seed + 1)
        # If all fitted sets had one size, it tells nothing, and resampling for it would be wasted.
        is_telling = np.append(np.ones(len(self.schema.set_columns), bool), np.ptp(self.size.fitted_range) > 0)
        told = tf.where(given.is_known & is_telling, self._with_fitted_sizes(given.values), NAN)
        return tf.where(given.is_known, given.values, draw_given(self.own_model, told, numbers, 2 * seed + 1))

    def draw_rows(self, own: tf.Tensor, sizes: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
        """The rows of sets that have these own columns, as many of each as `sizes` says, one set after another."""
        sets = tf.range(tf.size(sizes))
        owner = tf.repeat(sets, self.planned_sizes(sizes))
        is_drawn = positions(owner) < tf.cast(tf.gather(sizes, owner), tf.int32)
        is_wanted = is_drawn[:, None] & np.ones(len(self.schema.columns), bool)
        blank = Rows(tf.fill(tf.shape(is_wanted), NAN), tf.zeros_like(is_wanted), owner)
        conditions = self.conditions(Rows(self._with_fitted_sizes(own), tf.ones_like(own, tf.bool), sets), True)
        how = DrawOptions(in_sequence=True, with_gaps=True, in_range=True)
        drawn = self.row_model.graphs.draw(blank, conditions, is_wanted, how, numbers, 2 * seed)
        return self._in_time_order(tf.boolean_mask(drawn, is_drawn), tf.boolean_mask(owner, is_drawn))

    def planned_sizes(self, sizes: tf.Tensor) -> tf.Tensor:
        """A set that is smaller than any fitted one is drawn as the first rows of one of the least fitted size."""
        if self._is_released:
            return tf.convert_to_tensor(sizes)
        least, _ = self.size.fitted_range
        return tf.maximum(sizes, int(min(least, MOST_COUNTED)))

    def score_sets(self, sets: TableSets) -> np.ndarray:
        """`log_likelihood` of any number of sets."""
        scores = np.zeros(len(sets.rows.sizes))
        for chosen, _, rows in batches(self.row_model, sets.rows):
            own = sets.own.take(chosen)
            scores[chosen] = self.log_likelihood(rows, Rows(own.values, own.is_known, own.owner))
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
        return self.own_model.graphs.log_prob(own, self._no_summaries(own), own.owner >= 0, True, 0).numpy()[:, 0]

    def sample_own(self, given: Records, seed: int) -> Records:
        """`draw_own_columns` of any number of sets."""
        values = given.values.copy()
        for chosen, _, own in batches(self.own_model, given, np.any(~given.is_known, axis=1)):
            values[chosen] = self.draw_own_columns(own, chosen, seed)
        return Records.of(values)

    def sample_rows(self, own: Records, seed: int, most: float = np.inf) -> TableSets:
        """`draw_rows` of any number of sets: of each as many as its size, or the `most`."""
        sizes = np.minimum(own.values[:, -1], most).astype(int)
        rows = Records.of(np.zeros((sizes.sum(), len(self.schema.columns))), sizes)
        for sets in _batches_of_sets(self.row_model, self.planned_sizes(sizes).numpy(), np.arange(len(sizes))):
            rows.values[rows.rows_of(sets)] = self.draw_rows(own.values[sets], sizes[sets], sets, seed)
        return TableSets(rows, own)

    def part(self, sets: TableSets, is_own: bool) -> ModelPart:
        """For questions about some cells given all the rest."""
        if is_own:
            return ModelPart(self.own_model, sets.own, self.summaries(sets.rows))
        return ModelPart(self.row_model, sets.rows, self.conditions(sets.own, False))

    @property
    def _is_released(self) -> bool:
        """Whether it is of model format 6, which must give the samples that it gave then."""
        return not self.row_model.sizes.keeps_to_range

    def _with_fitted_sizes(self, own: tf.Tensor) -> tf.Tensor:
        """The own columns, with each size moved into the fitted range."""
        if self._is_released:
            return own
        is_size = np.arange(own.shape[1]) == len(self.schema.set_columns)
        return tf.where(is_size, tf.clip_by_value(own, *self.size.fitted_range), own)

    def _in_time_order(self, values: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
        """Each set's rows, sorted by the order column or else by the first column of dates. Gaps come last."""
        if self._is_released:
            return values
        dates = [index for index, column in enumerate(self.schema.columns) if column.kind == "date"]
        sorted_index = tf.cast(self.row_model.key_column(tf.float32), tf.int32)
        of_order = tf.gather(self.row_model.table_indices, tf.maximum(sorted_index, 0))
        time_column = tf.where(sorted_index >= 0, of_order, dates[0] if dates else NO_ORDER_COLUMN)
        times = tf.gather(values, tf.maximum(time_column, 0), axis=1)
        times = tf.where(tf.math.is_nan(times) | (time_column < 0), INF, times)
        by_time = tf.argsort(times, stable=True)
        return tf.gather(values, tf.gather(by_time, tf.argsort(tf.gather(owner, by_time), stable=True)))

    def _no_summaries(self, own: Rows) -> tf.Tensor:
        """In the likelihood the own columns come first, so they are told nothing of the rows."""
        return tf.zeros([tf.size(own.owner), len(self.summarized)])

    def _settings(self) -> dict[str, Any]:
        return {
            "schema": dataclasses.asdict(self.schema),
            "size": dataclasses.asdict(self.size),
            "row_sizes": dataclasses.asdict(self.row_model.sizes),
            "own_sizes": dataclasses.asdict(self.own_model.sizes),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(
            Schema.from_dict(settings["schema"]),
            Column.from_dict(settings["size"]),
            RowSizes(**settings["row_sizes"]),
            RowSizes(**settings["own_sizes"]),
        )


def score_cells(
    model: RowModel,
    records: Records,
    conditions: npt.ArrayLike,
    in_sequence: bool,
    is_seen: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """[rows, columns]. Out of sequence, each row is given all the others of its set that are seen."""
    if is_seen is None:
        is_seen = np.asarray(records.is_known.any(1) | in_sequence)
    terms = np.zeros(records.values.shape, np.float32)
    for sets, places, rows in batches(model, records):
        terms[places] = model.graphs.log_prob(rows, tf.gather(conditions, sets), is_seen[places], in_sequence, seed)
    return terms


def draw_cells(
    model: RowModel, records: Records, conditions: npt.ArrayLike, is_wanted: np.ndarray, seed: int, how: DrawOptions
) -> np.ndarray:
    """The values, with the wanted cells drawn jointly."""
    values = records.values.copy()
    for sets, places, rows in batches(model, records, np.any(is_wanted, axis=1)):
        values[places] = model.graphs.draw(rows, tf.gather(conditions, sets), is_wanted[places], how, sets, seed)
    return values


def laws_of_cells(
    model: RowModel, records: Records, conditions: npt.ArrayLike, column: int
) -> Iterator[tuple[np.ndarray, CellLaws]]:
    """Of one column's cells that are not known, in parts, each with the places of its rows."""
    scales = Scales([model.columns[column]])
    for sets, places, rows in batches(model, records, ~records.is_known[:, column]):
        asked, *parameters = map(np.asarray, model.graphs.law(rows, tf.gather(conditions, sets), column))
        for part, laws in CellLaws.in_parts(scales, *parameters):
            yield places[asked[part]], laws


def batches(
    model: RowModel, records: Records, is_asked: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, Rows]]:
    """The sets, the places of their rows, and those rows. A set in which no row is asked about is left out."""
    asked = np.arange(len(records.sizes)) if is_asked is None else np.unique(records.owner[is_asked])
    for sets in _batches_of_sets(model, records.sizes, asked):
        places = records.rows_of(sets)
        owner = np.repeat(np.arange(len(sets), dtype=np.int32), records.sizes[sets])
        yield sets, places, Rows(records.values[places], records.is_known[places], owner)


def _batches_of_sets(model: RowModel, sizes: np.ndarray, asked: np.ndarray) -> list[np.ndarray]:
    """The `asked` sets, from the smallest to the largest."""
    if not len(asked):
        return []
    by_size = asked[np.argsort(sizes[asked], kind="stable")]
    batch_of_set = np.cumsum(sizes[by_size]) * model.graphs.values_a_row // _BATCH_VALUES
    return np.split(by_size, np.flatnonzero(np.diff(batch_of_set)) + 1)
