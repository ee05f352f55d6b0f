"""The model of a table: p(a set's own columns and its size) p(its rows | those)."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import Rows, Segments, floats
from tfp_setflow.models.base import FlowModel
from tfp_setflow.networks.dense import Parameter, exact_matmul
from tfp_setflow.tables.cell_laws import CellLaws
from tfp_setflow.tables.classical import FARTHEST
from tfp_setflow.tables.row_model import RowModel, RowSizes
from tfp_setflow.tables.row_passes import Drawing

_BATCH_VALUES = 24_000_000
MOST_EMBEDDED = 16


@keras.saving.register_keras_serializable(package="tfp_setflow")
class TableModel(FlowModel):
    """Two `RowModel`s. To the one of own columns each set is a single row, which may be told a summary of its rows."""

    likelihood = "lower_bound"

    def __init__(self, schema: Schema, size: Column, row_sizes: RowSizes, own_sizes: RowSizes) -> None:
        super().__init__("float32", "table")
        self.schema, self.size = schema, size
        self._row_scales, self._own_scales = Scales(schema.columns), Scales(own := (*schema.set_columns, size))
        self.summarized, self.conditioning = self._row_scales.summarized_columns, self._own_scales.summarized_columns
        self.row_model = RowModel(schema.columns, self.conditioning.tolist(), row_sizes)
        self.own_model = RowModel(own, self.summarized.tolist(), own_sizes)
        self.flow_layers = [*self.row_model.flow_layers, *self.own_model.flow_layers]
        self.embedding = Parameter(
            np.zeros((1 + len(self.summarized) + len(self.conditioning), MOST_EMBEDDED)), "float64", trainable=False
        )

    def conditions(self, own: Any, with_size: bool) -> tf.Tensor:
        """What the rows are told of their sets' own columns. Here and below, `Rows` and `Records` both serve."""
        is_known = own.is_known & ((np.arange(own.values.shape[1]) < len(self.schema.set_columns)) | with_size)
        return self._own_scales.summary(self._own_scales.cells(tf.transpose(own.values), tf.transpose(is_known)))

    def summaries(self, rows: Any) -> tf.Tensor:
        """What the own columns are told of each set's rows: the mean of their features, shrunk by one row of zeros."""
        scales, sets = self._row_scales, Segments(rows.owner)
        values, is_known = tf.transpose(rows.values), tf.transpose(rows.is_known)
        totals, _ = sets.pooled(
            lambda own: scales.summary(scales.cells(values[:, own], is_known[:, own])), len(self.summarized)
        )
        return tf.cast(totals / (tf.gather(sets.sum(rows.is_known), self.summarized, axis=1) + 1), tf.float32)

    def traits(self, rows: Any, own: Any) -> tf.Tensor:
        """What each of the two models is told of the other's cells, but for a set's size and its label."""
        is_told = self.conditioning >= len(self.schema.features)
        return floats(tf.concat([self.summaries(rows), tf.where(is_told, self.conditions(own, False), 0)], 1))

    def shifts(self, rows: Rows) -> tf.Tensor:
        """[sets, columns]: each set's mean of each number, in deviations of such means under the random effects."""
        model, width = self.row_model, len(self.schema.columns)

        def body(own: slice) -> tf.Tensor:
            cells = model.scales.cells(*(tf.gather(tf.transpose(each[own]), model.inward) for each in rows[:2]))
            is_body = floats(cells.is_known & (cells.level == BODY))
            return tf.transpose(tf.concat([is_body, is_body * tf.clip_by_value(cells.place, -FARTHEST, FARTHEST)], 0))

        count, total = tf.split(Segments(rows.owner).pooled(body, 2 * width)[0], 2, 1)
        center, within, between = tf.unstack(floats(model.classical.effects)[..., 0], 3)
        between += tf.reduce_sum(floats(model.classical.fixed)[2], 1)
        shifts = (total - count * center) / tf.sqrt(tf.maximum(count, 1) * within + tf.square(count) * between)
        return tf.gather(shifts, np.argsort(model.inward), axis=1)

    def embed(self, rows: Any, own: Any) -> tf.Tensor:
        """The leading principal components of the `traits`, whitened over the sets that were fitted."""
        with tf.init_scope():
            matrix = self.embedding.weight.numpy()
        return (exact_matmul(self.traits(rows, own), matrix[1:]) + matrix[0])[:, : max(matrix.any(0).sum(), 1)]

    def log_prob(self, sets: TableSets, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The terms of each set's log-likelihood, by the columns of its rows and by its own ones."""
        return sets.rows.totals(self.row_log_prob(sets, True, seed=seed)), self.own_log_prob(sets.own)

    def own_log_prob(self, own: Records) -> np.ndarray:
        return score_cells(self.own_model, own, self._nothing(own), True)

    def row_log_prob(self, sets: TableSets, in_sequence: bool, is_seen: Any = None, seed: int = 0) -> np.ndarray:
        """[rows, columns]. Out of sequence, each row is given all others that are seen, and not its set's size."""
        return score_cells(
            self.row_model, sets.rows, self.conditions(sets.own, in_sequence), in_sequence, is_seen, seed
        )

    def sample_own(self, given: Records, seed: int) -> Records:
        """The own columns and sizes of new sets, of which some may be `given`."""
        in_sequence = not given.is_known[:, len(self.schema.features) :].any()
        drawn = draw_cells(
            self.own_model, given, self._nothing(given), ~given.is_known, 2 * seed + 1, Drawing(in_sequence, True, True)
        )
        return Records.of(drawn)

    def sample_rows(self, own: Records, seed: int, most: float = np.inf) -> TableSets:
        """Of each set as many as its size, or the `most`."""
        rows = Records.unknown(np.minimum(own.values[:, -1], most).astype(int), len(self.schema.columns))
        drawn = draw_cells(
            self.row_model, rows, self.conditions(own, True), ~rows.is_known, 2 * seed, Drawing(True, True, True)
        )
        return TableSets(Records.of(drawn, rows.sizes), own)

    def part(self, sets: TableSets, is_own: bool) -> tuple[RowModel, Records, tf.Tensor]:
        """One of the two models, with its cells and its conditions, for questions about cells given all the rest."""
        if is_own:
            return self.own_model, sets.own, self.summaries(sets.rows)
        return self.row_model, sets.rows, self.conditions(sets.own, False)

    def _nothing(self, own: Records) -> np.ndarray:
        return np.zeros((len(own.sizes), len(self.summarized)), np.float32)

    def _settings(self) -> dict[str, Any]:
        parts: tuple[Any, ...] = self.schema, self.size, self.row_model.sizes, self.own_model.sizes
        return dict(zip(("schema", "size", "row_sizes", "own_sizes"), map(dataclasses.asdict, parts), strict=True))

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Any:
        sizes = (RowSizes(**settings[name]) for name in ("row_sizes", "own_sizes"))
        return cls(Schema.from_dict(settings["schema"]), Column.from_dict(settings["size"]), *sizes)


def score_cells(
    model: RowModel, records: Records, conditions: Any, in_sequence: bool, is_seen: Any = None, seed: int = 0
) -> np.ndarray:
    is_seen = records.is_known.any(1) | in_sequence if is_seen is None else is_seen
    terms = np.zeros(records.values.shape, np.float32)
    for sets, at, rows in batches(model, records):
        terms[at] = model.passes.log_prob(rows, tf.gather(conditions, sets), is_seen[at], in_sequence, seed)
    return terms


def draw_cells(
    model: RowModel,
    records: Records,
    conditions: Any,
    is_wanted: np.ndarray,
    seed: int,
    how: Drawing,
) -> np.ndarray:
    values = records.values.copy()
    for sets, at, rows in batches(model, records, is_wanted.any(1)):
        values[at] = model.passes.draw(rows, tf.gather(conditions, sets), is_wanted[at], how, sets, seed)
    return values


def laws_of_cells(
    model: RowModel, records: Records, conditions: Any, column: int
) -> Iterator[tuple[np.ndarray, CellLaws]]:
    """Of one column's cells that are not known, in parts, each with its rows."""
    scales = Scales([model.columns[column]])
    for sets, at, rows in batches(model, records, ~records.is_known[:, column]):
        asked, *parameters = map(np.asarray, model.passes.law(rows, tf.gather(conditions, sets), column))
        yield from ((at[asked[part]], laws) for part, laws in CellLaws.in_parts(scales, *parameters))


def batches(model: RowModel, records: Records, is_asked: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray, Rows]]:
    """The sets, the places of their rows, and those rows. A set in which no row is asked about is left out."""
    asked = np.arange(len(records.sizes)) if is_asked is None else np.unique(records.owner[is_asked])
    order = asked[np.argsort(records.sizes[asked], kind="stable")]
    ends = np.cumsum(records.sizes[order]) * model.passes.values_a_row // _BATCH_VALUES
    for sets in np.split(order, np.flatnonzero(np.diff(ends)) + 1) if len(order) else ():
        at, owner = records.rows_of(sets), np.repeat(np.arange(len(sets), dtype=np.int32), records.sizes[sets])
        yield sets, at, Rows(records.values[at], records.is_known[at], owner)
