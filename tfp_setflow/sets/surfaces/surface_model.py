"""A flow of surfaces seen as an encoder, a prior and a decoder, with a graph for each step that queries need.

The encoder turns a scan into a code, which is z without the coordinate of the heading. From the code, the decoder
makes a coarse mixture of Gaussians for the whole shape, and a description, which is a vector that its other networks
read. It then adds a thin local Gaussian around each known point and around that point's mirror image.

All points here are standardised and turned to the standard heading. `mixture.py` puts the steps together.
"""

from typing import cast

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, State
from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.bijectors.neighbor_mixture import NeighborMixture
from tfp_setflow.bijectors.stack import compose
from tfp_setflow.bijectors.turned import Turned
from tfp_setflow.networks.components import Neighborhoods
from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.networks.mirror import Mirror, find_mirror
from tfp_setflow.sets.graphs import FlowGraphs
from tfp_setflow.sets.latent_model import NETWORK_INPUT_LIMIT
from tfp_setflow.sets.normalization import Frame
from tfp_setflow.sets.padded_flow import PaddedFlow
from tfp_setflow.tracing import traced

COORDINATE_LIMIT = 1e9  # in deviations. Clipping a point to this keeps its squared distances finite in float32.
LEAST_LOG_TERM = -60  # relative to a sum's largest term. Smaller ones are raised to it, so that no sum is 0.
_BLOCK_ROWS = 2048


class SurfaceModel:
    """Holds a graph for each step. `heading` is the graph of `_heading`, `encode` that of `_encode`, and so on."""

    def __init__(self, flow: PaddedFlow, graphs: FlowGraphs) -> None:
        self.flow = flow
        self.graphs = graphs
        self.turned = cast(Turned, flow.turned)
        self._encoder, decoder, *self._prior = flow.members
        self.decoder = cast(NeighborMixture, decoder)
        self.code_size = flow.global_size - 1
        self.dtype = flow.dtype.as_numpy_dtype
        self.condition_spec = tf.TensorSpec([1, *flow.condition.event_shape], tf.float64)

        size = flow.entity_size
        spec = self.spec
        points = spec(None, size)
        groups_of_points = spec(None, None, size)
        gaussians = Gaussians(spec(1, None), spec(1, None, size, size), spec(1, None, size))
        mirror = Mirror(spec(1, 1, 3), spec(1, 1, 3), spec(1, 1, 1))
        is_image = tf.TensorSpec([None, None], tf.bool)
        components = tf.TensorSpec([None, None], tf.int32)
        count = tf.TensorSpec([], tf.int32)
        self.heading = traced(self._heading, points)
        self.encode = traced(self._encode, points, self.condition_spec)
        self.coarse_mixture = traced(self._coarse_mixture, spec(None, self.code_size), self.condition_spec)
        self.mirror = traced(self._mirror, points)
        self.local_gaussians = traced(
            self._local_gaussians, points, groups_of_points, is_image, gaussians, spec(1, None), mirror, spec(2)
        )
        self.log_sum = traced(self._log_sum, gaussians, points)
        self.near_log_sums = traced(self._near_log_sums, gaussians, groups_of_points, components, count)
        self.blurred = traced(lambda mixture, variance: mixture.blurred(variance), gaussians, spec())

    def spec(self, *shape: int | None) -> tf.TensorSpec:
        """The signature of a tensor in the dtype of the weights."""
        return tf.TensorSpec(shape, self.flow.dtype)

    def standardization(self) -> Frame:
        """The map from a normalised set's units to standardised ones."""
        return Frame(*self.flow.scaling.center_and_scale())

    def as_network_input(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, -NETWORK_INPUT_LIMIT, NETWORK_INPUT_LIMIT).astype(self.dtype)

    def log_density(self, gaussians: Gaussians, points: np.ndarray) -> np.ndarray:
        """`log_sum` at any number of points, in blocks."""
        points = np.clip(points, -COORDINATE_LIMIT, COORDINATE_LIMIT).astype(self.dtype)
        return np.concatenate([self.log_sum(gaussians, points[block]) for block in blocks_of(len(points))])

    def _heading(self, points: tf.Tensor) -> tf.Tensor:
        """The index of the turn that brings a shape to the standard heading. These points are not yet turned."""
        return self.turned.headings(points[None], tf.ones_like(points[None, :, 0]))[0]

    def _encode(self, points: tf.Tensor, condition: tf.Tensor) -> tuple[tf.Tensor, Gaussians, tf.Tensor]:
        """At the encoder's mean code: the prior's noise, the coarse mixture and the description."""
        state, context = self._first_state(tf.zeros([1, self.code_size], points.dtype), points, condition)
        state, _ = self._encoder._pass(False, state, context)
        noise, _ = compose(self._prior, False, state, context)
        coarse, description = self.decoder.describe(state, context)
        return noise["global_noise"], coarse, description

    def _coarse_mixture(self, noise: tf.Tensor, condition: tf.Tensor) -> Gaussians:
        """The coarse mixture of each shape that the prior makes of `noise` [shapes, code size]."""
        state, context = self._first_state(noise, tf.zeros([1, self.flow.entity_size], noise.dtype), condition)
        state, _ = compose(self._prior[::-1], True, state, context)
        coarse, _ = self.decoder.describe(state, context)
        return coarse

    def _mirror(self, points: tf.Tensor) -> Mirror:
        """The plane in which the points are most nearly symmetric."""
        return find_mirror(points[None, :, :3], tf.ones_like(points[:, 0], tf.bool))

    def _local_gaussians(
        self,
        points: tf.Tensor,
        neighbors: tf.Tensor,
        is_image: tf.Tensor,
        coarse: Gaussians,
        description: tf.Tensor,
        mirror: Mirror,
        density: tf.Tensor,
    ) -> Gaussians:
        """A Gaussian around each point, and then one around each image.

        `density` holds `Neighborhoods.known` and `Neighborhoods.zoom`.
        """
        coarse_log_prob = self.log_sum(coarse, points)[None]
        neighborhoods = Neighborhoods(
            points[None], neighbors[None], is_image[None], coarse_log_prob, mirror, density[0], density[1]
        )
        return self.decoder.surround(neighborhoods, description)

    def _log_sum(self, gaussians: Gaussians, points: tf.Tensor) -> tf.Tensor:
        """The logarithm of the weighted sum of one shape's Gaussians, at each point."""
        return tf.reduce_logsumexp(log_terms(gaussians, points[None])[0], -1)

    def _near_log_sums(
        self, gaussians: Gaussians, tiles: tf.Tensor, components: tf.Tensor, known_count: tf.Tensor
    ) -> tf.Tensor:
        """Sums each tile of points over its own list of `components`: those of known points, and those of images.

        The result is [tiles, points, 2]. The first `known_count` of all Gaussians are those of known points.
        """
        listed = Gaussians(*(tf.gather(part[0], components) for part in gaussians))
        terms = log_terms(listed, tiles)
        peak = tf.reduce_max(terms, -1, keepdims=True)
        kinds = tf.one_hot(tf.cast(components >= known_count, tf.int32), 2, dtype=tiles.dtype)
        return peak + tf.math.log(tf.exp(tf.maximum(terms - peak, LEAST_LOG_TERM)) @ kinds)

    def _first_state(self, z: tf.Tensor, points: tf.Tensor, condition: tf.Tensor) -> tuple[State, Context]:
        """The same points and condition beside each row of z."""
        count = tf.shape(z)[0]
        entities = tf.repeat(points[None], count, 0)
        encoded = tf.repeat(self.flow.condition.encode(condition, z.dtype), count, 0)
        return {"global_noise": z, "entities": entities}, Context(encoded, tf.ones_like(entities[..., 0]))


def blocks_of(count: int, size: int = _BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
