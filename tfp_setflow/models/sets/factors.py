"""The flows that can be conditioned on entities, and their parts."""

from typing import Any

import tensorflow as tf

from tfp_setflow.bijectors import GlobalUpdate, OnEntities, OnGlobalNoise, RandomEffects
from tfp_setflow.bijectors.base import normal_log_prob
from tfp_setflow.bijectors.stack import compose
from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.models.sets.batches import Batch
from tfp_setflow.models.sets.passes import Flow
from tfp_setflow.models.sets.set_flow import SetFlow

_FARTHEST = 30.0  # deviations, for what an encoder reads


def is_consistent(model: SetFlow) -> bool:
    """Whether the density of n entities is a marginal of the density of n + 1."""
    kinds = [type(member) for member in model.bijector._stack._members]
    kinds = kinds[1:] if kinds[0] in (GlobalUpdate, RandomEffects) else kinds
    in_order = [OnEntities] * kinds.count(OnEntities) + [OnGlobalNoise] * kinds.count(OnGlobalNoise)
    law = type(model.bijector.law)
    return kinds == in_order and (law is EntityLaw or (law is StudentTProcess and not model.global_size))


def require_consistent(model: SetFlow) -> None:
    if not isinstance(model, SetFlow) or not is_consistent(model):
        raise ValueError(
            "this query needs a set model whose densities agree across set sizes: fit the preset 'latent' or 'bruno'"
        )


class ConsistentFlow:
    """The encoder, the map of single entities and the prior of a consistent flow, each traced once."""

    def __init__(self, flow: Flow) -> None:
        members, self._flow = flow._stack._members, flow
        self._encoder = [member for member in members if isinstance(member, GlobalUpdate | RandomEffects)]
        self._decoder = [member for member in members if isinstance(member, OnEntities | RandomEffects)]
        self._prior = [member for member in members if isinstance(member, OnGlobalNoise)]
        rows, z = (
            tf.TensorSpec([None, flow.entity_size], tf.float64),
            tf.TensorSpec([None, flow.global_size], flow.dtype),
        )
        condition = tf.TensorSpec([1, *flow.condition.event_shape], tf.float64)
        self.propose = tf.function(self._propose, input_signature=[rows, condition, z], autograph=False)
        self.to_noise = tf.function(self._to_noise, input_signature=[z, rows, condition], autograph=False)

    def from_prior(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        state, context, _ = self._start(tf.zeros([1, self._flow.entity_size], tf.float64), condition, noise)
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
        return self._flow._standardize(Batch(*(tf.repeat(part, tf.shape(z)[0], 0) for part in one)), z)
