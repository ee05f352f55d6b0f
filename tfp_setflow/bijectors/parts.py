"""Row bijectors applied to one part of a set's state."""

import dataclasses

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector, SetBijector, State


class OnEntities(SetBijector):
    """Applies a row bijector to every entity.

    A conditional one is given the global noise followed by the set's condition, so its `condition_size` is
    `global_size` plus the size of that condition.
    """

    def __init__(self, bijector: RowBijector, global_size: int, name: str | None = None) -> None:
        if 0 < bijector.condition_size < global_size:
            raise ValueError(f"{bijector.name} needs a condition_size of 0 or at least global_size ({global_size})")
        condition_size = max(bijector.condition_size - global_size, 0)
        columns = {"entities": bijector.size} | ({"global_noise": global_size} if bijector.condition_size else {})
        super().__init__(bijector.layers, condition_size, bijector.dtype.name, name, **columns)
        self._bijector = bijector

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        entities, log_det = self._bijector._pass(forward, value["entities"], self._row_context(value, context))
        # Padded rows are reset so that a deep stack cannot carry them off to infinity.
        return {**value, "entities": entities * context.mask[..., None]}, tf.reduce_sum(context.mask * log_det, -1)

    def _entities_to_noise(self, value: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The entities, and the log-determinant of each."""
        return self._bijector._pass(False, value["entities"], self._row_context(value, context))

    def _row_context(self, value: State, context: Context) -> Context:
        condition = tf.concat([value["global_noise"], context.condition], -1)
        # [sets, 1, C]: projected once a set
        return dataclasses.replace(context, condition=condition[:, None, : self._bijector.condition_size])


class OnGlobalNoise(SetBijector):
    """Applies a row bijector to the global noise, given the set's condition."""

    reads_entities = False

    def __init__(self, bijector: RowBijector, name: str | None = None) -> None:
        super().__init__(
            bijector.layers, bijector.condition_size, bijector.dtype.name, name, global_noise=bijector.size
        )
        self._bijector = bijector

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        rows = dataclasses.replace(context, mask=tf.ones_like(value["global_noise"][:, 0]))
        global_noise, log_det = self._bijector._pass(forward, value["global_noise"], rows)
        return {**value, "global_noise": global_noise}, rows.mask * log_det
