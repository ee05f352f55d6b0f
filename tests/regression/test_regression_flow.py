import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_setflow as sf
from tfp_setflow.regression.families import FAMILIES

tfd = tfp.distributions
FEATURES = np.array([[0.3, -1.0], [np.nan, 2.0]])


def rows(count):
    rng = np.random.default_rng(0)
    features = 5e6 + rng.normal(0, 0.01, (count, 2))
    return features, features[:, 0] + rng.normal(0, 0.001, count), rng.uniform(0, 2, count)


@pytest.mark.parametrize("flow", FAMILIES)
def test_a_family_integrates_to_one_and_inverts_far_out(random_flow, flow):
    model, stretched = random_flow(flow=flow), np.linspace(-7, 7, 4001)
    density = model.distribution(FEATURES).prob(np.sinh(stretched)[:, None])
    np.testing.assert_allclose(np.trapezoid(density * np.cosh(stretched)[:, None], stretched, axis=0), 1, atol=1e-3)
    bijector, y = model.bijector.given(FEATURES[0]), tf.constant([[-1e4], [1e-3], [1e4]], tf.float64)
    back, _ = bijector.forward_and_log_det(bijector.inverse_and_log_det(y)[0])
    np.testing.assert_allclose(back, y, rtol=1e-9 + 10 * model.bijector.tolerance, atol=10 * model.bijector.tolerance)


@pytest.mark.parametrize("flow", FAMILIES)
def test_a_family_composes_with_tfp_and_survives_a_file(random_flow, flow, tmp_path):
    model, y = random_flow(2, 3, flow), np.array([[0.5, -1, 2], [0, 0.1, -0.3]], np.float32)
    composed = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 3), model.bijector.given(FEATURES))
    assert composed.batch_shape == [2]
    model.save(tmp_path / "flow.keras")
    loaded = sf.load(tmp_path / "flow.keras").log_prob(FEATURES, y)
    np.testing.assert_array_equal(loaded, model.log_prob(FEATURES, y))
    # An adaptive solver takes other steps in another precision, and the error of each step adds up.
    for scores in (model.distribution(FEATURES).log_prob(y.astype(float)), composed.log_prob(y)):
        np.testing.assert_allclose(scores, loaded, rtol=max(1e-4, 40 * model.bijector.tolerance))


@pytest.mark.parametrize("name", ["TriangularAffine", "Planar", "Autoregressive", "Monotone"])
def test_a_row_bijector_is_a_layer_of_a_set_flow(name):
    rng, layer = np.random.default_rng(0), getattr(sf.bijectors, name)(2, 3, hidden=(4,), dtype="float64")
    for variable in layer.trainable_variables:
        variable.assign_add(rng.normal(0, 0.2, variable.shape))
    z, entities = rng.normal(size=(2, 3)), rng.normal(size=(2, 5, 2))
    noise, log_det = sf.bijectors.OnEntities(layer, 3).inverse_and_log_det({"global_noise": z, "entities": entities})
    expected, each = layer.inverse_and_log_det(entities[1], z[1])
    np.testing.assert_allclose(noise["entities"][1], expected)
    assert log_det[1].numpy() == pytest.approx(np.sum(each))


def test_fit_learns_beside_a_large_offset_and_goes_on_after_loading(tmp_path):
    keras.utils.set_random_seed(0)
    features, y, _ = rows(640)
    model = sf.RegressionFlow(2, flow="affine", width=16)
    model.compile(keras.optimizers.Adam(0.01), jit_compile=True)
    history = model.fit(features, y, epochs=25, validation_split=0.2, verbose=0).history
    assert history["val_loss"][-1] == pytest.approx(1.419 + np.log(0.001), abs=0.3)
    np.testing.assert_allclose(model.predict(features) - features[:, 0], 0, atol=0.01)
    model.save(tmp_path / "flow.keras")
    loaded = sf.load(tmp_path / "flow.keras")
    loaded.fit(tf.data.Dataset.from_tensor_slices((features, y)).batch(320), verbose=0)
    assert int(loaded.optimizer.iterations.numpy()) == 25 * 8 + 2


def test_two_devices_take_the_steps_of_one(random_flow, two_devices):
    features, y, weights = rows(13)  # The last batch leaves one device without a row.
    results = []
    for strategy in (tf.distribute.get_strategy(), two_devices):
        with strategy.scope():
            model = random_flow(flow="affine")
            model.compile(keras.optimizers.SGD(0.1, global_clipnorm=0.5))
        model.fit(features, y, 6, sample_weight=weights, shuffle=False, verbose=0)
        results.append(model.log_prob(features, y))
    np.testing.assert_allclose(*results, rtol=1e-4)
    loss = model.evaluate(features, y, 6, weights, verbose=0)
    assert loss == pytest.approx(-np.average(results[0], weights=weights), rel=1e-4)


@pytest.mark.parametrize(
    ("features", "targets", "message"),
    [
        (np.ones((2, 3)), [1, 2], "takes 2 a row"),
        (FEATURES, [1, 2, 3], r"targets \(3, 1\)"),
        (FEATURES, [1, np.nan], "targets hold NaN"),
        (np.full((2, 2), np.inf), [1, 2], "features hold infinity"),
    ],
)
def test_bad_rows_are_named(random_flow, features, targets, message):
    with pytest.raises(ValueError, match=message):
        random_flow().log_prob(features, targets)


def test_without_features_it_is_a_density_of_the_targets(tmp_path):
    keras.utils.set_random_seed(0)
    truth = tfd.MultivariateNormalTriL(np.array([3e5, 0]), np.array([[1e4, 0], [0.8, 0.6]]))
    targets = truth.sample(1024, seed=(0, 0)).numpy()
    model = sf.RegressionFlow(0, 2, "affine", width=4)
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(None, targets, 256, epochs=20, validation_split=0.25, verbose=0)
    model.save(tmp_path / "flow.keras")
    scores = sf.load(tmp_path / "flow.keras").log_prob(None, targets)
    assert np.mean(scores) == pytest.approx(np.mean(truth.log_prob(targets)), abs=0.02)
    np.testing.assert_allclose(model.distribution(None).log_prob(targets), scores, rtol=1e-5)
    assert model.distribution(None).sample(5).shape == [5, 2]
    assert model.predict(np.zeros((3, 0))).shape == (3, 2)


def test_a_functional_model_that_ends_in_it_trains_by_its_likelihood(random_flow, tmp_path):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(64, 2)).astype("float32")
    targets = 3e5 + 1e4 * rng.normal(size=64)
    flow = random_flow(flow="affine")
    inputs = keras.Input([2])
    model = keras.Model(inputs, flow(keras.layers.Rescaling(2)(inputs)))
    with pytest.raises(ValueError, match="call its adapt"):
        flow.loss(targets, model(features))
    flow.adapt(2 * features, targets)
    model.compile("adam", loss=flow.loss, metrics=["mae"], jit_compile=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    history = loaded.fit(features, targets, 64, epochs=2, verbose=0).history
    assert history["loss"][0] == pytest.approx(-np.mean(flow.log_prob(2 * features, targets)), rel=1e-5)
    assert history["mae"][0] == pytest.approx(np.mean(np.abs(flow.predict(2 * features) - targets)), rel=1e-4)
    assert history["loss"][1] < history["loss"][0]
