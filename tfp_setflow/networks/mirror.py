"""Finds the plane in which a cloud is most nearly its own mirror image, and the nearest neighbours that this needs.

The plane lies across one of the axes. A candidate is judged by how near the images of some entities come to the cloud.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_AXIS_PROBES = 96  # entities that are reflected to choose the axis
_OFFSET_PROBES = 256  # and to choose the offset
# In standardised units. The mean of 1000 points misses their shape's plane by about 1 / sqrt(1000).
_OFFSETS = np.linspace(-0.09, 0.09, 7)
_OFFSET_DEVIATION = 0.04


class Mirror(NamedTuple):
    """For each set, the reflection y -> signs * y + shift in a plane across one axis."""

    signs: tf.Tensor  # [sets, 1, D]
    shift: tf.Tensor  # [sets, 1, D]
    misfit: tf.Tensor  # [sets, 1, 1]: the mean log squared distance from an image to the nearest entity

    def reflect(self, entities: tf.Tensor) -> tf.Tensor:
        return self.signs * entities + self.shift


def find_mirror(entities: tf.Tensor, usable: tf.Tensor) -> Mirror:
    """The best axis through the origin, and then the best offset along it, for the `usable` [m] of [sets, m, D]."""
    size = entities.shape[-1]
    dtype = entities.dtype
    flips = tf.constant(1 - 2 * np.eye(size), dtype)
    images = flips[:, None] * entities[:, None, :_AXIS_PROBES]  # [sets, axes, probes, D]
    axis_misfits = tf.reduce_sum(_misfits(images, entities, usable), -1)
    signs = tf.gather(flips, tf.argmin(axis_misfits, -1))[:, None]

    offsets = tf.constant(_OFFSETS, dtype)
    flipped = signs * entities[:, :_OFFSET_PROBES]
    images = flipped[:, None] + offsets[:, None, None] * (1 - signs[:, None])  # [sets, offsets, probes, D]
    misfits = _misfits(images, entities, usable)
    # Between grid points, the weighted mean is finer than the best one.
    weights = tf.nn.softmax(-0.25 * tf.reduce_sum(misfits, -1) - 0.5 * tf.square(offsets / _OFFSET_DEVIATION))
    offset = tf.reduce_sum(weights * offsets, -1)
    misfit = tf.reduce_sum(weights * tf.reduce_mean(misfits, -1), -1)
    return Mirror(signs, offset[:, None, None] * (1 - signs), misfit[:, None, None])


def nearest(queries: tf.Tensor, entities: tf.Tensor, usable: tf.Tensor, count: int) -> tf.Tensor:
    """Indices [sets, q, count] of the nearest of the `usable` [m] entities to each query, nearest first.

    The nearest e to a query q has the largest q . e - |e|^2 / 2, which is the product of (q, -1) and (e, |e|^2 / 2).
    """
    half_squares = tf.where(usable, 0.5 * tf.reduce_sum(tf.square(entities), -1), 1e30)
    # In two parts each, so that the product is the same where a GPU rounds its inputs. Float64 would be slower.
    entity_high, entity_low = _high_and_low_bits(tf.concat([entities, half_squares[..., None]], -1))
    query_high, query_low = _high_and_low_bits(queries)
    query_high = tf.pad(query_high, [[0, 0], [0, 0], [0, 1]], constant_values=-1)
    query_low = tf.pad(query_low, [[0, 0], [0, 0], [0, 1]])
    closeness = tf.matmul(
        tf.concat([query_high, query_high, query_low, query_low], -1),
        tf.concat([entity_high, entity_low, entity_high, entity_low], -1),
        transpose_b=True,
    )
    return tf.math.top_k(closeness, count).indices


def _high_and_low_bits(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The leading 11 bits, and the rest."""
    bits = tf.bitcast(tf.cast(values, tf.float32), tf.int32)
    rounded_bits = tf.bitwise.bitwise_and(bits + 2**12, -(2**13))
    high = tf.cast(tf.bitcast(rounded_bits, tf.float32), values.dtype)
    return high, values - high


def _misfits(images: tf.Tensor, entities: tf.Tensor, usable: tf.Tensor) -> tf.Tensor:
    """The log squared distance from each of [sets, candidates, probes, D] to its nearest entity."""
    flat = tf.reshape(images, [tf.shape(images)[0], -1, images.shape[-1]])
    closest = nearest(flat, entities, usable, 1)[..., 0]
    steps = flat - tf.gather(entities, closest, batch_dims=1)
    log_squares = tf.math.log(tf.reduce_sum(tf.square(steps), -1) + 1e-4)
    return tf.reshape(log_squares, tf.shape(images)[:-1])
