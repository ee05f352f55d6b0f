"""The side of `SetFlow` that speaks to Keras: `fit`, `evaluate` and their steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.arguments import whole_number
from tfp_setflow.keras_hooks import require_compiled
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.base import FlowModel, training_count
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.sets import datasets, subsets
from tfp_setflow.sets.batches import (
    MAX_SET_SIZE,
    Conditions,
    Sets,
    pad_to_bucket,
)
from tfp_setflow.sets.graphs import least_xla_steps
from tfp_setflow.sets.padded_flow import PaddedFlow
from tfp_setflow.training.batches import Batch, bucket_of

_DEFAULT_BATCH_SIZE = 16
_DEFAULT_MAX_SET_SIZE = 2048  # in training


class TrainableFlow(FlowModel):
    """Trains the flow that its subclass builds."""

    entity_size: int
    global_size: int
    adapted: Parameter  # whether it has taken the scale of its data
    _architecture: Architecture
    _padded_flow: PaddedFlow

    def fit(
        self,
        x: Sets | tf.data.Dataset,
        condition: Conditions = None,
        batch_size: int = _DEFAULT_BATCH_SIZE,
        epochs: int = 1,
        *,
        validation_data: Sets | tuple[Sets, Conditions] | tf.data.Dataset | None = None,
        validation_split: float = 0.0,
        shuffle: bool = True,
        max_set_size: int = _DEFAULT_MAX_SET_SIZE,
        mix_sizes: bool = True,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Trains the model. Its loss is minus the log-likelihood, in nats an entity.

        The first call takes the data's scale, from a dataset's first 32 batches, and later calls keep it.

        Args:
            x: Sets, or a `tf.data.Dataset` of sets or of (sets, condition), batched or not.
            condition: Each set's label or features, unless `x` is a dataset.
            batch_size: The most sets of a step.
            epochs: The number of passes over the sets, or over about as many entities as they have.
            validation_data: Sets, a tuple (sets, condition) or a dataset.
            validation_split: The share of the sets, from the end, to validate on instead.
            shuffle: Whether to shuffle the sets. A batch then holds sets of like size, so an epoch may have more steps.
            max_set_size: A larger set gives a fresh random subset at each step, unless you batched it yourself.
            mix_sizes: Whether a model that has a posterior trains on large sets as `SetDensity` does, which gets
                farther in the same time. Its steps then alternate between many small random subsets and a few large
                ones. This applies to shuffled sets in memory that have over 256 entities on average.
            callbacks: Keras callbacks, such as those of `tfp_setflow.callbacks`.
            **kwargs: Passed on to Keras's own `fit`.

        Raises:
            FloatingPointError: If training diverges. The model then has its last good weights again.
        """
        require_compiled(self)
        batch_size = whole_number(batch_size, "batch_size", 1)
        max_set_size = whole_number(max_set_size, "max_set_size", 1, MAX_SET_SIZE)
        batching = datasets.Batching(batch_size, max_set_size, by_size=bool(shuffle))
        is_dataset = isinstance(x, tf.data.Dataset)
        if is_dataset:
            if validation_split:
                raise ValueError("validation_split cannot split a dataset: pass validation_data")
            batches = self._batches(x, condition, batching)  # They are not counted, which could use them up.
        else:
            sets, conditions = self._read(x, condition)
            if validation_split and validation_data is None:
                kept = training_count(int(sets.nrows()), validation_split, "sets")
                validation_data = datasets.from_sets(sets[kept:], conditions[kept:], datasets.Batching(batch_size))
                sets = sets[:kept]
                conditions = conditions[:kept]
            sizes = np.minimum(sets.row_lengths(), max_set_size)
            turns = self._subset_turns(sizes, max_set_size) if mix_sizes and shuffle else []
            if turns:
                batches = datasets.of_subsets(sets, conditions, turns, batch_size, self._shared_seed())
                step_rows = batch_size * subsets.ROWS_PER_BATCHED_SET
                steps = kwargs.get("steps_per_epoch") or math.ceil(sizes.sum() / step_rows)
                kwargs["steps_per_epoch"] = steps
                self._plan_for(epochs * steps, lambda: _count_subset_shapes(sizes, turns))
            else:
                batches = datasets.from_sets(sets, conditions, batching, self._shared_seed() if shuffle else None)
                self._plan_for(epochs * len(sizes) / batch_size, lambda: _count_batch_shapes(sizes, batching))
        if validation_data is not None:
            pair = validation_data if isinstance(validation_data, tuple) else (validation_data, None)
            validation_sets, validation_condition = pair
            validation_batching = datasets.Batching(kwargs.get("validation_batch_size") or batch_size)
            validation_data = self._batches(validation_sets, validation_condition, validation_batching)

        if not self.adapted.weight.numpy():
            if is_dataset:
                sets, conditions = datasets.leading_sets(batches)
            self._adapt(sets, conditions, max_set_size)
        return self._fit_guarded(batches, callbacks, epochs=epochs, validation_data=validation_data, **kwargs)

    def evaluate(
        self,
        x: Sets | tf.data.Dataset | None = None,
        y: Conditions = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> float | dict[str, float]:
        """The loss on sets `x` with condition `y`, or on a dataset."""
        condition = kwargs.pop("condition", y)
        batching = datasets.Batching(batch_size or _DEFAULT_BATCH_SIZE)
        return super().evaluate(self._batches(x, condition, batching), **kwargs)

    def train_step(self, data: datasets.Element) -> dict[str, tf.Tensor]:
        batch = datasets.as_batch(self._padded_flow, data)
        all_sizes, start = _gather_sizes(batch)
        return self._track(self._learn(batch, all_sizes, start), all_sizes)

    def test_step(self, data: datasets.Element) -> dict[str, tf.Tensor]:
        batch = datasets.as_batch(self._padded_flow, data)
        all_sizes, start = _gather_sizes(batch)
        # The draws are the same each time, so that epochs compare fairly.
        global_noise = self._global_noise(batch, all_sizes, start, [0, 0])
        total = -tf.reduce_sum(self._padded_flow.log_weight(batch, global_noise))
        total = tf.distribute.get_replica_context().all_reduce("sum", total)
        return self._track(total / tf.cast(tf.reduce_sum(all_sizes), total.dtype), all_sizes)

    def _subset_turns(self, sizes: np.ndarray, max_set_size: int) -> list[int]:
        """The sizes of the subsets that the steps take in turn, or none if the sets are better taken whole."""
        is_surface = self._architecture.surface is not None
        has_posterior = is_surface or self._architecture.factor_roles() is not None
        if not has_posterior or sizes.mean() <= subsets.ROWS_PER_BATCHED_SET:
            return []
        return subsets.spelled_out(subsets.SURFACE_CYCLE if is_surface else subsets.CYCLE, max_set_size)

    def _shares_statistics(self) -> bool:
        return any(layer.bijector == "BatchNorm" for layer in self._architecture.layers)

    def _plan_for(self, steps: float, count_shapes: Callable[[], int]) -> None:
        if not self._chooses_xla or self._xla:
            return
        least = least_xla_steps(self._architecture)
        self._xla = steps >= least and steps >= least * count_shapes()  # Counting takes time, so it comes last.

    def _adapt(self, sets: tf.RaggedTensor, condition: tf.Tensor, max_set_size: int = _DEFAULT_MAX_SET_SIZE) -> None:
        with self.distribute_strategy.scope():
            batch = datasets.adaptation_batch(sets, condition, max_set_size)
            self._padded_flow.adapt(sets, condition.numpy(), batch)
            self._finish_adapting()

    def _learn(self, batch: Batch, all_sizes: tf.Tensor, start: int | tf.Tensor) -> tf.Tensor:
        """One step on this replica's share of the sets. The loss is minus the bound, in nats an entity."""
        seed = tf.stack([tf.constant(self._noise_seed, tf.int64), tf.cast(self.optimizer.iterations.value, tf.int64)])
        global_noise = self._global_noise(batch, all_sizes, start, seed)
        self._padded_flow.admit_sizes(all_sizes)

        def loss(seed: tf.Tensor, batch: Batch, global_noise: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            return -tf.reduce_sum(self._padded_flow.log_weight(batch, global_noise, seed)) / count

        if self._xla:
            batch = pad_to_bucket(batch)
        # Dividing by the count of all replicas makes their gradients add up to one device's, however uneven the shards.
        count = tf.cast(tf.reduce_sum(all_sizes), global_noise.dtype)
        return self._descend(loss, batch, global_noise, count)

    def _global_noise(
        self, batch: Batch, all_sizes: tf.Tensor, start: int | tf.Tensor, seed: list[int] | tf.Tensor
    ) -> tf.Tensor:
        """This replica's rows of the noise for all sets."""
        noise = tf.random.stateless_normal([tf.size(all_sizes), self.global_size], seed, dtype=self._padded_flow.dtype)
        return noise[start : start + tf.size(batch.sizes)]

    def _read(self, sets: Sets, condition: Conditions) -> tuple[tf.RaggedTensor, tf.Tensor]:
        ragged = self._padded_flow.read(sets)
        return ragged, self._padded_flow.condition.for_sets(condition, ragged.nrows(tf.int32))

    def _batches(
        self, x: Sets | tf.data.Dataset, condition: Conditions, batching: datasets.Batching
    ) -> tf.data.Dataset:
        if not isinstance(x, tf.data.Dataset):
            return datasets.from_sets(*self._read(x, condition), batching)
        if condition is not None:
            raise ValueError("a dataset brings its own condition: make its elements (sets, condition)")
        return datasets.from_dataset(self._padded_flow, x, batching)


def _count_batch_shapes(sizes: np.ndarray, batching: datasets.Batching) -> int:
    """About how many shapes of batch XLA would compile: for each bucket of sizes, a full batch and a remainder."""
    is_bucketed = batching.by_size or np.ptp(sizes) == 0
    bucket_counts = np.bincount(bucket_of(sizes)) if is_bucketed else np.ones(len(sizes), int)
    return int(np.count_nonzero(bucket_counts >= batching.size) + np.count_nonzero(bucket_counts % batching.size))


def _count_subset_shapes(sizes: np.ndarray, turns: Sequence[int]) -> int:
    return len(np.unique([bucket_of(np.minimum(sizes, most)) for most in set(turns)]))


def _gather_sizes(batch: Batch) -> tuple[tf.Tensor, int | tf.Tensor]:
    """The sizes of every replica's sets, and where this replica's begin among them."""
    replicas = tf.distribute.get_replica_context()
    if replicas.num_replicas_in_sync == 1:
        return batch.sizes, 0
    sizes = tf.identity(batch.sizes)  # Across machines, only a tensor that has a device can be gathered.
    counts = replicas.all_gather(tf.shape(sizes), 0)
    all_sizes = replicas.all_gather(sizes, 0)
    return all_sizes, tf.reduce_sum(counts[: replicas.replica_id_in_sync_group])
