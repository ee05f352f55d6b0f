"""The exchangeable Student-t process of BRUNO (Korshunova et al., 2018)."""

import math

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context
from tfp_setflow.checks import is_compiling
from tfp_setflow.distributions.entity_law import DependentLaw
from tfp_setflow.networks.dense import Parameter, soft_bound
from tfp_setflow.networks.pooling import masked_mean, set_size


class StudentTProcess(DependentLaw):
    """In each coordinate, a set is multivariate Student-t with variance v and covariance rho between entities.

    That is x_i = t * (shared + own_i), for normal terms of variance rho and v - rho and one random scale t.
    So a set matters only through its size, its mean and its scatter, the sum of squares around that mean.
    """

    def __init__(self, entity_size: int, dtype: str = "float32") -> None:
        super().__init__(entity_size, dtype)
        self._raw = Parameter(np.zeros((3, entity_size)), dtype)
        self.layers = (self._raw,)

    def log_prob(self, entities: tf.Tensor, context: Context) -> tf.Tensor:
        # In float64: the two log-gammas are large and nearly cancel.
        values = tf.cast(entities, tf.float64)
        mask = tf.cast(context.mask, tf.float64)
        size = set_size(mask)[:, None]
        mean = masked_mean(values, mask)
        scatter = tf.reduce_sum(mask[..., None] * tf.square(values - mean), 1)
        return tf.cast(self.log_prob_of(size, mean[:, 0], scatter), entities.dtype)

    def log_prob_of(self, size: tf.Tensor, mean: tf.Tensor, scatter: tf.Tensor) -> tf.Tensor:
        """The float64 log-density of sets from their size [..., 1], mean [..., D] and scatter [..., D]."""
        own, shared, freedom = self._parameters()
        log_det = (size - 1) * tf.math.log(own) + tf.math.log(own + size * shared)
        log_prob = (
            tf.math.lgamma((freedom + size) / 2)
            - tf.math.lgamma(freedom / 2)
            - 0.5 * (size * tf.math.log((freedom - 2) * math.pi) + log_det)
            - (freedom + size) / 2 * tf.math.log1p(self._distance(size, mean, scatter) / (freedom - 2))
        )
        return tf.reduce_sum(log_prob, -1)

    def predictive(self, size: int, mean: tf.Tensor, scatter: tf.Tensor) -> tfp.distributions.Distribution:
        """The float64 law of one more entity, given the size, mean [D] and scatter [D] of those before it."""
        own, shared, freedom = self._parameters()
        total = own + size * shared
        variance = own + own * shared / total
        stretch = (freedom - 2 + self._distance(size, mean, scatter)) / (freedom + size)
        center = size * shared / total * mean
        coordinate = tfp.distributions.StudentT(freedom + size, center, tf.sqrt(stretch * variance))
        return tfp.distributions.Independent(coordinate, 1)

    def shared_noise(self, size: int, mean: tf.Tensor) -> tf.Tensor:
        """The posterior mean of the shared term, in its prior's deviations."""
        own, shared, _ = self._parameters()
        return size * tf.sqrt(shared) * mean / (own + size * shared)

    def sample_next(
        self, count: int, size: int, mean: np.ndarray, scatter: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Several more entities [count, D], jointly: the scale and then the shared term come from their posteriors."""
        own, shared, freedom = (each.numpy() for each in self._parameters())
        distance = self._distance(size, mean, scatter).numpy()
        scale = np.sqrt((freedom - 2 + distance) / rng.chisquare(freedom + size))
        total = own + size * shared
        center = rng.normal(size * shared / total * mean, scale * np.sqrt(own * shared / total))
        return rng.normal(center, scale * np.sqrt(own), (count, self.entity_size))

    def sample(self, sizes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        own, shared, freedom = (tf.cast(each, self.dtype) for each in self._parameters())
        own_seed, shared_seed, scale_seed = tf.unstack(tf.random.split(seed, 3, alg="philox"))
        of_sets = super().sample(tf.ones_like(sizes), shared_seed)
        normal = tf.sqrt(own) * super().sample(sizes, own_seed) + tf.sqrt(shared) * of_sets
        shape = tf.shape(of_sets)
        if is_compiling():  # XLA lacks TensorFlow's own sampler.
            gamma = tfp.distributions.Gamma(freedom / 2, freedom / 2 - 1)
            precision = gamma.sample(shape[:-1], seed=tf.cast(scale_seed, tf.int32))
        else:
            precision = tf.random.stateless_gamma(shape, scale_seed, freedom / 2, freedom / 2 - 1, self.dtype)
        return normal * tf.math.rsqrt(precision)

    def _distance(self, size: tf.Tensor, mean: tf.Tensor, scatter: tf.Tensor) -> tf.Tensor:
        """x^T K^-1 x for each coordinate."""
        own, shared, _ = self._parameters()
        return scatter / own + size * tf.square(mean) / (own + size * shared)

    def _parameters(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """v - rho, rho and the degrees of freedom, each [D]."""
        own, shared, freedom = tf.unstack(tf.exp(soft_bound(self._raw(tf.float64), 10.0)))
        return own, 0.1 * shared, 2 + 10 * freedom
