"""The step in which the global noise reads the entities."""

from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.networks.dense import soft_bound
from tfp_setflow.networks.pooling import DeepSet

_LOG_SCALE_LIMIT = 5.0
_ENCODER_LOG_SCALE = 0.7  # about log 2


class GlobalUpdate(SetBijector):
    """The paper's third step: toward noise, z' = z * exp(s(f)) + t(f) for a Deep Set f of the entities.

    As a flow's first step toward noise it is a VAE's encoder. There `encoder=True` starts the scale at
    2 / sqrt(n), the rate at which a posterior narrows, so that z carries information from the first update.

    Args:
        entity_size: The number of an entity's coordinates.
        global_size: The number of coordinates of the global noise, z.
        condition_size: The number of features in the condition.
        entity_hidden: The widths of the layers that read each entity.
        set_hidden: The widths of the layers that read the pooled set.
        pooling: "mean" or "mean_max".
        encoder: Whether it is the first step toward the noise.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        entity_size: int,
        global_size: int,
        condition_size: int = 0,
        entity_hidden: Sequence[int] = (32, 64),
        set_hidden: Sequence[int] = (256, 256),
        pooling: str = "mean_max",
        encoder: bool = False,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        gain = 0.3 if encoder else 0.01
        network = DeepSet(entity_size, condition_size, entity_hidden, set_hidden, 2 * global_size, pooling, dtype, gain)
        super().__init__([network], condition_size, dtype, name, entities=entity_size, global_noise=global_size)
        self._network = network
        self._encoder = encoder

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if context.adapting:
            self._network.sizes.adapt(context.mask)
        parameters = self._network(value["entities"], context.mask, context.condition, context.block)
        log_scale, shift = tf.split(parameters, 2, -1)
        log_scale = soft_bound(log_scale, _LOG_SCALE_LIMIT)
        if self._encoder:
            log_scale += _ENCODER_LOG_SCALE - 0.5 * self._network.log_size(context.mask)
        z = value["global_noise"]
        log_det = tf.reduce_sum(log_scale, -1)
        if forward:
            return {**value, "global_noise": (z - shift) * tf.exp(-log_scale)}, -log_det
        return {**value, "global_noise": z * tf.exp(log_scale) + shift}, log_det
