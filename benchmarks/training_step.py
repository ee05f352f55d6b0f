"""Times a training step beside the same model, with the same weights, written the plain way.

    python -m benchmarks.training_step

The plain way concatenates z to each entity, and calls each layer's `inverse` and `inverse_log_det_jacobian`
separately. Every variant is a traced graph with static shapes and includes Adam's update.
"""

import dataclasses
import functools
import os
from collections.abc import Callable
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tfp_setflow as sf
from benchmarks.timing import Task, race, training_step
from tfp_setflow.bijectors.base import normal_log_prob
from tfp_setflow.cli.process import pool_memory
from tfp_setflow.data import procedural, protocol
from tfp_setflow.networks.dense import Linear, matmul_last_axis
from tfp_setflow.sets import presets
from tfp_setflow.sets.datasets import as_batch
from tfp_setflow.training.batches import Batch

PRESETS = flags.DEFINE_list("presets", ["default", "latent", "paper"], "The models to time.")
SHAPES = flags.DEFINE_list("shapes", ["48x128", "3x1000"], "Batches, as sets x points.")
XLA = flags.DEFINE_bool(
    "xla", False, "Also time our step under XLA, which takes a minute to compile; the run then needs 5 GB."
)


def bare_stack(preset: str) -> sf.SetFlow:
    """The preset's layers, without what a model of surfaces has around them."""
    return sf.SetFlow(3, dataclasses.replace(presets.PRESETS[preset](3, 0), surface=None))


def fused_loss(model: sf.SetFlow, batch: Batch, global_noise: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_mean(model._padded_flow.log_weight(batch, global_noise, seed=(0, 0))) / batch.values.shape[1]


def plain_loss(model: sf.SetFlow, batch: Batch, global_noise: tf.Tensor) -> tf.Tensor:
    scaling, stack = model.bijector._whole._members
    state, total = {"global_noise": global_noise, "entities": tf.cast(batch.values, tf.float32)}, 0.0
    with mock.patch.object(Linear, "call", _concatenating_call):
        for layer in (scaling, *stack._members):
            total += layer.inverse_log_det_jacobian(state, training=True)
            state = layer.inverse(state, training=True)
    total += model.base(batch.values.shape[1]).log_prob(state) - normal_log_prob(global_noise)
    return -tf.reduce_mean(total) / batch.values.shape[1]


def _concatenating_call(linear: Linear, *inputs: tf.Tensor) -> tf.Tensor:
    used = [inputs[index] for index in linear._used]
    if len(used) > 1:
        leading = tf.unstack(functools.reduce(tf.broadcast_dynamic_shape, (tf.shape(each)[:-1] for each in used)))
        used = [tf.broadcast_to(each, [*leading, each.shape[-1]]) for each in used]
    joined = tf.concat(used, -1)
    product = matmul_last_axis(joined, tf.concat([kernel.value for kernel in linear.kernels], 0))
    return product if linear.bias is None else product + linear.bias.value


def compare(title: str, model: sf.SetFlow, batch: Batch) -> None:
    variables = [variable.value for variable in model.trainable_variables]
    global_noise = tf.random.stateless_normal([len(batch.sizes), model.global_size], [0, 0])

    def step(loss: Callable[..., tf.Tensor], xla: bool = False) -> Task:
        return training_step(functools.partial(loss, model), variables, xla, batch, global_noise)

    steps = {"ours": step(fused_loss), "plain": step(plain_loss)}
    if XLA.value:
        steps["under XLA"] = step(fused_loss, True)
    race(title, steps)
    losses = [step() for step in steps.values()]
    np.testing.assert_allclose(losses, losses[0], atol=1e-3, err_msg="the variants are not the same model")


def main(argv: list[str]) -> None:
    keras.utils.set_random_seed(0)
    clouds, rng = procedural.generate(["airplane"]).train.points, np.random.default_rng(0)
    for preset in PRESETS.value:
        model = bare_stack(preset)
        model.compile()
        model.fit(clouds[:16], epochs=0, verbose=0)  # takes the data's scale
        for shape in SHAPES.value:
            count, set_size = map(int, shape.split("x"))
            values = tf.constant(protocol.draw(clouds[:count], set_size, rng))
            compare(f"{preset} on {shape}", model, as_batch(model._padded_flow, values))


if __name__ == "__main__":
    pool_memory()
    app.run(main)
