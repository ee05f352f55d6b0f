"""Scoring, sampling, encoding and decoding as TensorFlow graphs, each traced once for any number and size of sets.

Python callers and exported models run these same graphs, which is why one seed gives both the same numbers. Each
graph works through its batch in blocks, so that its memory does not grow with the number of sets. From Python, the
parts of a large batch run side by side, by `threads.py`.

The gradient of those loops takes minutes to trace, and a tape keeps every block anyway. XLA crashes on them. So
under a tape, under a caller's XLA or `tf.vectorized_map`, and for a small batch of static shape inside a caller's
graph, `score` and `draw` run the same code directly, on the whole batch.

The last two functions say for which architectures XLA repays the time that it takes to compile.
"""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import State
from tfp_setflow.bijectors.tfp_hooks import is_differentiated, is_vectorizing
from tfp_setflow.checks import checked, is_compiling
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.sets.padded_flow import BLOCK_ENTITIES, PaddedFlow
from tfp_setflow.sets.threads import in_threads
from tfp_setflow.tracing import traced
from tfp_setflow.training.batches import Batch

MAX_SAMPLED_VALUES = 300_000_000
_MOST_BLOCK_SETS = 1024

# A stateless seed is a pair of the caller's seed and one of these, so that the draws are independent.
_IMPORTANCE_STREAM = 0
_ENTITY_NOISE_STREAM = 1
_GLOBAL_NOISE_STREAM = 2

# These are steps for each shape of batch. The first is measured, and the second allows for the largest preset.
_LEAST_XLA_STEPS_ON_CPU = 300
_LEAST_XLA_STEPS_ON_GPU = 5000
_FASTER_UNDER_XLA_ON_CPU = {"ConditionalAffine", "Coupling", "ActNorm", "BatchNorm", "GlobalUpdate"}
_KNOWN_TO_COMPILE = _FASTER_UNDER_XLA_ON_CPU | {"LinearMixing", "RandomEffects", "NeighborMixture"}


def batch_spec(flow: PaddedFlow) -> Batch:
    """The signature of any padded batch that the flow reads."""
    return Batch(
        values=tf.TensorSpec([None, None, flow.entity_size], tf.float64),
        sizes=tf.TensorSpec([None], tf.int32),
        condition=tf.TensorSpec([None, *flow.condition.event_shape], tf.float64),
    )


class FlowGraphs:
    """Holds the graphs `log_prob`, `sample`, `encode` and `decode` of one flow.

    Args:
        flow: The layers.
        as_values: Turns draws into values that the data could hold, such as normals of length 1.
        xla: Whether XLA compiles the flow. It never compiles a check or a random draw.
    """

    def __init__(self, flow: PaddedFlow, as_values: Callable[[tf.Tensor], tf.Tensor], xla: bool = False) -> None:
        self._flow = flow
        self.as_values = as_values
        self._log_weight = traced(flow.log_weight, xla=True) if xla else flow.log_weight
        self._to_data = traced(flow.to_data, xla=True) if xla else flow.to_data

        batch = batch_spec(flow)
        seed = tf.TensorSpec([], tf.int64)
        self.log_prob = traced(self._log_prob, batch, tf.TensorSpec([], tf.int32), seed)
        self.sample = traced(self._sample, batch.sizes, batch.condition, seed)
        self.encode = traced(self._encode, batch, seed)
        self.decode = traced(self._decode, batch, tf.TensorSpec([None, flow.global_size], tf.float64))
        self._noise_graph = traced(self._noise, batch.sizes, batch.condition, seed)
        self._drawn_graph = traced(self._drawn, batch, tf.TensorSpec([None, flow.global_size], flow.dtype))

    def score(self, batch: Batch, importance_samples: int, seed: tf.Tensor) -> tf.Tensor:
        """`log_prob`, in the form that suits the caller's tape or graph."""
        if _runs_whole([importance_samples, *batch.values.shape[:2]]):
            scores = self._log_prob(batch, importance_samples, seed, block=0)
        elif tf.executing_eagerly():
            self.log_prob.get_concrete_function()  # Each thread would otherwise trace it.
            entities = importance_samples * batch.values.shape[1]
            scores = in_threads(lambda part: self.log_prob(part, importance_samples, seed), entities, batch)
        else:
            scores = self.log_prob(batch, importance_samples, seed)
        return tf.ensure_shape(scores, batch.values.shape[:1])

    def draw(self, sizes: tf.Tensor, length: int | tf.Tensor, condition: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """`sample`, in the form that suits the caller's tape or graph. The sets are padded to `length`."""
        shape = [sizes.shape[0], tf.get_static_value(length)]
        if _runs_whole(shape):
            values = self._drawn(*self._noise(sizes, condition, seed), block=0)
        elif tf.executing_eagerly():
            self._drawn_graph.get_concrete_function()
            values = in_threads(self._drawn_graph, int(length), *self._noise_graph(sizes, condition, seed))
        else:
            values = self.sample(sizes, condition, seed)
        values = tf.pad(values, [[0, 0], [0, length - tf.shape(values)[1]], [0, 0]])
        return tf.ensure_shape(values, [*shape, self._flow.entity_size])

    def normal(self, shape: Sequence[int | tf.Tensor], seed: tf.Tensor, stream: int) -> tf.Tensor:
        """Standard normal numbers that depend only on the seed and the stream."""
        return tf.random.stateless_normal(shape, tf.stack([seed, stream]), dtype=self._flow.dtype, alg="philox")

    def _log_prob(
        self, batch: Batch, importance_samples: int | tf.Tensor, seed: tf.Tensor, block: int = BLOCK_ENTITIES
    ) -> tf.Tensor:
        """logsumexp(log w) - log k over k draws of z: a bound that rises toward log p(X) with k."""
        # Every set gets the same draws, so its score does not depend on what else is in the batch.
        draws = self.normal([importance_samples, self._flow.global_size], seed, _IMPORTANCE_STREAM)
        count = tf.cast(importance_samples, tf.int64)

        def weigh(pairs: tf.Tensor) -> list[tf.Tensor]:
            sets = Batch(*(tf.gather(part, pairs // count) for part in batch))
            return [self._log_weight(sets, tf.gather(draws, pairs % count), block=block)]

        pairs = tf.range(tf.size(batch.sizes, tf.int64) * count)  # Each stands for a set and a draw.
        (log_weights,) = in_blocks(weigh, [pairs], 0, _sets_a_block(batch) if block else 0)
        log_weights = tf.reshape(log_weights, [-1, importance_samples])
        # Overflow, for a set absurdly far from the data, leaves minus infinity as the only bound there is.
        overflowed = self._flow.is_remote(batch)[:, None] & ~tf.math.is_finite(log_weights)
        log_weights = tf.where(overflowed, tf.constant(-math.inf, log_weights.dtype), log_weights)
        return tf.reduce_logsumexp(log_weights, -1) - tf.math.log(tf.cast(importance_samples, log_weights.dtype))

    def _sample(self, sizes: tf.Tensor, condition: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._drawn_graph(*self._noise_graph(sizes, condition, seed))

    def _noise(self, sizes: tf.Tensor, condition: tf.Tensor, seed: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        """Of the entities, and the global one."""
        entity_noise = self._flow.law.sample(sizes, tf.stack([seed, _ENTITY_NOISE_STREAM]))
        global_noise = self.normal([tf.size(sizes), self._flow.global_size], seed, _GLOBAL_NOISE_STREAM)
        return Batch(tf.cast(entity_noise, tf.float64), sizes, condition), global_noise

    def _drawn(self, noise: Batch, global_noise: tf.Tensor, block: int = BLOCK_ENTITIES) -> tf.Tensor:
        drawn = self._decode(noise, global_noise, drawing=True, block=block)
        return tf.where(noise.mask()[..., None], self.as_values(drawn), 0)

    def _encode(self, batch: Batch, seed: tf.Tensor) -> State:
        # This runs in float64, since a thin surface magnifies rounding on the way to the noise and back.
        draw = tf.cast(self.normal([1, self._flow.global_size], seed, _IMPORTANCE_STREAM), tf.float64)

        def encode(*parts: tf.Tensor) -> list[tf.Tensor]:
            block = Batch(*parts)
            noise, _ = self._flow.to_noise(block, tf.repeat(draw, tf.shape(block.values)[0], 0))
            return [noise["global_noise"], noise["entities"]]

        global_noise, entities = in_blocks(encode, batch, 0, _sets_a_block(batch))
        return {"global_noise": global_noise, "entities": entities}

    def _decode(
        self, noise: Batch, global_noise: tf.Tensor, drawing: bool = False, block: int = BLOCK_ENTITIES
    ) -> tf.Tensor:
        def decode(global_noise: tf.Tensor, *parts: tf.Tensor) -> list[tf.Tensor]:
            return [self._to_data(Batch(*parts), global_noise, drawing, block)]

        (values,) = in_blocks(decode, [global_noise, *noise], 0, _sets_a_block(noise) if block else 0)
        return values


def sample_sizes(count: int | tf.Tensor, sizes: tf.Tensor, entity_size: int) -> tf.Tensor:
    """The size of each of `count` sets to draw, if they fit in memory."""
    total = tf.cast(count, tf.int64) * tf.cast(tf.reduce_max(sizes), tf.int64) * entity_size
    message = f"the sample would hold {{}} numbers, past the limit of {MAX_SAMPLED_VALUES:,}; draw it in parts"
    return tf.broadcast_to(checked(sizes, total <= MAX_SAMPLED_VALUES, message, total), [count])


def _runs_whole(shape: Sequence[int | None]) -> bool:
    """Whether to do without blocks for as many entities as the `shape` holds."""
    if is_differentiated() or is_compiling() or is_vectorizing():
        return True
    entities = tf.TensorShape(shape).num_elements()
    return not tf.executing_eagerly() and entities is not None and entities <= BLOCK_ENTITIES


def _sets_a_block(batch: Batch) -> tf.Tensor:
    return tf.clip_by_value(BLOCK_ENTITIES // tf.shape(batch.values)[1], 1, _MOST_BLOCK_SETS)


def least_xla_steps(architecture: Architecture) -> float:
    """The number of training steps for each shape of batch from which XLA pays, or infinity if it never does."""
    if not tf.config.get_visible_devices("GPU"):
        return _LEAST_XLA_STEPS_ON_CPU if is_faster_under_xla(architecture) else math.inf
    bijectors = {layer.bijector for layer in architecture.layers}
    compiles = bijectors <= _KNOWN_TO_COMPILE and architecture.base.law == "EntityLaw"
    return _LEAST_XLA_STEPS_ON_GPU if compiles else math.inf


def is_faster_under_xla(architecture: Architecture) -> bool:
    """Whether XLA speeds up every layer on a CPU, where that was measured. It slows splines down."""
    has_splines = any(layer.settings.get("bins") for layer in architecture.layers)
    return not has_splines and all(layer.bijector in _FASTER_UNDER_XLA_ON_CPU for layer in architecture.layers)
