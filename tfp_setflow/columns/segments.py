"""Sums, ranks and quantiles within each of many sets, in TensorFlow, so alike in Python and in a served graph.

The rows of all sets lie in one tensor without padding, each set's together. A set is a segment of that tensor, and a
row's owner is the index of its set. Results are float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.columns.records import Records

# TensorFlow would take Python's own for float32.
NAN = np.float64(np.nan)
INF = np.float64(np.inf)
_BLOCK_ROWS = 16_384  # that `Segments.pooled` has in memory at a time

TensorLike: TypeAlias = tf.Tensor | npt.ArrayLike


class Rows(NamedTuple):
    """The rows of several sets, each set's together. `Records` is the same in NumPy's arrays."""

    values: tf.Tensor  # float64 [rows, columns], with NaN in gaps
    is_known: tf.Tensor  # [rows, columns]
    owner: tf.Tensor  # int32 [rows]: each row's set

    @classmethod
    def spec(cls, columns: int) -> "Rows":
        """For the signature of a graph that takes any number of rows."""
        shape = [None, columns]
        return cls(tf.TensorSpec(shape, tf.float64), tf.TensorSpec(shape, tf.bool), tf.TensorSpec([None], tf.int32))

    def at(self, rows: TensorLike) -> "Rows":
        """The rows with these indices."""
        return Rows(*(tf.gather(part, rows) for part in self))


# Code that only reads `values`, `is_known` and `owner` takes either form: tensors in a graph, or NumPy's arrays.
AnyRows = Rows | Records


class Segments:
    """The sets that the `owner` of each row names. Rows and sets are along the first axis, unless a method says not."""

    def __init__(self, owner: TensorLike) -> None:
        self.owner = tf.cast(owner, tf.int32)
        self.sizes = tf.math.segment_sum(tf.ones_like(self.owner), self.owner)
        self.starts = tf.cumsum(self.sizes, exclusive=True)

    @classmethod
    def of_sizes(cls, sizes: TensorLike) -> "Segments":
        return cls(tf.repeat(tf.range(tf.size(sizes)), sizes))

    def sum(self, terms: TensorLike) -> tf.Tensor:
        return tf.math.segment_sum(to_float64(terms), self.owner)

    def max(self, terms: TensorLike) -> tf.Tensor:
        return tf.math.segment_max(to_float64(terms), self.owner)

    def each(self, of_sets: TensorLike) -> tf.Tensor:
        """Repeats each set's value for all its rows: [sets, ...] gives [rows, ...]."""
        return tf.gather(of_sets, self.owner)

    def order(self, keys: TensorLike) -> tf.Tensor:
        """Indices that sort `keys` [..., rows] within each set, with NaN last."""
        by_key = tf.argsort(fill_nan(keys, INF), stable=True)
        by_set = tf.argsort(tf.gather(self.owner, by_key), stable=True)
        return take(by_key, by_set)

    def sorted(self, values: TensorLike) -> tf.Tensor:
        """`values` [..., rows], sorted within each set, with NaN last."""
        values = to_float64(values)
        return take(values, self.order(values))

    def quantile(self, ordered: tf.Tensor, level: TensorLike, counts: TensorLike | None = None) -> tf.Tensor:
        """[..., sets], of `sorted` values [..., rows], among the first `counts` of each set."""
        last_ranks = tf.maximum(to_float64(self.sizes if counts is None else counts) - 1, 0)
        positions = to_float64(self.starts) + level * last_ranks
        return interpolated(ordered, positions + tf.zeros_like(ordered[..., :1]))

    def median(self, values: TensorLike) -> tf.Tensor:
        return self.quantile(self.sorted(values), 0.5)

    def pooled(self, describe: Callable[[slice], tf.Tensor], width: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Each set's sum and maximum of what describes its rows in `width` numbers, a block of rows at a time."""

        def add_block(
            index: tf.Tensor, owners: tf.TensorArray, sums: tf.TensorArray, maxima: tf.TensorArray
        ) -> tuple[tf.Tensor | tf.TensorArray, ...]:
            block = slice(index * _BLOCK_ROWS, (index + 1) * _BLOCK_ROWS)
            owner = self.owner[block]
            terms = to_float64(describe(block))
            local = Segments(owner - owner[0])
            owners = owners.write(index, tf.range(owner[0], owner[-1] + 1))
            return index + 1, owners, sums.write(index, local.sum(terms)), maxima.write(index, local.max(terms))

        block_count = -(-tf.size(self.owner) // _BLOCK_ROWS)
        start = (0, _pieces(tf.int32), _pieces(tf.float64, width), _pieces(tf.float64, width))
        _, owners, sums, maxima = tf.while_loop(
            lambda index, *_: index < block_count, add_block, start, parallel_iterations=1
        )
        across_blocks = Segments(owners.concat())  # A set may lie in several.
        return across_blocks.sum(sums.concat()), across_blocks.max(maxima.concat())

    def by_size(
        self,
        answer: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
        most_sets: Callable[[tf.Tensor], TensorLike],
        widths: tuple[int, int],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Calls `answer` on batches of sets that have one size n, and so need no padding.

        Args:
            answer: Takes the indices of some sets and of their rows, [sets] and [sets, n]. It gives float64
                [sets, widths[0]] and [sets, n, widths[1]].
            most_sets: How many sets of the size n a batch may have.
            widths: Of the answers for a set and for a row.

        Returns:
            The answers for all sets and for all rows, in the order of the input.
        """
        set_width, row_width = widths
        order = tf.argsort(self.sizes, stable=True)
        sizes = tf.gather(self.sizes, order)
        ends_of_size = tf.searchsorted(sizes, sizes, "right")

        def add_batch(
            index: tf.Tensor, start: tf.Tensor, done: tf.TensorArray, of_sets: tf.TensorArray, of_rows: tf.TensorArray
        ) -> tuple[tf.Tensor | tf.TensorArray, ...]:
            size = sizes[start]
            stop = tf.minimum(ends_of_size[start], start + tf.maximum(most_sets(size), 1))
            sets = order[start:stop]
            rows = tf.gather(self.starts, sets)[:, None] + tf.range(size)
            set_answers, row_answers = answer(sets, rows)
            done = done.write(index, tf.reshape(rows, [-1]))
            of_sets = of_sets.write(index, set_answers)
            of_rows = of_rows.write(index, tf.reshape(row_answers, [tf.size(rows), row_width]))
            return index + 1, stop, done, of_sets, of_rows

        first = (0, tf.constant(0), _pieces(tf.int32), _pieces(tf.float64, set_width), _pieces(tf.float64, row_width))
        _, _, rows, of_sets, of_rows = tf.while_loop(
            lambda _, start, *__: start < tf.size(order), add_batch, first, parallel_iterations=1
        )
        return put_back(of_sets.concat(), order), put_back(of_rows.concat(), rows.concat())


def to_float64(values: TensorLike) -> tf.Tensor:
    """The values cast to float64."""
    return tf.cast(values, tf.float64)


def fill_nan(values: TensorLike, default: float = 0) -> tf.Tensor:
    """The values as float64, with the `default` in the place of each NaN."""
    values = to_float64(values)
    return tf.where(tf.math.is_nan(values), np.float64(default), values)


def take(values: TensorLike, indices: tf.Tensor) -> tf.Tensor:
    """As `np.take_along_axis` on the last axis: `values` [..., n] and `indices` [..., k] give [..., k]."""
    last_axis = indices.shape.rank - 1
    return tf.gather(values, indices, axis=last_axis, batch_dims=last_axis)


def put_back(values: TensorLike, permutation: TensorLike) -> tf.Tensor:
    """The reverse of `tf.gather(values, permutation)`."""
    return tf.gather(values, tf.math.invert_permutation(permutation))


def interpolated(values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """As `take`, but a position may lie between two entries, and then gives a value on the line between them."""
    below = take(values, tf.cast(tf.floor(positions), tf.int32))
    above = take(values, tf.cast(tf.math.ceil(positions), tf.int32))
    return below + (above - below) * (positions % 1)


def nearest_rows(rows: TensorLike, known: TensorLike, count: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """The distances and the indices [..., rows, count] of the nearest `known` ones. All should lie around 0."""
    rows = to_float64(rows)
    known = to_float64(known)
    # |row - known|^2 = |row|^2 - closeness
    closeness = tf.matmul(2 * rows, known, transpose_b=True) - tf.reduce_sum(tf.square(known), -1)[..., None, :]
    closeness, indices = tf.math.top_k(fill_nan(closeness, -INF), count)
    squared_distances = tf.reduce_sum(tf.square(rows), -1, keepdims=True) - closeness
    return tf.sqrt(tf.maximum(squared_distances, 0)), indices


def as_arrays(nested: Any) -> Any:
    """The same tuples, lists and dicts, with a NumPy array for each tensor in them."""
    return tf.nest.map_structure(lambda leaf: leaf.numpy() if tf.is_tensor(leaf) else leaf, nested)


def _pieces(dtype: tf.DType, *widths: int) -> tf.TensorArray:
    """Collects pieces of any length, to be concatenated."""
    return tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None, *widths])
