"""BRUNO's prediction of a set's next entity, updated in constant time."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.sets.posterior import as_entities
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training.batches import Batch


class BrunoStream:
    """Follows one growing set under a model of the preset "bruno", in constant time and memory for each entity.

    Args:
        model: The `SetFlow`.
        condition: The set's label or features, if the model takes any.

    Example:
        >>> stream = BrunoStream(model)
        >>> stream.update([[2.9], [3.4]])
        >>> stream.log_prob([[3.0], [-5.0]])
    """

    def __init__(self, model: SetFlow, condition: Any = None) -> None:
        if not isinstance(model._passes.law, StudentTProcess):
            raise ValueError("only a model of the preset 'bruno' has a streaming update")
        self._passes, self._process = model._passes, model._passes.law
        self._condition = self._passes.condition.for_sets(condition, 1)
        self._size, self._mean, self._scatter = 0, np.zeros(model.entity_size), np.zeros(model.entity_size)
        rows = tf.TensorSpec([None, model.entity_size], tf.float64)
        self._to_noise = tf.function(self._rows_to_noise, input_signature=[rows], autograph=False)

    def update(self, entities: Any) -> None:
        """Adds one entity [D], or several [count, D], to the set."""
        for noise in self._to_noise(self._read(entities))[0].numpy():
            self._size += 1
            step = noise - self._mean
            self._mean = self._mean + step / self._size
            self._scatter = self._scatter + step * (noise - self._mean)

    def log_prob(self, candidates: Any) -> tf.Tensor:
        """log p(x | the set so far) of one candidate [D], or of each of several [count, D]."""
        noise, log_det = self._to_noise(self._read(candidates))
        return tf.reshape(self._predictive().log_prob(noise) + log_det, np.shape(candidates)[:-1])

    def _predictive(self) -> tfp.distributions.Distribution:
        return self._process.predictive(self._size, self._mean, self._scatter)

    def _rows_to_noise(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.shape(rows)[0]
        alone = Batch(rows[:, None], tf.ones([count], tf.int32), tf.repeat(self._condition, count, 0))
        noise, log_det = self._passes.to_noise(alone, rows[:, :0])
        return noise["entities"][:, 0], log_det

    def _read(self, entities: Any) -> np.ndarray:
        return as_entities(len(self._mean), entities=np.atleast_2d(entities))
