"""Loops over parts of one axis, whose length a graph need not know."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

Rank: TypeAlias = int | tf.Tensor

_PAST_THE_END = 2**31 - 1


def is_compiling() -> bool:
    """Whether this code is being traced for XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def over_stages(step: Callable[..., list[tf.Tensor]], cuts: Sequence[int], carried: list[tf.Tensor]) -> list[tf.Tensor]:
    """`carried = step(start, stop, *carried)` from each cut to the next, and from the last to the end of axis 1.

    In a graph this is one loop, which is traced once and ends with the data. XLA needs the same shapes in every
    round of a loop, so there it is unrolled, and stages may be empty.
    """
    bounds, length = (*cuts, _PAST_THE_END), carried[0].shape[1]
    if tf.executing_eagerly() or is_compiling():
        for start, stop in itertools.pairwise(bounds):
            if length is None or start < length:
                carried = step(start, stop, *carried)
        return carried
    table, length = tf.constant(bounds), tf.shape(carried[0])[1]
    return tf.while_loop(
        lambda index, _: table[index] < length,
        lambda index, carried: (index + 1, step(table[index], table[index + 1], *carried)),
        (0, carried),
        parallel_iterations=1,
    )[1]


def in_blocks(
    function: Callable[..., Sequence[tf.Tensor]], tensors: Sequence[tf.Tensor], axis: int, block: int | tf.Tensor
) -> list[tf.Tensor]:
    """`function(*tensors)`, computed on `block` indices of `axis` at a time, which bounds its memory. 0 is all."""
    if isinstance(block, int) and not block:
        return list(function(*tensors))
    length = tensors[0].shape[axis]
    before = [slice(None)] * axis
    if length is not None and isinstance(block, int):
        starts = range(0, max(length, 1), block)
        results = [function(*(tensor[(*before, slice(at, at + block))] for tensor in tensors)) for at in starts]
        return [tf.concat(parts, axis) for parts in zip(*results, strict=True)]

    # XLA needs blocks of one shape, so the last is filled with copies of the final index, which are cut off again.
    length = tf.shape(tensors[0])[axis]
    count = tf.maximum(-(-length // block), 1)
    even_block = -(-length // count)
    indices = tf.reshape(tf.minimum(tf.range(count * even_block), length - 1), [count, even_block])

    def swap(tensor: tf.Tensor) -> tf.Tensor:
        order = list(range(tensor.shape.rank))
        order[0], order[axis] = axis, 0
        return tf.transpose(tensor, order)

    def run(chosen: tf.Tensor) -> list[tf.Tensor]:
        return [swap(result) for result in function(*(tf.gather(tensor, chosen, axis=axis) for tensor in tensors))]

    def join(stacked: tf.Tensor) -> tf.Tensor:
        joined = tf.reshape(stacked, tf.concat([[count * even_block], tf.shape(stacked)[2:]], 0))
        return swap(tf.ensure_shape(joined[:length], [None, *stacked.shape[2:]]))

    step = tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.int32))
    dtypes = [result.dtype for result in step.structured_outputs]
    return [join(stacked) for stacked in tf.map_fn(step, indices, fn_output_signature=dtypes, parallel_iterations=1)]
