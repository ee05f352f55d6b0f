"""A coupling in which each entity also sees the other entities."""

from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.coupling import Coupling
from tfp_setflow.bijectors.parts import move_entities
from tfp_setflow.networks.dense import MLP
from tfp_setflow.networks.pooling import SizeRange, masked_mean, pool, set_size


class SetCoupling(SetBijector):
    """A `Coupling` of each entity, given z, the condition and a summary of all entities' kept coordinates.

        y_i,moved = move(x_i,moved; network(x_i,kept, mean_j embed(x_j,kept), log n, z, condition))

    No entity's move changes a kept coordinate, so the summary is the same on both sides and the Jacobian is
    triangular. Entities interact without global noise, which leaves the likelihood exact.

    Args:
        entity_size: The number of an entity's coordinates.
        global_size: The number of coordinates of the global noise, z.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        summary: The size of the summary of the set.
        bins: The number of a spline's bins, or 0 for an affine move.
        offset: The first of the coordinates that move.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        entity_size: int,
        global_size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        summary: int = 32,
        bins: int = 8,
        offset: int = 0,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        if entity_size < 2:
            raise ValueError(f"entity_size is {entity_size}, but a SetCoupling needs 2 or more")
        kept = entity_size - entity_size // 2
        given_size = summary + 1 + global_size + condition_size
        coupling = Coupling(entity_size, given_size, hidden, bins, offset, dtype)
        embed = MLP([kept, kept], [summary], summary, dtype, gain=1.0)
        sizes = SizeRange(dtype)
        layers = [*coupling.layers, embed, sizes]
        super().__init__(layers, condition_size, dtype, name, entities=entity_size, global_noise=global_size)
        self._coupling = coupling
        self._embed = embed
        self._sizes = sizes

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if context.adapting:
            self._sizes.adapt(context.mask)
        kept = self._coupling._kept(value["entities"])
        mean = masked_mean(kept, context.mask)

        def embed(rows: tf.Tensor) -> tf.Tensor:
            return tf.nn.relu(self._embed(rows - mean, mean))

        (summary,) = pool(embed, kept, context.mask, context.block)  # [sets, 1, summary]
        size = self._sizes.clamp(set_size(context.mask))[:, None]
        size_feature = 0.5 * tf.math.log(size) - 1
        condition = context.condition[:, : self.condition_size]
        given = tf.concat([summary[:, 0], size_feature, value["global_noise"], condition], -1)
        return move_entities([(self._coupling, given[:, None])], forward, value, context)
