import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.training.xla_steps import AdamState, CompiledSteps


def test_its_steps_are_those_of_keras_adamw():
    keras.utils.set_random_seed(0)
    model, rng = sf.RegressionFlow(1, width=32), np.random.default_rng(0)
    features, targets = (tf.constant(rng.normal(size=(25, 64, size)), tf.float32) for size in (2, 1))
    rates = tf.constant(3 * [0.01] + 22 * [0.0])
    state, losses = CompiledSteps(model).advance(AdamState.of(model), features, targets, rates, tf.constant(0.1))

    optimizer = keras.optimizers.AdamW(0.01, 0.1, beta_2=0.95, epsilon=1e-9, global_clipnorm=1.0)
    for step in range(3):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(model.bijector.standard_log_prob(features[step], targets[step]))
        assert losses[step].numpy() == pytest.approx(loss.numpy(), abs=1e-3)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    # The two place epsilon differently, which shows only where a gradient is next to nothing.
    assert np.quantile(np.abs(state.weights - AdamState.of(model).weights), 0.9) < 1e-4
