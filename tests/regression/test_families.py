"""Every family learns, and those that need a solver are also sampled and served."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from sklearn.linear_model import LinearRegression

import tfp_setflow as sf
from experiments.support.synthetic import PROBLEMS
from tfp_setflow.arguments import FAMILY_NAMES

X = np.array([[-1.0], [1.5]])
slow = pytest.mark.slow


@pytest.fixture(
    scope="module", params=["sde", "ot", *(pytest.param(each, marks=slow) for each in ("ode", "flow_matching"))]
)
def fitted(request, quick_regressor):
    rows = PROBLEMS["bimodal"].generate(2500, np.random.default_rng(0))
    return quick_regressor(request.param, n_members=1, max_steps=2000).fit(*rows)


def best_gaussian(name, features, y):
    """For two modes, the true mean and variance at each x. Otherwise a line with errors of one covariance."""
    if name == "bimodal":
        grid = np.linspace(-4, 4, 801)[:, None]
        weights = scipy.special.softmax([PROBLEMS[name].log_prob(features[:, 0], at) for at in grid], 0)
        mean = (weights * grid).sum(0)
        return scipy.stats.norm.logpdf(y, mean, np.sqrt((weights * (grid - mean) ** 2).sum(0))).mean()
    errors = y - LinearRegression().fit(features, y).predict(features)
    return scipy.stats.multivariate_normal(cov=np.cov(errors.T)).logpdf(errors).mean()


SOLVED = ("ode", "sde", "flow_matching", "ot")
# One target of these is normal given x, so they learn what else a line misses.
PROBLEM_OF = {"affine": "heteroscedastic", "autoregressive": "two_targets"}


@pytest.mark.parametrize("flow", [pytest.param(each, marks=slow) for each in FAMILY_NAMES if each not in SOLVED])
def test_a_family_beats_a_gaussian(quick_regressor, flow):
    problem = PROBLEMS[name := PROBLEM_OF.get(flow, "bimodal")]
    model = quick_regressor(flow, n_members=1, max_steps=1500).fit(*problem.generate(2500, np.random.default_rng(0)))
    features, y = problem.generate(2000, np.random.default_rng(1))
    assert model.log_prob(features, y).mean() > best_gaussian(name, features, y) + 0.3
    assert np.mean(problem.log_prob(features[:, 0], y) - model.log_prob(features, y)) < 0.07


def test_the_true_density_is_learned_and_integrates_to_one(fitted):
    features, y = PROBLEMS["bimodal"].generate(2000, np.random.default_rng(1))
    score = fitted.log_prob(features, y).mean()
    assert 0 < PROBLEMS["bimodal"].log_prob(features[:, 0], y).mean() - score < 0.07
    assert score > best_gaussian("bimodal", features, y) + 0.3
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
