"""Writes a model as a SavedModel that needs only TensorFlow."""

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfp_setflow.files import atomic_write
from tfp_setflow.models.inference import check_sample_size
from tfp_setflow.models.set_flow import SetFlow
from tfp_setflow.models.sets import as_ragged, as_sizes, pad


def export(model: SetFlow, directory: str | os.PathLike[str]) -> None:
    """Writes the signatures `log_prob` (also the default) and `sample`, for any number and size of sets.

    The folder appears only when complete, and replaces an earlier export. They are plain graphs: XLA would
    compile again for each set size.
    """
    folder = Path(directory)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise FileExistsError(f"{folder} holds other files than an export, which would be lost: choose a new folder")
    flow, inference = model.bijector, model._inference

    def log_prob(values: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sets = as_ragged({"values": values, "sizes": sizes}, model.entity_size)
        batch = pad(sets, flow.condition.for_sets(condition, tf.size(sizes)))
        return {"log_prob": tf.cast(inference.log_prob(batch, 1, seed), tf.float64)}

    def sample(sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        sizes = as_sizes(sizes, "sizes")
        check_sample_size(tf.size(sizes), tf.reduce_max(sizes), model.entity_size)
        return {"values": inference.sample(sizes, flow.condition.for_sets(condition, tf.size(sizes)), seed)}

    values = tf.TensorSpec([None, None, model.entity_size], tf.float64, "values")
    shared = [tf.TensorSpec([None], tf.int32, "sizes"), tf.TensorSpec([], tf.int64, "seed")]
    if model.num_classes:
        shared.append(tf.TensorSpec([None], tf.int32, "condition"))
    elif model.condition_size:
        shared.append(tf.TensorSpec([None, model.condition_size], tf.float64, "condition"))
    signatures = {
        "log_prob": tf.function(log_prob, autograph=False).get_concrete_function(values, *shared),
        "sample": tf.function(sample, autograph=False).get_concrete_function(*shared),
    }
    root = tf.Module()
    root.weights = list(flow.variables)
    with atomic_write(folder) as temporary:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, temporary, {**signatures, "serving_default": signatures["log_prob"]}, options)
