"""The signatures of an export, which check the shapes of each request.

TF Serving never compares a request with the shapes that a signature declares. So a `Signature` declares none to
TensorFlow, and checks its own `Input` declarations in the graph, with a message that names the wrong input.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.checks import require

WARM_UP_ROWS = 2  # of the axis "n"


class Input(NamedTuple):
    dtype: tf.DType
    shape: tuple[int | str, ...]  # A name stands for any size, the same wherever it occurs in a request.
    example: object = 0  # for the warm-up
    may_be_single: bool = False  # Whether one value may stand for a whole vector. It arrives as a vector of one.


class _FirstUse(NamedTuple):
    """The first input of a request that has a named axis, and its size there."""

    source: str
    size: tf.Tensor


class Signature(NamedTuple):
    answer: Callable[..., dict[str, tf.Tensor]]
    inputs: dict[str, Input]

    def traced(self) -> tf.types.experimental.ConcreteFunction:
        """Its inputs are declared without shapes, since a declared one would make each check a constant."""
        specs = {name: tf.TensorSpec(None, each.dtype, name) for name, each in self.inputs.items()}
        return tf.function(self._serve, autograph=False).get_concrete_function(**specs)

    def _serve(self, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        first_use: dict[int | str, _FirstUse] = {}
        checks: list[tf.Operation | None] = []
        for name, declared in self.inputs.items():
            with tf.control_dependencies(checks[-1:]):  # So the first input that is wrong is the one that is named.
                checks.append(_require_shape(name, declared, tf.shape(given[name]), first_use))
        with tf.control_dependencies(checks):
            # Not tf.ensure_shape, which TensorFlow's optimiser takes as a fact about the input, and drops the check.
            for name, declared in self.inputs.items():
                sizes = [first_use[axis].size if axis in first_use else axis for axis in declared.shape]
                given[name] = tf.reshape(given[name], [-1] if declared.may_be_single else sizes)
        return self.answer(**given)


def _require_shape(
    name: str, declared: Input, found: tf.Tensor, first_use: dict[int | str, _FirstUse]
) -> tf.Operation | None:
    """Checks an input's shape, and adds its named axes to `first_use` if they are new."""
    rank = len(declared.shape)
    sizes = tf.unstack(tf.pad(found, [[0, rank]])[:rank], rank)  # padded, since the input may have too few axes
    fits = tf.equal(tf.size(found), rank)
    expected = f"[{', '.join(map(str, declared.shape))}]"
    for axis, size in zip(declared.shape, sizes, strict=True):
        if not isinstance(axis, str):
            fits &= tf.equal(size, axis)
            continue
        source, needed = first_use.setdefault(axis, _FirstUse(name, size))
        fits &= tf.equal(size, needed)
        if source != name:
            expected += f", with as many {axis} as {source} has"
    if declared.may_be_single:
        fits |= tf.equal(tf.size(found), 0)
        expected += ", or be a single value"
    return require(fits, f"{name} has shape {{}}, but must have shape {expected}", found)
