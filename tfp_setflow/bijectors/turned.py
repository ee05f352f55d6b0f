"""Lets a flow of shapes see them all facing one way."""

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.networks.headings import Headings
from tfp_setflow.networks.turns import TURNS, on_points, turned

_DEVIATIONS_PER_INTERVAL = 9.0  # So the moved number all but never leaves its interval.


class Turned(SetBijector):
    """The `inner` flow of points in space, after one of the 24 turns of a cube.

    It has one more coordinate of global noise, the last, whose interval says which turn. Toward noise, that number is
    moved into the interval of the heading that the points show. A turn keeps volumes, so the density pays for the
    change of frame through that number alone: the logarithm of the heading's share, and about a nat more for a set.
    """

    def __init__(self, inner: SetBijector, entity_size: int, global_size: int, normals: int | None) -> None:
        dtype = inner.dtype.name
        headings = Headings(dtype)
        columns = {"entities": entity_size, "global_noise": global_size}
        super().__init__([*inner.layers, headings], inner.condition_size, dtype, None, **columns)
        self.inner = inner
        self.headings = headings
        self.tolerance = inner.tolerance
        self.turns = on_points(TURNS, entity_size, normals)
        self._normals = normals

    def _to_noise(self, value: State, context: Context) -> Result:
        state, number, log_det = self._turn_to_standard(value, context)
        state, inner_log_det = self.inner._pass(False, state, context)
        return {**state, "global_noise": _appended(state["global_noise"], number)}, log_det + inner_log_det

    def _to_data(self, value: State, context: Context) -> Result:
        number = value["global_noise"][:, -1]
        state = {**value, "global_noise": value["global_noise"][:, :-1]}
        state, inner_log_det = self.inner._pass(True, state, context)
        entities = self._turn(state["entities"], number, back=True)
        middle, scale = self._interval_of_heading(entities, context)
        global_noise = _appended(state["global_noise"], (number - middle) / scale)
        return {"global_noise": global_noise, "entities": entities}, inner_log_det - tf.math.log(scale)

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        state, number, log_det = self._turn_to_standard(state, context)
        global_noise, score = self.inner._score_entities(state, context)
        return _appended(global_noise, number), log_det + score

    def _turn_to_standard(self, state: State, context: Context) -> tuple[State, tf.Tensor, tf.Tensor]:
        """The inner flow's state, the number that says the turn, and the log-determinant of that number's move."""
        middle, scale = self._interval_of_heading(state["entities"], context)
        number = middle + scale * state["global_noise"][:, -1]
        state = {"entities": self._turn(state["entities"], number), "global_noise": state["global_noise"][:, :-1]}
        return state, number, tf.math.log(scale)

    def _interval_of_heading(self, entities: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The shift and the scale that move a standard normal number into the interval of each set's heading."""
        heading = self.headings(tf.stop_gradient(entities), context.mask)
        low, high = tf.unstack(tf.gather(self.headings.intervals(entities.dtype), heading, axis=1))
        return (low + high) / 2, tf.minimum((high - low) / _DEVIATIONS_PER_INTERVAL, 1)

    def _turn(self, entities: tf.Tensor, number: tf.Tensor, back: bool = False) -> tf.Tensor:
        turns = tf.constant(TURNS.transpose(0, 2, 1) if back else TURNS, entities.dtype)
        turn = tf.gather(turns, self.headings.of_number(number))
        return turned(entities, turn[:, None], self._normals)


def _appended(global_noise: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    return tf.concat([global_noise, number[:, None]], -1)
