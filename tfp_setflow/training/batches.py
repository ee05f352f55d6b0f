"""A padded batch of sets, and the buckets of similar sizes from which batches are formed.

XLA compiles a step anew for each shape. A batch is therefore padded to the ceiling of its bucket, which is the largest
size that the bucket holds, so that a few shapes serve sets of every size.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

_BUCKETS_PER_DOUBLING = 3  # Padding to a ceiling then wastes at most 21% of the rows.
_DOUBLINGS = 22
_EXPONENTS = np.arange(_BUCKETS_PER_DOUBLING * _DOUBLINGS + 1) / _BUCKETS_PER_DOUBLING
_CEILINGS = np.unique(np.floor(2**_EXPONENTS + 1e-6)).astype(np.int64)


def bucket_of(sizes: tf.Tensor | npt.ArrayLike) -> tf.Tensor:
    is_above = tf.cast(sizes, tf.int64)[..., None] > _CEILINGS
    return tf.reduce_sum(tf.cast(is_above, tf.int64), -1)


def ceiling_of(size: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.gather(_CEILINGS, bucket_of(size)), size.dtype)


class Batch(NamedTuple):
    values: tf.Tensor  # float64 [sets, n, D]; rows past a set's size are padding
    sizes: tf.Tensor  # int32 [sets]
    condition: tf.Tensor  # float64 [sets, ...]

    def mask(self) -> tf.Tensor:
        return tf.sequence_mask(self.sizes, tf.shape(self.values)[1])
