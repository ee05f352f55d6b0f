"""Times a training step beside the same model, with the same weights, written the plain way.

    python -m benchmarks.training_step

The plain way concatenates z to each entity, and calls each layer's `inverse` and `inverse_log_det_jacobian`
separately. Every variant is a traced graph with static shapes and includes Adam's update.
"""

import functools
import os
import statistics
import time
from collections.abc import Callable
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tfp_setflow as sf
from tfp_setflow.bijectors.base import normal_log_prob
from tfp_setflow.data import procedural, protocol
from tfp_setflow.models.datasets import as_batch
from tfp_setflow.models.sets import Batch
from tfp_setflow.networks.dense import Linear, matmul_last_axis

PRESETS = flags.DEFINE_list("presets", ["default", "latent", "paper"], "The models to time.")
SHAPES = flags.DEFINE_list("shapes", ["48x128", "3x1000"], "Batches, as sets x points.")
REPEATS = flags.DEFINE_integer("repeats", 7, "Timed steps of each variant.", 1)
XLA = flags.DEFINE_bool(
    "xla", False, "Also time our step under XLA, which takes a minute to compile; the run then needs 5 GB."
)

Objective = Callable[[sf.SetFlow, Batch, tf.Tensor], tf.Tensor]


def fused_loss(model: sf.SetFlow, batch: Batch, global_noise: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_mean(model.bijector.log_weight(batch, global_noise, seed=(0, 0))) / batch.values.shape[1]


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


def make_step(model: sf.SetFlow, batch: Batch, objective: Objective, xla: bool) -> Callable[[], float]:
    global_noise = tf.random.stateless_normal([len(batch.sizes), model.global_size], [0, 0])

    @tf.function(jit_compile=xla, autograph=False)
    def differentiate(batch: Batch, global_noise: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = objective(model, batch, global_noise)
        return loss, tape.gradient(loss, [v.value for v in model.trainable_variables], unconnected_gradients="zero")

    @tf.function(autograph=False)
    def step(batch: Batch, global_noise: tf.Tensor) -> tf.Tensor:
        loss, gradients = differentiate(batch, global_noise)
        model.optimizer.apply(gradients, model.trainable_variables)
        return loss

    return lambda: float(step(batch, global_noise))


def compare(model: sf.SetFlow, batch: Batch) -> dict[str, float]:
    """Median milliseconds of each variant. They take turns, so that a busy moment costs all alike."""
    steps = {"ours": make_step(model, batch, fused_loss, False), "plain": make_step(model, batch, plain_loss, False)}
    if XLA.value:
        steps["ours under XLA"] = make_step(model, batch, fused_loss, True)
    losses = [step() for step in steps.values()]
    np.testing.assert_allclose(losses, losses[0], atol=1e-3, err_msg="the variants are not the same model")
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(REPEATS.value):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def main(argv: list[str]) -> None:
    keras.utils.set_random_seed(0)
    clouds, rng = procedural.generate(["airplane"]).train.points, np.random.default_rng(0)
    for preset in PRESETS.value:
        model = sf.SetFlow(3, preset)
        model.compile(keras.optimizers.Adam(0.0, global_clipnorm=1.0))  # The weights stay the same for every variant.
        model.fit(clouds[:16], epochs=0, verbose=0)  # takes the data's scale
        for shape in SHAPES.value:
            count, set_size = map(int, shape.split("x"))
            values = tf.constant(protocol.draw(clouds[:count], set_size, rng))
            times = compare(model, as_batch(model.bijector, values))
            cells = (f"{name} {each:6.1f} ms ({each / times['ours']:.2f}x)" for name, each in times.items())
            print(f"{preset:8} {shape:8}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    app.run(main)
