"""Measures the statistics by which the model of a table judges how odd a set is. `anomalies` makes scores of them.

Each row is scored given the rest of its set, cell by cell, with the dates hidden. A column that the data lacks is
drawn from the model first, so that every set has all its cells.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies import format_6
from tfp_setflow.anomalies.dated import moves_on, without_dates
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import ISOLATION, OWN_COLUMNS, AnomalyStatistics, common_statistics, wild_rows
from tfp_setflow.columns.encoding import without_codes
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import Rows, Segments, fill_nan, to_float64
from tfp_setflow.tables import filling
from tfp_setflow.tables.table_model import TableModel, batches


class Lacking(NamedTuple):
    """Which columns some data lacks."""

    of_rows: np.ndarray
    own: np.ndarray

    @classmethod
    def of(cls, *tables: TableSets) -> "Lacking":
        """An own column that only some sets are without, as when it varies in them, does not count."""
        of_rows = np.any([~each.rows.is_known.all(0) for each in tables], 0)
        own = np.any([~each.own.is_known.any(0) for each in tables], 0)
        return cls(of_rows, own)

    def taken_from(self, sets: TableSets) -> TableSets:
        return TableSets(sets.rows.showing(~self.of_rows), sets.own.showing(~self.own))


def with_drawn_cells(model: TableModel, sets: TableSets, lacking: Lacking | None) -> TableSets:
    """With the cells that are unknown or `lacking` drawn. A set without a class gets its most probable one."""
    if lacking:
        sets = lacking.taken_from(sets)
    unlabelled = np.flatnonzero(~sets.own.is_known[:, 0])
    if model.schema.classes and len(unlabelled):
        own = Records(sets.own.values.copy(), sets.own.is_known.copy(), sets.own.sizes)
        own.values[unlabelled, 0] = (model.score_classes(sets.take(unlabelled)) + model.log_class_shares()).argmax(1)
        own.is_known[:, 0] = True
        sets = TableSets(sets.rows, own)
    return filling.drawn(model, sets, 0, with_gaps=True)


def measure(
    model: TableModel, spacing: SpacingScale, given: TableSets, lacking: Lacking | None = None
) -> AnomalyStatistics:
    """The `lacking` columns count in the `log_prob` alone."""
    whole = with_drawn_cells(model, given, lacking)
    parts = []
    positions = []
    for sets, _, rows in batches(model.row_model, whole.rows):
        own = Rows(whole.own.values[sets], whole.own.is_known[sets], np.arange(len(sets), dtype=np.int32))
        parts.append(measure_known(model, spacing, *tf.nest.map_structure(tf.constant, (rows, own))))
        positions.append(sets)
    measured = AnomalyStatistics.joined(parts, np.concatenate(positions))

    # A drawn cell is in no profile and no verdict. Drawn dates stand for the hidden ones, and so count as known.
    shown = lacking.taken_from(given) if lacking else given
    own_surprises = measured.sets.own[:, 1]
    own_surprises[~shown.own.is_known[:, :-1]] = np.nan
    is_hidden_date = [spacing.hides_dates and moves_on(column) for column in model.schema.columns]
    return measured.changed(log_prob=model.score_sets(given), is_known=shown.rows.is_known | is_hidden_date)


def measure_known(model: TableModel, spacing: SpacingScale, rows: Rows, own: Rows) -> AnomalyStatistics:
    """Of one batch in which every cell is known, without its `log_prob`. It also runs in a graph."""
    schema = model.schema
    sets = Segments(rows.owner)
    is_format_6 = not spacing.hides_dates
    seen_rows = rows if is_format_6 else without_dates(schema.columns, rows)
    seen_own = own if is_format_6 else without_dates(schema.set_columns, own)
    cells, is_wild = _cell_surprises(model, sets, seen_rows, seen_own)
    surprises = tf.reduce_sum(cells, 1)

    is_embedded = format_6.usual_rows(sets, surprises, is_wild) if is_format_6 else ~is_wild
    embedded_rows = seen_rows._replace(is_known=seen_rows.is_known & is_embedded[:, None])
    spaced = spacing.measure(_spaced_numbers(schema, rows, spacing.hides_dates), sets)
    statistics = common_statistics(sets, surprises, model.embed(embedded_rows, seen_own), len(schema.columns), spaced)
    if is_format_6:
        statistics[format_6.SHIFT] = tf.reduce_max(tf.abs(model.shifts(embedded_rows)), 1)
    else:
        del statistics[ISOLATION]  # In a table, the model finds lonely rows better.

    own_cells = own.values[:, :0]
    if schema.set_columns:
        log_probs = model.own_model.graphs.log_prob(seen_own, model.own_condition(seen_rows), own.owner >= 0, False, 0)
        own_cells = -to_float64(log_probs)[:, :-1]  # The last is the size.
        statistics[OWN_COLUMNS] = tf.reduce_sum(own_cells, 1)
    measured = AnomalyStatistics.of(sets, rows.values, surprises, is_wild, statistics)
    labels = tf.cast(own.values[:, 0], tf.int32) if schema.features else measured.sets.label
    return measured.changed(cells=cells, own=tf.stack([own.values[:, :-1], own_cells], 1), label=labels)


def spacing_of(schema: Schema, rows: Records) -> SpacingScale:
    numbers = _spaced_numbers(schema, rows, hides_dates=True).numpy()
    if not numbers.size:
        return SpacingScale([], [], 0, hides_dates=True)
    return dataclasses.replace(SpacingScale.of(np.split(numbers, rows.starts[1:])), hides_dates=True)


def _cell_surprises(model: TableModel, sets: Segments, rows: Rows, own: Rows) -> tuple[tf.Tensor, tf.Tensor]:
    """[rows, columns], and which rows are wild. A set that has such rows is scored again without seeing them."""
    condition = model.row_condition(own, with_size=False)

    def surprises_of(rows: Rows, is_seen: tf.Tensor) -> tf.Tensor:
        return -to_float64(model.row_model.graphs.log_prob(rows, condition, is_seen, False, 0))

    first = surprises_of(rows, rows.owner >= 0)
    is_wild = wild_rows(sets, tf.reduce_sum(first, 1), len(model.schema.columns))
    affected = tf.where(sets.each(sets.max(is_wild) > 0))

    def scored_again() -> tf.Tensor:
        again = surprises_of(rows.at(affected[:, 0]), ~tf.gather(is_wild, affected[:, 0]))
        return tf.tensor_scatter_nd_update(first, affected, again)

    return tf.cond(tf.size(affected) > 0, scored_again, lambda: first), is_wild


def _spaced_numbers(schema: Schema, rows: Rows | Records, hides_dates: bool) -> tf.Tensor:
    """The numbers that had no gaps in the fit. A later gap, or a far code, stands at its set's mean."""
    is_left_out = [each.is_listed or each.has_gaps or (hides_dates and moves_on(each)) for each in schema.columns]
    chosen = np.flatnonzero(np.logical_not(is_left_out))
    values = tf.gather(without_codes(schema.columns, rows.values), chosen, axis=1)
    sets = Segments(rows.owner)
    is_gap = tf.math.is_nan(values)
    means = sets.sum(fill_nan(values)) / tf.maximum(sets.sum(~is_gap), 1)
    return tf.where(is_gap, sets.each(means), values)
