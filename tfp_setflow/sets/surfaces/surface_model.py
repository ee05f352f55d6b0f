"""The parts of a flow of surfaces, each traced once. They take standardised points at the standard heading."""

from typing import Any, cast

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
from tfp_setflow.sets.framing import Frame
from tfp_setflow.sets.inference import FlowGraphs
from tfp_setflow.sets.passes import Passes

_BLOCK_ROWS = 2048


class SurfaceModel:
    def __init__(self, passes: Passes, inference: FlowGraphs) -> None:
        self.passes, self.inference, self.turned = passes, inference, cast(Turned, passes.turned)
        self._encoder, decoder, *self._prior = passes.members
        self.decoder, size, dtype = cast(NeighborMixture, decoder), passes.entity_size, passes.dtype
        self.code_size, self.dtype = passes.global_size - 1, dtype.as_numpy_dtype

        def graph(function: Any, *signature: Any) -> Any:
            specs = [tf.TensorSpec(each, dtype) if isinstance(each, list) else each for each in signature]
            return tf.function(function, input_signature=specs, autograph=False)

        rows, places = [None, size], tf.TensorSpec([None, None], tf.int32)
        condition = self.condition_spec = tf.TensorSpec([1, *passes.condition.event_shape], tf.float64)
        gaussians = Gaussians(*(tf.TensorSpec([1, None, *own], dtype) for own in ([], [size, size], [size])))
        mirror = Mirror(*(tf.TensorSpec([1, 1, width], dtype) for width in (3, 3, 1)))
        self.heading = graph(lambda rows: self.turned.headings(rows[None], tf.ones_like(rows[None, :, 0]))[0], rows)
        self.encode = graph(self._encode, rows, condition)
        self.coarse = graph(self._coarse, [None, self.code_size], condition)
        self.mirror = graph(lambda rows: find_mirror(rows[None, :, :3], tf.ones_like(rows[:, 0], tf.bool)), rows)
        is_image = tf.TensorSpec([None, None], tf.bool)
        self.local = graph(self._local, rows, [None, None, size], is_image, gaussians, [1, None], mirror, [2])
        self.all_terms = graph(
            lambda own, rows: tf.reduce_logsumexp(log_terms(own, rows[None])[0], -1), gaussians, rows
        )
        self.blurred = graph(lambda own, variance: own.blurred(variance), gaussians, [])
        self.near_terms = graph(self._near_terms, gaussians, [None, None, size], places, tf.TensorSpec([], tf.int32))

    def scaling(self) -> Frame:
        """From a normalised set's units to standardised ones."""
        return Frame(*self.passes.scaling.center_and_scale())

    def log_density(self, gaussians: Gaussians, rows: np.ndarray) -> np.ndarray:
        """Of one set's mixture, with all its components."""
        rows = np.clip(rows, -1e9, 1e9).astype(self.dtype)
        return np.concatenate([self.all_terms(gaussians, rows[block]) for block in blocks_of(len(rows))])

    def _encode(self, rows: tf.Tensor, condition: tf.Tensor) -> tuple[tf.Tensor, Gaussians, tf.Tensor]:
        """The prior's noise at the encoder's mean, and the coarse mixture and the description there."""
        state, context = self._start(tf.zeros([1, self.code_size], rows.dtype), rows, condition)
        state, _ = self._encoder._pass(False, state, context)
        return compose(self._prior, False, state, context)[0]["global_noise"], *self.decoder.describe(state, context)

    def _coarse(self, noise: tf.Tensor, condition: tf.Tensor) -> tuple[Gaussians, tf.Tensor]:
        state, context = self._start(noise, tf.zeros([1, self.passes.entity_size], noise.dtype), condition)
        return self.decoder.describe(compose(self._prior[::-1], True, state, context)[0], context)

    def _start(self, z: tf.Tensor, rows: tf.Tensor, condition: tf.Tensor) -> tuple[State, Context]:
        encoded = self.passes.condition.encode(condition, z.dtype)
        entities, encoded = (tf.repeat(each, tf.shape(z)[0], 0) for each in (rows[None], encoded))
        return {"global_noise": z, "entities": entities}, Context(encoded, tf.ones_like(entities[..., 0]))

    def _local(
        self,
        rows: tf.Tensor,
        neighbors: tf.Tensor,
        is_image: tf.Tensor,
        coarse: Gaussians,
        description: tf.Tensor,
        mirror: Mirror,
        density: tf.Tensor,
    ) -> Gaussians:
        log_prob = self.all_terms(coarse, rows)[None]
        seen = Neighborhoods(rows[None], neighbors[None], is_image[None], log_prob, mirror, density[0], density[1])
        return self.decoder.surround(seen, description)

    def _near_terms(self, gaussians: Gaussians, rows: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """For tiles of rows, each with its components: what the first `count` of all add, and what the rest do."""
        terms = log_terms(Gaussians(*(tf.gather(each[0], places) for each in gaussians)), rows)
        peak = tf.reduce_max(terms, -1, keepdims=True)
        kinds = tf.one_hot(tf.cast(places >= count, tf.int32), 2, dtype=rows.dtype)
        return peak + tf.math.log(tf.exp(tf.maximum(terms - peak, -60)) @ kinds)


def blocks_of(count: int, size: int = _BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
