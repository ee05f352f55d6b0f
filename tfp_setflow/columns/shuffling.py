"""A random order of a set's rows that does not depend on the one that they came in, in Python or in a graph."""

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.segments import take

MOST_SERVED_ROWS = 32_768  # A graph carries twice as many random numbers.


def shuffled(rows: np.ndarray) -> np.ndarray:
    return np.lexsort(rows.T)[np.random.default_rng(0).permutation(len(rows))]


def shuffled_sets(values: tf.Tensor) -> tf.Tensor:
    """`shuffled` for each of [sets, n, D]."""
    size = tf.shape(values)[1]
    order = np.random.default_rng(0).permutation(int(size)) if tf.executing_eagerly() else numpy_permutation(size)
    return tf.gather(_lexical_order(values), order, axis=1)


@tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
def numpy_permutation(size: tf.Tensor) -> tf.Tensor:
    """NumPy's own shuffle, with which stored references were measured. It masks random bits until a place fits."""
    size = checked(size, size <= MOST_SERVED_ROWS, f"a set has {{}} rows, past the limit of {MOST_SERVED_ROWS:,}", size)
    bits = tf.constant(np.random.default_rng(0).bit_generator.random_raw(MOST_SERVED_ROWS).astype("<u8").view("<i4"))

    def swap(last: tf.Tensor, mask: tf.Tensor, used: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, ...]:
        other = tf.bitwise.bitwise_and(bits[used], mask)
        pair = tf.stack([last, tf.minimum(other, last)])
        order = tf.tensor_scatter_nd_update(order, pair[:, None], tf.gather(order, pair[::-1]))
        last -= tf.cast(other <= last, tf.int32)
        return last, tf.where(last <= mask // 2, mask // 2, mask), used + 1, order

    masks = tf.constant(2 ** np.arange(1, 17) - 1, tf.int32)
    start = size - 1, tf.reduce_min(masks[masks >= size - 1]), 0, tf.range(size)
    return tf.while_loop(lambda last, *_: last > 0, swap, start)[3]


@tf.function(input_signature=[tf.TensorSpec([None] * 3, tf.float64)], autograph=False)
def _lexical_order(values: tf.Tensor) -> tf.Tensor:
    def by_next(at: tf.Tensor, order: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return at + 1, take(order, tf.argsort(take(values[..., at], order), stable=True))

    start = tf.zeros_like(values[..., 0], tf.int32) + tf.range(tf.shape(values)[1])
    return tf.while_loop(lambda at, _: at < tf.shape(values)[2], by_next, (0, start))[1]
