"""The forms in which callers pass sets, their checks, and the padded batch that a flow reads.

Every form becomes a ragged tensor first. The checks also work in a graph, so an exported model refuses what Python
does. Sets of like size are then padded together, which wastes little work on the padding. In a graph, sets that come
padded may stay so, which keeps their static shape and lets XLA compile them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeGuard, TypeVar

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.checks import as_float64, checked, require
from tfp_setflow.training.batches import Batch, bucket_of, ceiling_of

# Sets are an array [sets, n, D], a list of arrays [n, D], a ragged tensor, or a dict of padded "values" and "sizes".
Sets: TypeAlias = npt.ArrayLike | tf.Tensor | Sequence[npt.ArrayLike] | tf.RaggedTensor | Mapping[str, npt.ArrayLike]
# Conditions are a label or a vector of features for each set, or one for all sets, or None if the model takes none.
Conditions: TypeAlias = npt.ArrayLike | tf.Tensor | None

MAX_SET_SIZE = 4_000_000
_NOT_FINITE = "set {} holds NaN or infinity in row {}; entities must be finite"

_Results = TypeVar("_Results")  # a tensor, or a nest of them


def as_ragged(sets: Sets, entity_size: int) -> tf.RaggedTensor:
    """The sets as a checked float64 tensor [sets, (n), D]."""
    if isinstance(sets, Mapping):
        ragged = tf.RaggedTensor.from_tensor(*_values_and_sizes(sets, entity_size))
    elif _is_list(sets):
        ragged = _from_list([_as_rows(rows, f"set {index}") for index, rows in enumerate(sets)], entity_size)
    elif isinstance(sets, tf.RaggedTensor):
        ragged = _from_ragged(sets, entity_size)
    else:
        values = as_float64(sets, "sets")
        _check_shape(values.shape, entity_size)
        ragged = tf.RaggedTensor.from_tensor(values)
    ragged = ragged.with_values(tf.ensure_shape(ragged.values, [None, entity_size]))
    # In a graph, what follows must wait for the checks, or it may fail first with a message that names no cause.
    with tf.control_dependencies([_checked_sizes(ragged.row_lengths()), _check_finite(ragged)]):
        return ragged.with_values(tf.identity(ragged.values))


def is_padded(sets: Sets) -> bool:
    """Whether they are one array, with or without sizes."""
    return not (_is_list(sets) or isinstance(sets, tf.RaggedTensor))


def as_padded(sets: Sets, entity_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Sets that `is_padded`, as checked float64 values [sets, n, D] with zeros as padding, and their sizes."""
    if isinstance(sets, Mapping):
        values, sizes = _values_and_sizes(sets, entity_size)
    else:
        values = as_float64(sets, "sets")
        _check_shape(values.shape, entity_size)
        sizes = _checked_sizes(tf.fill(tf.shape(values)[:1], tf.shape(values)[1]))
    is_present = tf.sequence_mask(sizes, tf.shape(values)[1])
    values = tf.ensure_shape(tf.where(is_present[..., None], values, 0), [*values.shape[:2], entity_size])
    wrong = tf.where(~tf.reduce_all(tf.math.is_finite(values), -1))[:1]
    return checked(values, tf.size(wrong) == 0, _NOT_FINITE, wrong[:, 0], wrong[:, 1]), sizes


def as_sizes(sizes: npt.ArrayLike | tf.Tensor, name: str) -> tf.Tensor:
    """Checked set sizes, as an int32 vector."""
    numbers = tf.reshape(as_float64(sizes, name), [-1])
    wrong = numbers[numbers != tf.maximum(tf.round(numbers), 1)][:3]
    message = f"{name} holds {{}}, but a set needs a whole number of entities, at least one"
    return tf.cast(_checked_sizes(checked(numbers, tf.size(wrong) == 0, message, wrong)), tf.int32)


def largest_size(sizes: npt.ArrayLike | tf.Tensor) -> int | tf.Tensor:
    """Of sizes that `as_sizes` accepts. It is a number unless only a running graph knows it."""
    numbers = as_float64(sizes, "sizes")
    known = tf.get_static_value(numbers)
    return tf.cast(tf.reduce_max(numbers), tf.int32) if known is None else int(known.max())


def pad(sets: tf.RaggedTensor, condition: tf.Tensor) -> Batch:
    return Batch(sets.to_tensor(), tf.cast(sets.row_lengths(), tf.int32), condition)


def pad_to_bucket(batch: Batch) -> Batch:
    """Pads further, to the largest size of the batch's bucket, since XLA compiles once for each shape."""
    length = tf.shape(batch.values)[1]
    return batch._replace(values=tf.pad(batch.values, [[0, 0], [0, ceiling_of(length) - length], [0, 0]]))


def in_size_groups(
    function: Callable[[Batch, tf.Tensor], _Results], sets: tf.RaggedTensor, condition: tf.Tensor
) -> _Results:
    """Calls `function(batch, indices of its sets)` on sets of like size. In a graph, all sets are one group.

    Results come back in the caller's order. Those that are sets are ragged, unless the sizes are all equal.
    """
    sizes = sets.row_lengths()
    buckets = bucket_of(sizes).numpy() if tf.executing_eagerly() else np.zeros(1)
    if np.ptp(buckets) == 0:
        result = function(pad(sets, condition), tf.range(sets.nrows()))
        return tf.nest.map_structure(lambda part: trim(part, sizes), result)
    groups = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]
    results = [function(pad(tf.gather(sets, group), tf.gather(condition, group)), group) for group in groups]

    def join(*parts: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        if parts[0].shape.rank == 3:
            lengths = [tf.gather(sizes, group) for group in groups]
            parts = tuple(map(tf.RaggedTensor.from_tensor, parts, lengths))
        return tf.gather(tf.concat(parts, 0), np.argsort(np.concatenate(groups)))

    return tf.nest.map_structure(join, *results)


def trim(result: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    """Drops the padding from a result that is sets."""
    if result.shape.rank != 3 or (tf.executing_eagerly() and np.ptp(sizes) == 0):
        return result
    return tf.RaggedTensor.from_tensor(result, sizes)


def _is_list(sets: Sets) -> TypeGuard[Sequence[npt.ArrayLike]]:
    return isinstance(sets, list | tuple) or (isinstance(sets, np.ndarray) and sets.dtype == object)


def _values_and_sizes(padded: Mapping[str, npt.ArrayLike], entity_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    if set(padded) != {"values", "sizes"}:
        raise ValueError(f"padded sets have the keys {list(padded)}, but must have 'values' and 'sizes'")
    values = as_float64(padded["values"], "values")
    _check_shape(values.shape, entity_size)
    sizes = as_sizes(padded["sizes"], "sizes")
    count = tf.shape(values)[0]
    sizes = checked(sizes, tf.size(sizes) == count, "there are {} sizes for {} sets", tf.size(sizes), count)
    length = tf.shape(values)[1]
    largest = tf.reduce_max(sizes)
    sizes = checked(sizes, largest <= length, "sizes go up to {}, but values has {} rows a set", largest, length)
    return values, sizes


def _from_ragged(sets: tf.RaggedTensor, entity_size: int) -> tf.RaggedTensor:
    if sets.shape.rank == 3 and sets.ragged_rank == 2:  # This is what tf.ragged.constant makes of nested lists.
        widths = sets.values.row_lengths()
        require(tf.reduce_all(widths == entity_size), f"every entity must have {entity_size} columns")
        sets = sets.with_values(tf.reshape(sets.flat_values, [-1, entity_size]))
    _check_shape(sets.shape, entity_size)
    return tf.cast(sets, tf.float64)


def _from_list(sets: list[np.ndarray | tf.Tensor], entity_size: int) -> tf.RaggedTensor:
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
        values = np.concatenate([np.zeros((0, entity_size)), *sets], dtype=float)
        sizes = np.array([len(rows) for rows in sets], np.int64)
    else:
        values = tf.concat([tf.cast(rows, tf.float64) for rows in sets], 0)
        sizes = tf.cast([tf.shape(rows)[0] for rows in sets], tf.int64)
    return tf.RaggedTensor.from_row_lengths(values, sizes)


def _as_rows(rows: npt.ArrayLike, name: str) -> np.ndarray | tf.Tensor:
    """An array of floats stays one: thousands of small tensors would take longer to make than to score."""
    return rows if isinstance(rows, np.ndarray) and rows.dtype.kind == "f" else as_float64(rows, name)


def _check_shape(shape: tf.TensorShape, entity_size: int) -> None:
    if shape.rank != 3:
        raise ValueError(f"sets have shape {shape}, but must be [sets, n, {entity_size}]; put one set in a list")
    if shape[-1] not in (None, entity_size):
        raise ValueError(f"entities have {shape[-1]} columns, but this model takes {entity_size}")


def _checked_sizes(sizes: tf.Tensor) -> tf.Tensor:
    sizes = checked(sizes, tf.size(sizes) > 0, "there are no sets; give at least one")
    empty = tf.where(sizes < 1)[:1, 0]
    sizes = checked(sizes, tf.size(empty) == 0, "set {} is empty; a set needs at least one entity", empty)
    large = tf.where(sizes > MAX_SET_SIZE)[:1, 0]
    message = f"set {{}} is past the limit of {MAX_SET_SIZE:,} entities; take a subset"
    return checked(sizes, tf.size(large) == 0, message, large)


def _check_finite(sets: tf.RaggedTensor) -> tf.Operation | None:
    wrong = tf.where(~tf.reduce_all(tf.math.is_finite(sets.values), -1))[:1, 0]  # the first such row of all, if any
    owner = tf.searchsorted(sets.row_limits(), tf.cast(wrong, sets.row_splits.dtype), side="right")
    row = wrong - tf.cast(tf.gather(sets.row_starts(), owner), tf.int64)
    return require(tf.size(wrong) == 0, _NOT_FINITE, owner, row)
