"""A set flow's passes over padded batches, in the user's units."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, State
from tfp_setflow.bijectors.conditions import Condition
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.set_map import SetMap
from tfp_setflow.bijectors.stack import Stack
from tfp_setflow.bijectors.turned import Turned
from tfp_setflow.keras_hooks import all_layers
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.networks.pooling import SizeRange
from tfp_setflow.networks.turns import vector_columns
from tfp_setflow.sets.batches import as_ragged
from tfp_setflow.sets.class_shift import ClassShift
from tfp_setflow.sets.framing import Framing
from tfp_setflow.sets.importance import log_weight
from tfp_setflow.training.batches import Batch

BLOCK_ENTITIES = 8192  # that run through a network at once, outside training


class Passes:
    """It builds an architecture's layers and their law of noise. `bijector` is the same map, for TFP."""

    def __init__(
        self,
        entity_size: int,
        architecture: Architecture,
        condition: Condition,
        dtype: str,
        framing: Framing,
        shifts_by_class: bool = False,
    ) -> None:
        self.entity_size, self.dtype, surface = entity_size, tf.as_dtype(dtype), architecture.surface
        self.global_size = architecture.global_size + bool(surface)
        self.condition, self.framing, self.scaling = condition, framing, Scaling(entity_size, dtype)
        self.shifts_by_class = shifts_by_class
        self.members = architecture.build(dtype)
        if shifts_by_class:
            self.members.insert(0, ClassShift(entity_size, dtype))
        stack, self.law = Stack(self.members), architecture.base.build(entity_size, dtype)
        self.turned = surface and Turned(stack, entity_size, self.global_size, surface.normals)
        self._stack, self._vectors = self.turned or stack, vector_columns(surface.normals) if surface else []
        self.bijector = SetMap(self.scaling, self._stack, self.global_size, condition, self.law.layers)

    def read(self, sets: Any) -> tf.RaggedTensor:
        """A caller's sets, checked and, if the model asks for it, normalised."""
        return self.framing.apply(as_ragged(sets, self.entity_size))

    def log_weight(self, batch: Batch, global_noise: tf.Tensor, seed: Any = None) -> tf.Tensor:
        """log p(z, X) - log N(z) in the user's units, computed in the dtype of z; with a seed, what training raises."""
        state, context, log_det = self.standardize(batch, global_noise)
        context = dataclasses.replace(
            context, training=seed is not None, block=BLOCK_ENTITIES * (seed is None), seed=seed
        )
        return log_det + log_weight(self._stack, self.law, state, context)

    def to_noise(self, batch: Batch, global_noise: tf.Tensor) -> Result:
        state, context, scaling_log_det = self.standardize(batch, global_noise)
        noise, log_det = self._stack._pass(False, state, dataclasses.replace(context, block=BLOCK_ENTITIES))
        return noise, scaling_log_det + log_det

    def to_data(self, noise: Batch, global_noise: tf.Tensor, drawing: bool) -> tf.Tensor:
        """Float64 entities with zeros as padding. All but the last scaling runs in the dtype of the global noise."""
        context = dataclasses.replace(self._context(noise, global_noise.dtype), drawing=drawing, block=BLOCK_ENTITIES)
        entities = tf.cast(tf.where(noise.mask()[..., None], noise.values, 0), global_noise.dtype)
        state, _ = self._stack._pass(True, {"global_noise": global_noise, "entities": entities}, context)
        values, _ = self.scaling.forward_and_log_det(tf.cast(state["entities"], tf.float64))
        return tf.where(noise.mask()[..., None], values, 0)

    def is_remote(self, batch: Batch) -> tf.Tensor:
        """Whether each set has an entity over a thousand deviations from the training data's mean."""
        values, _ = self.scaling.inverse_and_log_det(batch.values)
        return tf.reduce_any(batch.mask()[..., None] & (tf.abs(values) > 1e3), [1, 2])

    def adapt(self, sets: tf.RaggedTensor, conditions: np.ndarray, batch: Batch) -> None:
        """Sets the scaling and the headings from all `sets`, and the layers' statistics from one batch."""
        self.scaling.adapt(sets.values.numpy(), self._vectors)
        if self.turned:
            self.turned.headings.adapt(
                self.scaling.inverse_and_log_det(sets.values)[0].numpy(), sets.row_lengths().numpy()
            )
        self.condition.adapt(conditions)
        global_noise = tf.random.stateless_normal([len(batch.sizes), self.global_size], [0, 0], dtype=self.dtype)
        state, context, _ = self.standardize(batch, global_noise)
        self.law.score(self._stack, state, dataclasses.replace(context, adapting=True))

    def admit_sizes(self, sizes: tf.Tensor) -> None:
        """Widens the range of set sizes that the networks are trusted with."""
        for each in self.size_ranges:
            each.widen(sizes)

    @property
    def size_ranges(self) -> list[SizeRange]:
        return [each for layer in self.bijector.layers for each in all_layers(layer) if isinstance(each, SizeRange)]

    def standardize(self, batch: Batch, global_noise: tf.Tensor) -> tuple[State, Context, tf.Tensor]:
        dtype, mask = global_noise.dtype, batch.mask()
        values, log_det = self.scaling.inverse_and_log_det(batch.values, mask=mask)
        state = {"global_noise": global_noise, "entities": tf.cast(tf.where(mask[..., None], values, 0), dtype)}
        return state, self._context(batch, dtype), tf.cast(tf.reduce_sum(log_det, -1), dtype)

    def _context(self, batch: Batch, dtype: tf.DType) -> Context:
        return Context(self.condition.encode(batch.condition, dtype), tf.cast(batch.mask(), dtype))
