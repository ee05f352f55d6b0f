"""What a model measures of some sets and their rows, before any comparison with ordinary sets.

A row's surprise is minus its log-density, given the rest of its set. A statistic is one number for each set, which
grows with some way of being odd. `sets/anomalies.py` and `tables/anomalies.py` measure them for their models.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.spacing import repetition
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.segments import NAN, Segments, as_arrays, to_float64

Array: TypeAlias = tf.Tensor | np.ndarray  # a tensor in a served graph, and an array in Python

CROWDING = "crowding"  # see `spacing`
ISOLATION = "isolation"  # likewise; not of tables
EMBEDDING = "embedding"  # the length of the set's embedding
MEDIAN_ROW = "median row"  # the surprise at it
ODDEST_ROW = "oddest row"  # how far its surprise lies above the median
OWN_COLUMNS = "own columns"  # the surprise at those of a table's set, given its rows
ODDEST_REGION = "oddest region"  # of a surface
LOPSIDEDNESS = "lopsidedness"  # of a surface: how much of it lacks a mirror image

_MOST_WILD_SHARE = 0.1  # of a set's rows
_WILD_NATS = 8.0  # above the median row, besides one for each column


class SetStatistics(NamedTuple):
    size: Array
    statistics: dict[str, Array]  # by the names above; NaN where a set cannot show one
    repetition: Array  # in deviations already, at any size
    log_prob: Array
    label: Array
    own: Array  # [sets, 2, own columns]: their values, and the surprise at each


class RowStatistics(NamedTuple):
    surprise: Array
    score: Array  # what the rows' p-values rank. It is the surprise, except on surfaces.
    values: Array  # [rows, columns], without columns for a surface. Those that were not known have been drawn.
    is_known: Array
    is_wild: Array
    cells: Array  # the surprise at each cell of a table; otherwise without columns


class AnomalyStatistics(NamedTuple):
    sets: SetStatistics
    rows: RowStatistics

    @classmethod
    def of(
        cls, sets: Segments, values: Array, surprises: Array, is_wild: Array, statistics: dict[str, Array]
    ) -> "AnomalyStatistics":
        """Without a `log_prob`, a label, own columns or the surprise at single cells, which `changed` can add."""
        of_sets = SetStatistics(
            size=sets.sizes,
            statistics=statistics,
            repetition=repetition(values, sets),
            log_prob=tf.zeros_like(sets.sizes, tf.float64),
            label=tf.zeros_like(sets.sizes),
            own=tf.zeros([tf.size(sets.sizes), 2, 0], tf.float64),
        )
        is_known = tf.ones_like(values, tf.bool)
        return cls(of_sets, RowStatistics(surprises, surprises, values, is_known, is_wild, cells=values[:, :0]))

    @classmethod
    def joined(cls, parts: Sequence["AnomalyStatistics"], positions: np.ndarray | None = None) -> "AnomalyStatistics":
        """As arrays. `positions` says where each of their sets is to stand."""
        whole = tf.nest.map_structure(lambda *each: np.concatenate(each), *map(as_arrays, parts))
        return whole if positions is None else whole.take(np.argsort(positions))

    def take(self, sets: np.ndarray) -> "AnomalyStatistics":
        rows = self.records.rows_of(sets)
        return AnomalyStatistics(
            tf.nest.map_structure(lambda each: each[sets], self.sets),
            tf.nest.map_structure(lambda each: each[rows], self.rows),
        )

    def changed(self, **fields: Array) -> "AnomalyStatistics":
        """With other values in some fields of the sets or of the rows."""
        of_sets: dict[str, Any] = {name: fields.pop(name) for name in SetStatistics._fields if name in fields}
        return AnomalyStatistics(self.sets._replace(**of_sets), self.rows._replace(**fields))

    @property
    def records(self) -> Records:
        return Records(self.rows.values, self.rows.is_known, self.sets.size)

    @property
    def cell_surprises(self) -> Array | None:
        return self.rows.cells if self.rows.cells.shape[1] else None


def wild_rows(sets: Segments, surprises: Array, width: int) -> tf.Tensor:
    """The few rows that are far more surprising than the rest of their set.

    Such a row would make the others look odd too. So the model scores a set again without seeing its wild rows, and
    they are left out of its profile.
    """
    rank = tf.math.invert_permutation(sets.order(-surprises)) - sets.each(sets.starts)
    most = tf.where(sets.sizes > 2, tf.math.ceil(_MOST_WILD_SHARE * to_float64(sets.sizes)), 0)
    is_far = surprises > sets.each(sets.median(surprises)) + _WILD_NATS + width
    return (to_float64(rank) < sets.each(most)) & is_far


def common_statistics(
    sets: Segments, surprises: Array, embedding: Array, width: int, spacing: Array
) -> dict[str, Array]:
    """Those that every model has. `spacing` is what `SpacingScale.measure` gives."""
    median = sets.median(surprises)
    size = to_float64(sets.sizes)
    # For normal rows, these are the oddest one's distance from the centre, and what to expect of it.
    distance = tf.sqrt(2 * (sets.max(surprises) - median) + width)
    expected = tf.sqrt(2 * tf.math.log(size) + width)
    return {
        CROWDING: spacing[:, 0],
        EMBEDDING: tf.norm(embedding, axis=1),
        MEDIAN_ROW: median,
        ODDEST_ROW: tf.where(size > 1, distance - expected, NAN),
        ISOLATION: spacing[:, 1],
    }
