"""The signatures of a set flow."""

from typing import Any

import tensorflow as tf

from tfp_setflow.models.sets.batches import as_sizes, pad
from tfp_setflow.models.sets.inference import sample_sizes
from tfp_setflow.models.sets.set_flow import SetFlow


def set_signatures(model: SetFlow) -> dict[str, Any]:
    flow, inference = model.bijector, model._inference

    def log_prob(values: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sets = flow.read({"values": values, "sizes": sizes})
        batch = pad(sets, flow.condition.for_sets(condition, tf.size(sizes)))
        return {"log_prob": tf.cast(inference.log_prob(batch, 1, seed), tf.float64)}

    def sample(sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sizes = sample_sizes(tf.size(sizes), as_sizes(sizes, "sizes"), model.entity_size)
        return {"values": inference.sample(sizes, flow.condition.for_sets(condition, tf.size(sizes)), seed)}

    values = tf.TensorSpec([None, None, model.entity_size], tf.float64, "values")
    shared = [tf.TensorSpec([None], tf.int32, "sizes"), tf.TensorSpec([], tf.int64, "seed")]
    if model.num_classes:
        shared.append(tf.TensorSpec([None], tf.int32, "condition"))
    elif model.condition_size:
        shared.append(tf.TensorSpec([None, model.condition_size], tf.float64, "condition"))
    return {
        "log_prob": tf.function(log_prob, autograph=False).get_concrete_function(values, *shared),
        "sample": tf.function(sample, autograph=False).get_concrete_function(*shared),
    }
