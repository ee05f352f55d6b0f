"""Takes each set's position, and perhaps its size, out of it before a model sees it."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Frame(NamedTuple):
    """What is subtracted from each of one set's columns, and what it is then divided by."""

    center: np.ndarray
    scale: np.ndarray

    def inward(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.center) / self.scale

    def outward(self, rows: np.ndarray) -> np.ndarray:
        return self.center + self.scale * rows


@dataclasses.dataclass(frozen=True)
class Framing:
    """With "center" a set's positions have mean 0. With "scale" their mean squared distance from there is 1, too."""

    how: str | None = None
    position_columns: tuple[int, ...] | None = None  # none: all

    def moves(self, size: int) -> np.ndarray:
        """Whether each of `size` columns is changed."""
        return np.isin(range(size), self.position_columns or range(size)) & bool(self.how)

    def of(self, rows: np.ndarray) -> Frame:
        moves = self.moves(rows.shape[1])
        center, is_scaled = rows.mean(0) * moves, self.how == "scale" and np.ptp(rows[:, moves], axis=0).any()
        radius = np.sqrt(np.square(rows - center)[:, moves].sum(1).mean()) if is_scaled else 1.0
        return Frame(center, np.where(moves, radius, 1.0))

    def apply(self, sets: tf.RaggedTensor) -> tf.RaggedTensor:
        """`of(rows).inward(rows)` for every set, also in a graph."""
        if self.how is None:
            return sets
        owners, moves = sets.value_rowids(), self.moves(sets.shape[-1])
        rows = tf.where(moves, sets.values - tf.gather(tf.math.segment_mean(sets.values, owners), owners), 0)
        if self.how == "scale":
            is_point = tf.reduce_all(tf.math.segment_max(rows, owners) == tf.math.segment_min(rows, owners), -1)
            radius = tf.sqrt(tf.math.segment_mean(tf.reduce_sum(tf.square(rows), -1), owners))
            rows /= tf.gather(tf.where(is_point, tf.ones_like(radius), radius), owners)[:, None]
        return sets.with_values(tf.where(moves, rows, sets.values))
