"""How a set's rows are spaced. This uses no model, which could explain copies as a very narrow set."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import size_range
from tfp_setflow.columns.grids import grid_step
from tfp_setflow.columns.segments import INF, NAN, Segments, floats, interpolated, known_or, nearest_rows
from tfp_setflow.columns.shuffling import shuffled_sets
from tfp_setflow.sets.framing import Framing

_NEIGHBOR, _CLOSEST, _MOST_SPACED_ROWS = 3, 1e-3, 1024
_LEAST_DENSE_ROWS, _STRAYS, _BLOCK_PAIRS = 256, 3, 2**21
_LEAST_REPETITION = 3.0  # deviations


@dataclasses.dataclass(frozen=True)
class SpacingScale:
    """The units in which a reference measures the distances between rows."""

    steps: list[float]  # of each column's grid
    units: list[float]
    most_rows: int  # Crowding drifts with the size on a surface, so a larger set is measured on a subset.
    hides_dates: bool = False  # whether the reference was measured without a table's dates, here and by the model

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], framing: Framing) -> "SpacingScale":
        spreads = np.mean([framing.of(rows).inward(rows).std(0) for rows in sets], 0)
        steps = [grid_step(column) for column in np.concatenate(sets).T]
        _, greatest = size_range(np.array([len(rows) for rows in sets]))
        return cls(steps, np.where(spreads > 0, spreads, 1).tolist(), min(greatest, _MOST_SPACED_ROWS))

    def measure(self, values: Any, sets: Segments, scales: Any = None) -> tf.Tensor:
        """[sets, 2]: crowding and isolation.

        Crowding is minus Kozachenko and Leonenko's estimate of the entropy a column. Isolation is how much farther from
        any neighbour the loneliest rows are than most, which only a dense set shows.
        `scales` [sets, D] are what normalising has divided the `values` by.
        """
        if not self.units:
            return tf.fill([tf.size(sets.sizes), 2], NAN)
        jitter = floats(np.random.default_rng(0).uniform(-0.5, 0.5, (self.most_rows, len(self.units))) * self.steps)

        def of_alike(chosen: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            kept = tf.gather(own := tf.gather(values, rows), shuffled_sets(own)[:, : self.most_rows], batch_dims=1)
            kept += jitter[: tf.shape(kept)[1]] / (1 if scales is None else tf.gather(scales, chosen)[:, None])
            return _spacing(kept / np.array(self.units)), own[..., :0]

        def most_sets(size: tf.Tensor) -> tf.Tensor:
            return _BLOCK_PAIRS // size // (tf.minimum(size, self.most_rows) + len(self.units))

        return sets.by_size(of_alike, most_sets, (2, 0))[0]


@tf.function(input_signature=[tf.TensorSpec([None] * 3, tf.float64)], autograph=False)
def _spacing(points: tf.Tensor) -> tf.Tensor:
    _, size, width = tf.unstack(tf.shape(points))
    # About the median, since a wild row would leave the others' distances no digits.
    points -= tf.sort(points, 1)[:, size // 2, None]
    neighbor = tf.minimum(_NEIGHBOR, size - 1)
    distances = tf.gather(nearest_rows(points, points, neighbor + 1)[0], [tf.minimum(neighbor, 1), neighbor], axis=2)
    nearest, farther = tf.unstack(tf.math.log(tf.clip_by_value(known_or(distances, INF), _CLOSEST, 1e30)), 2, 2)
    count, nearest = tf.math.digamma(floats(size)) - tf.math.digamma(floats(neighbor)), tf.sort(nearest)
    usual = interpolated(nearest, tf.zeros_like(nearest[:, :1]) + 0.9 * floats(size - 1))[:, 0]
    found = -tf.reduce_mean(farther, 1) - count / floats(width), tf.reduce_mean(nearest[:, -_STRAYS:], 1) - usual
    return tf.where(size >= [2, _LEAST_DENSE_ROWS], tf.stack(found, 1), NAN)


def repetition(values: Any, sets: Segments) -> tf.Tensor:
    """By how many deviations more rows occur exactly k times than chance allows, for the worst k; or else -inf.

    Let f(k) count the different rows that occur k times. For independent draws from any distribution, on any grid,
    k! f(k) is log-convex in expectation. Copying rows breaks that, so this needs no reference of the set's size.
    """
    owner, values = tf.cast(sets.owner, tf.int64), known_or(values, INF)
    rows = tf.concat([floats(owner)[:, None], tf.where(values == 0, tf.zeros_like(values), values)], 1)  # and not -0
    _, kind, copies = tf.unique_with_counts(tf.bitcast(tf.fingerprint(rows), tf.int64), tf.int64)
    keys = tf.math.unsorted_segment_max(owner, kind, tf.size(copies)) * 2**32 + copies  # of a set and a k
    keys, _, f = tf.unique_with_counts(tf.sort(keys))

    def generous(wanted: tf.Tensor) -> tf.Tensor:
        at = tf.minimum(tf.searchsorted(keys, wanted), tf.size(keys) - 1)
        return (
            tf.sqrt(floats(tf.where(tf.gather(keys, at) == wanted, tf.gather(f, at), 0))) + 1
        )  # A root's deviation is 1/2.

    k = floats(keys % 2**32)
    excess = 2 * (tf.sqrt(floats(f)) - tf.sqrt(tf.sqrt((k + 1) / k) * generous(keys - 1) * generous(keys + 1)))
    worst = tf.math.segment_max(tf.where(k > 1, excess, 0), keys // 2**32)
    return tf.where(worst > _LEAST_REPETITION, worst, -INF)
