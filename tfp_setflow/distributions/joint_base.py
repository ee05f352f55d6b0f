"""The standard normal over a set's global noise and entities."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

tfd = tfp.distributions


def joint_base(
    global_size: int, entity_size: int, set_size: Any, dtype: str = "float32"
) -> tfp.distributions.JointDistribution:
    """A distribution of {"global_noise": [G], "entities": [n, D]}.

    Several sizes give a batch of sets padded to the largest, whose padded rows have no density. To sample
    with a batch of conditions, give one size for each: TFP does not broadcast a joint base, so with a single
    size all the conditions share one draw of the noise.
    """
    sizes = tf.convert_to_tensor(set_size)
    normal = tfd.Normal(tf.zeros_like(sizes, dtype), 1)
    if sizes.shape.rank == 0:
        entities = tfd.Sample(normal, [set_size, entity_size])
    else:
        rows = tfd.Sample(tfd.Normal(tf.zeros([], dtype), 1), entity_size)
        entities = tfd.Independent(tfd.Masked(rows, tf.sequence_mask(sizes)), 1)
    # The plain JointDistributionNamed has one batch shape for each part, which hides a bijector's batch shape.
    return tfd.JointDistributionNamedAutoBatched(
        {"global_noise": tfd.Sample(normal, global_size), "entities": entities},
        batch_ndims=sizes.shape.rank,
        use_vectorized_map=False,
    )
