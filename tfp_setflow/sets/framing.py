"""Takes each set's position, and perhaps its size and its rotation, out of it before a model sees it."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.turns import on_points, turned
from tfp_setflow.sets.poses import standard_rotation


class Frame(NamedTuple):
    """What is subtracted from each of one set's columns, what it is then divided by, and the matrix that turns it."""

    center: np.ndarray
    scale: np.ndarray
    turn: np.ndarray | None = None

    def inward(self, rows: np.ndarray) -> np.ndarray:
        rows = (rows - self.center) / self.scale
        return rows if self.turn is None else rows @ self.turn

    def outward(self, rows: np.ndarray) -> np.ndarray:
        return self.center + self.scale * (rows if self.turn is None else rows @ self.turn.T)


@dataclasses.dataclass(frozen=True)
class Framing:
    """With "center" a set's positions have mean 0. With "scale" their mean squared distance from there is 1, too.

    With "pose" they are also turned to their standard pose. They are then the first three columns.
    """

    how: str | None = None
    position_columns: tuple[int, ...] | None = None  # none: all
    normals: int | None = None  # the first of three columns that turn with the position

    @property
    def scales(self) -> bool:
        return self.how in ("scale", "pose")

    def moves(self, size: int) -> np.ndarray:
        """Whether each of `size` columns is centred."""
        return np.isin(range(size), self.position_columns or range(size)) & bool(self.how)

    def of(self, rows: np.ndarray) -> Frame:
        moves = self.moves(rows.shape[1])
        center, is_scaled = rows.mean(0) * moves, self.scales and np.ptp(rows[:, moves], axis=0).any()
        radius = np.sqrt(np.square(rows - center)[:, moves].sum(1).mean()) if is_scaled else 1.0
        frame = Frame(center, np.where(moves, radius, 1.0))
        if self.how != "pose":
            return frame
        rotation = standard_rotation(frame.inward(rows)[:, :3]).numpy()
        return frame._replace(turn=on_points(rotation, rows.shape[1], self.normals))

    def apply(self, sets: tf.RaggedTensor) -> tf.RaggedTensor:
        """`of(rows).inward(rows)` for every set, also in a graph."""
        if self.how is None:
            return sets
        owners, (rows, scales) = sets.value_rowids(), self.centered(sets)
        rows /= tf.gather(scales, owners)
        if self.how == "pose":
            ends = tf.stack([sets.row_starts(), sets.row_limits()], -1)
            rotate = tf.autograph.experimental.do_not_convert(lambda own: standard_rotation(rows[own[0] : own[1], :3]))
            rotations = tf.map_fn(rotate, ends, fn_output_signature=tf.TensorSpec([3, 3], tf.float64))
            rows = turned(rows, tf.gather(rotations, owners), self.normals)
        return sets.with_values(rows)

    def centered(self, sets: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rows less their frames' centres, and each frame's scale [sets, D]."""
        owners, moves = sets.value_rowids(), self.moves(sets.shape[-1])
        centers = tf.math.segment_mean(sets.values, owners)
        rows, scales = tf.where(moves, sets.values - tf.gather(centers, owners), 0), tf.ones_like(centers)
        if self.scales:
            is_point = tf.reduce_all(tf.math.segment_max(rows, owners) == tf.math.segment_min(rows, owners), -1)
            radius = tf.sqrt(tf.math.segment_mean(tf.reduce_sum(tf.square(rows), -1), owners))
            scales = tf.where(~is_point[:, None] & moves, radius[:, None], scales)
        return tf.where(moves, rows, sets.values), scales
