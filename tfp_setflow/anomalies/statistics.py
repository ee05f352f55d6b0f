"""The ways in which a set can be odd, each as one number that grows with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.spacing import repetition
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.segments import NAN, Segments, as_arrays, floats

# The reason that each of a set's statistics gives. Where several are clear, the first explains the later ones.
REASONS = (
    "too regular",
    "odd group",
    "odd group",
    "odd rows",
    "odd rows",
    "odd group",
    "odd group",
    "odd rows",
    "odd group",
)
USUAL_ROW, OWN = 2, 5  # the places of the surprise at a set's median row, and at its own columns
_MOST_SET_ASIDE, _ASIDE_NATS = 0.1, 8.0


class SetStatistics(NamedTuple):
    size: Any
    statistics: Any  # crowding, embedding's length, usual and oddest row's surprise, isolation; NaN if unknown
    # A table's sets have two more: the surprise of their own columns, and their largest shift in one column.
    # A surface has two after those: its oddest region, and how lopsided it is.
    repetition: Any  # in deviations already, at any size
    log_prob: Any
    label: Any
    own: Any  # [sets, 2, own columns]: their values, and the surprise at each


class RowStatistics(NamedTuple):
    surprise: Any  # -log p(row | the rest of its set)
    score: Any  # what rows' p-values rank
    values: Any  # [rows, columns], without columns for a surface. Those that were not known have been drawn.
    is_known: Any
    is_usual: Any
    cells: Any  # the surprise at each cell of a table; otherwise without columns


class AnomalyStatistics(NamedTuple):
    """Of many sets, as tensors or as arrays."""

    sets: SetStatistics
    rows: RowStatistics

    @classmethod
    def of(cls, sets: Segments, values: Any, surprises: Any, is_aside: Any, statistics: Any) -> "AnomalyStatistics":
        """Without a label, own columns or the surprise at single cells."""
        zeros, is_usual = tf.zeros_like(sets.sizes, tf.float64), usual_rows(sets, surprises, is_aside)
        own = tf.zeros([tf.size(zeros), 2, 0], tf.float64)
        of_sets = SetStatistics(sets.sizes, statistics, repetition(values, sets), zeros, tf.zeros_like(sets.sizes), own)
        return cls(
            of_sets, RowStatistics(surprises, surprises, values, tf.ones_like(values, tf.bool), is_usual, values[:, :0])
        )

    @classmethod
    def joined(cls, parts: Sequence["AnomalyStatistics"], places: Any = None) -> "AnomalyStatistics":
        """As arrays. `places` has the place that each of their sets is to take."""
        whole = tf.nest.map_structure(lambda *each: np.concatenate(each), *map(as_arrays, parts))
        if places is None:
            return whole
        rows = whole.records.rows_of(order := np.argsort(places))
        return cls(
            SetStatistics(*(each[order] for each in whole.sets)), RowStatistics(*(each[rows] for each in whole.rows))
        )

    def changed(self, **fields: Any) -> "AnomalyStatistics":
        of_sets = {name: fields.pop(name) for name in SetStatistics._fields if name in fields}
        return AnomalyStatistics(self.sets._replace(**of_sets), self.rows._replace(**fields))

    @property
    def records(self) -> Records:
        return Records(self.rows.values, self.rows.is_known, self.sets.size)

    @property
    def cell_surprises(self) -> Any:
        return self.rows.cells if self.rows.cells.shape[1] else None


def usual_rows(sets: Segments, surprises: Any, is_aside: Any) -> tf.Tensor:
    """All but the wild ones and the single oddest, since one odd row is not to make an odd group."""
    is_worst = surprises == sets.each(sets.max(surprises))
    return (~is_worst | sets.each((sets.sum(is_worst) > 1) | (sets.sizes <= 4))) & ~is_aside


def wild_rows(sets: Segments, surprises: Any, width: int) -> tf.Tensor:
    """Such a row would drag the posterior, and make the rest look odd too. So it is scored from outside the set."""
    rank = tf.math.invert_permutation(sets.order(-surprises)) - sets.each(sets.starts)
    most = tf.where(sets.sizes > 2, tf.math.ceil(_MOST_SET_ASIDE * floats(sets.sizes)), 0)
    return (floats(rank) < sets.each(most)) & (surprises > sets.each(sets.median(surprises)) + _ASIDE_NATS + width)


def statistics_of(sets: Segments, surprises: Any, embedding: Any, width: int, spaced: tf.Tensor) -> tf.Tensor:
    usual, size = sets.median(surprises), floats(sets.sizes)
    # For normal rows, the first root is the oddest one's distance from the centre, and the second what to expect.
    oddest = tf.sqrt(2 * (sets.max(surprises) - usual) + width) - tf.sqrt(2 * tf.math.log(size) + width)
    return tf.stack([spaced[:, 0], tf.norm(embedding, axis=1), usual, tf.where(size > 1, oddest, NAN), spaced[:, 1]], 1)
