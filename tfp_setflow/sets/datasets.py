"""The input pipelines of `SetFlow.fit`, which turn sets or a caller's `tf.data.Dataset` into padded batches.

A batch holds sets from one bucket of sizes (see `training/batches.py`), so that little of it is padding. Before its
first step, a model also takes the data's statistics from some of the sets, which Keras calls adapting.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.sets.batches import MAX_SET_SIZE, Conditions, Sets, pad
from tfp_setflow.sets.padded_flow import PaddedFlow
from tfp_setflow.sets.subsets import ROWS_PER_BATCHED_SET
from tfp_setflow.training.batches import Batch, bucket_of, ceiling_of
from tfp_setflow.training.pipelines import untuned

Element: TypeAlias = Batch | Sets | tuple[Sets, Conditions]  # of a dataset of batches

_ADAPTATION_BATCHES = 32
_ADAPTATION_ENTITIES = 16_384
_SHUFFLED_MULTIPLE = 32  # of a subset's size. A larger set is not shuffled whole for it.

_without_autograph = tf.autograph.experimental.do_not_convert


class Batching(NamedTuple):
    size: int  # the most sets of a batch
    max_set_size: int = MAX_SET_SIZE  # A larger set gives a random subset.
    by_size: bool = True  # A batch holds sets of one bucket, and not simply the next ones.
    subset_seed: int | None = None  # of the random subsets


def as_batch(flow: PaddedFlow, data: Element) -> Batch:
    """A checked batch from sets, or from a pair of sets and their condition."""
    if isinstance(data, Batch):
        return data
    parts = data if isinstance(data, tuple) else (data,)
    sets = flow.read(parts[0])
    condition = parts[1] if len(parts) > 1 else None
    return pad(sets, flow.condition.for_sets(condition, sets.nrows(tf.int32)))


def from_sets(
    sets: tf.RaggedTensor, condition: tf.Tensor, batching: Batching, seed: int | None = None
) -> tf.data.Dataset:
    """Batches of checked sets. With a `seed`, each epoch shuffles them."""
    rows = sets.values
    splits = sets.row_splits
    indices = untuned(tf.data.Dataset.range(sets.nrows(tf.int64)))
    if seed is not None:
        indices = indices.shuffle(indices.cardinality(), seed)
    single_sets = indices.map(lambda index: (rows[splits[index] : splits[index + 1]], condition[index]))
    batches = _batched(single_sets, batching)
    if not batching.by_size:
        return batches
    # Grouping hides the number of batches, which Keras needs for its progress bar.
    bucket_counts = np.bincount(bucket_of(np.minimum(sets.row_lengths(), batching.max_set_size)))
    batch_count = int(np.ceil(bucket_counts / batching.size).sum())
    return batches.apply(tf.data.experimental.assert_cardinality(batch_count))


def of_subsets(
    sets: tf.RaggedTensor, condition: tf.Tensor, turns: Sequence[int], batch_size: int, seed: int
) -> tf.data.Dataset:
    """Endless batches, with fewer sets the larger they are. The steps take the `turns` as the most rows of a set."""
    sizes = sorted(set(turns))
    of_each_size = [_endless_subsets(sets, condition, most, batch_size, seed + most) for most in sizes]
    choices = tf.data.Dataset.from_tensor_slices(np.searchsorted(sizes, turns)).repeat()
    batches = untuned(tf.data.Dataset.choose_from_datasets(of_each_size, choices))
    return batches.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))


def from_dataset(flow: PaddedFlow, dataset: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    """A dataset of batches keeps them, and a dataset of single sets is batched."""
    spec = dataset.element_spec
    if isinstance(spec, Batch):
        return dataset
    sets_spec = spec[0] if isinstance(spec, tuple) else spec
    has_single_sets = isinstance(sets_spec, tf.TensorSpec | tf.RaggedTensorSpec) and sets_spec.shape.rank == 2
    if not has_single_sets:
        return dataset.map(_without_autograph(lambda *data: as_batch(flow, data)))

    @_without_autograph
    def check(rows: tf.Tensor, condition: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        batch = as_batch(flow, (rows[None], condition))
        return batch.values[0], batch.condition[0]

    sizes_vary = sets_spec.shape[0] is None
    return _batched(dataset.map(check), batching._replace(by_size=batching.by_size and sizes_vary))


def leading_sets(batches: tf.data.Dataset) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The sets and conditions of the first batches, from which a model takes its statistics."""
    leading = list(batches.take(_ADAPTATION_BATCHES))
    if not leading:
        raise ValueError("the dataset is empty; give at least one set")
    sets = tf.concat([tf.RaggedTensor.from_tensor(batch.values, batch.sizes) for batch in leading], 0)
    return sets, tf.concat([batch.condition for batch in leading], 0)


def adaptation_batch(sets: tf.RaggedTensor, condition: tf.Tensor, max_set_size: int) -> Batch:
    """Evenly spaced sets, as many as one pass holds with ease."""
    largest = min(int(tf.reduce_max(sets.row_lengths())), max_set_size)
    count = np.clip(_ADAPTATION_ENTITIES // largest, 1, int(sets.nrows()))
    chosen = np.linspace(0, int(sets.nrows()) - 1, count).astype(int)
    batching = Batching(count, max_set_size, by_size=False, subset_seed=0)
    return next(iter(from_sets(tf.gather(sets, chosen), tf.gather(condition, chosen), batching)))


def _endless_subsets(
    sets: tf.RaggedTensor, condition: tf.Tensor, most: int, batch_size: int, seed: int
) -> tf.data.Dataset:
    rows = sets.values
    splits = tf.cast(sets.row_splits, tf.int64)

    @_without_autograph
    def subset(index: tf.Tensor) -> Batch:
        size = splits[index + 1] - splits[index]
        shuffled = tf.cond(
            size > _SHUFFLED_MULTIPLE * most,
            lambda: tf.unique(tf.random.uniform([2 * most], 0, size, tf.int64)).y,
            lambda: tf.random.shuffle(tf.range(size)),
        )
        chosen = splits[index] + shuffled[:most]
        return Batch(tf.gather(rows, chosen), tf.size(chosen), condition[index])

    @_without_autograph
    def sets_of_a_batch(ceiling: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(batch_size * ROWS_PER_BATCHED_SET // ceiling, 1, batch_size)

    count = sets.nrows(tf.int64)
    subsets = tf.data.Dataset.range(count).shuffle(count, seed).repeat().map(subset)
    return subsets.group_by_window(
        key_func=_without_autograph(lambda each: ceiling_of(tf.cast(each.sizes, tf.int64))),
        reduce_func=_without_autograph(lambda ceiling, bucket: bucket.padded_batch(sets_of_a_batch(ceiling))),
        window_size_func=sets_of_a_batch,
    )


def _batched(single_sets: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    most = batching.max_set_size

    @_without_autograph
    def subset_with_size(rows: tf.Tensor, condition: tf.Tensor) -> Batch:
        is_large = tf.shape(rows)[0] > most
        subset = tf.cond(is_large, lambda: tf.random.shuffle(rows, batching.subset_seed)[:most], lambda: rows)
        return Batch(subset, tf.shape(subset)[0], condition)

    subsets = single_sets.map(subset_with_size)
    if not batching.by_size:
        return subsets.padded_batch(batching.size)
    return subsets.group_by_window(
        key_func=_without_autograph(lambda subset: bucket_of(subset.sizes)),
        reduce_func=_without_autograph(lambda _, bucket: bucket.padded_batch(batching.size)),
        window_size=batching.size,
    )
