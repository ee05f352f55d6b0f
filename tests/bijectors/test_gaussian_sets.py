import numpy as np
import pytest
import scipy.stats

from tfp_setflow.bijectors.gaussian_sets import GaussianSets

TRUTH = GaussianSets(np.array([5.0, -1]), np.array([[1, 0.6], [0.6, 2]]), np.array([[0.5, -0.2], [-0.2, 0.3]]))


def test_log_prob_is_the_joint_normal():
    rows = np.random.default_rng(0).normal(size=(4, 2))
    covariance = np.kron(np.eye(4), TRUTH.within) + np.kron(np.ones((4, 4)), TRUTH.between)
    expected = scipy.stats.multivariate_normal(np.tile(TRUTH.center, 4), covariance).logpdf(rows.ravel())
    assert TRUTH.log_prob([rows]) == pytest.approx(expected)


def test_the_fit_finds_the_truth_from_small_sets():
    draw = np.random.default_rng(0).multivariate_normal
    fit = GaussianSets.random_effects(
        [draw(draw(TRUTH.center, TRUTH.between), TRUTH.within, n) for n in [1, 3, 6] * 1500]
    )
    for name, expected in vars(TRUTH).items():
        np.testing.assert_allclose(getattr(fit, name), expected, atol=0.06)


def test_few_wide_sets_get_covariances_that_hold_on_new_ones():
    rng = np.random.default_rng(0)
    sets = [rng.normal(0, 0.5, 60) + rng.normal(size=(3, 60)) for _ in range(230)]
    truth = GaussianSets(np.zeros(60), np.eye(60), 0.25 * np.eye(60)).log_prob(sets[30:]).mean()
    effects, independent = (fit(sets[:30]) for fit in (GaussianSets.random_effects, GaussianSets.independent))
    assert truth - 8 < effects.log_prob(sets[30:]).mean() < truth
    assert truth - 14 < independent.log_prob(sets[30:]).mean() < truth
