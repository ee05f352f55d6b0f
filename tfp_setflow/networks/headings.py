"""Learns which ways the shapes of a collection face, and tells the heading of a new one.

A heading is one of the 24 turns of a cube. A shape's profile is the square root of the share of its points in each
cell of a coarse grid, so a turn only permutes it. The likeness of two profiles is their dot product. The template is
the mean profile of the training shapes once they all face one way.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.networks.turns import TURNS

_EDGES = np.array([-1.6, -0.9, -0.35, 0, 0.35, 0.9, 1.6])  # in standardised units
_SIDE = len(_EDGES) + 1
_CELLS = _SIDE**3
_LEAST_POINTS = 64  # Smaller sets show no heading.
_MOST_SETS = 2000  # that the template is made from
_LEAST_SHARE = 0.01  # A rarer heading is taken for a mistake.
_UNSEEN_SHARE = 1e-7
_STARTS = 8  # shapes that are each tried as the first template
_ROUNDS = 8  # of alignment, from each start
_EVIDENCE = 40.0  # nats for each unit of likeness, against the log of a heading's share
_FARTHEST = 6.0  # deviations: the outer ends of the outermost intervals


def _cells_after(matrices: np.ndarray) -> np.ndarray:
    """[matrices, cells]: the cell that each cell is taken to."""
    middle = (_SIDE - 1) / 2
    centers = np.indices([_SIDE] * 3).reshape(3, -1).T - middle
    moved = np.round(centers @ matrices + middle).astype(int)
    return moved @ np.array([_SIDE**2, _SIDE, 1])


def _profiles(points: tf.Tensor, owners: tf.Tensor, weights: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[count, cells], from each point's set among the `owners`, and its weight of 0 or 1."""
    is_above = points[..., :3, None] > tf.constant(_EDGES, points.dtype)
    bins = tf.reduce_sum(tf.cast(is_above, tf.int32), -1)
    cells = (bins[..., 0] * _SIDE + bins[..., 1]) * _SIDE + bins[..., 2]
    counts = tf.math.unsorted_segment_sum(weights, owners * _CELLS + cells, count * _CELLS)
    counts = tf.reshape(counts, [count, _CELLS])
    return tf.sqrt(counts / tf.maximum(tf.reduce_sum(counts, -1, keepdims=True), 1))


class _Alignment(NamedTuple):
    score: float
    template: np.ndarray  # [cells]
    headings: np.ndarray  # of each shape


def _align(profiles: np.ndarray, template: np.ndarray) -> _Alignment:
    """Turns each shape toward the template and takes their mean as the new one, again and again."""
    cells = _cells_after(TURNS)
    shares = np.full(len(TURNS), 1 / len(TURNS))
    for _ in range(_ROUNDS):
        with np.errstate(divide="ignore"):
            scores = _EVIDENCE * profiles @ template[cells].T + np.log(shares)
        headings = scores.argmax(1)
        shares = _without_rare(np.bincount(headings, minlength=len(TURNS)) / len(profiles))
        template = np.bincount(cells[headings].ravel(), profiles.ravel())
        template = template / np.linalg.norm(template)
    return _Alignment(scores.max(1).sum(), template, headings)


def _most_symmetric_turn(profiles: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Of the 24 ways to stand the aligned shapes, the one in which they are most nearly their own mirror images."""
    aligned = np.zeros_like(profiles)
    np.put_along_axis(aligned, _cells_after(TURNS)[headings], profiles, 1)
    mirrors = TURNS @ np.diag([-1, 1, 1]) @ TURNS.transpose(0, 2, 1)
    symmetry = [np.sum(aligned * aligned[:, mirrored]) for mirrored in _cells_after(mirrors)]
    return TURNS[np.argmax(symmetry)]


def _without_rare(shares: np.ndarray) -> np.ndarray:
    return np.where(shares >= min(_LEAST_SHARE, shares.max()), shares, 0)


def _at_most(count: int, rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(len(rows) / count)]


class Headings(Network):
    """`points @ TURNS[h]` faces the standard way, whose likeliest mirror plane is across the first axis.

    Each turn owns an interval of a standard normal number, as probable as that heading was in the training data.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self.templates = Parameter(np.zeros((_CELLS, len(TURNS))), dtype, trainable=False)
        self.shares = Parameter(np.zeros(len(TURNS)), dtype, trainable=False)
        self.intervals = Parameter(np.zeros((2, len(TURNS))), "float64", trainable=False)
        self._share_out(np.eye(len(TURNS))[0])

    def call(self, points: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """The likeliest of the headings that training saw, for each of [sets, n, D]."""
        count = tf.shape(mask)[0]
        shares = self.shares(points.dtype)
        profiles = _profiles(points, tf.range(count)[:, None], mask, count)
        likeness = tf.reduce_sum(profiles[..., None] * self.templates(points.dtype), 1)
        return tf.argmax(_EVIDENCE * likeness + tf.math.log(shares), -1, tf.int32)

    def of_number(self, numbers: tf.Tensor) -> tf.Tensor:
        """The heading in whose interval each number lies, or the nearest."""
        low, high = tf.unstack(self.intervals(numbers.dtype))
        return tf.argmin(tf.maximum(low - numbers[:, None], numbers[:, None] - high), -1, tf.int32)

    def adapt(self, points: np.ndarray, sizes: np.ndarray) -> None:
        """Finds the template and the share of each heading, from the points [count, D] of sets of these sizes."""
        if np.median(sizes) < _LEAST_POINTS:
            return
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        profiles = _profiles(tf.constant(points), owners, np.ones(len(points), np.float32), len(sizes)).numpy()
        profiles = _at_most(_MOST_SETS, profiles)

        starts = [profiles.mean(0), *_at_most(_STARTS, profiles)]
        best = max((_align(profiles, start) for start in starts), key=lambda alignment: alignment.score)
        stand = _most_symmetric_turn(profiles, best.headings)
        before_standing = np.einsum("hij,gij->hg", TURNS @ stand.T, TURNS).argmax(1)  # what each heading was
        shares = np.bincount(best.headings, minlength=len(TURNS))[before_standing] / len(profiles)
        self.templates.assign(best.template[_cells_after(TURNS)[before_standing]].T)
        self._share_out(_without_rare(shares))

    def _share_out(self, shares: np.ndarray) -> None:
        """The commonest headings get the middle, so that the unseen ones have room in the tails."""
        ranked = np.argsort(-shares, kind="stable")
        order = np.concatenate([ranked[1::2][::-1], ranked[::2]])
        ends = np.cumsum([0, *np.maximum(shares, _UNSEEN_SHARE)[order]])
        ends = np.clip(scipy.special.ndtri(ends / ends[-1]), -_FARTHEST, _FARTHEST)
        self.shares.assign(shares / shares.sum())
        intervals = np.stack([ends[:-1], ends[1:]])
        self.intervals.assign(intervals[:, np.argsort(order)])
