"""The density of a set alone, with the global noise integrated out by importance sampling."""

import tensorflow as tf

from tfp_setflow.bijectors.base import Context, SetBijector, State, normal_log_prob
from tfp_setflow.distributions.entity_law import EntityLaw


def log_weight(bijector: SetBijector, law: EntityLaw, state: State, context: Context) -> tf.Tensor:
    """log p(z, X) - log N(z) for each set. Over standard normal z, its mean is a lower bound on log p(X)."""
    global_noise, score = law.score(bijector, state, context)
    return score + normal_log_prob(global_noise) - normal_log_prob(state["global_noise"])


def lower_bound(log_weights: tf.Tensor) -> tf.Tensor:
    """Joins independent log-weights [sets, k] into a bound that rises toward log p(X) with k."""
    return tf.reduce_logsumexp(log_weights, -1) - tf.math.log(tf.cast(tf.shape(log_weights)[-1], log_weights.dtype))
