"""Three statistics of how a set's rows are spaced. They use no model, which could explain copies as a narrow set.

- Crowding is minus Kozachenko and Leonenko's estimate of the rows' entropy, for each column.
- Isolation is how much farther from any neighbour the loneliest rows are than most, which only a dense set shows.
- Repetition is how many more rows occur exactly k times than chance allows.
"""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import size_range
from tfp_setflow.columns.grids import grid_step
from tfp_setflow.columns.segments import INF, NAN, Segments, fill_nan, interpolated, nearest_rows, to_float64
from tfp_setflow.columns.shuffling import shuffled_sets

_NEIGHBOR_RANK = 3  # of the neighbour whose distance gives the entropy
_LEAST_DISTANCE = 1e-3  # which keeps the logarithm finite for copies
_MOST_MEASURED_ROWS = 1024
_LEAST_DENSE_ROWS = 256
_LONELIEST_ROWS = 3
_BLOCK_PAIRS = 2**21  # of rows, whose distances are in memory at once
_LEAST_REPETITION = 3.0  # deviations
_KEYS_A_SET = 2**32  # One integer names a set and a number of copies.


class Frame(Protocol):
    def transform(self, rows: np.ndarray) -> np.ndarray: ...


class Normalization(Protocol):
    """What takes each set's position, and perhaps its size and its rotation, out of it before a model sees it."""

    def of(self, rows: np.ndarray) -> Frame: ...


@dataclasses.dataclass(frozen=True)
class SpacingScale:
    """The units in which a reference measures the distances between rows."""

    steps: list[float]  # of each column's grid
    units: list[float]  # each column's usual deviation within a set
    most_rows: int  # Crowding drifts with the size on a surface, so a larger set is measured on a subset.
    hides_dates: bool = False  # from these distances and from the model. All tables do, but those of format 6.

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], normalization: Normalization | None = None) -> "SpacingScale":
        framed = sets if normalization is None else (normalization.of(rows).transform(rows) for rows in sets)
        spreads = np.mean([rows.std(0) for rows in framed], 0)
        steps = [grid_step(column) for column in np.concatenate(sets).T]
        _, greatest = size_range(np.array([len(rows) for rows in sets]))
        return cls(steps, np.where(spreads > 0, spreads, 1).tolist(), min(greatest, _MOST_MEASURED_ROWS))

    def measure(self, values: tf.Tensor, sets: Segments, scales: tf.Tensor | None = None) -> tf.Tensor:
        """[sets, 2]: crowding and isolation. `scales` [sets, D] are what normalising has divided the `values` by."""
        if not self.units:
            return tf.fill([tf.size(sets.sizes), 2], NAN)
        # Values on a grid tie by chance, so each is spread over its step.
        uniform = np.random.default_rng(0).uniform(-0.5, 0.5, (self.most_rows, len(self.units)))
        jitter = to_float64(uniform * self.steps)

        def of_equal_sizes(chosen: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            points = tf.gather(values, rows)  # [sets, n, D]
            subset = tf.gather(points, shuffled_sets(points)[:, : self.most_rows], batch_dims=1)
            scale = 1 if scales is None else tf.gather(scales, chosen)[:, None]
            subset += jitter[: tf.shape(subset)[1]] / scale
            return _crowding_and_isolation(subset / np.array(self.units)), points[..., :0]

        def most_sets(size: tf.Tensor) -> tf.Tensor:
            return _BLOCK_PAIRS // size // (tf.minimum(size, self.most_rows) + len(self.units))

        return sets.by_size(of_equal_sizes, most_sets, (2, 0))[0]


@tf.function(input_signature=[tf.TensorSpec([None] * 3, tf.float64)], autograph=False)
def _crowding_and_isolation(points: tf.Tensor) -> tf.Tensor:
    _, size, width = tf.unstack(tf.shape(points))
    # About the median, since a wild row would leave the others' distances no digits.
    points -= tf.sort(points, 1)[:, size // 2, None]
    rank = tf.minimum(_NEIGHBOR_RANK, size - 1)
    distances, _ = nearest_rows(points, points, rank + 1)  # The first is to the row itself.
    distances = tf.gather(distances, [tf.minimum(rank, 1), rank], axis=2)
    log_distances = tf.math.log(tf.clip_by_value(fill_nan(distances, INF), _LEAST_DISTANCE, 1e30))

    size_term = tf.math.digamma(to_float64(size)) - tf.math.digamma(to_float64(rank))
    crowding = -tf.reduce_mean(log_distances[..., 1], 1) - size_term / to_float64(width)

    nearest = tf.sort(log_distances[..., 0])
    upper_decile = interpolated(nearest, tf.zeros_like(nearest[:, :1]) + 0.9 * to_float64(size - 1))[:, 0]
    isolation = tf.reduce_mean(nearest[:, -_LONELIEST_ROWS:], 1) - upper_decile
    return tf.where(size >= [2, _LEAST_DENSE_ROWS], tf.stack([crowding, isolation], 1), NAN)


def repetition(values: tf.Tensor, sets: Segments) -> tf.Tensor:
    """By how many deviations more rows occur exactly k times than chance allows, for the worst k; or else -inf.

    Let f(k) count the different rows that occur k times. For independent draws from any distribution, on any grid,
    k! f(k) is log-convex in expectation. Copying rows breaks that, so this needs no reference of the set's size.
    """
    owner = tf.cast(sets.owner, tf.int64)
    values = fill_nan(values, INF)
    values = tf.where(values == 0, tf.zeros_like(values), values)  # -0 has other bits than 0.
    hashes = tf.bitcast(tf.fingerprint(tf.concat([to_float64(owner)[:, None], values], 1)), tf.int64)
    _, distinct_row, copies = tf.unique_with_counts(hashes, tf.int64)
    keys = tf.math.unsorted_segment_max(owner, distinct_row, tf.size(copies)) * _KEYS_A_SET + copies
    keys, _, frequencies = tf.unique_with_counts(tf.sort(keys))

    def upper_root(wanted: tf.Tensor) -> tf.Tensor:
        """The root of f, plus two deviations. The root of a Poisson count has a deviation of 1/2."""
        at = tf.minimum(tf.searchsorted(keys, wanted), tf.size(keys) - 1)
        frequency = tf.where(tf.gather(keys, at) == wanted, tf.gather(frequencies, at), 0)
        return tf.sqrt(to_float64(frequency)) + 1

    k = to_float64(keys % _KEYS_A_SET)
    allowed_root = tf.sqrt(tf.sqrt((k + 1) / k) * upper_root(keys - 1) * upper_root(keys + 1))
    excess = 2 * (tf.sqrt(to_float64(frequencies)) - allowed_root)
    worst = tf.math.segment_max(tf.where(k > 1, excess, 0), keys // _KEYS_A_SET)
    return tf.where(worst > _LEAST_REPETITION, worst, -INF)
