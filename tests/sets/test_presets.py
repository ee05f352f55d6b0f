import numpy as np
import pytest

import tfp_setflow as sf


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
