"""The order in which a model reads a set's rows, and which of the other rows each one sees.

A model reads a set in one of two ways. *In sequence*, a row sees those before it, which is how whole sets are scored
and drawn. Otherwise a row sees all the rest, which is how gaps are filled and single rows are judged.

The rows are in a random order. If the model has an *order column*, such as the year of an interview, they are sorted by
that column, and a row also knows its *neighbours*: the rows before and after it, and those that are tied with it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import INF, Rows

MOST_SEEN = 1024  # rows of a set. Any further ones are independent given these.
_HASH_BITS = 40


def _group_starts() -> np.ndarray:
    """For each position in a sequence, the position at which its group starts.

    After its first 32 rows a set is read in groups of a sixteenth, so that a large one is drawn in few steps.
    """
    starts = list(range(33))
    while starts[-1] < MOST_SEEN:
        starts.append(min(starts[-1] * 17 // 16, MOST_SEEN))
    groups = np.searchsorted(starts, np.arange(MOST_SEEN + 1), "right") - 1
    return np.array(starts, np.int32)[groups]


_GROUP_STARTS = _group_starts()


class VisibleRows(NamedTuple):
    """What each row sees, as indices among the rows that are seen at all.

    A range counts from 0 and excludes its stop. A single row counts from 1, and 0 says that there is none.
    """

    start: tf.Tensor
    stop: tf.Tensor
    itself: tf.Tensor  # if the row lies in its own range, from which it must then be taken out
    before: tf.Tensor
    after: tf.Tensor
    tie_start: tf.Tensor  # The rows that are tied with it; in sequence, those that are tied with the row before it.
    tie_stop: tf.Tensor

    def at(self, rows: tf.Tensor) -> "VisibleRows":
        return VisibleRows(*(tf.gather(part, rows) for part in self))


def hashed_uniform(seed: tf.Tensor | int, first: tf.Tensor, *others: tf.Tensor | int) -> tf.Tensor:
    """Float64 in (0, 1), each a function of the seed and its own whole numbers alone, whatever else is in a batch."""
    parts = [tf.broadcast_to(tf.cast(part, tf.int64), tf.shape(first)) for part in (seed, first, *others)]
    hashes = _hashed(tf.stack(parts, 1))
    return (tf.cast(hashes, tf.float64) + 0.5) / 2.0**_HASH_BITS


def positions(owner: tf.Tensor, is_counted: tf.Tensor | None = None) -> tf.Tensor:
    """How many rows of its set come before each row, of all or of those that are counted."""
    counted = tf.ones_like(owner) if is_counted is None else tf.cast(is_counted, tf.int32)
    before = tf.cumsum(counted, exclusive=True)
    first_of_set = tf.searchsorted(owner, owner)
    return before - tf.gather(before, first_of_set)


def set_sizes(owner: tf.Tensor) -> tf.Tensor:
    """The size of each row's set."""
    return _set_totals(tf.ones_like(owner), owner)


def count_seen_in_sequence(position: tf.Tensor, order_column: tf.Tensor) -> tf.Tensor:
    """How many rows the one at each position sees. With an order column, rows are never read in groups."""
    position = tf.minimum(position, MOST_SEEN)
    return tf.where(order_column >= 0, position, tf.gather(_GROUP_STARTS, position))


def row_order(rows: Rows, order_column: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
    """Indices that sort the rows by set and by the order column.

    Among ties the order is uniform over the seeds, and does not depend on the order in which the rows are given.
    """
    values = tf.where(rows.values != 0, rows.values, 0)  # -0 and 0 must hash alike, and so must all NaNs.
    values = tf.where(tf.math.is_nan(rows.values), INF, values)
    row_hashes = _hashed(tf.where(rows.is_known, values, -INF))
    canonical = sorted_by([row_hashes, rows.owner], tf.range(tf.size(row_hashes)))
    set_hashes = _set_totals(row_hashes % 2**31, rows.owner)
    noise = hashed_uniform(seed, set_hashes, positions(rows.owner))
    shuffled = tf.gather(canonical, tf.argsort(noise, stable=True))
    return sorted_by([_order_values(rows, order_column), rows.owner], shuffled)


def log_share_of_orders(rows: Rows, order_column: tf.Tensor) -> tf.Tensor:
    """For rows in `row_order`, terms that add up in each set to the log of the share of its orders that are sorted.

    That share is the product of the factorials of the sizes of its ties, over the factorial of its own size.
    """
    ties = number_ties(_order_values(rows, order_column), rows.owner)
    rank_in_tie = tf.cast(positions(ties) + 1, tf.float32)
    rank_in_set = tf.cast(positions(rows.owner) + 1, tf.float32)
    return tf.math.log(rank_in_tie / rank_in_set)


def visible_rows(
    rows: Rows, is_seen: tf.Tensor, order_column: tf.Tensor, in_sequence: tf.Tensor
) -> tuple[VisibleRows, tf.Tensor]:
    """What each of the rows in `row_order` sees, and the indices of those that are seen: `MOST_SEEN` of a set."""
    is_seen &= positions(rows.owner, is_seen) < MOST_SEEN
    seen = tf.cast(is_seen, tf.int32)
    index = tf.cumsum(seen, exclusive=True)  # among the seen rows of all sets
    position = positions(rows.owner, is_seen)  # among those of its own set
    set_start = index - position
    set_stop = set_start + _set_totals(seen, rows.owner)
    in_own_range = tf.cast(is_seen & ~in_sequence, tf.int32)

    order_values = _order_values(rows, order_column)
    has_neighbors = (order_column >= 0) & (in_sequence | tf.math.is_finite(order_values))
    ties = number_ties(order_values, rows.owner)
    own_tie_start = index - positions(ties, is_seen)
    previous_tie_start = tf.where(position > 0, tf.roll(own_tie_start, 1, 0), index)
    tie_start = tf.where(in_sequence, previous_tie_start, own_tie_start)
    tie_stop = tf.where(in_sequence, index, own_tie_start + _set_totals(seen, ties))

    following = index + seen
    visible = VisibleRows(
        start=set_start,
        stop=tf.where(in_sequence, set_start + count_seen_in_sequence(position, order_column), set_stop),
        itself=in_own_range * (index + 1),
        before=tf.where(has_neighbors & (position > 0), index, 0),
        after=tf.where(has_neighbors & ~in_sequence & (following < set_stop), following + 1, 0),
        tie_start=tf.where(has_neighbors, tie_start, index),
        tie_stop=tf.where(has_neighbors, tie_stop, index + in_own_range),
    )
    return visible, tf.where(is_seen)[:, 0]


def _order_values(rows: Rows, order_column: tf.Tensor) -> tf.Tensor:
    """Each row's value in the order column. It is infinite where the row or the model has none."""
    index = tf.maximum(order_column, 0)
    values = tf.gather(rows.values, index, axis=1)
    has_value = tf.gather(rows.is_known, index, axis=1) & ~tf.math.is_nan(values) & (order_column >= 0)
    return tf.where(has_value, values, INF)


def number_ties(order_values: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """Rising numbers, which sorted rows share if they have the same set and the same value."""
    is_first = (order_values != tf.roll(order_values, 1, 0)) | (owner != tf.roll(owner, 1, 0))
    return tf.cumsum(tf.cast(is_first, tf.int32))


def _set_totals(terms: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """For each row, the sum of the terms of all rows that have its owner."""
    return tf.gather(tf.math.segment_sum(terms, owner), owner)


def _hashed(rows: tf.Tensor) -> tf.Tensor:
    """Some bits of FarmHash, whose values TensorFlow promises never to change."""
    return tf.bitwise.bitwise_and(tf.bitcast(tf.fingerprint(rows), tf.int64), 2**_HASH_BITS - 1)


def sorted_by(criteria: Sequence[tf.Tensor], order: tf.Tensor) -> tf.Tensor:
    """Sorts the `order` stably. As in `np.lexsort`, the last criterion decides first."""
    for criterion in criteria:
        order = tf.gather(order, tf.argsort(tf.gather(criterion, order), stable=True))
    return order
