"""Composition of set bijectors."""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.parts import OnEntities, move_entities


class Stack(SetBijector):
    """Set bijectors listed from the data toward the noise, in the order of `tfb.Chain`.

        y = f_1(f_2(... f_k(x)))

    Unlike a `Chain`, it hands the condition and mask to every member, caches nothing and makes one pass.

    Args:
        bijectors: The members.
        name: The bijector's name.
    """

    def __init__(self, bijectors: Sequence[SetBijector], name: str | None = None) -> None:
        condition_sizes = {bijector.condition_size for bijector in bijectors} - {0}
        if not bijectors or len(condition_sizes) > 1:
            sizes = [bijector.condition_size for bijector in bijectors]
            raise ValueError(f"a Stack needs one or more bijectors that agree on condition_size, but got {sizes}")
        columns = _agreed_columns(bijectors)
        layers = dict.fromkeys(layer for bijector in bijectors for layer in bijector.layers)  # each once, in order
        super().__init__(list(layers), max(condition_sizes, default=0), bijectors[0].dtype.name, name, **columns)
        self._members = tuple(bijectors)
        self.tolerance = max(bijector.tolerance for bijector in bijectors)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        return compose(self._members[::-1] if forward else self._members, forward, value, context)

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        last = max((index for index, member in enumerate(self._members) if member.reads_entities), default=0)
        state, before = compose(self._members[:last], False, state, context)
        global_noise, score = self._members[last]._score_entities(state, context)
        state, after = compose(self._members[last + 1 :], False, {**state, "global_noise": global_noise}, context)
        return state["global_noise"], before + score + after


def _agreed_columns(bijectors: Sequence[SetBijector]) -> dict[str, int]:
    """The width of each part of the state that any member fixes."""
    columns: dict[str, int] = {}
    for bijector in bijectors:
        for part, size in bijector._columns:
            agreed = columns.setdefault(part, size)
            if agreed != size:
                raise ValueError(f"a Stack's bijectors must agree on the columns of {part}, but got {[agreed, size]}")
    return columns


def compose(bijectors: Sequence[SetBijector], forward: bool, state: State, context: Context) -> Result:
    """Makes the bijectors' passes in the order given."""
    total = tf.zeros_like(context.mask[:, 0])
    for kind, group in itertools.groupby(bijectors, type):
        if kind is OnEntities:  # They leave z alone, so one loop over the blocks serves them all.
            steps = [bijector._step(state, context) for bijector in group]
            state, log_det = move_entities(steps, forward, state, context)
            total += log_det
        else:
            for bijector in group:
                state, log_det = bijector._pass(forward, state, context)
                total += log_det
    return state, total
