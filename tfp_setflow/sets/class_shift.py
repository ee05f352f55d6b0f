"""The first layer of a flow in which each class has a mean of its own."""

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State


class ClassShift(SetBijector):
    """y = x + c for every entity, where c is the embedding of the set's label and has as many numbers as an entity."""

    def __init__(self, size: int, dtype: str = "float32", name: str | None = None) -> None:
        super().__init__([], size, dtype, name, entities=size)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        shift = context.condition[:, None] * context.mask[..., None]
        entities = value["entities"] + shift if forward else value["entities"] - shift
        return {**value, "entities": entities}, tf.zeros_like(context.mask[:, 0])

    def _entities_to_noise(self, value: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The entities, and the log-determinant of each."""
        return self._pass(False, value, context)[0]["entities"], tf.zeros_like(context.mask)
