"""Bijectors of rows, applied to one part of a set's state: to each entity, or to the global noise."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector, SetBijector, State
from tfp_setflow.networks.blocks import in_blocks

Step: TypeAlias = tuple[RowBijector, tf.Tensor]  # with its condition [sets, 1, C], which is projected once a set


def move_entities(steps: Sequence[Step], forward: bool, state: State, context: Context) -> Result:
    """Takes each block of entities through all the steps."""

    def move(entities: tf.Tensor, mask: tf.Tensor) -> list[tf.Tensor]:
        total = tf.zeros_like(mask)
        for bijector, condition in steps:
            given = dataclasses.replace(context, condition=condition, mask=mask)
            entities, log_det = bijector._pass(forward, entities, given)
            entities = entities * mask[..., None]  # Otherwise a deep stack could carry padding off to infinity.
            total += log_det
        return [entities, mask * total]

    entities, log_det = in_blocks(move, [state["entities"], context.mask], 1, context.block)
    return {**state, "entities": tf.ensure_shape(entities, state["entities"].shape)}, tf.reduce_sum(log_det, -1)


class OnEntities(SetBijector):
    """Applies a row bijector f to every entity: y_i = f(x_i; z, condition).

    A conditional one is given the global noise followed by the set's condition, so its `condition_size` is
    `global_size` plus the size of that condition.

    Args:
        bijector: The bijector of rows.
        global_size: The number of coordinates of the global noise, z.
        name: The bijector's name.
    """

    def __init__(self, bijector: RowBijector, global_size: int, name: str | None = None) -> None:
        _require_rows(bijector, "OnEntities")
        if 0 < bijector.condition_size < global_size:
            raise ValueError(f"{bijector.name} needs a condition_size of 0 or at least global_size ({global_size})")
        condition_size = max(bijector.condition_size - global_size, 0)
        columns = {"entities": bijector.size}
        if bijector.condition_size:
            columns["global_noise"] = global_size
        super().__init__(bijector.layers, condition_size, bijector.dtype.name, name, **columns)
        self._bijector = bijector
        self.tolerance = bijector.tolerance

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        return move_entities([self._step(value, context)], forward, value, context)

    def _entities_to_noise(self, value: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The entities, and the log-determinant of each."""
        bijector, condition = self._step(value, context)
        return bijector._pass(False, value["entities"], dataclasses.replace(context, condition=condition))

    def _step(self, value: State, context: Context) -> Step:
        condition = tf.concat([value["global_noise"], context.condition], -1)
        return self._bijector, condition[:, None, : self._bijector.condition_size]


class OnGlobalNoise(SetBijector):
    """Applies a row bijector f to the global noise, given the set's condition: z' = f(z; condition).

    Args:
        bijector: The bijector of rows.
        name: The bijector's name.
    """

    reads_entities = False

    def __init__(self, bijector: RowBijector, name: str | None = None) -> None:
        _require_rows(bijector, "OnGlobalNoise")
        super().__init__(
            bijector.layers, bijector.condition_size, bijector.dtype.name, name, global_noise=bijector.size
        )
        self._bijector = bijector
        self.tolerance = bijector.tolerance

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        mask = tf.ones_like(value["global_noise"][:, 0])  # Each set is one row.
        of_rows = dataclasses.replace(context, mask=mask)
        global_noise, log_det = self._bijector._pass(forward, value["global_noise"], of_rows)
        return {**value, "global_noise": global_noise}, mask * log_det


def _require_rows(bijector: object, holder: str) -> None:
    if not isinstance(bijector, RowBijector):
        raise ValueError(
            f"{holder} takes one of this package's bijectors of rows, without .given, but got a "
            f"{type(bijector).__name__}; apply one of TFP's to a part of a set with tfb.JointMap"
        )
