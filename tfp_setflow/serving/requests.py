"""The signatures of an export, and the inputs of their requests.

TF Serving never compares a request with the shapes that a signature declares. So a `Signature` declares none to
TensorFlow, and checks its own `Input` declarations in the graph, with a message that names the wrong input.

A setting is an input such as `seed`, which is one value for a whole request or one for each of its sets or rows.
A server that batches refuses a single value, since it joins requests along the first axis of every input.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked, require
from tfp_setflow.tracing import traced

WARM_UP_ROWS = 2  # of the axis "n"


class Input(NamedTuple):
    dtype: tf.DType
    shape: tuple[int | str, ...]  # A name stands for any size, the same wherever it occurs in a request.
    example: object = 0  # for the warm-up
    may_be_single: bool = False  # Whether one value may stand for a whole vector. It arrives as a vector of one.
    example_size: int = 1  # of its named axes after the first, in the warm-up


def example_request(inputs: Mapping[str, Input]) -> dict[str, tf.Tensor]:
    """Of one row, or of one small set."""
    return {name: _example(declared) for name, declared in inputs.items()}


def _example(declared: Input) -> tf.Tensor:
    sizes = []
    for index, axis in enumerate(declared.shape):
        if axis == "n":
            sizes.append(WARM_UP_ROWS)
        elif isinstance(axis, str):
            sizes.append(declared.example_size if index else 1)
        else:
            sizes.append(axis)
    return tf.constant(np.full(sizes, declared.example, declared.dtype.as_numpy_dtype), declared.dtype)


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
        return traced(self._serve).get_concrete_function(**specs)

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


def setting(dtype: tf.DType, axis: str, example: int = 0) -> Input:
    """It must follow an input that has the `axis`."""
    return Input(dtype, (axis,), example, may_be_single=True)


def under_settings(
    answer: Callable[..., dict[str, tf.Tensor]],
    instances: Mapping[str, tf.Tensor | tf.RaggedTensor],
    **settings: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """`answer(**instances, **settings)`, which takes each setting as a scalar.

    `instances` are tensors, which may be ragged, with the sets or rows along their first axis. If these have their own
    settings, each is answered as a request of its own, so that its answer does not depend on what it was batched with.
    The answers are joined along their first axis, and must agree in the others.
    """
    counts = tf.stack([tf.size(values) for values in settings.values()])
    parts = checked(tf.reduce_max(counts), tf.reduce_all(counts > 0), f"{' or '.join(settings)} is empty")

    def answer_part(index: tf.Tensor) -> dict[str, tf.Tensor]:
        stop = tf.where(parts == 1, tf.int32.max, index + 1)
        own_instances = {name: values[index:stop] for name, values in instances.items()}
        own_settings = {name: values[tf.minimum(index, tf.size(values) - 1)] for name, values in settings.items()}
        return answer(**own_instances, **own_settings)

    graph = traced(answer_part).get_concrete_function(tf.TensorSpec([], tf.int32))
    shapes = {name: tf.TensorShape([None, *each.shape[1:]]) for name, each in graph.structured_outputs.items()}
    empty = {
        name: tf.TensorArray(each.dtype, parts, infer_shape=False, element_shape=shapes[name])
        for name, each in graph.structured_outputs.items()
    }

    def add_part(index: tf.Tensor, found: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        return index + 1, {name: found[name].write(index, values) for name, values in graph(index).items()}

    _, found = tf.while_loop(lambda index, _: index < parts, add_part, (0, empty), parallel_iterations=1)
    return {name: tf.ensure_shape(each.concat(), shapes[name]) for name, each in found.items()}


def widened(values: tf.Tensor, length: tf.Tensor, blank: float) -> tf.Tensor:
    """Padded at the end of the second axis, to that `length`."""
    paddings = [[0, 0]] * values.shape.rank
    paddings[1] = [0, length - tf.shape(values)[1]]
    padded = tf.pad(values, paddings, constant_values=tf.constant(blank, values.dtype))
    return tf.ensure_shape(padded, [None, None, *values.shape[2:]])
