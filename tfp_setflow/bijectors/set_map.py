"""A set model's bijector: its layers between the user's units and the noise."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State, TensorLike
from tfp_setflow.bijectors.conditions import Condition
from tfp_setflow.bijectors.parts import OnEntities
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.stack import Stack


class SetMap(SetBijector):
    """The scaling of the data and then a stack, conditioned on a label or on features as a caller gives them."""

    def __init__(
        self,
        scaling: Scaling,
        stack: SetBijector,
        global_size: int,
        condition: Condition,
        base_layers: Sequence[keras.layers.Layer],
    ) -> None:
        layers = [*scaling.layers, *condition.layers, *stack.layers, *base_layers]
        columns = {"entities": scaling.size, "global_noise": global_size}
        super().__init__(layers, condition.size, scaling.dtype.name, "set_flow", **columns)
        self._whole = Stack([OnEntities(scaling, global_size), stack])
        self._condition = condition
        self._condition_ndims = len(condition.event_shape)
        self.tolerance = stack.tolerance

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        return self._whole._pass(forward, value, context)

    def _condition_tensor(self, condition: TensorLike | None, dtype: tf.DType) -> tf.Tensor:
        return self._condition.encode(self._condition.check(condition), dtype)
