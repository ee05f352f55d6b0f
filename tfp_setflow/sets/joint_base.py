"""The distribution of a set's global noise and its entities' noise."""

import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.distributions.entity_law import EntityLaw


def joint_base(global_size: int, law: EntityLaw, set_size: npt.ArrayLike) -> tfp.distributions.JointDistribution:
    """A distribution of {"global_noise": [G], "entities": [n, D]}, the first standard normal.

    Several sizes give a batch of sets padded to the largest, whose padded rows have no density. To sample
    with a batch of conditions, give one size for each: TFP does not broadcast a joint base, so with a single
    size all the conditions share one draw of the noise.
    """
    sizes = tf.convert_to_tensor(set_size)
    global_noise = tfp.distributions.Sample(tfp.distributions.Normal(tf.zeros_like(sizes, law.dtype), 1), global_size)
    # The plain JointDistributionNamed has one batch shape for each part, which hides a bijector's batch shape.
    return tfp.distributions.JointDistributionNamedAutoBatched(
        {"global_noise": global_noise, "entities": law.distribution(set_size)},
        batch_ndims=sizes.shape.rank,
        use_vectorized_map=False,
    )
