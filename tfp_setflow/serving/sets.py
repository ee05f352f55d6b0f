"""The signatures of a set flow."""

from typing import Any

import tensorflow as tf

from tfp_setflow.models.sets.batches import as_sizes, pad
from tfp_setflow.models.sets.inference import sample_sizes
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.serving.requests import Input, Signature


def set_signatures(model: SetFlow) -> dict[str, Signature]:
    passes, inference = model._passes, model._inference

    def log_prob(values: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sets = passes.read({"values": values, "sizes": sizes})
        batch = pad(sets, passes.condition.for_sets(condition, tf.size(sizes)))
        return {"log_prob": tf.cast(inference.log_prob(batch, 1, seed), tf.float64)}

    def sample(sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sizes = sample_sizes(tf.size(sizes), as_sizes(sizes, "sizes"), model.entity_size)
        return {"values": inference.sample(sizes, passes.condition.for_sets(condition, tf.size(sizes)), seed)}

    shared = {"sizes": Input(tf.int32, ("sets",), 1), "seed": Input(tf.int64, ())}
    if model.num_classes:
        shared["condition"] = Input(tf.int32, ("sets",))
    elif model.condition_size:
        shared["condition"] = Input(tf.float64, ("sets", model.condition_size))
    values = {"values": Input(tf.float64, ("sets", "n", model.entity_size))}
    return {"log_prob": Signature(log_prob, values | shared), "sample": Signature(sample, shared)}
