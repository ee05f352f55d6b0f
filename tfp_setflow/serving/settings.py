"""Inputs such as `seed`, which are one value for a whole request or one for each of its sets or rows.

A server that batches refuses a single value, since it joins requests along the first axis of every input.
"""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.serving.requests import Input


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

    traced = tf.function(answer_part, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    shapes = {name: tf.TensorShape([None, *each.shape[1:]]) for name, each in traced.structured_outputs.items()}
    empty = {
        name: tf.TensorArray(each.dtype, parts, infer_shape=False, element_shape=shapes[name])
        for name, each in traced.structured_outputs.items()
    }

    def add_part(index: tf.Tensor, found: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        return index + 1, {name: found[name].write(index, values) for name, values in traced(index).items()}

    _, found = tf.while_loop(lambda index, _: index < parts, add_part, (0, empty), parallel_iterations=1)
    return {name: tf.ensure_shape(each.concat(), shapes[name]) for name, each in found.items()}


def widened(values: tf.Tensor, length: tf.Tensor, blank: float) -> tf.Tensor:
    """Padded at the end of the second axis, to that `length`."""
    paddings = [[0, 0]] * values.shape.rank
    paddings[1] = [0, length - tf.shape(values)[1]]
    padded = tf.pad(values, paddings, constant_values=tf.constant(blank, values.dtype))
    return tf.ensure_shape(padded, [None, None, *values.shape[2:]])
