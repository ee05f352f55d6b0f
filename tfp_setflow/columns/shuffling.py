"""A random order of a set's rows that does not depend on the order that they came in.

The rows are sorted and then permuted with a fixed seed, so a score that rests on a subset of them is the same for
every order of the input. A graph gives the same order as Python, so an exported model gives the same scores.
"""

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.segments import take

MOST_SERVED_ROWS = 32_768  # A graph carries twice as many random numbers.


def shuffled(rows: np.ndarray) -> np.ndarray:
    """The indices of the rows [n, D] in that order."""
    return np.lexsort(rows.T)[np.random.default_rng(0).permutation(len(rows))]


def shuffled_sets(values: tf.Tensor) -> tf.Tensor:
    """`shuffled` for each of [sets, n, D]."""
    size = tf.shape(values)[1]
    order = np.random.default_rng(0).permutation(int(size)) if tf.executing_eagerly() else numpy_permutation(size)
    return tf.gather(_lexical_order(values), order, axis=1)


@tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
def numpy_permutation(size: tf.Tensor) -> tf.Tensor:
    """`np.random.default_rng(0).permutation(size)` in a graph. Stored references were measured with that order.

    It is a Fisher-Yates shuffle, which draws each index by masking random bits and rejecting those that are too large.
    """
    message = f"a set has {{}} rows, past the limit of {MOST_SERVED_ROWS:,}"
    size = checked(size, size <= MOST_SERVED_ROWS, message, size)
    raw_words = np.random.default_rng(0).bit_generator.random_raw(MOST_SERVED_ROWS)
    words = tf.constant(raw_words.astype("<u8").view("<i4"))  # NumPy uses each 64-bit word as two, the low one first.

    def swap(last: tf.Tensor, mask: tf.Tensor, used: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, ...]:
        other = tf.bitwise.bitwise_and(words[used], mask)
        pair = tf.stack([last, tf.minimum(other, last)])  # A rejected index swaps the last with itself.
        order = tf.tensor_scatter_nd_update(order, pair[:, None], tf.gather(order, pair[::-1]))
        last -= tf.cast(other <= last, tf.int32)
        mask = tf.where(last <= mask // 2, mask // 2, mask)
        return last, mask, used + 1, order

    masks = tf.constant(2 ** np.arange(1, 17) - 1, tf.int32)
    first_mask = tf.reduce_min(masks[masks >= size - 1])
    *_, order = tf.while_loop(lambda last, *_: last > 0, swap, (size - 1, first_mask, 0, tf.range(size)))
    return order


@tf.function(input_signature=[tf.TensorSpec([None] * 3, tf.float64)], autograph=False)
def _lexical_order(values: tf.Tensor) -> tf.Tensor:
    """`np.lexsort` for each set: a stable sort by each column in turn, so that the last column counts most."""

    def sort_by(column: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        keys = take(values[..., column], order)
        return column + 1, take(order, tf.argsort(keys, stable=True))

    unsorted = tf.zeros_like(values[..., 0], tf.int32) + tf.range(tf.shape(values)[1])
    _, order = tf.while_loop(lambda column, _: column < tf.shape(values)[2], sort_by, (0, unsorted))
    return order
