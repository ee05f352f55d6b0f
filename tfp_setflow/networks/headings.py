"""Learns which ways the shapes of a collection face, and tells the heading of a new one.

A shape is summed up by the share of its points in each cell of a coarse grid. A turn only permutes those cells.
"""

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.networks.turns import TURNS

_EDGES = np.array([-1.6, -0.9, -0.35, 0, 0.35, 0.9, 1.6])  # in standardised units
_SIDE = len(_EDGES) + 1
_LEAST_POINTS, _MOST_SETS = 64, 2000
_LEAST_SHARE, _UNSEEN_SHARE = 0.01, 1e-7
_STARTS, _ROUNDS = 8, 8
_EVIDENCE = 40.0  # nats for each unit of likeness, against the log of a heading's share
_FARTHEST = 6.0  # deviations: the outer ends of the outermost intervals


def _cells_after(matrices: np.ndarray) -> np.ndarray:
    """[matrices, cells]: the cell that each cell is taken to."""
    centers = np.indices([_SIDE] * 3).reshape(3, -1).T - (_SIDE - 1) / 2
    return np.round(centers @ matrices + (_SIDE - 1) / 2).astype(int) @ _SIDE ** np.arange(2, -1, -1)


def _root_shares(cells: tf.Tensor, owners: tf.Tensor, weights: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    counts = tf.math.unsorted_segment_sum(weights, owners * _SIDE**3 + cells, count * _SIDE**3)
    counts = tf.reshape(counts, [count, _SIDE**3])
    return tf.sqrt(counts / tf.maximum(tf.reduce_sum(counts, -1, keepdims=True), 1))


def _cells(points: tf.Tensor) -> tf.Tensor:
    places = tf.reduce_sum(tf.cast(points[..., :3, None] > tf.constant(_EDGES, points.dtype), tf.int32), -1)
    return (places[..., 0] * _SIDE + places[..., 1]) * _SIDE + places[..., 2]


class Headings(Network):
    """`points @ TURNS[h]` faces the standard way, whose likeliest mirror plane is across the first axis.

    Each turn owns an interval of a standard normal number, as probable as that heading was in the training data.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self.templates = Parameter(np.zeros((_SIDE**3, len(TURNS))), dtype, trainable=False)
        self.shares = Parameter(np.zeros(len(TURNS)), dtype, trainable=False)
        self.intervals = Parameter(np.zeros((2, len(TURNS))), "float64", trainable=False)
        self._share_out(np.eye(len(TURNS))[0])

    def call(self, points: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """The likeliest of the headings that training saw, for each of [sets, n, D]."""
        count, shares = tf.shape(mask)[0], self.shares(points.dtype)
        roots = _root_shares(_cells(points), tf.range(count)[:, None], mask, count)
        likeness = tf.reduce_sum(roots[..., None] * self.templates(points.dtype), 1)
        return tf.argmax(_EVIDENCE * likeness + tf.math.log(shares), -1, tf.int32)

    def of_number(self, numbers: tf.Tensor) -> tf.Tensor:
        low, high = tf.unstack(self.intervals(numbers.dtype))
        return tf.argmin(tf.maximum(low - numbers[:, None], numbers[:, None] - high), -1, tf.int32)

    def adapt(self, points: np.ndarray, sizes: np.ndarray) -> None:
        """Turns each shape toward the mean shape, and takes the mean again. Small sets show no heading."""
        if np.median(sizes) < _LEAST_POINTS:
            return
        owners, weights = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), np.ones(len(points), np.float32)
        roots = _root_shares(_cells(tf.constant(points)), owners, weights, len(sizes)).numpy()
        roots, cells = roots[:: -(-len(roots) // _MOST_SETS)], _cells_after(TURNS)

        def congeal(template: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            shares = np.full(len(TURNS), 1 / len(TURNS))
            for _ in range(_ROUNDS):
                with np.errstate(divide="ignore"):
                    scores = _EVIDENCE * roots @ template[cells].T + np.log(shares)
                shares = np.bincount(chosen := scores.argmax(1), minlength=len(TURNS)) / len(roots)
                shares *= shares >= min(_LEAST_SHARE, shares.max())
                template = np.bincount(cells[chosen].ravel(), roots.ravel())
                template = template / np.linalg.norm(template)
            return scores.max(1).sum(), template, chosen

        starts = [roots.mean(0), *roots[:: -(-len(roots) // _STARTS)]]
        _, template, chosen = max(map(congeal, starts), key=lambda found: found[0])
        # Of the 24 ways to stand the template, the one in which the shapes are most nearly their own mirror images.
        standing = np.zeros_like(roots)
        np.put_along_axis(standing, cells[chosen], roots, 1)
        flips = _cells_after(TURNS @ np.diag([-1, 1, 1]) @ TURNS.transpose(0, 2, 1))
        stand = TURNS[np.argmax([np.sum(standing * standing[:, flip]) for flip in flips])]
        before = np.einsum("hij,gij->hg", TURNS @ stand.T, TURNS).argmax(1)  # the heading that each was
        shares = np.bincount(chosen, minlength=len(TURNS))[before] / len(roots)
        self.templates.assign(template[cells[before]].T)
        self._share_out(shares * (shares >= min(_LEAST_SHARE, shares.max())))

    def _share_out(self, shares: np.ndarray) -> None:
        """The commonest headings get the middle, so that the unseen ones have room in the tails."""
        ranked = np.argsort(-shares, kind="stable")
        order = np.concatenate([ranked[1::2][::-1], ranked[::2]])
        ends = np.cumsum([0, *np.maximum(shares, _UNSEEN_SHARE)[order]])
        ends = np.clip(scipy.special.ndtri(ends / ends[-1]), -_FARTHEST, _FARTHEST)
        self.shares.assign(shares / shares.sum())
        self.intervals.assign(np.stack([ends[:-1], ends[1:]])[:, np.argsort(order)])
