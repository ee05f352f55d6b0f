import keras
import numpy as np
import pytest
import tensorflow_probability as tfp
from scipy import stats

import tfp_setflow as sf


@pytest.mark.parametrize(("entity_size", "set_size"), [(1, 3), (2, 2), (3, 1)])
def test_the_density_is_deterministic_and_integrates_to_one(entity_size, set_size):
    keras.utils.set_random_seed(0)
    model, rng = sf.SetFlow(entity_size, "exact"), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.04, weight.shape))
    proposal = stats.t(4)
    points = proposal.ppf(stats.qmc.Sobol(entity_size * set_size, seed=0).random_base2(15))
    sets = points.reshape(-1, set_size, entity_size)
    scores = model.log_prob(sets).numpy()
    assert model.likelihood == "exact"
    assert np.exp(scores - proposal.logpdf(points).sum(-1)).mean() == pytest.approx(1, abs=0.01)
    assert np.abs(scores - stats.norm.logpdf(points).sum(-1)).mean() > 0.1
    np.testing.assert_array_equal(model.log_prob(sets[:9], importance_samples=5, seed=3), model.log_prob(sets[:9]))
    joint = tfp.distributions.TransformedDistribution(model.base(set_size), model.bijector)
    np.testing.assert_allclose(joint.log_prob({"global_noise": [], "entities": sets[:9]}), scores[:9], atol=1e-3)
