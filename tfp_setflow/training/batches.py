"""A padded batch of sets, and the buckets of like size from which one is formed."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# The largest size in each bucket. With three to a doubling, padding to it wastes at most 21% of the rows.
_CEILINGS = np.unique(np.floor(2 ** (np.arange(3 * 22 + 1) / 3) + 1e-6)).astype(np.int64)


def bucket_of(sizes: Any) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.cast(sizes, tf.int64)[..., None] > _CEILINGS, tf.int64), -1)


def ceiling_of(size: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.gather(_CEILINGS, bucket_of(size)), size.dtype)


class Batch(NamedTuple):
    values: tf.Tensor  # float64 [sets, n, D]; rows past a set's size are padding
    sizes: tf.Tensor  # int32 [sets]
    condition: tf.Tensor  # float64 [sets, ...]

    def mask(self) -> tf.Tensor:
        return tf.sequence_mask(self.sizes, tf.shape(self.values)[1])
