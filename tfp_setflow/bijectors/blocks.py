"""Bounded memory for work that is independent along one axis."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def in_blocks(
    function: Callable[..., Sequence[tf.Tensor]], tensors: Sequence[tf.Tensor], axis: int, block: int | tf.Tensor
) -> list[tf.Tensor]:
    """`function(*tensors)`, computed on `block` indices of `axis` at a time."""

    def run(start: int | tf.Tensor) -> Sequence[tf.Tensor]:
        return function(*(tensor[(*[slice(None)] * axis, slice(start, start + block))] for tensor in tensors))

    length = tensors[0].shape[axis]
    if length is not None and isinstance(block, int):  # unrolled, which XLA can compile
        results = [run(start) for start in range(0, max(length, 1), block)]
        return [tf.concat(parts, axis) for parts in zip(*results, strict=True)]

    def swap(tensor: tf.Tensor) -> tf.Tensor:
        order = list(range(tensor.shape.rank))
        order[0], order[axis] = axis, 0
        return tf.transpose(tensor, order)

    traced = tf.function(lambda start: [swap(result) for result in run(start)], autograph=False)
    step = traced.get_concrete_function(tf.TensorSpec([], tf.int32))
    shapes = [tf.TensorShape([None]).concatenate(result.shape[1:]) for result in step.structured_outputs]
    dtypes = [result.dtype for result in step.structured_outputs]
    count = tf.maximum(-(-tf.shape(tensors[0])[axis] // block), 1)
    _, arrays = tf.while_loop(
        lambda index, arrays: index < count,
        lambda index, arrays: (
            index + 1,
            [array.write(index, result) for array, result in zip(arrays, step(index * block), strict=True)],
        ),
        (
            0,
            [tf.TensorArray(d, count, element_shape=s, infer_shape=False) for d, s in zip(dtypes, shapes, strict=True)],
        ),
        parallel_iterations=1,
    )
    return [swap(tf.ensure_shape(array.concat(), shape)) for array, shape in zip(arrays, shapes, strict=True)]
