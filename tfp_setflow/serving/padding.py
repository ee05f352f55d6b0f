"""Pads a reply, so that each set is one instance of it."""

import tensorflow as tf


def padded(rows: tf.Tensor, sizes: tf.Tensor, length: tf.Tensor, blank: float | str) -> tf.Tensor:
    """[sets, length, ...] from the rows of one set after another."""
    sets = tf.RaggedTensor.from_row_lengths(rows, sizes, validate=False)
    cell_shape = [size or tf.shape(rows)[axis] for axis, size in enumerate(rows.shape[1:], 1)]
    return sets.to_tensor(tf.constant(blank, rows.dtype), shape=tf.stack([tf.size(sizes), length, *cell_shape]))
