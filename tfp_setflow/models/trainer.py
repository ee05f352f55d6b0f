"""Maximum-likelihood training of a flow by Keras, on one device or mirrored on several, also across machines."""

from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.checks import whole_number
from tfp_setflow.models.base import LikelihoodModel, training_count
from tfp_setflow.models.sets import datasets
from tfp_setflow.models.sets.batches import MAX_SET_SIZE, Batch
from tfp_setflow.models.sets.buckets import ceiling_of
from tfp_setflow.models.sets.passes import Flow
from tfp_setflow.networks.dense import Parameter

_MAX_SET_SIZE = 2048


class FlowTrainer(LikelihoodModel):
    """Keras's training interface over sets. The loss is minus the likelihood bound, in nats an entity."""

    def __init__(self, flow: Flow, name: str | None) -> None:
        super().__init__(flow.dtype.name, name)
        self._flow = flow
        self.flow_layers = list(flow.layers)  # Keras saves and trains only the layers that the model itself holds.
        self.adapted = Parameter(0, "float32", trainable=False)
        self._noise_seed = self._shared_seed()

    def fit(
        self,
        x: Any,
        condition: Any = None,
        batch_size: int = 16,
        epochs: int = 1,
        *,
        validation_data: Any = None,
        validation_split: float = 0.0,
        shuffle: bool = True,
        max_set_size: int = _MAX_SET_SIZE,
        callbacks: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Trains on sets, or on a `tf.data.Dataset` of sets or of (sets, condition), batched or not.

        `validation_data` is sets, a tuple (sets, condition) or a dataset. A set larger than `max_set_size` gives
        a fresh random subset at each step, unless it comes in a batch of the caller's. With `shuffle`, a batch
        holds sets of like size. The first call takes the data's scale. A run that diverges restores its last good
        weights and raises FloatingPointError.
        """
        self._assert_compile_called("fit")
        batch_size = whole_number(batch_size, "batch_size", 1)
        max_set_size = whole_number(max_set_size, "max_set_size", 1, MAX_SET_SIZE)
        batching = datasets.Batching(batch_size, max_set_size, by_size=bool(shuffle))
        if isinstance(x, tf.data.Dataset):
            if validation_split:
                raise ValueError("validation_split cannot split a dataset: pass validation_data")
            batches = self._batches(x, condition, batching)
        else:
            x = self._flow.read(x)
            condition = self._flow.condition.for_sets(condition, x.nrows(tf.int32))
            if validation_split and validation_data is None:
                kept = training_count(int(x.nrows()), validation_split, "sets")
                validation_data = datasets.from_sets(x[kept:], condition[kept:], datasets.Batching(batch_size))
                x, condition = x[:kept], condition[:kept]
            batches = datasets.from_sets(x, condition, batching, self._shared_seed() if shuffle else None)
        if validation_data is not None:
            sets, given = validation_data if isinstance(validation_data, tuple) else (validation_data, None)
            validation_data = self._batches(
                sets, given, datasets.Batching(kwargs.get("validation_batch_size") or batch_size)
            )

        with self.distribute_strategy.scope():
            if not self.adapted.weight.numpy():
                sets, condition = datasets.leading_sets(batches) if isinstance(x, tf.data.Dataset) else (x, condition)
                batch = datasets.adaptation_batch(sets, condition, max_set_size)
                self._flow.adapt(sets.values.numpy(), condition.numpy(), batch)
                self._finish_adapting()
        return self._fit_guarded(
            batches, self._flow.entity_size, callbacks, epochs=epochs, validation_data=validation_data, **kwargs
        )

    def evaluate(self, x: Any = None, y: Any = None, batch_size: int | None = None, **kwargs: Any) -> Any:
        """The loss on sets `x` with condition `y`, or on a dataset."""
        y = kwargs.pop("condition", y)
        return super().evaluate(self._batches(x, y, datasets.Batching(batch_size or 16)), **kwargs)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = datasets.as_batch(self._flow, data)
        sizes, global_noise = self._share_out(batch, tf.cast(self.optimizer.iterations.value, tf.int64))
        self._flow.admit_sizes(sizes)

        def loss(seed: tf.Tensor, batch: Batch, global_noise: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            return -tf.reduce_sum(self._flow.log_weight(batch, global_noise, seed)) / count

        # Dividing by the count of all replicas makes their gradients add up to one device's, however uneven the shards.
        batch, count = _pad_to_bucket(batch) if self._xla else batch, tf.cast(tf.reduce_sum(sizes), global_noise.dtype)
        return self._track(self._descend(loss, batch, global_noise, count), sizes)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = datasets.as_batch(self._flow, data)
        # The draws repeat in each evaluation, so that epochs compare fairly.
        sizes, global_noise = self._share_out(batch, None)
        total = -tf.reduce_sum(self._flow.log_weight(batch, global_noise))
        total = tf.distribute.get_replica_context().all_reduce("sum", total)
        return self._track(total / tf.cast(tf.reduce_sum(sizes), total.dtype), sizes)

    def _share_out(self, batch: Batch, step: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The sizes of every replica's sets, and this replica's rows of the noise for all of them."""
        replicas, sizes, start = tf.distribute.get_replica_context(), batch.sizes, 0
        if replicas.num_replicas_in_sync > 1:
            sizes = tf.identity(sizes)  # Across machines, only a tensor that has a device can be gathered.
            counts, sizes = replicas.all_gather(tf.shape(sizes), 0), replicas.all_gather(sizes, 0)
            start = tf.reduce_sum(counts[: replicas.replica_id_in_sync_group])
        seed = [0, 0] if step is None else tf.stack([tf.constant(self._noise_seed, tf.int64), step])
        noise = tf.random.stateless_normal([tf.size(sizes), self._flow.global_size], seed, dtype=self._flow.dtype)
        return sizes, noise[start : start + tf.size(batch.sizes)]

    def _batches(self, x: Any, condition: Any, batching: datasets.Batching) -> tf.data.Dataset:
        if isinstance(x, tf.data.Dataset):
            if condition is not None:
                raise ValueError("a dataset brings its own condition: make its elements (sets, condition)")
            return datasets.from_dataset(self._flow, x, batching)
        sets = self._flow.read(x)
        condition = self._flow.condition.for_sets(condition, sets.nrows(tf.int32))
        return datasets.from_sets(sets, condition, batching)


def _pad_to_bucket(batch: Batch) -> Batch:
    """XLA compiles once for each shape."""
    length = tf.shape(batch.values)[1]
    return batch._replace(values=tf.pad(batch.values, [[0, 0], [0, ceiling_of(length) - length], [0, 0]]))
