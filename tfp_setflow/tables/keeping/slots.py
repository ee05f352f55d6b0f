"""Lays out all values that the rules of one row read. Each has a *slot*, and tensors here are [slots, rows].

A table has two models, one of its rows and one of its sets' own columns. The first slots are one model's columns. The
*outer* ones follow, which tell of the other model's: a row is told its set's own columns, and those are told three
values of each column of the rows. Last come the bounds that a row has from the rest of its set.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.schema import DAY_SECONDS, Column
from tfp_setflow.columns.segments import INF, NAN, AnyRows, to_float64
from tfp_setflow.tables.keeping.rulebook import Rulebook

UNKNOWN = INF  # among outer values, where NaN is a gap
_LEAST_STEP = 1e-9


class Role(enum.Enum):
    VALUE = enum.auto()  # For the own columns, that in the set's fullest row.
    LEAST = enum.auto()  # in the set
    GREATEST = enum.auto()
    FLOOR = enum.auto()  # that the set's other rows leave
    CEILING = enum.auto()
    TO_COME = enum.auto()  # how many rows of the set follow


_OF_ROWS = (Role.VALUE, Role.LEAST, Role.GREATEST)


class Told(NamedTuple):
    """What is known beside some cells."""

    values: tf.Tensor  # float64 [slots, rows], with NaN in gaps
    is_known: tf.Tensor
    ranks: tf.Tensor | None  # [slots]. If there are any, a cell is told just the slots of a lower rank than its own.
    fixed: tf.Tensor  # [courses, rows]: what the rest of a row's set fixes
    taken: list[tf.Tensor]  # [rows, categories] for each unique column of categories: those that other rows have

    def of(self, sources: np.ndarray, targets: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The values [..., rows] of some slots, and whether the `targets` are told them. The two broadcast."""
        is_told = tf.gather(self.is_known, sources)
        if self.ranks is not None:
            is_told &= (tf.gather(self.ranks, sources) < tf.gather(self.ranks, targets))[..., None]
        return tf.gather(self.values, sources), is_told


class Slots:
    """Of the model of some `columns`, where the table's other model has the `outer` ones.

    If `is_own`, the columns are a set's own, and `size` is the index of that which holds the set's size.
    """

    def __init__(self, rulebook: Rulebook, columns: Sequence[Column], outer: Sequence[Column], size: int | None):
        self.rulebook = rulebook
        self.columns = tuple(columns)
        self.size = size
        self.is_own = size is not None
        self.described = list(self.columns)  # the column of each slot
        self._indices = {(column.name, Role.VALUE): at for at, column in enumerate(columns) if at != size}
        for role in _OF_ROWS if self.is_own else (Role.VALUE,):
            for column in outer:
                self.add(column, role)
        self.outer_count = len(self.described) - len(columns)

    def add(self, column: Column, role: Role) -> int:
        self._indices[column.name, role] = len(self.described)
        self.described.append(column)
        return len(self.described) - 1

    def index(self, name: str, role: Role = Role.VALUE) -> int:
        """A column that has just one value has that in every role."""
        name = self.rulebook.spelled(name)
        return self._indices.get((name, role), self._indices[name, Role.VALUE])

    def is_column(self, slot: int) -> bool:
        """Whether it is one of the model's own, and not something that the model is told."""
        return slot < len(self.columns)

    def is_outer(self, slot: int) -> bool:
        return 0 <= slot - len(self.columns) < self.outer_count

    def finest_step(self, slot: int) -> float:
        """The least by which two of a column's values differ, as they are written."""
        column = self.described[slot]
        if column.kind == "number":
            return max(self.rulebook.precision(column.name).last_digit, _LEAST_STEP)
        return DAY_SECONDS if column.kind == "date" and column.is_daily else 1

    def without_codes(self, values: tf.Tensor) -> tf.Tensor:
        """Of the first slots. To a rule, a code such as -999 is a gap."""
        codes = [column.codes for column in self.described[: values.shape[0]]]
        if not any(codes):
            return values
        table = padded(codes, NAN)[:, None]
        return tf.where(tf.reduce_any(values[..., None] == table, -1), NAN, values)


def told_of_own_columns(own: AnyRows) -> tf.Tensor:
    """[sets, outer slots] of the model of the rows. The set's size is no slot."""
    return tf.where(own.is_known, to_float64(own.values), UNKNOWN)[:, :-1]


def told_of_rows(rows: AnyRows, codes: Sequence[Sequence[float]]) -> tf.Tensor:
    """[sets, outer slots] of the model of the own columns. `codes` are those of each column of the rows."""
    values = to_float64(rows.values)
    has_value = rows.is_known & ~tf.math.is_nan(values) & ~tf.reduce_any(values[..., None] == padded(codes, NAN), -1)
    count = tf.size(rows.owner, tf.int64)
    fullness = tf.reduce_sum(tf.cast(has_value, tf.int64), 1)
    fullest = tf.math.segment_max(fullness * count + tf.range(count), rows.owner) % count
    least = tf.math.segment_min(tf.where(has_value, values, INF), rows.owner)
    greatest = tf.math.segment_max(tf.where(has_value, values, -INF), rows.owner)
    has_any = least <= greatest
    of_fullest = tf.gather(tf.where(rows.is_known, values, UNKNOWN), fullest)
    return tf.concat([of_fullest, tf.where(has_any, least, UNKNOWN), tf.where(has_any, greatest, UNKNOWN)], 1)


def padded(lists: Sequence[Sequence[float]], filler: float, dtype: type = float) -> np.ndarray:
    """One row for each list, and at least one column."""
    table: np.ndarray = np.full((len(lists), max([1, *map(len, lists)])), filler, dtype)
    for row, entries in zip(table, lists, strict=True):
        row[: len(entries)] = entries
    return table
