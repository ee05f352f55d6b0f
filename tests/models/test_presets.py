import keras
import numpy as np
import pytest
import tensorflow_probability as tfp

import tfp_setflow as sf


@pytest.mark.parametrize(
    ("preset", "entity_size", "dtype"),
    [
        ("paper", 2, "float32"),
        # Other tests train these presets too.
        pytest.param("default", 3, "float32", marks=pytest.mark.slow),
        pytest.param("default", 1, "float64", marks=pytest.mark.slow),
        pytest.param("sorted", 2, "float32", marks=pytest.mark.slow),
    ],
)
def test_preset_learns_and_composes(make_sets, preset, entity_size, dtype):
    keras.utils.set_random_seed(0)
    labels = [0, 0, 1, 1, 1, 1, 0, 0]
    sets = [each + 4 * label for each, label in zip(make_sets([1, 140, 7, 40] * 2, entity_size), labels, strict=True)]
    model = sf.SetFlow(entity_size, preset, num_classes=2, dtype=dtype)
    model.compile(keras.optimizers.Adam(5e-4))
    losses = model.fit(sets, labels, epochs=40, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.1

    joint = tfp.distributions.TransformedDistribution(model.base(6), model.bijector.given(condition=1))
    noise = model.base(6).sample(2, seed=(0, 1))
    state, log_det = joint.bijector.forward_and_log_det(noise)
    np.testing.assert_allclose(joint.log_prob(state), model.base(6).log_prob(noise) - log_det, atol=0.02)


def test_latent_entities_are_independent_given_the_global_noise():
    model, rng = sf.SetFlow(2, "latent"), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.03, weight.shape))
    noise = model.base(9).sample(seed=(0, 1))
    fewer = {**noise, "entities": noise["entities"][:4]}
    whole, part = (model.bijector.forward(each)["entities"] for each in (noise, fewer))
    np.testing.assert_allclose(part, whole[:4], atol=1e-5)


@pytest.mark.parametrize(("preset", "likelihood"), [("pilet", "exact"), ("pilet_vae", "lower_bound")])
def test_pilet_moves_entities_together(preset, likelihood):
    model, rng = sf.SetFlow(3, preset), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.03, weight.shape))
    noise = model.base(9).sample(seed=(0, 1))
    state = model.bijector.forward(noise)
    fewer = model.bijector.forward({**noise, "entities": noise["entities"][:4]})
    assert model.likelihood == likelihood
    assert np.abs(fewer["entities"] - state["entities"][:4]).max() > 1e-3
    np.testing.assert_allclose(model.bijector.inverse(state)["entities"], noise["entities"], atol=1e-3)
