"""Networks that place Gaussians on a shape: coarse ones from its code, fine ones around known entities.

Both read entities in the data's own axes, along which flat faces tend to lie, and return Gaussians in the
axes of a `rotation`.
"""

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter, matmul_last_axis, soft_bound
from tfp_setflow.networks.gaussians import Gaussians, congruence, outer, whitening
from tfp_setflow.networks.mirror import find_mirror, nearest

_VARIANCE_FLOOR = 1e-5  # in units of the data's variance: tied entities cannot grow spikes without limit
_NO_WEIGHT = -1e30  # finite, since it passes through matrix products


def _axis_covariance(variances: tf.Tensor) -> tf.Tensor:
    """The packed covariance of independent variances along the axes."""
    return matmul_last_axis(variances, outer(tf.eye(variances.shape[-1], dtype=variances.dtype)))


def _rotated(log_weight: tf.Tensor, mean: tf.Tensor, covariance: tf.Tensor, rotation: np.ndarray) -> Gaussians:
    mean = matmul_last_axis(mean, tf.constant(rotation, mean.dtype))
    covariance = matmul_last_axis(covariance, tf.constant(congruence(rotation), mean.dtype))
    return Gaussians.from_moments(log_weight, mean, covariance)


class CoarseComponents(Network):
    """A normalised mixture of `count` Gaussians, and a vector that describes the shape, from a set's code."""

    def __init__(self, size: int, code_size: int, count: int, hidden: int, description_size: int, dtype: str) -> None:
        super().__init__(dtype)
        self._splits = (1, size, size, size * size)
        self._count = count
        self.trunk = MLP([code_size], [hidden], hidden, dtype, gain=1.0, activation="silu")
        self.head = Linear([hidden], count * sum(self._splits), dtype, gain=0.1)
        self.describe = Linear([hidden], description_size, dtype, gain=0.3)
        spread = np.repeat([0.0, 0.7, 0.0, 0.3], self._splits)
        self.anchors = Parameter(spread * keras.random.normal((count, len(spread))).numpy(), dtype)

    def call(self, code: tf.Tensor, rotation: np.ndarray) -> tuple[Gaussians, tf.Tensor]:
        hidden = tf.nn.silu(self.trunk(code))
        raw = tf.reshape(self.head(hidden), [-1, self._count, sum(self._splits)]) + self.anchors(code.dtype)
        logit, mean, log_scale, factors = tf.split(raw, self._splits, -1)
        factors = tf.reshape(0.3 * factors, [-1, self._count, *rotation.shape])
        variances = tf.exp(2 * soft_bound(log_scale, 8.0) - 3) + _VARIANCE_FLOOR
        covariance = tf.reduce_sum(outer(factors), -2) + _axis_covariance(variances)
        log_weight = tf.nn.log_softmax(soft_bound(logit[..., 0], 15.0))
        return _rotated(log_weight, mean, covariance, rotation), self.describe(hidden)


class LocalComponents(Network):
    """One Gaussian near each known entity, from its nearest neighbours, and another at its mirror image.

    A component's covariance is the scatter of the neighbours under learned weights, plus axis-aligned variances.
    So it lies in the local surface from the start, at any angle. The weights are chosen twice: the second
    choice sees how far each neighbour lies from the first fit, and can drop those of another surface.

    Images count as neighbours too, so a symmetric shape is known twice as densely. The network sees which
    neighbours are images and how well the mirror fits, and gives them no weight where it does not.
    """

    def __init__(self, size: int, neighbors: int, edge_width: int, width: int, dtype: str) -> None:
        super().__init__(dtype)
        self._size, self._neighbors = size, neighbors
        self.embed_edge = Linear([2 * size + 2 + size * (size + 1) // 2], edge_width, dtype, gain=1.0)
        self.embed_entity = Linear([3 * size + 4], width, dtype)
        self.embed_fit = Linear([size], width, dtype, gain=0.3)
        self.entity_steps = [MLP([width, edge_width], [2 * width], width, dtype, 0.5, "silu") for _ in range(3)]
        self.edge_steps = [Linear([edge_width, width, extra], edge_width, dtype, gain=1.4) for extra in (0, 1)]
        # A softmax follows, which would ignore a bias.
        self.weigh = [Linear([edge_width], 1, dtype, gain=0.3, use_bias=False) for _ in range(2)]
        self.head = Linear([width], 5 + 2 * size, dtype, gain=0.1)

    def call(
        self,
        rotated: tf.Tensor,  # [sets, m, D]: the known entities
        usable: tf.Tensor,  # [m], boolean
        coarse_log_prob: tf.Tensor,  # [sets, m]
        description: tf.Tensor,  # [sets, width]
        rotation: np.ndarray,
    ) -> Gaussians:
        dtype = rotated.dtype
        entities = matmul_last_axis(rotated, tf.constant(rotation.T, dtype))
        mirror = find_mirror(entities, usable)
        both, both_usable = tf.concat([entities, mirror.reflect(entities)], 1), tf.tile(usable, [2])
        neighbors = nearest(entities, both, both_usable, self._neighbors + 1)[..., 1:]  # the first is itself
        is_image = tf.cast(neighbors >= tf.size(usable), dtype)[..., None]
        steps = tf.gather(both, neighbors, batch_dims=1) - entities[:, :, None]
        squares = tf.reduce_sum(tf.square(steps), -1, keepdims=True)  # [sets, m, k, 1]
        spacing = tf.sqrt(tf.reduce_mean(squares, 2) + 1e-6)  # [sets, m, 1]
        units = steps / spacing[:, :, None]
        terms = tf.concat([units, outer(units)], -1)  # what a weighted mean and scatter are made of

        # The constants bring each feature to about zero mean and unit scale on standardised clouds.
        log_steps = 0.3 * tf.math.log(tf.square(steps) + 1e-4) + 1.5
        edge_features = [terms, log_steps, squares / tf.square(spacing[:, :, None]) - 1, 2 * is_image - 1]
        edges = tf.nn.relu(self.embed_edge(tf.concat(edge_features, -1)))
        log_count = tf.math.log(tf.maximum(tf.reduce_sum(tf.cast(usable, dtype)), 1) / 400)
        position = soft_bound(entities, 10.0)
        of_set = tf.concat([mirror.signs, mirror.misfit + log_count + 4, tf.zeros_like(mirror.misfit) + log_count], -1)
        entity_features = [
            position,
            tf.abs(position),
            tf.math.log(spacing) + 1,
            0.5 * tf.nn.softplus(coarse_log_prob[..., None] + 12) - 5,
            tf.zeros_like(spacing) + of_set,
        ]
        hidden = self.embed_entity(tf.concat(entity_features, -1)) + description[:, None]

        hidden += self.entity_steps[0](hidden, tf.reduce_mean(edges, 2))
        edges = tf.nn.relu(self.edge_steps[0](edges, hidden[:, :, None]))
        _, scatter = self._weighted_moments(self.weigh[0](edges), terms)
        fit = whitening(scatter + _axis_covariance(1e-4 * tf.ones([self._size], dtype)), self._size)
        misfit = tf.reduce_sum(tf.square(tf.matmul(units, fit, transpose_b=True)), -1, keepdims=True)
        hidden += self.embed_fit(tf.math.log(tf.linalg.diag_part(fit)) - 1)

        hidden += self.entity_steps[1](hidden, tf.reduce_mean(edges, 2))
        edges = tf.nn.relu(self.edge_steps[1](edges, hidden[:, :, None], tf.math.log(misfit + 0.3) - 1))
        pull, scatter = self._weighted_moments(self.weigh[1](edges), terms)
        hidden += self.entity_steps[2](hidden, tf.reduce_mean(edges, 2))

        raw = tf.split(soft_bound(self.head(hidden), 8.0), [2, 1, 1, 1, self._size, self._size], -1)
        logits, pull_share, scatter_log_scale, log_blur, shift, log_scale = raw
        mean = entities + spacing * (pull_share * pull + 0.2 * shift)
        variances = tf.square(spacing) * tf.exp(4 * log_scale - 4) + _VARIANCE_FLOOR
        covariance = tf.square(spacing) * tf.exp(2 * scatter_log_scale - 1) * scatter + _axis_covariance(variances)
        blur = _axis_covariance((1 - mirror.signs) * tf.exp(2 * log_blur - 9))  # The plane's offset is uncertain.
        mean = tf.concat([mean, mirror.reflect(mean)], 1)
        covariance = tf.concat([covariance, covariance * outer(mirror.signs) + blur], 1)
        log_weight = tf.where(both_usable, tf.concat(tf.unstack(logits, axis=-1), 1) - 5, _NO_WEIGHT)
        return _rotated(log_weight, mean, covariance, rotation)

    def _weighted_moments(self, logits: tf.Tensor, terms: tf.Tensor) -> list[tf.Tensor]:
        moments = tf.reduce_sum(tf.nn.softmax(logits[..., 0])[..., None] * terms, 2)
        return tf.split(moments, [self._size, terms.shape[-1] - self._size], -1)
