"""Signatures that check the shapes of a request, which TF Serving never compares with the declared ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_setflow.checks import require

WARM_UP_ROWS = 2  # of the axis "n"


class Input(NamedTuple):
    dtype: tf.DType
    shape: tuple[int | str, ...]  # A name stands for any size, the same wherever it occurs in a request.
    example: Any = 0  # for the warm-up
    may_be_single: bool = False  # Whether one value may stand for a whole vector. It arrives as a vector of one.


class Signature(NamedTuple):
    answer: Callable[..., dict[str, tf.Tensor]]
    inputs: dict[str, Input]

    def traced(self) -> Any:
        """Its inputs are declared without shapes, since a declared one would make each check a constant."""
        specs = {name: tf.TensorSpec(None, each.dtype, name) for name, each in self.inputs.items()}
        return tf.function(self._serve, autograph=False).get_concrete_function(**specs)

    def _serve(self, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        first_use: dict[int | str, tuple[str, tf.Tensor]] = {}
        checks: list[Any] = []
        for name, declared in self.inputs.items():
            with tf.control_dependencies(checks[-1:]):  # So the first input that is wrong is the one that is named.
                checks.append(_require_shape(name, declared, tf.shape(given[name]), first_use))
        with tf.control_dependencies(checks):
            # Not tf.ensure_shape, which TensorFlow's optimiser takes as a fact about the input, and drops the check.
            for name, declared in self.inputs.items():
                sizes = [first_use[axis][1] if axis in first_use else axis for axis in declared.shape]
                given[name] = tf.reshape(given[name], [-1] if declared.may_be_single else sizes)
        return self.answer(**given)


def _require_shape(
    name: str, declared: Input, found: tf.Tensor, first_use: dict[int | str, tuple[str, tf.Tensor]]
) -> tf.Operation | None:
    """`first_use` has, for each named axis, the input that first had it and its size there. New axes are added."""
    rank = len(declared.shape)
    sizes = tf.unstack(tf.pad(found, [[0, rank]])[:rank], rank)
    fits = tf.equal(tf.size(found), rank)
    expected = f"[{', '.join(map(str, declared.shape))}]"
    for axis, size in zip(declared.shape, sizes, strict=True):
        source, needed = first_use.setdefault(axis, (name, size)) if isinstance(axis, str) else (name, axis)
        fits &= tf.equal(size, needed)
        if source != name:
            expected += f", with as many {axis} as {source} has"
    if declared.may_be_single:
        fits |= tf.equal(tf.size(found), 0)
        expected += ", or be a single value"
    return require(fits, f"{name} has shape {{}}, but must have shape {expected}", found)
