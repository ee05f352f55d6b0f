"""The network that predicts the next entity of a sorted set from those before it."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Network, Parameter, soft_bound
from tfp_setflow.networks.pooling import SizeRange

_FREE_COMPONENTS = 16  # of a mixture, which are tied to no recent entity
_INPUT_LIMIT = 10.0
_LOG_SCALE_LIMIT = 6.0


class Past(NamedTuple):
    """What is known before an entity. Any leading shape."""

    recent: tf.Tensor  # [..., window, D]: the latest entity first, and zeros where there is none yet
    total: tf.Tensor  # [..., width]: the sum of `embed` over all earlier entities
    rank: tf.Tensor  # [..., 1]: how many those are
    size: tf.Tensor  # [..., 1]


class Logistics(NamedTuple):
    """A mixture of logistic distributions: each field is [..., components]."""

    log_weight: tf.Tensor
    location: tf.Tensor
    log_scale: tf.Tensor


class ScanNetwork(Network):
    """One mixture for each coordinate, given the past and the entity's earlier coordinates.

    The first coordinate's components start from the latest entity. Each later coordinate has a component at every
    recent entity, weighted by how near that one is in the earlier coordinates, and some free ones.
    """

    def __init__(self, size: int, window: int, width: int, summary: int, dtype: str) -> None:
        super().__init__(dtype)
        self._window = window
        self.embed = MLP([size], [summary], summary, dtype, gain=1.0)
        features = window * (size + 1) + size + 3
        self.trunk = MLP([features, summary], [width, width], width, dtype, 1.0, "silu")
        heads = [MLP([width, 0], [width], 3 * _FREE_COMPONENTS, dtype, 0.1, "silu")]
        for axis in range(1, size):
            outputs = 3 * (window + _FREE_COMPONENTS)
            heads.append(MLP([width, (window + 1) * axis], [width, width], outputs, dtype, 0.1, "silu"))
        self.heads = heads
        self.pickiness = Parameter(np.zeros(size), dtype)  # how strongly each coordinate prefers near entities
        self.sizes = SizeRange(dtype)

    def call(self, past: Past) -> tf.Tensor:
        """The hidden state from which `mixture` predicts each coordinate of the next entity."""
        latest = past.recent[..., 0, :]
        dtype = past.recent.dtype
        present = tf.cast(tf.range(self._window, dtype=dtype) < past.rank, dtype)
        steps = _flatten(present[..., None] * _squash(past.recent - latest[..., None, :]))
        size = self.sizes.clamp(past.size)
        left = tf.maximum(past.size - past.rank, 1)
        progress = [2 * left / past.size - 1, 2 / left, 0.5 * tf.math.log(size) - 1 + tf.zeros_like(left)]
        features = tf.concat([steps, present, soft_bound(latest, _INPUT_LIMIT), *progress], -1)
        mean_embedding = past.total / tf.maximum(past.rank, 1)
        return self.trunk(features, soft_bound(mean_embedding, _INPUT_LIMIT))

    def mixture(self, past: Past, hidden: tf.Tensor, earlier: tf.Tensor) -> Logistics:
        """The law of the coordinate that follows `earlier` [..., d]."""
        axis = earlier.shape[-1]
        steps = _squash(earlier[..., None, :] - past.recent[..., :axis])
        inputs = tf.concat([_flatten(steps), soft_bound(earlier, _INPUT_LIMIT)], -1)
        logit, shift, log_scale = tf.split(self.heads[axis](hidden, inputs), 3, -1)
        log_scale = soft_bound(log_scale, _LOG_SCALE_LIMIT)
        anchors = np.linspace(-1.5, 1.5, _FREE_COMPONENTS)
        if axis == 0:
            unit = tf.where(past.rank > 0, 1 / past.size, 1)  # the order of a gap between neighbours
            location = past.recent[..., 0, :1] + unit * (shift + anchors)
            return Logistics(tf.nn.log_softmax(logit), location, log_scale + tf.math.log(0.5 * unit))
        penalty = tf.exp(self.pickiness(hidden.dtype)[axis] - 1) * tf.reduce_sum(tf.square(steps), -1)
        free = tf.zeros_like(logit[..., self._window :])
        return Logistics(
            log_weight=tf.nn.log_softmax(logit - tf.concat([penalty, free + 1], -1)),
            location=tf.concat([past.recent[..., axis], free + anchors], -1) + 0.5 * shift,
            log_scale=log_scale + np.repeat([-2.5, -1.5], [self._window, _FREE_COMPONENTS]),
        )


def _squash(steps: tf.Tensor) -> tf.Tensor:
    """Magnifies short steps and tames long ones."""
    return tf.math.asinh(4 * steps)


def _flatten(rows: tf.Tensor) -> tf.Tensor:
    """[..., a, b] to [..., a * b]."""
    size = rows.shape[-2] * rows.shape[-1]
    flat = tf.reshape(rows, tf.concat([tf.shape(rows)[:-2], [size]], 0))
    return tf.ensure_shape(flat, [*rows.shape[:-2], size])
