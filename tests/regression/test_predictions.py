"""What a fitted regressor says, against known densities and quadrature."""

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import tfp_setflow as sf
from experiments.support.synthetic import PROBLEMS

X = np.array([[-1.0], [0.2], [1.5]])
GRID = np.linspace(-8, 8, 16_001)


@pytest.fixture(scope="module")
def bimodal(quick_regressor):
    return quick_regressor(max_steps=1500).fit(*PROBLEMS["bimodal"].generate(2500, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def density(bimodal):
    return bimodal.predict_distribution(X).prob(GRID[:, None]).numpy()


@pytest.fixture(scope="module")
def pair(quick_regressor):
    return quick_regressor(max_steps=800).fit(*PROBLEMS["two_targets"].generate(2500, np.random.default_rng(0)))


@pytest.mark.parametrize(("name", "fixture"), [("bimodal", "bimodal"), ("two_targets", "pair")])
def test_the_true_density_is_learned(name, fixture, request):
    features, y = PROBLEMS[name].generate(4000, np.random.default_rng(1))
    gap = PROBLEMS[name].log_prob(features[:, 0], y) - request.getfixturevalue(fixture).log_prob(features, y)
    assert 0 < gap.mean() < 0.06


def test_cdf_and_moments_are_those_of_the_density(bimodal, density):
    cdf = scipy.integrate.cumulative_trapezoid(density, GRID, axis=0, initial=0)
    np.testing.assert_allclose(cdf[-1], 1, atol=1e-4)
    np.testing.assert_allclose(bimodal.predict_distribution(X).cdf(GRID[::200, None]), cdf[::200], atol=1e-4)
    mean, second = (np.trapezoid(density * GRID[:, None] ** power, GRID, axis=0) for power in (1, 2))
    np.testing.assert_allclose(bimodal.predict(X, return_std=True), [mean, np.sqrt(second - mean**2)], atol=0.01)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.floats(1e-12, 1 - 1e-12), min_size=2, max_size=6), st.floats(-1e6, 1e6))
def test_quantiles_invert_the_cdf_and_never_cross(bimodal, levels, x):
    levels = np.sort(levels)
    (values,) = bimodal.predict_quantiles([[x]], levels)
    assert (np.diff(values) >= 0).all()
    np.testing.assert_allclose(bimodal.predict_distribution([[x]]).cdf(values), levels, rtol=1e-6)


def test_samples_follow_the_cdf_and_their_seed(bimodal):
    samples = bimodal.sample(X, 3000, random_state=0)
    levels = bimodal.predict_distribution(X).cdf(samples.T)
    assert scipy.stats.kstest(np.ravel(levels), "uniform").pvalue > 0.01
    np.testing.assert_array_equal(samples, bimodal.sample(X, 3000, random_state=0))
    assert not np.array_equal(samples, bimodal.sample(X, 3000, random_state=1))


def test_the_mode_is_the_densest_value(bimodal, density):
    np.testing.assert_allclose(np.exp(bimodal.log_prob(X, bimodal.predict_mode(X))), density.max(0), rtol=2e-3)


def test_regions_hold_the_densest_values(bimodal, density):
    for region, own in zip(bimodal.predict_regions(X, 0.8), density.T, strict=True):
        inside = ((region[:, :1] <= GRID) & (region[:, 1:] >= GRID)).any(0)
        assert len(region) == np.count_nonzero(np.diff(own >= own[inside].min())) / 2 >= 2
        assert own[inside].sum() * 1e-3 == pytest.approx(0.8, abs=0.01)
        assert own[inside].size < 1.02 * np.searchsorted(np.cumsum(np.sort(own)[::-1]) * 1e-3, 0.8)  # the least room


def test_several_targets_have_their_own_quantiles_and_a_joint_mode(pair):
    samples, levels = pair.sample(X, 20_000, random_state=0), [0.05, 0.5, 0.9]
    below = samples[:, None] < pair.predict_quantiles(X, levels)[:, :, None]
    np.testing.assert_allclose(below.mean(2) - np.array(levels)[:, None], 0, atol=0.03)
    np.testing.assert_allclose(pair.predict(X, return_std=True), [samples.mean(1), samples.std(1)], atol=0.04)
    distribution = pair.predict_distribution(X)
    np.testing.assert_allclose(distribution.covariance(), [np.cov(each.T) for each in samples], atol=0.06)
    densest = np.max(distribution.log_prob(samples[:, :2000].swapaxes(0, 1)), 0)
    assert (pair.log_prob(X, pair.predict_mode(X)) > densest - 0.02).all()
    with pytest.raises(ValueError, match="need one target"):
        pair.predict_regions(X)


@pytest.mark.parametrize(("name", "fixture"), [("bimodal", "bimodal"), ("two_targets", "pair")])
def test_conformal_intervals_cover_rows_that_the_model_gets_wrong(name, fixture, request):
    model, rng = request.getfixturevalue(fixture), np.random.default_rng(2)
    features, y = PROBLEMS[name].generate(399, rng)
    y = y + rng.normal(0, 0.7, y.shape)
    intervals = model.calibrate(features, y).predict_interval(features, 0.9, conformal=True)
    covered = (intervals[:, 0] - 1e-7 <= y) & (y <= intervals[:, 1] + 1e-7)
    np.testing.assert_array_equal(covered.sum(0), 360)  # the rank ceil(0.9 * (399 + 1))
    assert sf.metrics.interval_coverage(model.predict_interval(features), y) < 0.8
    widths = np.diff(intervals, axis=1).reshape(399, -1)[:, -1]
    assert widths.max() > 1.3 * widths.min()


def test_conformal_intervals_say_what_they_lack(quick_regressor):
    features, y = PROBLEMS["skewed"].generate(60, np.random.default_rng(0))
    model = quick_regressor(max_steps=25).fit(features[18:], y[18:]).calibrate(features[:18], y[:18])
    with pytest.raises(ValueError, match=r"level 0\.95 needs 19 calibration rows, but has 18"):
        model.predict_interval(X, 0.95, conformal=True)
    with pytest.raises(ValueError, match="call calibrate"):
        model.fit(features, y).predict_interval(X, conformal=True)


def test_a_column_of_targets_gives_columns(quick_regressor):
    features, y = PROBLEMS["skewed"].generate(60, np.random.default_rng(0))
    vector, column = (quick_regressor(max_steps=25).fit(features, each) for each in (y, y[:, None]))
    for method in ("predict", "predict_quantiles", "predict_interval", "predict_mode"):
        np.testing.assert_allclose(getattr(column, method)(X), getattr(vector, method)(X)[..., None])
    np.testing.assert_allclose(column.predict_regions(X[:1]), vector.predict_regions(X[:1]))
    for score in (sf.metrics.crps, sf.metrics.nll, sf.metrics.pit):
        expected = score(vector.predict_distribution(X), y[:3])
        np.testing.assert_allclose(score(column.predict_distribution(X), y[:3, None]), expected)
