"""Networks that place Gaussians on a shape: coarse ones from its code, fine ones around known entities.

Both read positions in the data's own axes, along which flat faces tend to lie, and return Gaussians in the
axes of a `rotation`. A point's attributes, such as its normal and colour, are independent within a Gaussian.

Covariances are packed, as in `gaussians.py`. The plain numbers in the formulas bring a feature to about zero mean and
unit scale on standardised clouds, or set where an untrained output starts. Stored weights depend on all of them.
"""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter, exact_matmul, silu, soft_bound
from tfp_setflow.networks.gaussians import Gaussians, congruence, lower_triangle, outer, whitening
from tfp_setflow.networks.mirror import Mirror

_VARIANCE_FLOOR = 1e-5  # in units of the data's variance: tied entities cannot grow spikes without limit
_NO_WEIGHT = -1e30  # finite, since it passes through matrix products


@dataclasses.dataclass(frozen=True)
class Columns:
    """What an entity's columns are: its position, and then its attributes."""

    positions: int
    attributes: int = 0
    normals: int | None = None  # the first of the three columns that a mirror flips like the position

    def attribute_signs(self, signs: tf.Tensor) -> tf.Tensor:
        """What a mirror that multiplies positions by `signs` does to the attributes."""
        if self.normals is None:
            return tf.repeat(tf.ones_like(signs[..., :1]), self.attributes, -1)
        before = self.normals - self.positions
        after = self.attributes - before - 3
        padding = [[0, 0]] * (signs.shape.rank - 1) + [[before, after]]
        return tf.pad(signs, padding, constant_values=1)

    def reflect(self, mirror: Mirror, entities: tf.Tensor) -> tf.Tensor:
        positions, attributes = self.split(entities)
        return tf.concat([mirror.reflect(positions), self.attribute_signs(mirror.signs) * attributes], -1)

    def split(self, entities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return entities[..., : self.positions], entities[..., self.positions :]


class Neighborhoods(NamedTuple):
    """What the local network reads of m known entities."""

    entities: tf.Tensor  # [sets, m, D]
    neighbors: tf.Tensor  # [sets, m, k, D], among the known entities and their images
    is_image: tf.Tensor  # [sets, m, k]
    coarse_log_prob: tf.Tensor  # [sets, m]
    mirror: Mirror
    known: tf.Tensor  # how many entities the network is told there are
    zoom: tf.Tensor  # the factor that brings the spacing of a denser set to theirs


def _axis_covariance(variances: tf.Tensor) -> tf.Tensor:
    """The packed covariance of independent variances along the axes."""
    diagonal = tf.unstack(variances, axis=-1)
    zero = tf.zeros_like(variances[..., 0])
    return tf.stack([diagonal[i] if i == j else zero for i, j in lower_triangle(len(diagonal))], -1)


def _rotated(log_weight: tf.Tensor, mean: tf.Tensor, covariance: tf.Tensor, rotation: np.ndarray) -> Gaussians:
    mean = exact_matmul(mean, tf.constant(rotation, mean.dtype))
    covariance = exact_matmul(covariance, tf.constant(congruence(rotation), mean.dtype))
    return Gaussians.from_moments(log_weight, mean, covariance)


class CoarseComponents(Network):
    """A normalised mixture of `count` Gaussians, and a vector that describes the shape, from a set's code.

    If they are `paired`, each has an image across the first axis, with a weight of its own.
    """

    def __init__(
        self, columns: Columns, code_size: int, count: int, hidden: int, description_size: int, paired: bool, dtype: str
    ) -> None:
        super().__init__(dtype)
        size = columns.positions
        # A component's logits, mean, log-scales and covariance factors, and its attributes' means and log-scales
        self._splits = (2 if paired else 1, size, size, size * size, columns.attributes, columns.attributes)
        self._count = count
        self._columns = columns
        self.trunk = MLP([code_size], [hidden], hidden, dtype, gain=1.0, activation="silu")
        self.head = Linear([hidden], count * sum(self._splits), dtype, gain=0.1)
        self.describe = Linear([hidden], description_size, dtype, gain=0.3)
        deviations = np.repeat([0.0, 0.7, 0.0, 0.3, 0.7, 0.0], self._splits)
        self.anchors = Parameter(deviations * keras.random.normal((count, len(deviations))).numpy(), dtype)
        self.plane = Linear([hidden], 1, dtype, gain=0.1) if paired else None

    def call(self, code: tf.Tensor, rotation: np.ndarray) -> tuple[Gaussians, tf.Tensor]:
        hidden = silu(self.trunk(code))
        raw = tf.reshape(self.head(hidden), [-1, self._count, sum(self._splits)]) + self.anchors(code.dtype)
        logits, mean, log_scale, factors, attribute_mean, attribute_log_scale = tf.split(raw, self._splits, -1)
        factors = tf.reshape(0.3 * factors, [-1, self._count, *rotation.shape])
        variances = tf.exp(2 * soft_bound(log_scale, 8.0) - 3) + _VARIANCE_FLOOR
        covariance = tf.reduce_sum(outer(factors), -2) + _axis_covariance(variances)
        attribute_variance = tf.exp(4 * soft_bound(attribute_log_scale, 4.0) - 1) + _VARIANCE_FLOOR

        if self.plane is not None:
            across = tf.one_hot([0], len(rotation), dtype=code.dtype)
            signs = 1 - 2 * across
            pair_logit, imbalance = tf.unstack(logits, axis=-1)
            logits = tf.concat([pair_logit + imbalance, pair_logit - imbalance], 1)[..., None]
            mean = tf.concat([mean, signs * mean], 1) + 0.1 * self.plane(hidden)[..., None] * across
            covariance = tf.concat([covariance, covariance * outer(signs)], 1)
            attribute_mean = tf.concat([attribute_mean, self._columns.attribute_signs(signs) * attribute_mean], 1)
            attribute_variance = tf.tile(attribute_variance, [1, 2, 1])

        log_weight = tf.nn.log_softmax(soft_bound(logits[..., 0], 15.0))
        of_positions = _rotated(log_weight, mean, covariance, rotation)
        return of_positions.extended(attribute_mean, attribute_variance), self.describe(hidden)


class _Edges(NamedTuple):
    """From each known entity to its k neighbours. Fields are [sets, m, k, ...], but for the spacing."""

    steps: tf.Tensor  # in position
    changes: tf.Tensor  # in the attributes
    units: tf.Tensor  # the steps in units of the spacing
    moments: tf.Tensor  # the units and their packed squares, of which a weighted mean and scatter are made
    squared_lengths: tf.Tensor  # [sets, m, k, 1]
    spacing: tf.Tensor  # [sets, m, 1]: the root mean square of an entity's steps

    @classmethod
    def of(cls, seen: Neighborhoods, columns: Columns) -> "_Edges":
        steps, changes = columns.split(seen.neighbors - seen.entities[:, :, None])
        squared_lengths = tf.reduce_sum(tf.square(steps), -1, keepdims=True)
        spacing = tf.sqrt(tf.reduce_mean(squared_lengths, 2) + 1e-6 / tf.square(seen.zoom))
        units = steps / spacing[:, :, None]
        return cls(steps, changes, units, tf.concat([units, outer(units)], -1), squared_lengths, spacing)


class LocalComponents(Network):
    """One Gaussian near each known entity, from its nearest neighbours, and another at its mirror image.

    A component's covariance is the scatter of the neighbours under learned weights, plus axis-aligned variances.
    So it lies in the local surface from the start, at any angle. The weights are chosen twice: the second
    choice sees how far each neighbour lies from the first fit, and can drop those of another surface.

    Images count as neighbours too, so a symmetric shape is known twice as densely. The network sees which
    neighbours are images and how well the mirror fits, and gives them no weight where it does not.
    """

    def __init__(self, columns: Columns, edge_width: int, width: int, dtype: str) -> None:
        super().__init__(dtype)
        size = columns.positions
        attributes = columns.attributes
        self._size = size
        self._columns = columns
        self.embed_edge = Linear([2 * size + 2 + size * (size + 1) // 2, attributes], edge_width, dtype, gain=1.0)
        self.embed_entity = Linear([3 * size + 4, attributes], width, dtype)
        self.embed_fit = Linear([size], width, dtype, gain=0.3)
        self.entity_steps = [MLP([width, edge_width], [2 * width], width, dtype, 0.5, "silu") for _ in range(3)]
        self.edge_steps = [Linear([edge_width, width, misfits], edge_width, dtype, gain=1.4) for misfits in (0, 1)]
        weightings = 3 if attributes else 2
        # A softmax follows, which would ignore a bias.
        self.weigh = [Linear([edge_width], 1, dtype, gain=0.3, use_bias=False) for _ in range(weightings)]
        self.head = Linear([width], 5 + 2 * size + 4 * attributes, dtype, gain=0.1)

    def call(self, seen: Neighborhoods, usable: tf.Tensor, description: tf.Tensor, rotation: np.ndarray) -> Gaussians:
        """2 m components, the images last. `usable` is boolean [m], and `description` is [sets, width]."""
        edges = _Edges.of(seen, self._columns)
        edge_states = self._embed_edges(seen, edges)
        states = self._embed_entities(seen, edges) + description[:, None]
        states, edge_states = self._pass_messages(states, edge_states, edges)

        outputs = soft_bound(self.head(states), 8.0)
        logits, of_positions, of_attributes = tf.split(outputs, [2, 3 + 2 * self._size, -1], -1)
        own_then_images = tf.concat(tf.unstack(logits, axis=-1), 1)
        log_weight = tf.where(tf.tile(usable, [2]), own_then_images - 5, _NO_WEIGHT)
        mean, covariance = self._position_moments(seen, edges, edge_states, of_positions)
        gaussians = _rotated(log_weight, mean, covariance, rotation)
        if not self._columns.attributes:
            return gaussians
        return gaussians.extended(*self._attribute_moments(seen, edges, edge_states, of_attributes))

    def _embed_edges(self, seen: Neighborhoods, edges: _Edges) -> tf.Tensor:
        features = [
            edges.moments,
            0.3 * tf.math.log(tf.square(seen.zoom * edges.steps) + 1e-4) + 1.5,
            edges.squared_lengths / tf.square(edges.spacing[:, :, None]) - 1,
            2 * tf.cast(seen.is_image, edges.steps.dtype)[..., None] - 1,
        ]
        log_changes = 0.3 * tf.math.log(tf.square(edges.changes) + 1e-4) + 1
        return tf.nn.relu(self.embed_edge(tf.concat(features, -1), log_changes))

    def _embed_entities(self, seen: Neighborhoods, edges: _Edges) -> tf.Tensor:
        positions, attributes = self._columns.split(seen.entities)
        positions = soft_bound(positions, 10.0)
        mirror = seen.mirror
        log_count = tf.math.log(tf.maximum(seen.known, 1) / 400)
        of_set = tf.concat([mirror.signs, mirror.misfit + log_count + 4, tf.zeros_like(mirror.misfit) + log_count], -1)
        features = [
            positions,
            tf.abs(positions),
            tf.math.log(seen.zoom * edges.spacing) + 1,
            0.5 * tf.nn.softplus(seen.coarse_log_prob[..., None] + 12) - 5,
            tf.zeros_like(edges.spacing) + of_set,
        ]
        return self.embed_entity(tf.concat(features, -1), soft_bound(attributes, 10.0))

    def _pass_messages(self, states: tf.Tensor, edge_states: tf.Tensor, edges: _Edges) -> tuple[tf.Tensor, tf.Tensor]:
        """Entities and their edges update each other. Halfway, both see a first fit of the local surface."""
        states += self.entity_steps[0](states, tf.reduce_mean(edge_states, 2))
        edge_states = tf.nn.relu(self.edge_steps[0](edge_states, states[:, :, None]))

        _, scatter = _weighted_means(self.weigh[0](edge_states), edges.moments, self._size)
        fit = whitening(scatter + _axis_covariance(1e-4 * tf.ones([self._size], states.dtype)), self._size)
        misfit = tf.reduce_sum(tf.square(exact_matmul(edges.units, fit, transpose_b=True)), -1, keepdims=True)
        states += self.embed_fit(tf.math.log(tf.linalg.diag_part(fit)) - 1)

        states += self.entity_steps[1](states, tf.reduce_mean(edge_states, 2))
        edge_states = tf.nn.relu(self.edge_steps[1](edge_states, states[:, :, None], tf.math.log(misfit + 0.3) - 1))
        states += self.entity_steps[2](states, tf.reduce_mean(edge_states, 2))
        return states, edge_states

    def _position_moments(
        self, seen: Neighborhoods, edges: _Edges, edge_states: tf.Tensor, outputs: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The means and packed covariances of the 2 m components."""
        positions, _ = self._columns.split(seen.entities)
        pull, scatter = _weighted_means(self.weigh[1](edge_states), edges.moments, self._size)
        sizes = [1, 1, 1, self._size, self._size]
        pull_share, scatter_log_scale, log_blur, shift, log_scale = tf.split(outputs, sizes, -1)
        mean = positions + edges.spacing * (pull_share * pull + 0.2 * shift)
        area = tf.square(edges.spacing)
        variances = area * tf.exp(4 * log_scale - 4) + _VARIANCE_FLOOR / tf.square(seen.zoom)
        covariance = area * tf.exp(2 * scatter_log_scale - 1) * scatter + _axis_covariance(variances)

        mirror = seen.mirror
        blur = _axis_covariance((1 - mirror.signs) * tf.exp(2 * log_blur - 9))  # The plane's offset is uncertain.
        image_covariance = covariance * outer(mirror.signs) + blur
        return tf.concat([mean, mirror.reflect(mean)], 1), tf.concat([covariance, image_covariance], 1)

    def _attribute_moments(
        self, seen: Neighborhoods, edges: _Edges, edge_states: tf.Tensor, outputs: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The means and variances of the 2 m components' attributes."""
        _, attributes = self._columns.split(seen.entities)
        moments = tf.concat([edges.changes, tf.square(edges.changes)], -1)
        pull, scatter = _weighted_means(self.weigh[2](edge_states), moments, self._columns.attributes)
        pull_share, scatter_log_scale, log_scale, log_blur = tf.split(outputs, 4, -1)
        mean = attributes + pull_share * pull
        variance = tf.exp(2 * scatter_log_scale - 1) * scatter + tf.exp(4 * log_scale - 5) + _VARIANCE_FLOOR

        image_mean = self._columns.attribute_signs(seen.mirror.signs) * mean
        image_variance = variance + tf.exp(4 * log_blur - 5)
        return tf.concat([mean, image_mean], 1), tf.concat([variance, image_variance], 1)


def _weighted_means(logits: tf.Tensor, terms: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Over the neighbours: of the first `size` terms, and of the rest."""
    means = tf.reduce_sum(tf.nn.softmax(logits[..., 0])[..., None] * terms, 2)
    return means[..., :size], means[..., size:]
