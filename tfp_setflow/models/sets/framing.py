"""Takes each set's position, and perhaps its size, out of it before a model sees it."""

import numpy as np
import tensorflow as tf

NORMALIZATIONS = (None, "center", "scale")


def normalized(sets: tf.RaggedTensor, how: str | None) -> tf.RaggedTensor:
    """With "center" each set has mean 0. With "scale" its mean squared distance from there is 1, too."""
    if how is None:
        return sets
    owners = sets.value_rowids()
    rows = sets.values - tf.gather(tf.math.segment_mean(sets.values, owners), owners)
    if how == "scale":
        is_point = tf.reduce_all(tf.math.segment_max(rows, owners) == tf.math.segment_min(rows, owners), -1)
        radius = tf.sqrt(tf.math.segment_mean(tf.reduce_sum(tf.square(rows), -1), owners))
        rows /= tf.gather(tf.where(is_point, tf.ones_like(radius), radius), owners)[:, None]
    return sets.with_values(rows)


def frame_of(rows: np.ndarray, how: str | None) -> tuple[np.ndarray, float]:
    """What `normalized` subtracts from one set, and then divides it by."""
    center = rows.mean(0) if how else np.zeros(rows.shape[1])
    is_scaled = how == "scale" and np.ptp(rows, axis=0).any()
    return center, float(np.sqrt(np.square(rows - center).sum(1).mean())) if is_scaled else 1.0
