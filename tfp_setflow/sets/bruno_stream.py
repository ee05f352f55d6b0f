"""BRUNO's prediction of a set's next entity, updated in constant time.

BRUNO maps each entity to noise on its own, and models the noise by a Student-t process. The prediction therefore needs
only the count, the mean and the sum of squared deviations of the noise so far, which Welford's method keeps.
"""

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.sets.batches import Conditions
from tfp_setflow.sets.posterior import as_entities
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tracing import traced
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

    def __init__(self, model: SetFlow, condition: Conditions = None) -> None:
        flow = model._padded_flow
        if not isinstance(flow.law, StudentTProcess):
            raise ValueError("only a model of the preset 'bruno' has a streaming update")
        self._flow = flow
        self._process = flow.law
        self._condition = flow.condition.for_sets(condition, 1)
        self._size = 0
        self._mean = np.zeros(model.entity_size)
        self._scatter = np.zeros(model.entity_size)
        self._to_noise = traced(self._rows_to_noise, tf.TensorSpec([None, model.entity_size], tf.float64))

    def update(self, entities: npt.ArrayLike) -> None:
        """Adds one entity [D], or several [count, D], to the set."""
        noise, _ = self._to_noise(self._read(entities))
        for row in noise.numpy():
            self._size += 1
            step = row - self._mean
            self._mean = self._mean + step / self._size
            self._scatter = self._scatter + step * (row - self._mean)

    def log_prob(self, candidates: npt.ArrayLike) -> tf.Tensor:
        """log p(x | the set so far) of one candidate [D], or of each of several [count, D]."""
        noise, log_det = self._to_noise(self._read(candidates))
        predictive = self._process.predictive(self._size, self._mean, self._scatter)
        return tf.reshape(predictive.log_prob(noise) + log_det, np.shape(candidates)[:-1])

    def _rows_to_noise(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.shape(rows)[0]
        singletons = Batch(rows[:, None], tf.ones([count], tf.int32), tf.repeat(self._condition, count, 0))
        noise, log_det = self._flow.to_noise(singletons, global_noise=rows[:, :0])  # BRUNO has no global noise.
        return noise["entities"][:, 0], log_det

    def _read(self, entities: npt.ArrayLike) -> np.ndarray:
        return as_entities(np.atleast_2d(entities), self._flow.entity_size, "entities")
