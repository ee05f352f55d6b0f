"""Lets a flow of shapes see them all facing one way."""

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.networks.headings import Headings
from tfp_setflow.networks.turns import TURNS, on_points, turned

_DEVIATIONS = 9.0  # that an interval is wide


class Turned(SetBijector):
    """The `inner` flow of points in space, after one of the 24 turns of a cube.

    It has one more coordinate of global noise, the last, whose interval says which turn. Toward noise, that number is
    moved into the interval of the heading that the points show. A turn keeps volumes, so the density pays for the
    change of frame through that number alone: the logarithm of the heading's share, and about a nat more for a set.
    """

    def __init__(self, inner: SetBijector, entity_size: int, global_size: int, normals: int | None) -> None:
        headings, dtype = Headings(inner.dtype.name), inner.dtype.name
        columns = {"entities": entity_size, "global_noise": global_size}
        super().__init__([*inner.layers, headings], inner.condition_size, dtype, None, **columns)
        self.inner, self.headings, self.tolerance = inner, headings, inner.tolerance
        self.turns, self._normals = on_points(TURNS, entity_size, normals), normals

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if not forward:
            state, number, log_det = self._turn_to_standard(value, context)
            state, inner_log_det = self.inner._pass(False, state, context)
        else:
            number = value["global_noise"][:, -1]
            state = {**value, "global_noise": value["global_noise"][:, :-1]}
            state, inner_log_det = self.inner._pass(True, state, context)
            entities = self._turn(state["entities"], number, back=True)
            middle, width = self._place(entities, context)
            state, number, log_det = {**state, "entities": entities}, (number - middle) / width, -tf.math.log(width)
        return {
            **state,
            "global_noise": tf.concat([state["global_noise"], number[:, None]], -1),
        }, log_det + inner_log_det

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        state, number, log_det = self._turn_to_standard(state, context)
        global_noise, score = self.inner._score_entities(state, context)
        return tf.concat([global_noise, number[:, None]], -1), log_det + score

    def _turn_to_standard(self, state: State, context: Context) -> tuple[State, tf.Tensor, tf.Tensor]:
        middle, width = self._place(state["entities"], context)
        number = middle + width * state["global_noise"][:, -1]
        state = {"entities": self._turn(state["entities"], number), "global_noise": state["global_noise"][:, :-1]}
        return state, number, tf.math.log(width)

    def _place(self, entities: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        heading = self.headings(tf.stop_gradient(entities), context.mask)
        low, high = tf.unstack(tf.gather(self.headings.intervals(entities.dtype), heading, axis=1))
        return (low + high) / 2, tf.minimum((high - low) / _DEVIATIONS, 1)

    def _turn(self, entities: tf.Tensor, number: tf.Tensor, back: bool = False) -> tf.Tensor:
        turns = tf.constant(TURNS.transpose(0, 2, 1) if back else TURNS, entities.dtype)
        return turned(entities, tf.gather(turns, self.headings.of_number(number))[:, None], self._normals)
