import platform

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

import tfp_setflow as sf
from tfp_setflow.networks.blocks import is_compiling
from tfp_setflow.regression import members
from tfp_setflow.regression.xla_steps import AdamState, CompiledSteps


@pytest.mark.parametrize("is_short", [False, True])
def test_its_steps_are_those_of_keras_adamw(is_short):
    keras.utils.set_random_seed(0)
    model, rng = sf.RegressionFlow(1, width=32), np.random.default_rng(0)
    features, targets = (tf.constant(rng.normal(size=(25, 64, size)), tf.float32) for size in (2, 1))
    rates = tf.constant(3 * [0.01] + 22 * [0.0])
    given = (AdamState.of(model), features, targets, rates, tf.constant(0.1))
    state, losses = CompiledSteps(model).advance(*given, is_short)

    optimizer = keras.optimizers.AdamW(0.01, 0.1, beta_2=0.95, epsilon=1e-9, global_clipnorm=1.0)
    for step in range(3):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(model.bijector.standard_log_prob(features[step], targets[step]))
        assert losses[step].numpy() == pytest.approx(loss.numpy(), abs=1e-3)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    # The two place epsilon differently, which shows only where a gradient is next to nothing.
    assert np.quantile(np.abs(state.weights - AdamState.of(model).weights), 0.9) < 1e-4


@pytest.mark.parametrize("case", ["determinism", "Apple's GPU"])
def test_where_keras_would_not_use_xla_the_same_steps_run_without_it(monkeypatch, case):
    model, rng = sf.RegressionFlow(1, flow="affine", width=4), np.random.default_rng(0)
    compiling, log_prob = [], CompiledSteps._log_prob
    monkeypatch.setattr(CompiledSteps, "_log_prob", lambda *given: compiling.append(is_compiling()) or log_prob(*given))
    features, targets = (rng.normal(size=(3, 16, size)).astype(np.float32) for size in (2, 1))
    steps = CompiledSteps(model)

    def trained_scores():
        given = map(tf.constant, (features, targets, 3 * [0.01], 0.1))
        many = (np.tile(each[0], (100, 1)) for each in (features, targets))
        return steps.log_prob(steps.advance(AdamState.of(model), *given)[0].average, *many)

    expected = trained_scores()
    assert set(compiling) == {True}
    compiling.clear()
    if case == "determinism":
        tf.config.experimental.enable_op_determinism()
    else:
        monkeypatch.setattr(platform, "system", lambda: "Darwin")
        monkeypatch.setattr(platform, "processor", lambda: "arm")
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["METAL"])
    try:
        np.testing.assert_allclose(trained_scores(), expected, rtol=1e-4)
    finally:
        disable_op_determinism()
    assert set(compiling) == {False}


@pytest.mark.parametrize(("steps", "expected"), [(25, {False}), (1025, {False, True})])
def test_only_a_long_run_waits_for_xla(monkeypatch, steps, expected):
    compiling, log_prob = [], CompiledSteps._log_prob
    monkeypatch.setattr(CompiledSteps, "_log_prob", lambda *given: compiling.append(is_compiling()) or log_prob(*given))
    rows = np.random.default_rng(0).normal(size=(60, 2))
    monkeypatch.setattr(members, "compiled_for", members.compiled_for.__wrapped__)  # so that it is traced here
    sf.FlowRegressor("affine", width=4, n_members=1, max_steps=steps, random_state=0).fit(rows[:, :1], rows[:, 1])
    assert set(compiling) == expected


@pytest.mark.parametrize("targets", [1, 2])
def test_a_short_run_that_diverges_says_so(quick_regressor, targets):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        quick_regressor(learning_rate=1e30).fit(rows[:, :1], rows[:, 1 : 1 + targets])
