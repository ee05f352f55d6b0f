"""Input pipelines: from what a caller passes to `fit` to padded batches."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.models.base import untuned
from tfp_setflow.sets.batches import MAX_SET_SIZE, pad
from tfp_setflow.sets.passes import Passes
from tfp_setflow.training.batches import Batch, bucket_of

_ADAPTATION_BATCHES = 32
_ADAPTATION_ENTITIES = 16_384


class Batching(NamedTuple):
    size: int  # sets, at most
    max_set_size: int = MAX_SET_SIZE  # A larger set gives a random subset.
    by_size: bool = True  # A batch holds sets of one bucket, and not simply the next ones.
    subset_seed: int | None = None  # of the random subsets


def as_batch(passes: Passes, data: Any) -> Batch:
    """A checked batch from sets, or from a pair of sets and their condition."""
    if isinstance(data, Batch):
        return data
    sets, condition = (*data, None)[:2] if isinstance(data, tuple) else (data, None)
    sets = passes.read(sets)
    return pad(sets, passes.condition.for_sets(condition, sets.nrows(tf.int32)))


def from_sets(
    sets: tf.RaggedTensor, condition: tf.Tensor, batching: Batching, seed: int | None = None
) -> tf.data.Dataset:
    """With a `seed`, each pass shuffles the sets."""
    rows, splits = sets.values, sets.row_splits
    indices = untuned(tf.data.Dataset.range(sets.nrows(tf.int64)))
    indices = indices if seed is None else indices.shuffle(indices.cardinality(), seed)
    single = indices.map(lambda index: (rows[splits[index] : splits[index + 1]], condition[index]))
    if not batching.by_size:
        return _batched(single, batching)
    counts = np.bincount(bucket_of(np.minimum(sets.row_lengths(), batching.max_set_size)))
    return _batched(single, batching).apply(tf.data.experimental.assert_cardinality(sum(-(-counts // batching.size))))


def from_dataset(passes: Passes, dataset: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    """A dataset of batches keeps them; a dataset of single sets is batched."""
    spec = dataset.element_spec
    sets_spec = spec[0] if isinstance(spec, tuple) and not isinstance(spec, Batch) else spec
    if not isinstance(sets_spec, tf.TensorSpec | tf.RaggedTensorSpec) or sets_spec.shape.rank != 2:
        if isinstance(spec, Batch):
            return dataset
        return dataset.map(tf.autograph.experimental.do_not_convert(lambda *data: as_batch(passes, data)))

    @tf.autograph.experimental.do_not_convert
    def check(rows: tf.Tensor, condition: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        batch = as_batch(passes, (rows[None], condition))
        return batch.values[0], batch.condition[0]

    return _batched(dataset.map(check), batching._replace(by_size=batching.by_size and sets_spec.shape[0] is None))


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


def _batched(single: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    @tf.autograph.experimental.do_not_convert
    def measure(rows: tf.Tensor, condition: tf.Tensor) -> Batch:
        most = batching.max_set_size
        seed = batching.subset_seed
        rows = tf.cond(tf.shape(rows)[0] > most, lambda: tf.random.shuffle(rows, seed)[:most], lambda: rows)
        return Batch(rows, tf.shape(rows)[0], condition)

    measured, plain = single.map(measure), tf.autograph.experimental.do_not_convert
    if not batching.by_size:
        return measured.padded_batch(batching.size)
    grouping = plain(lambda one: bucket_of(one.sizes)), plain(lambda _, alike: alike.padded_batch(batching.size))
    return measured.group_by_window(*grouping, batching.size)
