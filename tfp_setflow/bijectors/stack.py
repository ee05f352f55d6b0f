"""Composition of bijectors of sets, or of rows."""

import itertools
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, FusedBijector, Result, RowBijector, SetBijector, State
from tfp_setflow.bijectors.parts import OnEntities, move_entities


class Stack(SetBijector):
    """Bijectors listed from the data toward the noise, in the order of `tfb.Chain`.

        y = f_1(f_2(... f_k(x)))

    Unlike a `Chain`, it hands the condition and mask to every member, and makes one pass. The members all map sets or
    all map rows. For rows the result is a `RowStack`, which is a bijector of rows.

    Args:
        bijectors: The members.
        name: The bijector's name.
    """

    def __new__(cls, bijectors: Sequence[FusedBijector], name: str | None = None) -> "Stack":
        if cls is Stack and isinstance(bijectors, Sequence) and bijectors and isinstance(bijectors[0], RowBijector):
            return RowStack(bijectors, name)  # type: ignore[arg-type, return-value]
        return super().__new__(cls)

    def __getnewargs__(self) -> tuple[object, ...]:
        return ((),)  # A copy or a pickle gets its members with the rest of its state.

    def __init__(self, bijectors: Sequence[SetBijector], name: str | None = None) -> None:
        _require_members(bijectors, SetBijector)
        columns = _agreed_columns(bijectors)
        super().__init__(_layers_of(bijectors), _condition_size(bijectors), bijectors[0].dtype.name, name, **columns)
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


class RowStack(RowBijector):
    """What `Stack` makes of bijectors of rows."""

    def __init__(self, bijectors: Sequence[RowBijector], name: str | None = None) -> None:
        _require_members(bijectors, RowBijector)
        sizes = [bijector.size for bijector in bijectors]
        if len(set(sizes)) > 1:
            raise ValueError(f"a Stack's bijectors must agree on their size, but got {sizes}")
        super().__init__(sizes[0], _condition_size(bijectors), _layers_of(bijectors), bijectors[0].dtype.name, name)
        self._members = tuple(bijectors)
        self.tolerance = max(bijector.tolerance for bijector in bijectors)

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        return compose_rows(self._members, forward, value, context)


def _require_members(bijectors: Sequence[FusedBijector], kind: type) -> None:
    if not isinstance(bijectors, Sequence) or not bijectors:
        raise ValueError(f"a Stack needs a list of one or more bijectors, but got {bijectors!r}")
    for bijector in bijectors:
        if not isinstance(bijector, RowBijector | SetBijector):
            raise ValueError(
                f"a Stack takes this package's bijectors, without .given, but got a {type(bijector).__name__}; "
                "bind a condition to the whole Stack, and compose with TFP's bijectors by tfb.Chain"
            )
        if not isinstance(bijector, kind):
            raise ValueError(
                f"a Stack's bijectors must all map rows or all map sets, but {bijectors[0].name} and {bijector.name} "
                "differ; wrap the one of rows in OnEntities or OnGlobalNoise"
            )


def _condition_size(bijectors: Sequence[FusedBijector]) -> int:
    """A member without a condition ignores that of the others."""
    sizes = [bijector.condition_size for bijector in bijectors]
    if len(set(sizes) - {0}) > 1:
        raise ValueError(f"a Stack's bijectors must agree on condition_size, or have none, but got {sizes}")
    return max(sizes)


def _layers_of(bijectors: Sequence[FusedBijector]) -> list[keras.layers.Layer]:
    """Each once, in order."""
    return list(dict.fromkeys(layer for bijector in bijectors for layer in bijector.layers))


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


def compose_rows(bijectors: Sequence[RowBijector], forward: bool, value: tf.Tensor, context: Context) -> Result:
    """The bijectors are listed from the data toward the noise, whichever way the pass goes."""
    total = tf.zeros_like(context.mask)
    for bijector in reversed(bijectors) if forward else bijectors:
        value, log_det = bijector._pass(forward, value, context)
        total += log_det
    return value, total
