"""Loops over parts of one axis, whose length a graph need not know.

Blocks are equal parts that are independent of each other, and only bound the memory. Stages are parts between given
cuts, each of which may read what the earlier ones gave. Both loops run eagerly, in a graph and under XLA.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfp_setflow.checks import is_compiling
from tfp_setflow.tracing import traced

Rank: TypeAlias = int | tf.Tensor  # an index along a ranked set
_OfTensors: TypeAlias = Callable[..., Sequence[tf.Tensor]]

_PAST_THE_END = 2**31 - 1


def over_stages(step: Callable[..., list[tf.Tensor]], cuts: Sequence[int], carried: list[tf.Tensor]) -> list[tf.Tensor]:
    """`carried = step(start, stop, *carried)` from each cut to the next, and from the last to the end of axis 1.

    In a graph this is one loop, which is traced once and ends with the data. XLA needs the same shapes in every
    round of a loop, so there it is unrolled, and stages may be empty.
    """
    bounds = (*cuts, _PAST_THE_END)
    length = carried[0].shape[1]
    if tf.executing_eagerly() or is_compiling():
        for start, stop in itertools.pairwise(bounds):
            if length is None or start < length:
                carried = step(start, stop, *carried)
        return carried

    table = tf.constant(bounds)
    dynamic_length = tf.shape(carried[0])[1]

    def next_stage(index: tf.Tensor, carried: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return index + 1, step(table[index], table[index + 1], *carried)

    def has_rows(index: tf.Tensor, carried: list[tf.Tensor]) -> tf.Tensor:
        return table[index] < dynamic_length

    _, carried = tf.while_loop(has_rows, next_stage, (0, carried), parallel_iterations=1)
    return carried


def in_blocks(function: _OfTensors, tensors: Sequence[tf.Tensor], axis: int, block: int | tf.Tensor) -> list[tf.Tensor]:
    """`function(*tensors)`, computed on `block` indices of `axis` at a time, which bounds its memory. 0 is all."""
    if isinstance(block, int) and not block:
        return list(function(*tensors))
    length = tensors[0].shape[axis]
    if length is None or not isinstance(block, int):
        return _in_looped_blocks(function, tensors, axis, block)
    results = []
    for start in range(0, max(length, 1), block):
        index = (slice(None),) * axis + (slice(start, start + block),)
        results.append(function(*(tensor[index] for tensor in tensors)))
    return [tf.concat(parts, axis) for parts in zip(*results, strict=True)]


def _in_looped_blocks(
    function: _OfTensors, tensors: Sequence[tf.Tensor], axis: int, block: int | tf.Tensor
) -> list[tf.Tensor]:
    """XLA needs blocks of one shape, so the last is filled with copies of the final index, which are cut off again."""
    length = tf.shape(tensors[0])[axis]
    count = tf.maximum(_divide_up(length, block), 1)
    even_block = _divide_up(length, count)
    indices = tf.minimum(tf.range(count * even_block), length - 1)
    indices = tf.reshape(indices, [count, even_block])

    def swap_axis_with_first(tensor: tf.Tensor) -> tf.Tensor:
        order = list(range(tensor.shape.rank))
        order[0] = axis
        order[axis] = 0
        return tf.transpose(tensor, order)

    def run_block(chosen: tf.Tensor) -> list[tf.Tensor]:
        parts = [tf.gather(tensor, chosen, axis=axis) for tensor in tensors]
        return [swap_axis_with_first(result) for result in function(*parts)]

    def join(stacked: tf.Tensor) -> tf.Tensor:
        joined = tf.reshape(stacked, tf.concat([[count * even_block], tf.shape(stacked)[2:]], 0))
        return swap_axis_with_first(tf.ensure_shape(joined[:length], [None, *stacked.shape[2:]]))

    graph = traced(run_block).get_concrete_function(tf.TensorSpec([None], tf.int32))
    dtypes = [result.dtype for result in graph.structured_outputs]
    return [join(stacked) for stacked in tf.map_fn(graph, indices, fn_output_signature=dtypes, parallel_iterations=1)]


def _divide_up(numerator: tf.Tensor, denominator: int | tf.Tensor) -> tf.Tensor:
    return -(-numerator // denominator)
