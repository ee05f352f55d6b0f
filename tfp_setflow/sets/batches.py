"""The forms in which callers pass sets, and the padded batch that a flow reads."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import as_float64, require
from tfp_setflow.training.batches import Batch, bucket_of, ceiling_of

MAX_SET_SIZE = 4_000_000


def as_ragged(sets: Any, entity_size: int) -> tf.RaggedTensor:
    """Checked float64 sets [sets, (n), D], from an array, a ragged tensor, a list, or padded values with sizes."""
    if isinstance(sets, Mapping):
        sets = _unpad(sets, entity_size)
    elif isinstance(sets, list | tuple) or (isinstance(sets, np.ndarray) and sets.dtype == object):
        sets = _join([_as_rows(each, f"set {index}") for index, each in enumerate(sets)], entity_size)
    elif isinstance(sets, tf.RaggedTensor):
        if sets.shape.rank == 3 and sets.ragged_rank == 2:  # what tf.ragged.constant makes of nested lists
            widths = sets.values.row_lengths()
            require(tf.reduce_all(widths == entity_size), f"every entity must have {entity_size} columns")
            sets = sets.with_values(tf.reshape(sets.flat_values, [-1, entity_size]))
        sets = tf.cast(_check_shape(sets, entity_size), tf.float64)
    else:
        sets = tf.RaggedTensor.from_tensor(_check_shape(as_float64(sets, "sets"), entity_size))
    sets = sets.with_values(tf.ensure_shape(sets.values, [None, entity_size]))
    check_sizes(sets.row_lengths())
    wrong = tf.where(~tf.reduce_all(tf.math.is_finite(sets.values), -1))[:1, 0]
    owner = tf.searchsorted(sets.row_limits(), tf.cast(wrong, sets.row_splits.dtype), side="right")
    row = wrong - tf.cast(tf.gather(sets.row_starts(), owner), tf.int64)
    require(tf.size(wrong) == 0, "set {} holds NaN or infinity in row {}; entities must be finite", owner, row)
    return sets


def check_sizes(sizes: tf.Tensor) -> None:
    require(tf.size(sizes) > 0, "there are no sets; give at least one")
    empty, large = tf.where(sizes < 1)[:1, 0], tf.where(sizes > MAX_SET_SIZE)[:1, 0]
    require(tf.size(empty) == 0, "set {} is empty; a set needs at least one entity", empty)
    require(tf.size(large) == 0, f"set {{}} is past the limit of {MAX_SET_SIZE:,} entities; take a subset", large)


def pad(sets: tf.RaggedTensor, condition: tf.Tensor) -> Batch:
    return Batch(sets.to_tensor(), tf.cast(sets.row_lengths(), tf.int32), condition)


def in_size_groups(function: Callable[[Batch, tf.Tensor], Any], sets: tf.RaggedTensor, condition: tf.Tensor) -> Any:
    """`function(batch, indices)` on sets of like size, so that padding wastes little.

    Results come back in the caller's order. Those that are sets are ragged, unless the sizes are all equal.
    """
    sizes = sets.row_lengths()
    groups = bucket_of(sizes).numpy() if tf.executing_eagerly() else np.zeros(1)
    if np.ptp(groups) == 0:
        results = function(pad(sets, condition), tf.range(sets.nrows()))
        return tf.nest.map_structure(lambda result: trim(result, sizes), results)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    results = [function(pad(tf.gather(sets, each), tf.gather(condition, each)), each) for each in members]

    def join(*parts: tf.Tensor) -> Any:
        if parts[0].shape.rank == 3:
            lengths = (tf.gather(sizes, each) for each in members)
            parts = tuple(map(tf.RaggedTensor.from_tensor, parts, lengths))
        return tf.gather(tf.concat(parts, 0), np.argsort(np.concatenate(members)))

    return tf.nest.map_structure(join, *results)


def trim(result: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    """Drops the padding from a result that is sets."""
    if result.shape.rank != 3 or (tf.executing_eagerly() and np.ptp(sizes) == 0):
        return result
    return tf.RaggedTensor.from_tensor(result, sizes)


def _check_shape(sets: Any, entity_size: int) -> Any:
    if sets.shape.rank != 3:
        raise ValueError(f"sets have shape {sets.shape}, but must be [sets, n, {entity_size}]; put one set in a list")
    if sets.shape[-1] not in (None, entity_size):
        raise ValueError(f"entities have {sets.shape[-1]} columns, but this model takes {entity_size}")
    return sets


def _unpad(padded: Mapping[str, Any], entity_size: int) -> tf.RaggedTensor:
    if set(padded) != {"values", "sizes"}:
        raise ValueError(f"padded sets have the keys {list(padded)}, but must have 'values' and 'sizes'")
    values, sizes = (
        _check_shape(as_float64(padded["values"], "values"), entity_size),
        as_sizes(padded["sizes"], "sizes"),
    )
    count, length = tf.shape(values)[0], tf.shape(values)[1]
    require(tf.size(sizes) == count, "there are {} sizes for {} sets", tf.size(sizes), count)
    largest = tf.reduce_max(sizes)
    require(largest <= length, "sizes go up to {}, but values has {} rows a set", largest, length)
    return tf.RaggedTensor.from_tensor(values, sizes)


def as_sizes(sizes: Any, name: str) -> tf.Tensor:
    """Checked set sizes, as an int32 vector."""
    sizes = tf.reshape(as_float64(sizes, name), [-1])
    wrong = sizes[sizes != tf.maximum(tf.round(sizes), 1)][:3]
    require(tf.size(wrong) == 0, f"{name} holds {{}}, but a set needs a whole number of entities, at least one", wrong)
    check_sizes(sizes)
    return tf.cast(sizes, tf.int32)


def _as_rows(rows: Any, name: str) -> Any:
    """An array of floats stays one: thousands of small tensors would take longer to make than to score."""
    return rows if isinstance(rows, np.ndarray) and rows.dtype.kind == "f" else as_float64(rows, name)


def _join(sets: list[Any], entity_size: int) -> tf.RaggedTensor:
    for index, rows in enumerate(sets):
        if 0 in tuple(rows.shape):
            raise ValueError(f"set {index} is empty; a set needs at least one entity")
        if len(rows.shape) != 2:
            raise ValueError(f"set {index} has shape {rows.shape}, but must be [n, {entity_size}]")
        if rows.shape[-1] != entity_size:
            raise ValueError(
                f"entities of set {index} have {rows.shape[-1]} columns, but this model takes {entity_size}"
            )
    if tf.executing_eagerly() and not any(map(tf.is_tensor, sets)):
        sizes = np.array(list(map(len, sets)), np.int64)
        return tf.RaggedTensor.from_row_lengths(np.concatenate([np.zeros((0, entity_size)), *sets], dtype=float), sizes)
    sizes = tf.cast([tf.shape(rows)[0] for rows in sets], tf.int64)
    return tf.RaggedTensor.from_row_lengths(tf.concat([tf.cast(rows, tf.float64) for rows in sets], 0), sizes)


def pad_to_bucket(batch: Batch) -> Batch:
    """XLA compiles once for each shape."""
    length = tf.shape(batch.values)[1]
    return batch._replace(values=tf.pad(batch.values, [[0, 0], [0, ceiling_of(length) - length], [0, 0]]))
