"""A training step of `NeuralODE` beside `tfb.FFJORD` with the same field, at no greater error."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from benchmarks.timing import race, training_step
from experiments.support.synthetic import PROBLEMS
from tfp_setflow.bijectors import NeuralODE
from tfp_setflow.bijectors.base import normal_log_prob

_ROWS, _FITTING_STEPS = 256, 400
_TOLERANCES = (1e-3, 1e-5)  # FFJORD's


def _ours(flow: NeuralODE, rows: tf.Tensor, training: bool = True, seed: Any = None) -> tf.Tensor:
    noise, log_det = flow._run(False, rows, None, None, training, seed)
    return normal_log_prob(noise) + log_det


def _ffjord(flow: NeuralODE, tolerance: float, rows: tf.Tensor) -> tf.Tensor:
    def backward(time: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """FFJORD's time runs from the noise to the data."""
        return -flow._field(1 - tf.reshape(time, [1]), rows, None, flow._field.project(tf.zeros([0])), tf.ones([]))[0]

    solver = tfp.math.ode.DormandPrince(rtol=tolerance, atol=tolerance)
    bijector = tfp.bijectors.FFJORD(
        backward, ode_solve_fn=solver.solve, trace_augmentation_fn=tfp.bijectors.ffjord.trace_jacobian_exact
    )
    return normal_log_prob(bijector.inverse(rows)) + bijector.inverse_log_det_jacobian(rows, 1)  # one solve, cached


def _fitted(data: np.ndarray) -> NeuralODE:
    """A field that has been trained, since an untrained one is trivial to solve."""
    flow, optimizer = NeuralODE(2, tolerance=1e-7), keras.optimizers.Adam(0.01, global_clipnorm=1.0)
    optimizer.build(flow.trainable_variables)

    @tf.function(jit_compile=True, autograph=False)
    def step(rows: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(_ours(flow, rows, seed=(0, 0)))
        optimizer.apply(tape.gradient(loss, flow.trainable_variables), flow.trainable_variables)

    for rows in np.split(data, _FITTING_STEPS):
        step(rows)
    return flow


def ode() -> None:
    keras.utils.set_random_seed(0)
    data = np.column_stack(PROBLEMS["bimodal"].generate(_ROWS * _FITTING_STEPS, np.random.default_rng(0))).astype("f4")
    flow, rows = _fitted(data), tf.constant(data[:_ROWS])
    truth = _ours(flow, rows, training=False)

    def error(log_prob: Any) -> float:
        return float(np.abs(tf.function(log_prob, autograph=False)(rows) - truth).mean())

    def step(log_prob: Any, xla: bool) -> Any:
        return training_step(lambda rows: -tf.reduce_mean(log_prob(rows)), flow.trainable_variables, xla, rows)

    for tolerance in _TOLERANCES:
        theirs, ours = functools.partial(_ffjord, flow, tolerance), functools.partial(_ours, flow, seed=(0, 0))
        allowed, flow._training_steps = error(theirs), 1
        while (own := error(functools.partial(_ours, flow))) > allowed:
            flow._training_steps += 1
        print(
            f"\nA field of two columns on {_ROWS} rows. Mean error of log p: FFJORD at tolerance {tolerance:g}, "
            f"{allowed:.1e}; ours with {flow._training_steps} steps, {own:.1e}"
        )
        tasks = {"ours": step(ours, False), "ours, XLA": step(ours, True)}
        race("training step", tasks | {"FFJORD": step(theirs, False)})  # XLA cannot compile its gradient.
