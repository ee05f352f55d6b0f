"""A `FlowHead` ends a user's own Keras model, which Keras then trains, saves and loads."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from processes import Python

import tfp_setflow as sf
from tfp_setflow.regression.families import FAMILIES

layers = keras.layers
PRICE_ENTROPY = 0.5 * np.log(2 * np.pi * np.e * 10_000**2)


def houses(count, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 2)).astype("float32")
    return features, 300_000 + 50_000 * features[:, 0] + rng.normal(0, 10_000, count)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    """Keras does not tell its `call` whether it trains. A file lists `top` after the model's compiled loss."""

    def __init__(self, **options):
        super().__init__(**options)
        self.top = sf.FlowHead(flow="affine", width=8)

    def build(self, input_shape):
        self.top.build(input_shape)

    def call(self, features):
        return self.top(features)


def small_model(kind="sequential"):
    keras.utils.set_random_seed(0)
    if kind == "subclassed":
        return Subclassed()
    head = sf.FlowHead(flow="affine", width=8)
    if kind == "sequential":
        return keras.Sequential([head])
    features = keras.Input([2])
    return keras.Model(features, head(features))


def log_prob(model, features, targets):
    return model.layers[-1].distribution(model(features)).log_prob(targets).numpy()


@pytest.fixture(scope="module")
def fitted():
    keras.utils.set_random_seed(0)
    head = sf.FlowHead(1)
    model = keras.Sequential([keras.Input([2]), layers.Dense(16, "relu"), head])
    model.compile("adam", loss=head.loss)
    model.fit(*houses(2048), epochs=14, verbose=0)
    return model


def test_default_settings_learn_prices(fitted):
    features, prices = houses(2000, seed=1)
    distribution = fitted.layers[-1].distribution(fitted.predict(features, 2000, verbose=0))
    assert -np.mean(distribution.log_prob(prices)) == pytest.approx(PRICE_ENTROPY, abs=0.08)
    assert np.mean(np.abs(distribution.cdf(prices) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.04)
    assert np.mean(np.abs(distribution.mean() - 300_000 - 50_000 * features[:, 0])) < 3000


@pytest.mark.parametrize("shape", [[-1], [-1, 1]])
def test_the_loss_is_the_distribution_s_and_evaluation_changes_nothing(fitted, shape):
    features, prices = houses(64, seed=2)
    before = fitted.get_weights()
    expected = -log_prob(fitted, features, prices).mean()
    assert fitted.evaluate(features, prices.reshape(shape), verbose=0) == pytest.approx(expected, rel=1e-5)
    assert fitted.loss(prices.reshape(shape), fitted(features).numpy()).numpy() == pytest.approx(expected, rel=1e-5)
    np.testing.assert_equal(fitted.get_weights(), before)


LOADING = """
import sys
import numpy as np, keras, tfp_setflow
assert "tfp_setflow.regression.flow_head" not in sys.modules
model = keras.saving.load_model("model.keras")
rows = np.load("rows.npz")
model.fit(rows["features"], rows["prices"], shuffle=False, verbose=0)
np.save("after", model.layers[-1].distribution(model(rows["features"])).log_prob(rows["prices"]))
"""


def test_training_goes_on_in_a_new_process_as_it_would_have(fitted, tmp_path):
    features, prices = houses(96, seed=3)
    np.savez(tmp_path / "rows", features=features, prices=prices + 20_000)
    fitted.save(tmp_path / "model.keras")
    result = Python("-c", LOADING, cwd=tmp_path).wait()
    assert result.returncode == 0, result.stderr

    before = log_prob(fitted, features, prices + 20_000)
    fitted.fit(features, prices + 20_000, shuffle=False, verbose=0)
    after = log_prob(fitted, features, prices + 20_000)
    fitted.load_weights(tmp_path / "model.keras")
    assert after.mean() > before.mean() + 0.05
    np.testing.assert_allclose(np.load(tmp_path / "after.npy"), after, rtol=1e-5)
    with pytest.raises(ValueError, match=r"holds a Sequential.*keras\.saving\.load_model"):
        sf.load(tmp_path / "model.keras")


@pytest.mark.slow
def test_keras_may_be_imported_after_this_package(fitted, tmp_path):
    features, prices = houses(8)
    np.savez(tmp_path / "rows", features=features, prices=prices)
    fitted.save(tmp_path / "model.keras")
    program = "import sys, tfp_setflow; assert 'keras' not in sys.modules" + LOADING
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("kind", ["sequential", "functional", "subclassed"])
def test_each_kind_of_model_takes_its_scale_and_survives_its_files(kind, tmp_path):
    features, prices = houses(40)
    prices.sort()
    model = small_model(kind)
    model.compile("adam", loss=model.layers[-1].loss)
    model.fit(features, prices, batch_size=1, shuffle=False, validation_data=(features, 2 * prices), verbose=0)
    np.testing.assert_allclose(np.ravel(model.layers[-1]._flow.center_and_scale()), [prices.mean(), prices.std()], 1e-6)

    expected = log_prob(model, features, prices)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(log_prob(loaded, features, prices), expected)
    assert loaded.loss(prices, loaded(features)).numpy() == pytest.approx(-expected.mean(), rel=1e-5)
    with pytest.raises(ValueError, match="the very tensor"):
        loaded.loss(prices, loaded(features) + 1)

    model.save_weights(tmp_path / "model.weights.h5")
    fresh = small_model(kind)
    fresh(features)
    fresh.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(log_prob(fresh, features, prices), expected)


def test_xla_and_two_devices_take_the_plain_steps(two_devices, tmp_path):
    features, prices = houses(24)
    weights = np.random.default_rng(0).uniform(0, 2, 24)
    weights[:3] = 0
    targets = np.where(weights > 0, prices, np.nan)
    model = small_model("functional")
    model.compile(keras.optimizers.SGD(0.1), loss=model.layers[-1].loss)
    model.save(tmp_path / "model.keras")
    results = []
    for strategy, xla in [
        (tf.distribute.get_strategy(), False),
        (tf.distribute.get_strategy(), True),
        (two_devices, False),
    ]:
        with strategy.scope():
            model = keras.saving.load_model(tmp_path / "model.keras")
        model.jit_compile = xla
        model.fit(features, targets, 8, sample_weight=weights, shuffle=False, verbose=0)
        results.append(log_prob(model, features, prices))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-5)
    loss = model.loss(targets, model(features), weights)
    assert loss.numpy() == pytest.approx(-np.mean(weights * results[0]), rel=1e-5)


@pytest.mark.parametrize("flow", FAMILIES)
def test_a_tape_reaches_every_weight_of_a_family(flow):
    keras.utils.set_random_seed(0)
    features, prices = houses(8)
    targets = np.column_stack([prices, 1e-9 * features[:, 1]])
    head = sf.FlowHead(2, flow, width=4)
    with tf.GradientTape() as tape:
        loss = head.loss(targets, head(features))
    gradients = tape.gradient(loss, head.trainable_weights)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    np.testing.assert_allclose(head._flow.center_and_scale(), [targets.mean(0), targets.std(0)])
    assert sf.FlowHead.from_config(head.get_config()).get_config() == head.get_config()


def test_two_heads_of_mixed_precision_have_their_own_targets():
    features, prices = houses(32)
    inputs = keras.Input([2])
    hidden = layers.Dense(4, dtype="mixed_bfloat16")(inputs)
    heads = {"price": sf.FlowHead(1, "affine", width=4), "place": sf.FlowHead(2, "affine", width=4)}
    model = keras.Model(inputs, {name: head(hidden) for name, head in heads.items()})
    model.compile("adam", loss={name: head.loss for name, head in heads.items()})
    targets = {"price": prices, "place": features}
    model.fit(features, targets, verbose=0)
    outputs = model(features)
    expected = sum(np.mean(head.distribution(outputs[name]).log_prob(targets[name])) for name, head in heads.items())
    assert model.evaluate(features, targets, verbose=0)[0] == pytest.approx(-expected, rel=1e-3)


def test_the_masked_steps_of_a_sequence_do_not_count():
    tokens = np.array([[1, 2, 0], [2, 0, 0]])
    targets = np.array([[10.0, 20, np.nan], [60, 1e30, 0]])
    head = sf.FlowHead(flow="affine", width=4)
    model = keras.Sequential([layers.Embedding(3, 2, mask_zero=True), head])
    loss = head.loss(targets, model(tokens, training=True))
    assert head._flow.center_and_scale()[0] == pytest.approx(30)
    assert loss.numpy() == pytest.approx(-log_prob(model, tokens, targets)[tokens > 0].mean(), rel=1e-5)


def test_a_frozen_head_keeps_its_scale_and_a_constant_target_its_unit():
    features, _ = houses(7)
    head = sf.FlowHead(flow="affine", width=4)
    head.loss(np.full(7, 0.1), head(features, training=True))
    head.trainable = False
    head.loss(np.arange(7), head(features, training=True))
    np.testing.assert_allclose(head._flow.center_and_scale(), [[0.1], [1]])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda head, x: head.loss(np.ones(4), head(x)), r"shape \(4,\), but with target_size=2 must .* \(4, 2\)"),
        (lambda head, x: head.loss(np.ones((4, 1)), head(x)), "target_size=2"),
        (lambda head, x: head.loss(np.full((4, 2), np.nan), head(x)), "NaN or infinity: drop those rows"),
        (lambda head, x: head.distribution(x), r"head.distribution\(model\(inputs\)\)"),
        (lambda head, x: head([x, x]), "Concatenate"),
        (lambda head, x: sf.FlowHead(0), "target_size is 0"),
        (lambda head, x: sf.FlowHead(1, "nsf"), "must be one of affine"),
    ],
)
def test_misuse_is_told_what_would_work(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(sf.FlowHead(2, "affine", width=4), tf.ones([4, 3]))
