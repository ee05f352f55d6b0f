"""Joins any batch axes into one, and splits them again. A batch is given as zeros in its shape, which broadcast."""

import itertools

import tensorflow as tf


def flatten_batch(tensor: tf.Tensor, batch: tf.Tensor, event_ndims: int) -> tf.Tensor:
    """Broadcasts a tensor to the shape of `batch`, which holds zeros, and joins those axes into one."""
    event_start = tensor.shape.rank - event_ndims
    event_shape = tf.shape(tensor)[event_start:]
    broadcast = tensor + batch[(..., *[None] * event_ndims)]
    flat = tf.reshape(broadcast, tf.concat([[tf.size(batch)], event_shape], 0))
    return tf.ensure_shape(flat, [batch.shape.num_elements(), *tensor.shape[event_start:]])


def unflatten_batch(flat: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
    tensor = tf.reshape(flat, tf.concat([tf.shape(batch), tf.shape(flat)[1:]], 0))
    return tf.ensure_shape(tensor, batch.shape.concatenate(flat.shape[1:]))


def zero_per_row(tensor: tf.Tensor) -> tf.Tensor:
    """Zeros in the shape of all but the last axis, which may be empty."""
    return tf.reduce_sum(tf.zeros_like(tensor), -1)


def alternates(shape: tf.TensorShape, rank: int) -> bool:
    """Whether, in a batch of this rank, the axes that a shape is broadcast along and the others make over two runs.

    TensorFlow broadcasts at most five runs of axes, and a layer may add three of its own.
    """
    is_broadcast = [True] * (rank - shape.rank) + [size == 1 for size in shape]
    return len(list(itertools.groupby(is_broadcast))) > 2
