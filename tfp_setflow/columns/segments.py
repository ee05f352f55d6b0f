"""Sums, ranks and quantiles within each of many sets. These run alike in Python and in a served graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records

NAN, INF = np.float64(np.nan), np.float64(np.inf)  # TensorFlow would take Python's own for float32.
_BLOCK_ROWS = 16_384


class Rows(NamedTuple):
    """The rows of several sets, each set's together. `Records` can stand in for them."""

    values: tf.Tensor  # float64 [rows, columns], with NaN in gaps
    is_known: tf.Tensor  # [rows, columns]
    owner: tf.Tensor  # int32 [rows]: each row's set

    def at(self, rows: Any) -> "Rows":
        return Rows(*(tf.gather(part, rows) for part in self))


# Code that only reads `values`, `is_known` and `owner` takes either form: tensors in a graph, or NumPy's arrays.
AnyRows = Rows | Records


class Segments:
    """The sets that the `owner` of each row names. Rows and sets are along the first axis, unless a method says not."""

    def __init__(self, owner: Any) -> None:
        self.owner = tf.cast(owner, tf.int32)
        self.sizes = tf.math.segment_sum(tf.ones_like(self.owner), self.owner)
        self.starts = tf.cumsum(self.sizes, exclusive=True)

    @classmethod
    def of_sizes(cls, sizes: Any) -> "Segments":
        return cls(tf.repeat(tf.range(tf.size(sizes)), sizes))

    def sum(self, terms: Any) -> tf.Tensor:
        return tf.math.segment_sum(floats(terms), self.owner)

    def max(self, terms: Any) -> tf.Tensor:
        return tf.math.segment_max(floats(terms), self.owner)

    def each(self, of_sets: Any) -> tf.Tensor:
        """For each row, its set's value."""
        return tf.gather(of_sets, self.owner)

    def order(self, keys: Any) -> tf.Tensor:
        """Indices that sort [..., rows] within each set, with NaN last."""
        first = tf.argsort(known_or(keys, INF), stable=True)
        return take(first, tf.argsort(tf.gather(self.owner, first), stable=True))

    def sorted(self, values: Any) -> tf.Tensor:
        return take(values := floats(values), self.order(values))

    def quantile(self, ordered: tf.Tensor, level: Any, counts: Any = None) -> tf.Tensor:
        """[..., sets], of `sorted` values [..., rows], among the first `counts` of each set."""
        counts = floats(self.sizes if counts is None else counts)
        places = floats(self.starts) + level * tf.maximum(counts - 1, 0)
        return interpolated(ordered, places + tf.zeros_like(ordered[..., :1]))

    def median(self, values: Any) -> tf.Tensor:
        return self.quantile(self.sorted(values), 0.5)

    def pooled(self, describe: Callable[[slice], tf.Tensor], width: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Each set's sum and maximum of what describes its rows in `width` numbers, a block of rows at a time."""

        def add(at: tf.Tensor, *found: tf.TensorArray) -> tuple[Any, ...]:
            block = slice(at * _BLOCK_ROWS, (at + 1) * _BLOCK_ROWS)
            own, terms = self.owner[block], floats(describe(block))
            local = Segments(own - own[0])
            parts = tf.range(own[0], own[-1] + 1), local.sum(terms), local.max(terms)
            return at + 1, *(each.write(at, part) for each, part in zip(found, parts, strict=True))

        count = -(-tf.size(self.owner) // _BLOCK_ROWS)
        start = 0, _parts(tf.int32), _parts(tf.float64, width), _parts(tf.float64, width)
        owners, sums, peaks = (
            each.concat() for each in tf.while_loop(lambda at, *_: at < count, add, start, parallel_iterations=1)[1:]
        )
        return Segments(owners).sum(sums), Segments(owners).max(peaks)

    def by_size(
        self,
        answer: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
        most_sets: Callable[[tf.Tensor], Any],
        widths: tuple[int, int],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`answer(sets, rows)` for sets of one size n at a time, whose rows [sets, n] need no padding.

        It gives float64 [sets, widths[0]] and [sets, n, widths[1]]. Those come back in the order of the input.
        """
        order = tf.argsort(self.sizes, stable=True)
        sizes = tf.gather(self.sizes, order)
        ends = tf.searchsorted(sizes, sizes, "right")

        def add(at: tf.Tensor, start: tf.Tensor, *found: tf.TensorArray) -> tuple[Any, ...]:
            stop = tf.minimum(ends[start], start + tf.maximum(most_sets(size := sizes[start]), 1))
            rows = tf.gather(self.starts, sets := order[start:stop])[:, None] + tf.range(size)
            of_sets, of_rows = answer(sets, rows)
            parts = tf.reshape(rows, [-1]), of_sets, tf.reshape(of_rows, [tf.size(rows), widths[1]])
            return at + 1, stop, *(each.write(at, part) for each, part in zip(found, parts, strict=True))

        first = 0, tf.constant(0), _parts(tf.int32), *(_parts(tf.float64, width) for width in widths)
        found = tf.while_loop(lambda _, start, *__: start < tf.size(order), add, first, parallel_iterations=1)
        rows, of_sets, of_rows = (each.concat() for each in found[2:])
        return put_back(of_sets, order), put_back(of_rows, rows)


def floats(values: Any) -> tf.Tensor:
    return tf.cast(values, tf.float64)


def known_or(values: Any, default: Any = 0) -> tf.Tensor:
    """With the `default` for each NaN."""
    return tf.where(tf.math.is_nan(values := floats(values)), np.float64(default), values)


def take(values: Any, places: tf.Tensor) -> tf.Tensor:
    """Along the last axis."""
    return tf.gather(values, places, axis=places.shape.rank - 1, batch_dims=places.shape.rank - 1)


def put_back(values: Any, places: Any) -> tf.Tensor:
    """The reverse of gathering by a permutation."""
    return tf.gather(values, tf.math.invert_permutation(places))


def interpolated(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Between the entries of the last axis."""
    low, high = (take(values, tf.cast(end(places), tf.int32)) for end in (tf.floor, tf.math.ceil))
    return low + (high - low) * (places % 1)


def nearest_rows(rows: Any, known: Any, count: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """The distances and the indices [..., rows, count] of the nearest `known` ones. All should lie around 0."""
    rows, known = floats(rows), floats(known)
    closeness = tf.matmul(2 * rows, known, transpose_b=True) - tf.reduce_sum(tf.square(known), -1)[..., None, :]
    closeness, places = tf.math.top_k(known_or(closeness, -INF), count)
    return tf.sqrt(tf.maximum(tf.reduce_sum(tf.square(rows), -1, keepdims=True) - closeness, 0)), places


def as_arrays(nested: Any) -> Any:
    return tf.nest.map_structure(lambda each: each.numpy() if tf.is_tensor(each) else each, nested)


def _parts(dtype: tf.DType, *widths: int) -> tf.TensorArray:
    return tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None, *widths])
