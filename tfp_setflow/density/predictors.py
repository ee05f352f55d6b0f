"""What a set's class or number is predicted from: its rows, and in a table its other own columns too."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.scales import Scales
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import NAN, AnyRows, Rows, to_float64
from tfp_setflow.columns.spelling import folded
from tfp_setflow.models.folds import DensityRecord


class TableRows(NamedTuple):
    """`TableSets` in a graph."""

    rows: Rows
    own: Rows


def rows_of(sets: Records | TableSets) -> Records:
    return sets.rows if isinstance(sets, TableSets) else sets


def predictors(
    schema: Schema, record: DensityRecord, sets: AnyRows | TableSets | TableRows
) -> tuple[AnyRows, tf.Tensor | None]:
    """The rows, and features [sets, count] of the own columns but the label and the target, if there are any.

    A feature is NaN where its column is not known.
    """
    if not isinstance(sets, TableSets | TableRows):
        return sets, None
    target = folded(record.parameters.get("set_target") or "")
    columns = {
        at: column
        for at, column in enumerate(schema.own_columns, len(schema.features))
        if folded(column.name) != target
    }
    if not columns:
        return sets.rows, None
    scales = Scales(list(columns.values()))
    values = tf.gather(sets.own.values, list(columns), axis=1)
    is_known = tf.gather(sets.own.is_known, list(columns), axis=1)
    features = to_float64(scales.summary(scales.cells(tf.transpose(values), tf.transpose(is_known))))
    return sets.rows, tf.where(tf.gather(is_known, scales.summarized_columns, axis=1), features, NAN)


def fitted_predictors(
    schema: Schema, record: DensityRecord, sets: Records | TableSets, chosen: np.ndarray
) -> tuple[Records, np.ndarray | None]:
    """Of the `chosen` sets. A feature in which fewer than three differ from the rest would show those, and is NaN."""
    sets = sets.take(chosen)
    _, own = predictors(schema, record, sets)
    if own is None:
        return rows_of(sets), None
    is_shared = np.count_nonzero(own.numpy() != np.median(own, 0), axis=0) >= LEAST_OWNERS
    return rows_of(sets), np.where(is_shared, own, np.nan)
