"""The order in which a model reads a set's rows, and which of the others each row sees.

In sequence, a row sees those before it. Otherwise it sees all the rest. Rows are in a random order, or if the model has
a key, such as the year of an interview, sorted by that; a row then also knows its neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import Rows

MOST_SEEN = 1024  # rows of a set. Any further ones are independent given these.


def _breaks() -> np.ndarray:
    """After its first 32 rows a set is read in groups of a sixteenth, so that a large one is drawn in few steps."""
    breaks = list(range(33))
    while breaks[-1] < MOST_SEEN:
        breaks.append(min(breaks[-1] * 17 // 16, MOST_SEEN))
    return np.array(breaks, np.int32)[np.searchsorted(breaks, np.arange(MOST_SEEN + 1), "right") - 1]


_SEEN = _breaks()


class View(NamedTuple):
    """For each row, places among the rows that are seen. A single row's place counts from 1, and 0 is none."""

    start: tf.Tensor
    stop: tf.Tensor
    itself: tf.Tensor
    before: tf.Tensor
    after: tf.Tensor
    first_tie: tf.Tensor  # The rows that have its key; in sequence, those that have the key of the one before.
    last_tie: tf.Tensor


def uniform(seed: Any, *identities: Any) -> tf.Tensor:
    """Float64 in (0, 1), each a function of the seed and its own whole numbers alone, whatever else is in a batch."""
    parts = [tf.broadcast_to(tf.cast(each, tf.int64), tf.shape(identities[0])) for each in (seed, *identities)]
    return (tf.cast(_hashed(tf.stack(parts, 1)), tf.float64) + 0.5) / 2.0**40


def positions(owner: tf.Tensor, counts: tf.Tensor | None = None) -> tf.Tensor:
    """How many rows of its set, of those that count, come before each row."""
    each = tf.ones_like(owner) if counts is None else tf.cast(counts, tf.int32)
    before = tf.cumsum(each, exclusive=True)
    return before - tf.gather(before, tf.searchsorted(owner, owner))


def seen_before(position: tf.Tensor, has_key: tf.Tensor) -> tf.Tensor:
    """How many rows the one at each position of a sequence sees."""
    position = tf.minimum(position, MOST_SEEN)
    return tf.where(has_key, position, tf.gather(_SEEN, position))


def keys_of(rows: Rows, key: tf.Tensor) -> tf.Tensor:
    """Infinite where a row has none, as all do for the `key` -1."""
    values, is_known = (tf.gather(part, tf.maximum(key, 0), axis=1) for part in rows[:2])
    return tf.where(is_known & ~tf.math.is_nan(values) & (key >= 0), values, np.float64(np.inf))


def arranged(rows: Rows, key: tf.Tensor, seed: Any) -> tf.Tensor:
    """An order by set and key. Among ties it is uniform over the seeds, and does not depend on the order given."""
    values = tf.where(tf.math.is_nan(rows.values), np.float64(np.inf), tf.where(rows.values != 0, rows.values, 0))
    marks = _hashed(tf.where(rows.is_known, values, np.float64(-np.inf)))
    order = _sorted_by([marks, rows.owner], tf.range(tf.size(marks)))
    of_sets = tf.gather(tf.math.segment_sum(marks % 2**31, rows.owner), rows.owner)
    shuffled = tf.gather(order, tf.argsort(uniform(seed, of_sets, positions(rows.owner)), stable=True))
    return _sorted_by([keys_of(rows, key), rows.owner], shuffled)


def log_share_of_orders(keys: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """For sorted rows, terms that add up in each set to the log of the share of its orders that are sorted."""
    ties = positions(_runs_of_ties(keys, owner))
    return tf.math.log(tf.cast(ties + 1, tf.float32) / tf.cast(positions(owner) + 1, tf.float32))


def view_of(rows: Rows, is_seen: tf.Tensor, key: tf.Tensor, in_sequence: tf.Tensor) -> tuple[View, tf.Tensor]:
    """Of arranged rows, and the rows that are seen: the first of each set that may be."""
    is_seen &= positions(rows.owner, is_seen) < MOST_SEEN
    counted, position = tf.cast(is_seen, tf.int32), positions(rows.owner, is_seen)
    place = tf.cumsum(counted, exclusive=True)
    start = place - position
    end = start + tf.gather(tf.math.segment_sum(counted, rows.owner), rows.owner)
    has_neighbors = (key >= 0) & (in_sequence | tf.math.is_finite(keys := keys_of(rows, key)))
    runs, itself = _runs_of_ties(keys, rows.owner), tf.cast(is_seen & ~in_sequence, tf.int32)
    first_tie = place - positions(runs, is_seen)
    last_tie = tf.where(in_sequence, place, first_tie + tf.gather(tf.math.segment_sum(counted, runs), runs))
    first_tie = tf.where(in_sequence, tf.where(position > 0, tf.roll(first_tie, 1, 0), place), first_tie)
    view = View(
        start,
        tf.where(in_sequence, start + seen_before(position, key >= 0), end),
        itself * (place + 1),
        tf.where(has_neighbors & (position > 0), place, 0),
        tf.where(has_neighbors & ~in_sequence & (place + counted < end), place + counted + 1, 0),
        tf.where(has_neighbors, first_tie, place),
        tf.where(has_neighbors, last_tie, place + itself),
    )
    return view, tf.where(is_seen)[:, 0]


def _runs_of_ties(keys: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast((keys != tf.roll(keys, 1, 0)) | (owner != tf.roll(owner, 1, 0)), tf.int32))


def _hashed(rows: tf.Tensor) -> tf.Tensor:
    """40 bits of FarmHash, whose values TensorFlow promises never to change."""
    return tf.bitwise.bitwise_and(tf.bitcast(tf.fingerprint(rows), tf.int64), 2**40 - 1)


def _sorted_by(keys: Sequence[tf.Tensor], order: tf.Tensor) -> tf.Tensor:
    """The last of the keys decides first."""
    for each in keys:
        order = tf.gather(order, tf.argsort(tf.gather(each, order), stable=True))
    return order
