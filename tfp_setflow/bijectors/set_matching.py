"""A continuous flow of whole sets."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, State
from tfp_setflow.bijectors.matching import FlowMatching
from tfp_setflow.bijectors.parts import OnEntities
from tfp_setflow.networks.pooling import set_size

_MATCHED_ENTITIES = 64  # of a set, in one step of training


class _OfSets(FlowMatching):
    _event_ndims = 2
    _draws = 1
    _weight = 10.0  # So much that z holds a set's detail, and not only what pays in likelihood.


class SetFlowMatching(OnEntities):
    """A `FlowMatching` of all entities at once, given z and the condition. Each also sees a mean over the set.

        dy_i/dt = v(t, y_i, mean_j features(y_j), z, condition)

    The field is equivariant and ignores padding. Its divergence is exact, at a cost that is linear in n.

    Args:
        entity_size: The number of an entity's coordinates.
        global_size: The number of coordinates of the global noise, z.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        tolerance: The error that the solver allows in a step, or 0 for equal steps.
        steps: The number of equal steps.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        entity_size: int,
        global_size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (128, 128, 128, 128),
        tolerance: float = 3e-3,
        steps: int = 16,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        flow = _OfSets(entity_size, global_size + condition_size, hidden, tolerance, steps, steps, dtype)
        super().__init__(flow, global_size, name)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if forward or context.seed is None:
            # The set moves as a whole, so it is the field that takes it in blocks.
            flow, condition = self._step(value, context)
            given = dataclasses.replace(context, condition=condition)
            entities, log_det = flow._pass(forward, value["entities"], given)
            return {**value, "entities": entities}, tf.reduce_sum(log_det, -1)
        # Entities at one time tell much the same. A random few stand for all, which leaves time for more sets.
        ties = tf.random.stateless_uniform(tf.shape(context.mask), context.seed)
        priority = tf.cast(context.mask, tf.float32) + ties  # Padding comes last.
        count = tf.minimum(tf.shape(priority)[1], _MATCHED_ENTITIES)
        chosen = tf.math.top_k(priority, count, sorted=False).indices
        entities = tf.gather(value["entities"], chosen, batch_dims=1)
        mask = tf.gather(context.mask, chosen, batch_dims=1)
        _, score = super()._pass(False, {**value, "entities": entities}, dataclasses.replace(context, mask=mask))
        return value, score * set_size(context.mask) / tf.maximum(set_size(mask), 1)
