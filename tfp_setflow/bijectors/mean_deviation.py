"""The linear maps of a set that commute with permutations."""

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.mixing import LinearMixing
from tfp_setflow.networks.pooling import masked_mean, set_size


class MeanDeviation(SetBijector):
    """Maps a set's mean and its deviations from the mean separately.

        y_i = A mean(x) + B (x_i - mean(x))

    The mean has one degree of freedom a coordinate and the deviations n - 1, so the log-determinant is
    log|det A| + (n - 1) log|det B|.

    Args:
        entity_size: The number of an entity's coordinates.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(self, entity_size: int, dtype: str = "float32", name: str | None = None) -> None:
        of_mean = LinearMixing(entity_size, dtype)
        of_deviations = LinearMixing(entity_size, dtype)
        super().__init__([*of_mean.layers, *of_deviations.layers], 0, dtype, name, entities=entity_size)
        self._of_mean = of_mean
        self._of_deviations = of_deviations

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        mean = masked_mean(value["entities"], context.mask)  # [sets, 1, D]
        moved_mean, mean_log_det = self._of_mean._pass(forward, mean, context)
        deviations, deviation_log_det = self._of_deviations._pass(forward, value["entities"] - mean, context)
        size = set_size(context.mask)
        has_mean = tf.minimum(size, 1)  # a set may be all padding
        log_det = has_mean * mean_log_det + (size - has_mean) * deviation_log_det
        return {**value, "entities": moved_mean + deviations}, log_det
