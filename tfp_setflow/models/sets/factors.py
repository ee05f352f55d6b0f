"""The parts of a flow whose entities are independent given z, or given the state of a Student-t process."""

from typing import Any

import tensorflow as tf

from tfp_setflow.bijectors.base import normal_log_prob
from tfp_setflow.bijectors.stack import compose
from tfp_setflow.models.sets.batches import Batch
from tfp_setflow.models.sets.inference import Inference
from tfp_setflow.models.sets.passes import Passes

_FARTHEST = 30.0  # deviations, for what an encoder reads


class Factors:
    """The encoder, the map of single entities and the prior, each traced once."""

    def __init__(self, roles: list[set[str]], passes: Passes, inference: Inference) -> None:
        self.passes, self.inference = passes, inference
        self._encoder, self._decoder, self._prior = (
            [member for member, own in zip(passes.members, roles, strict=True) if role in own]
            for role in ("encoder", "decoder", "prior")
        )
        rows, z = (
            tf.TensorSpec([None, passes.entity_size], tf.float64),
            tf.TensorSpec([None, passes.global_size], passes.dtype),
        )
        condition = tf.TensorSpec([1, *passes.condition.event_shape], tf.float64)
        self.propose = tf.function(self._propose, input_signature=[rows, condition, z], autograph=False)
        self.to_noise = tf.function(self._to_noise, input_signature=[z, rows, condition], autograph=False)

    def from_prior(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        state, context, _ = self._start(tf.zeros([1, self.passes.entity_size], tf.float64), condition, noise)
        return compose(self._prior[::-1], True, state, context)[0]["global_noise"]

    def _propose(self, rows: tf.Tensor, condition: tf.Tensor, normal: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Draws of z, their noise under the prior, and log p(z) - log q(z)."""
        # An encoder is affine in z, so where it takes 0 and 1 tells where it takes any draw.
        ends = tf.constant([[0], [1]], normal.dtype) * tf.ones_like(normal[:1])
        state, context, _ = self._start(rows, condition, ends)
        state["entities"] = tf.clip_by_value(state["entities"], -_FARTHEST, _FARTHEST)
        shift, moved = tf.unstack(compose(self._encoder, False, state, context)[0]["global_noise"], 2)
        z = shift + (moved - shift) * normal
        state, log_det = compose(self._prior, False, *self._start(rows[:1], condition, z)[:2])
        log_proposal = normal_log_prob(normal) - tf.reduce_sum(tf.math.log(moved - shift))
        return z, state["global_noise"], normal_log_prob(state["global_noise"]) + log_det - log_proposal

    def _to_noise(self, z: tf.Tensor, rows: tf.Tensor, condition: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Given each z, each row's noise, log-determinant and log-density under a normal base."""
        state, context, scaling = self._start(rows, condition, z)
        total = scaling[:, None] / tf.cast(tf.shape(rows)[0], z.dtype) * context.mask
        for member in self._decoder:
            state["entities"], log_det = member._entities_to_noise(state, context)
            total += log_det
        return state["entities"], total, total + normal_log_prob(state["entities"])

    def _start(self, rows: tf.Tensor, condition: tf.Tensor, z: tf.Tensor) -> Any:
        one = Batch(rows[None], tf.shape(rows)[:1], condition)
        return self.passes.standardize(Batch(*(tf.repeat(part, tf.shape(z)[0], 0) for part in one)), z)
