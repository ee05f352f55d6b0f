"""Scoring, sampling and coding as graphs that are traced once, for any number and size of sets.

Python callers and exported models run these same graphs, which is why one seed gives both the same numbers.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_setflow.bijectors.base import State
from tfp_setflow.checks import checked
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.sets.importance import lower_bound
from tfp_setflow.sets.passes import BLOCK_ENTITIES, Passes
from tfp_setflow.training.batches import Batch

MAX_SAMPLED_VALUES = 300_000_000
_BLOCK_SETS = 1024


class FlowGraphs:
    def __init__(self, passes: Passes, as_values: Callable[[tf.Tensor], tf.Tensor], xla: bool = False) -> None:
        """`as_values` turns draws into values that the data could hold. XLA compiles the flow, but no check or draw."""
        self._passes, self.as_values = passes, as_values
        compiled: Any = tf.function(jit_compile=True, autograph=False) if xla else lambda function: function
        self._log_weight, self._to_data = compiled(passes.log_weight), compiled(passes.to_data)
        sizes, seed = tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int64)
        condition = tf.TensorSpec([None, *passes.condition.event_shape], tf.float64)
        batch = Batch(tf.TensorSpec([None, None, passes.entity_size], tf.float64), sizes, condition)

        def graph(function: Any, *signature: Any) -> Any:
            return tf.function(function, input_signature=signature, autograph=False)

        self.log_prob = graph(self._log_prob, batch, tf.TensorSpec([], tf.int32), seed)
        self.sample = graph(self._sample, sizes, condition, seed)
        self.encode = graph(self._encode, batch, seed)
        self.decode = graph(self._decode, batch, tf.TensorSpec([None, passes.global_size], tf.float64))

    def _log_prob(self, batch: Batch, importance_samples: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # Every set gets the same draws, so its score does not depend on what else is in the batch.
        draws = self.normal([importance_samples, self._passes.global_size], seed, 0)

        def weigh(pairs: tf.Tensor) -> list[tf.Tensor]:
            sets = Batch(*(tf.gather(part, pairs // count) for part in batch))
            return [self._log_weight(sets, tf.gather(draws, pairs % count))]

        count = tf.cast(importance_samples, tf.int64)
        pairs = tf.range(tf.size(batch.sizes, tf.int64) * count)
        (log_weights,) = in_blocks(weigh, [pairs], 0, _block(batch))
        # Overflow, for a set absurdly far from the data, leaves minus infinity as the only bound there is.
        log_weights = tf.reshape(log_weights, [-1, importance_samples])
        overflowed = self._passes.is_remote(batch)[:, None] & ~tf.math.is_finite(log_weights)
        return lower_bound(tf.where(overflowed, tf.constant(-math.inf, log_weights.dtype), log_weights))

    def _sample(self, sizes: tf.Tensor, condition: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        noise = Batch(tf.cast(self._passes.law.sample(sizes, tf.stack([seed, 1])), tf.float64), sizes, condition)
        drawn = self._decode(noise, self.normal([tf.size(sizes), self._passes.global_size], seed, 2), drawing=True)
        return tf.where(noise.mask()[..., None], self.as_values(drawn), 0)

    def _encode(self, batch: Batch, seed: tf.Tensor) -> State:
        # In float64: a thin surface magnifies rounding on the way to the noise and back.
        draw = tf.cast(self.normal([1, self._passes.global_size], seed, 0), tf.float64)

        def encode(*parts: tf.Tensor) -> list[tf.Tensor]:
            noise, _ = self._passes.to_noise(Batch(*parts), tf.repeat(draw, tf.shape(parts[0])[0], 0))
            return [noise["global_noise"], noise["entities"]]

        global_noise, entities = in_blocks(encode, batch, 0, _block(batch))
        return {"global_noise": global_noise, "entities": entities}

    def _decode(self, noise: Batch, global_noise: tf.Tensor, drawing: bool = False) -> tf.Tensor:
        def decode(global_noise: tf.Tensor, *parts: tf.Tensor) -> list[tf.Tensor]:
            return [self._to_data(Batch(*parts), global_noise, drawing)]

        return in_blocks(decode, [global_noise, *noise], 0, _block(noise))[0]

    def normal(self, shape: list[Any], seed: tf.Tensor, stream: int) -> tf.Tensor:
        return tf.random.stateless_normal(shape, tf.stack([seed, stream]), dtype=self._passes.dtype, alg="philox")


def sample_sizes(count: Any, sizes: tf.Tensor, entity_size: int) -> tf.Tensor:
    """The size of each of `count` sets to draw, if they fit in memory."""
    total = tf.cast(count, tf.int64) * tf.cast(tf.reduce_max(sizes), tf.int64) * entity_size
    message = f"the sample would hold {{}} numbers, past the limit of {MAX_SAMPLED_VALUES:,}; draw it in parts"
    return tf.broadcast_to(checked(sizes, total <= MAX_SAMPLED_VALUES, message, total), [count])


def _block(batch: Batch) -> tf.Tensor:
    """How many sets run at once."""
    return tf.clip_by_value(BLOCK_ENTITIES // tf.shape(batch.values)[1], 1, _BLOCK_SETS)
