"""What the workers of a MultiWorkerMirroredStrategy must agree on. With any other strategy there is one worker."""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf


def are_several(strategy: tf.distribute.Strategy) -> bool:
    return strategy.num_replicas_in_sync > 1 and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)


def from_chief(strategy: tf.distribute.Strategy, values: npt.ArrayLike) -> np.ndarray:
    """The chief's values, as float64. Every worker must call this, at the same point of its program."""
    values = np.asarray(values, np.float64)
    return _broadcast(strategy)(values.ravel()).numpy().reshape(values.shape) if are_several(strategy) else values


@functools.cache
def _broadcast(strategy: tf.distribute.Strategy) -> Any:
    def share(values: tf.Tensor) -> tf.Tensor:
        replicas = tf.distribute.get_replica_context()
        return replicas.all_reduce("sum", tf.where(replicas.replica_id_in_sync_group == 0, values, 0))

    def run(values: tf.Tensor) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(share, [values]))[0]

    return tf.function(run, input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)
