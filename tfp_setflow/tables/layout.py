"""How a `RowModel` lays out a table's columns in its tensors.

A cell has a *level*: its category, or else a mark for an ordinary number, an atom or a gap (see `columns.scales`).
The model sorts the columns by their numbers of levels, and those with about as many form a *group* that shares one
padded tensor. Its graphs therefore do not grow with the number of columns.

A *span* is a slice of the sorted columns, whose ends may be tensors. None stands for all columns.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import Cells, Scales, count_levels
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Rows

NO_ORDER_COLUMN = -1


class Condition(NamedTuple):
    """What one of a table's two models is told of the other's cells. Each has an entry for each set."""

    features: tf.Tensor  # float32, which the network reads
    outer: tf.Tensor  # float64, which the rules read: see `keeping.slots`

    @classmethod
    def without_rules(cls, features: tf.Tensor | np.ndarray) -> "Condition":
        return cls(tf.cast(features, tf.float32), tf.cast(features[:, :0], tf.float64))

    def at(self, sets: np.ndarray) -> "Condition":
        return Condition(tf.gather(self.features, sets), tf.gather(self.outer, sets))


class ColumnLayout:
    """Converts between the table's order of the columns and the sorted one.

    `order` has the table's columns in the order in which a model takes them, if that is not the table's.
    """

    def __init__(self, columns: Sequence[Column], order: Sequence[int] | None = None) -> None:
        self.count = len(columns)
        level_counts = [count_levels(column) for column in columns]
        self.table_indices = np.argsort(level_counts, kind="stable").astype(np.int32)  # of each sorted column
        self.sorted_indices = np.argsort(self.table_indices).astype(np.int32)  # of each of the table's columns
        ranks = np.arange(self.count) if order is None else np.argsort(order)
        self.ranks = ranks[self.table_indices].astype(np.int32)  # of each sorted column, in that order
        self.scales = Scales([columns[index] for index in self.table_indices])
        self.level_counts = self.scales.levels[:, 0]
        self.groups = LevelGroups(self.level_counts.tolist())

    def to_sorted(self, cells: tf.Tensor) -> tf.Tensor:
        """Sorts the columns of [rows, columns]."""
        return tf.gather(cells, self.table_indices, axis=1)

    def to_table(self, cells: tf.Tensor) -> tf.Tensor:
        """The reverse of `to_sorted`."""
        return tf.gather(cells, self.sorted_indices, axis=1)

    def with_sorted_columns(self, rows: Rows) -> Rows:
        return Rows(self.to_sorted(rows.values), self.to_sorted(rows.is_known), rows.owner)

    def cells(self, rows: Rows) -> Cells:
        """The levels and scaled values [columns, rows] of rows whose columns are sorted."""
        return self.scales.cells(tf.transpose(rows.values), tf.transpose(rows.is_known))


class LevelGroups:
    """Splits tensors whose first axis is the sorted columns into a list with one tensor for each group."""

    def __init__(self, level_counts: Sequence[int]) -> None:
        groups = [list(group) for _, group in itertools.groupby(level_counts, _power_of_eight)]
        self.column_counts = [len(group) for group in groups]
        self.level_counts = [max(group) for group in groups]
        self._starts = (np.cumsum(self.column_counts) - self.column_counts).tolist()

    def one_hot(self, level: tf.Tensor) -> list[tf.Tensor]:
        """[columns, rows, levels] for each group, from the levels [columns, rows] of all columns."""
        return list(map(tf.one_hot, tf.split(level, self.column_counts), self.level_counts))

    def split(self, tensor: tf.Tensor, span: slice | None) -> list[tf.Tensor]:
        """Splits a tensor that has just the columns of the span."""
        if span is None:
            return tf.split(tensor, self.column_counts)
        return tf.split(tensor, [part.stop - part.start for part in self._parts(span)])

    def split_levels(self, table: tf.Tensor, span: slice | None) -> list[tf.Tensor]:
        """The span's [columns, 1, levels] for each group, from a table [all columns, most levels]."""
        shapes = zip(self._starts, self.column_counts, self.level_counts, strict=True)
        groups = [table[start : start + columns, None, :levels] for start, columns, levels in shapes]
        return self.within(groups, span)

    def within(self, groups: Sequence[tf.Tensor], span: slice | None) -> list[tf.Tensor]:
        """Keeps the span's columns of each group. Most groups may be left empty."""
        if span is None:
            return list(groups)
        return [group[part] for group, part in zip(groups, self._parts(span), strict=True)]

    def _parts(self, span: slice) -> list[slice]:
        return [
            slice(tf.clip_by_value(span.start - start, 0, columns), tf.clip_by_value(span.stop - start, 0, columns))
            for start, columns in zip(self._starts, self.column_counts, strict=True)
        ]


def in_span(tensor: tf.Tensor | np.ndarray, span: slice | None) -> tf.Tensor:
    """The span's part of a tensor whose first axis is the sorted columns."""
    return tensor if span is None else tf.convert_to_tensor(tensor)[span]


def _power_of_eight(level_count: int) -> float:
    return np.ceil(np.log2(level_count) / 3)
