"""Anomaly scores of a table's sets and of their rows."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.dated import moves_on, without_dates
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics, statistics_of, usual_rows, wild_rows
from tfp_setflow.columns.encoding import without_codes
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import NAN, Rows, Segments, floats, known_or
from tfp_setflow.sets.framing import Framing
from tfp_setflow.tables import filling
from tfp_setflow.tables.likelihood import class_log_likelihoods, log_likelihood
from tfp_setflow.tables.table_model import TableModel, batches


class Lacking(NamedTuple):
    """Which columns some data lacks."""

    of_rows: np.ndarray
    own: np.ndarray

    @classmethod
    def of(cls, *tables: TableSets) -> "Lacking":
        """An own column that only some sets are without, as when it varies in them, does not count."""
        of_rows = np.any([~each.rows.is_known.all(0) for each in tables], 0)
        return cls(of_rows, np.any([~each.own.is_known.any(0) for each in tables], 0))

    def taken_from(self, sets: TableSets) -> TableSets:
        return TableSets(sets.rows.showing(~self.of_rows), sets.own.showing(~self.own))


def with_drawn_cells(model: TableModel, sets: TableSets, lacking: Lacking | None) -> TableSets:
    """With the cells that are unknown or `lacking` drawn. A set without a class gets the one that explains it best."""
    sets = lacking.taken_from(sets) if lacking else sets
    unlabelled = np.flatnonzero(~sets.own.is_known[:, 0])
    if model.schema.classes and len(unlabelled):
        own = Records(sets.own.values.copy(), sets.own.is_known.copy(), sets.own.sizes)
        own.values[unlabelled, 0] = class_log_likelihoods(model, sets.take(unlabelled)).argmax(1)
        own.is_known[:, 0] = True
        sets = TableSets(sets.rows, own)
    return filling.drawn(model, sets, 0, with_gaps=True)


def measure(
    model: TableModel, spacing: SpacingScale, given: TableSets, lacking: Lacking | None = None
) -> AnomalyStatistics:
    """The `lacking` columns count in the `log_prob` alone."""
    whole = with_drawn_cells(model, given, lacking)
    shown = lacking.taken_from(given) if lacking else given
    parts, places = [], []
    for sets, _, rows in batches(model.row_model, whole.rows):
        own = Rows(whole.own.values[sets], whole.own.is_known[sets], np.arange(len(sets), dtype=np.int32))
        parts.append(measure_known(model, spacing, *tf.nest.map_structure(tf.constant, (rows, own))))
        places.append(sets)
    found = AnomalyStatistics.joined(parts, np.concatenate(places))
    found.sets.own[:, 1][~shown.own.is_known[:, :-1]] = np.nan
    is_known = shown.rows.is_known | [spacing.hides_dates and moves_on(column) for column in model.schema.columns]
    return found.changed(log_prob=log_likelihood(model, given), is_known=is_known)


def measure_known(model: TableModel, spacing: SpacingScale, rows: Rows, own: Rows) -> AnomalyStatistics:
    """Of one batch in which every cell is known, without its `log_prob`. It also runs in a graph."""
    values, own_values = rows.values, own.values
    spaced = spacing.measure(_measured(model.schema, rows, spacing.hides_dates), Segments(rows.owner))
    if spacing.hides_dates:
        rows = without_dates(model.schema.columns, rows)
        own = without_dates(model.schema.set_columns, own)
    sets, condition, width = Segments(rows.owner), model.conditions(own, False), len(model.schema.columns)

    def surprises_of(rows: Rows, is_seen: tf.Tensor) -> tf.Tensor:
        return -floats(model.row_model.passes.log_prob(rows, condition, is_seen, False, 0))

    first = surprises_of(rows, rows.owner >= 0)
    again = tf.where(sets.each(sets.max(is_aside := wild_rows(sets, tf.reduce_sum(first, 1), width)) > 0))

    def without_wild_rows() -> tf.Tensor:
        return tf.tensor_scatter_nd_update(
            first, again, surprises_of(rows.at(again[:, 0]), ~tf.gather(is_aside, again[:, 0]))
        )

    surprises = tf.reduce_sum(cells := tf.cond(tf.size(again) > 0, without_wild_rows, lambda: first), 1)
    usual = rows._replace(is_known=rows.is_known & usual_rows(sets, surprises, is_aside)[:, None])
    own_cells, own_surprise = own.values[:, :0], tf.fill(tf.shape(own.owner), NAN)
    if model.schema.set_columns:
        own_cells = -floats(model.own_model.passes.log_prob(own, model.summaries(rows), own.owner >= 0, False, 0))[
            :, :-1
        ]
        own_surprise = tf.reduce_sum(own_cells, 1)
    more = tf.stack([own_surprise, tf.reduce_max(tf.abs(model.shifts(usual)), 1)], 1)
    statistics = tf.concat([statistics_of(sets, surprises, model.embed(usual, own), width, spaced), more], 1)
    found = AnomalyStatistics.of(sets, values, surprises, is_aside, statistics)
    found = found.changed(cells=cells, own=tf.stack([own_values[:, :-1], own_cells], 1))
    return found.changed(label=tf.cast(own.values[:, 0], tf.int32)) if model.schema.features else found


def spacing_of(schema: Schema, rows: Records) -> SpacingScale:
    measured = _measured(schema, rows, hides_dates=True).numpy()
    if not measured.size:
        return SpacingScale([], [], 0, hides_dates=True)
    spacing = SpacingScale.of(np.split(measured, rows.starts[1:]), Framing(None, None))
    return dataclasses.replace(spacing, hides_dates=True)


def _measured(schema: Schema, rows: Any, hides_dates: bool) -> tf.Tensor:
    """The numbers that had no gaps in the fit. A later gap, or a far code, stands at its set's mean."""
    chosen = [not (each.is_listed or each.has_gaps or (hides_dates and moves_on(each))) for each in schema.columns]
    sets = Segments(rows.owner)
    values = tf.gather(without_codes(schema.columns, rows.values), np.flatnonzero(chosen), axis=1)
    is_gap = tf.math.is_nan(values)
    return tf.where(is_gap, sets.each(sets.sum(known_or(values)) / tf.maximum(sets.sum(~is_gap), 1)), values)
