"""What lookups allow: a key fixes other cells or their gaps, and those cells rule keys out."""

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import INF, NAN
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.tables.keeping.allowed import Windows
from tfp_setflow.tables.keeping.slots import Role, Slots, Told

_SLACK = 1e-9  # of a key, within which a value is taken for it


class Key:
    """One column that fixes others. A key that the rulebook does not store fixes nothing.

    Attributes:
        slot: That of the column.
        values: Its stored keys, in rising order.
    """

    def __init__(self, slots: Slots, lookups: list[Lookup]) -> None:
        rulebook = slots.rulebook
        # Of a set's rows, any that has a value tells the own columns all that there is to tell.
        self.slot = slots.index(lookups[0].key, Role.LEAST)
        self.values, _ = rulebook.table_of(lookups[0])
        self._fixed = np.array([slots.index(lookup.fixed, Role.LEAST) for lookup in lookups], np.int32)
        self._is_of_gaps = np.array([lookup.is_of_gaps for lookup in lookups])
        self._is_of_column = np.array(list(map(slots.is_column, self._fixed)))
        self._entries = np.array([rulebook.table_of(lookup)[1] for lookup in lookups])  # [lookups, keys]

    @classmethod
    def all_of(cls, slots: Slots) -> list["Key"]:
        by_key: dict[int, list[Lookup]] = {}
        for lookup in slots.rulebook.of_kind(Lookup):
            if any(slots.is_column(slots.index(name)) for name in lookup.names):
                by_key.setdefault(slots.index(lookup.key), []).append(lookup)
        return [cls(slots, lookups) for lookups in by_key.values()]

    def windows(self, told: Told, of_gaps: bool) -> list[Windows]:
        """What the key fixes: the values of some columns, or else a 1 for a gap and a 0 for none."""
        chosen = self._is_of_column & (self._is_of_gaps == of_gaps)
        if not chosen.any():
            return []
        targets = self._fixed[chosen]
        keys, is_told = told.of(np.array([self.slot]), targets)
        index, is_stored = self._look_up(keys[0])
        entries = tf.where(is_told & is_stored, tf.gather(self._entries[chosen], index, axis=1), NAN)
        return [Windows(targets, entries, entries, entries)]

    def agrees(self, told: Told) -> tf.Tensor:
        """[rows, keys]: whether each stored key fits those cells of a row that it is told."""
        values, is_told = told.of(self._fixed, np.array([self.slot]))
        values = tf.where(self._is_of_gaps[:, None], tf.cast(tf.math.is_nan(values), tf.float64), values)
        values = tf.where(is_told, values, NAN)
        agrees = tf.ones([tf.shape(values)[1], len(self.values)], tf.bool)
        for of_rows, entries in zip(tf.unstack(values, len(self._fixed)), self._entries, strict=True):
            # A graph turns `not a > b` into `a <= b`, which differs for NaN.
            distances = tf.abs(of_rows[:, None] - entries)
            agrees &= tf.math.is_nan(distances) | (distances <= _SLACK * np.abs(entries))
        return agrees

    def categories(self, told: Told, count: int) -> tf.Tensor:
        """[rows, count]: which categories are allowed, if the keys are such."""
        places = np.full(count, len(self.values))
        places[self.values.astype(int)] = np.arange(len(self.values))
        return tf.gather(tf.pad(self.agrees(told), [[0, 0], [0, 1]], constant_values=True), places, axis=1)

    def nearest(self, values: tf.Tensor, is_fitting: tf.Tensor, only_stored: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Moves numbers [rows] that are ruled out to the nearest stored key that `is_fitting` [rows, keys].

        It also says which rows have no such key. With `only_stored`, every number but those keys is ruled out.
        """
        index, is_stored = self._look_up(values)
        is_ruled_out = tf.where(is_stored, ~tf.gather(is_fitting, index, batch_dims=1), only_stored)
        is_ruled_out &= ~tf.math.is_nan(values)
        distances = tf.where(is_fitting, tf.abs(values[:, None] - self.values), INF)
        has_key = tf.reduce_any(is_fitting, 1)
        moved = tf.where(is_ruled_out & has_key, tf.gather(self.values, tf.argmin(distances, 1)), values)
        return moved, is_ruled_out & is_stored & ~has_key

    def _look_up(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        slack = _SLACK * np.min(np.diff(self.values), initial=1)
        index = tf.minimum(tf.searchsorted(self.values, keys - slack), len(self.values) - 1)
        return index, tf.abs(tf.gather(self.values, index) - keys) <= slack
