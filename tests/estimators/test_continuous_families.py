"""The families that need a solver, fitted and served."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tfp_setflow as sf
from experiments.support.synthetic import PROBLEMS

X = np.array([[-1.0], [1.5]])
slow = pytest.mark.slow


@pytest.fixture(
    scope="module", params=["sde", "ot", *(pytest.param(each, marks=slow) for each in ("ode", "flow_matching"))]
)
def fitted(request, quick_regressor):
    rows = PROBLEMS["bimodal"].generate(2500, np.random.default_rng(0))
    return quick_regressor(request.param, n_members=1, max_steps=2000).fit(*rows)


def test_the_true_density_is_learned_and_integrates_to_one(fitted):
    features, y = PROBLEMS["bimodal"].generate(2000, np.random.default_rng(1))
    assert 0 < np.mean(PROBLEMS["bimodal"].log_prob(features[:, 0], y) - fitted.log_prob(features, y)) < 0.1
    grid = np.linspace(-6, 6, 1201)
    density = fitted.predict_distribution(X).prob(grid[:, None])
    np.testing.assert_allclose(np.trapezoid(density, grid, axis=0), 1, atol=0.01)


def test_samples_follow_the_cdf_and_only_an_sde_has_a_second_sampler(fitted):
    for reverse_sde in (False, True)[: 1 + (fitted.flow == "sde")]:
        levels = fitted.predict_distribution(X).cdf(fitted.sample(X, 500, 0, reverse_sde=reverse_sde).T)
        assert scipy.stats.kstest(np.ravel(levels), "uniform").pvalue > 0.01
    if fitted.flow != "sde":
        with pytest.raises(ValueError, match="needs a model of the family 'sde'"):
            fitted.sample(X, reverse_sde=True)


@pytest.mark.parametrize("flow", ["flow_matching", *(pytest.param(each, marks=slow) for each in ("ode", "sde", "ot"))])
def test_keras_trains_it_and_it_is_served(random_flow, flow, tmp_path):
    model, (features, y) = random_flow(1, 1, flow), PROBLEMS["skewed"].generate(256, np.random.default_rng(0))
    model.compile("adam")
    scores = model.fit(features, y, 8, 2, validation_data=(features, y), verbose=0).history["val_loss"]
    assert scores[1] < scores[0]
    sf.export(model, tmp_path / "1")
    served, numbers = tf.saved_model.load(tmp_path / "1").signatures, tf.constant(X)
    np.testing.assert_allclose(served["predict"](numbers=numbers)["mean"], model.predict(X), atol=1e-4)
    reply = served["log_prob"](numbers=numbers, targets=numbers[:, 0])
    np.testing.assert_allclose(reply["log_prob"], model.log_prob(X, X), atol=1e-3)
