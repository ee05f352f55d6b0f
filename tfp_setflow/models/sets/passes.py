"""A model's bijector: its layers between the user's units and the noise."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors import OnEntities, Stack
from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.conditions import Condition
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.distributions.importance import log_weight
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.sets.batches import Batch, as_ragged
from tfp_setflow.models.sets.framing import normalized
from tfp_setflow.networks.pooling import SizeRange

BLOCK_ENTITIES = 8192  # that run through a network at once, outside training


class Flow(SetBijector):
    """The scaling of the data and then an architecture's layers, conditioned on a label or features as given."""

    def __init__(
        self, entity_size: int, architecture: Architecture, condition: Condition, dtype: str, normalize: str | None
    ) -> None:
        scaling, stack = Scaling(entity_size, dtype), Stack(architecture.build(dtype))
        law = architecture.base.build(entity_size, dtype)
        layers = [*scaling.layers, *condition.layers, *stack.layers, *law.layers]
        columns = {"entities": entity_size, "global_noise": architecture.global_size}
        super().__init__(layers, condition.size, dtype, "set_flow", **columns)
        self.entity_size, self.global_size, self.condition = entity_size, architecture.global_size, condition
        self.law, self.normalize, self._scaling, self._stack = law, normalize, scaling, stack
        self.tolerance = stack.tolerance
        self._whole = Stack([OnEntities(scaling, self.global_size), stack])

    def read(self, sets: Any) -> tf.RaggedTensor:
        """A caller's sets, checked and, if the model asks for it, normalised."""
        return normalized(as_ragged(sets, self.entity_size), self.normalize)

    def log_weight(self, batch: Batch, global_noise: tf.Tensor, seed: Any = None) -> tf.Tensor:
        """log p(z, X) - log N(z) in the user's units, computed in the dtype of z; with a seed, what training raises."""
        state, context, log_det = self._standardize(batch, global_noise)
        context = dataclasses.replace(
            context, training=seed is not None, block=BLOCK_ENTITIES * (seed is None), seed=seed
        )
        return log_det + log_weight(self._stack, self.law, state, context)

    def to_noise(self, batch: Batch, global_noise: tf.Tensor) -> Result:
        state, context, scaling_log_det = self._standardize(batch, global_noise)
        noise, log_det = self._stack._pass(False, state, dataclasses.replace(context, block=BLOCK_ENTITIES))
        return noise, scaling_log_det + log_det

    def to_data(self, noise: Batch, global_noise: tf.Tensor, drawing: bool) -> tf.Tensor:
        """Float64 entities with zeros as padding. All but the last scaling runs in the dtype of the global noise."""
        context = dataclasses.replace(self._context(noise, global_noise.dtype), drawing=drawing, block=BLOCK_ENTITIES)
        entities = tf.cast(tf.where(noise.mask()[..., None], noise.values, 0), global_noise.dtype)
        state, _ = self._stack._pass(True, {"global_noise": global_noise, "entities": entities}, context)
        values, _ = self._scaling.forward_and_log_det(tf.cast(state["entities"], tf.float64))
        return tf.where(noise.mask()[..., None], values, 0)

    def is_remote(self, batch: Batch) -> tf.Tensor:
        """Whether each set has an entity over a thousand deviations from the training data's mean."""
        values, _ = self._scaling.inverse_and_log_det(batch.values)
        return tf.reduce_any(batch.mask()[..., None] & (tf.abs(values) > 1e3), [1, 2])

    def adapt(self, rows: np.ndarray, conditions: np.ndarray, batch: Batch) -> None:
        """Sets the scaling from all `rows` and `conditions`, and the layers' statistics from one batch."""
        self._scaling.adapt(rows)
        self.condition.adapt(conditions)
        global_noise = tf.random.stateless_normal([len(batch.sizes), self.global_size], [0, 0], dtype=self.dtype)
        state, context, _ = self._standardize(batch, global_noise)
        self.law.score(self._stack, state, dataclasses.replace(context, adapting=True))

    def admit_sizes(self, sizes: tf.Tensor) -> None:
        """Widens the range of set sizes that the networks are trusted with."""
        for layer in self.layers:
            for each in layer._flatten_layers():
                if isinstance(each, SizeRange):
                    each.widen(sizes)

    def _standardize(self, batch: Batch, global_noise: tf.Tensor) -> tuple[State, Context, tf.Tensor]:
        dtype, mask = global_noise.dtype, batch.mask()
        values, log_det = self._scaling.inverse_and_log_det(batch.values, mask=mask)
        state = {"global_noise": global_noise, "entities": tf.cast(tf.where(mask[..., None], values, 0), dtype)}
        return state, self._context(batch, dtype), tf.cast(tf.reduce_sum(log_det, -1), dtype)

    def _context(self, batch: Batch, dtype: tf.DType) -> Context:
        return Context(self.condition.encode(batch.condition, dtype), tf.cast(batch.mask(), dtype))

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        return self._whole._pass(forward, value, context)

    def _condition_tensor(self, condition: Any, dtype: tf.DType) -> tf.Tensor:
        return self.condition.encode(self.condition.check(condition), dtype)
