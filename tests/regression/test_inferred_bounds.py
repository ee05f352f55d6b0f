"""A target past a bound that was inferred is unlikely, and past a declared one impossible."""

import numpy as np
import pytest

import tfp_setflow as sf

X = np.random.default_rng(0).uniform(-1, 1, (600, 1))
NOISY = X[:, 0] + np.random.default_rng(1).normal(0, 0.5, 600)
ROOMS, AMOUNTS = np.clip(np.round(3 + 1.5 * NOISY), 1, 5), np.maximum(NOISY, 0)


@pytest.fixture(scope="module")
def rooms(quick_regressor):
    return quick_regressor().fit(X, ROOMS)


@pytest.fixture(scope="module")
def both(quick_regressor):
    shares = np.random.default_rng(2).beta(1.2, 1.2, 600)
    return quick_regressor().fit(X, np.column_stack([shares, np.exp(NOISY)]))


def test_a_count_past_its_bounds_has_a_small_mass(rooms):
    assert rooms.schema_.columns[0].limits == (1, 5)
    scores = rooms.log_prob(X[:5], [6, 7, 0, 5.8, 2.4])
    assert (scores[:4] > -15).all() and (scores[:4] < -9).all() and scores[1] < scores[0]
    assert scores[4] == rooms.log_prob(X[:5], [2] * 5)[4]  # Off the grid, a value counts as the nearest step.
    assert np.isfinite(sf.metrics.likelihood_scorer(rooms, X[:2], [3, 6]))
    p_values = rooms.anomalies(X[:3], [6, 9, 0]).p_value
    assert (p_values > 0).all() and (p_values < 2e-4).all() and p_values[1] < p_values[0]
    assert set(rooms.sample(X, 200, 0).ravel()) == {1, 2, 3, 4, 5}


def test_its_masses_cdf_and_quantiles_agree_and_add_up_to_one(rooms):
    distribution, values = rooms.predict_distribution(X[:1]), np.arange(-2000.0, 2000)[:, None]
    masses, cdf = distribution.prob(values).numpy(), distribution.cdf(values).numpy()
    assert masses.sum() == pytest.approx(1, abs=1e-7)
    np.testing.assert_allclose(np.diff(cdf, axis=0), masses[1:], atol=1e-9)
    np.testing.assert_array_equal(distribution.cdf([[-np.inf], [np.inf]]), [[0], [1]])
    near = slice(1995, 2012)
    np.testing.assert_array_equal(distribution.quantile(cdf[near] - masses[near] / 2), values[near])
    between = np.exp(distribution.log_prob_between([[4.0], [5.0]], [[np.inf], [7.0]]))
    np.testing.assert_allclose(between, [1 - cdf[2004], masses[2006] + masses[2007]], rtol=1e-6)


def test_an_amount_under_zero_has_a_density_unless_the_bound_was_declared(quick_regressor):
    inferred = quick_regressor().fit(X, AMOUNTS)
    distribution, values = inferred.predict_distribution(X[:1]), -np.geomspace(1e7, 1e-9, 4000)
    mass = np.trapezoid(distribution.prob(values[:, None])[:, 0], values)
    assert mass == pytest.approx(inferred.schema_.columns[0].outside, rel=1e-3) and 0 < mass < 1e-4
    np.testing.assert_allclose(distribution.cdf(-1e-9), mass, rtol=1e-3)
    np.testing.assert_allclose(distribution.quantile(distribution.cdf([[-0.3], [0.4]])), [[-0.3], [0.4]], rtol=1e-4)
    assert inferred.predict_quantiles(X[:9], [1e-9]).min() == 0
    assert quick_regressor(bounds="positive").fit(X, AMOUNTS).log_prob(X[:1], [-0.01]) == -np.inf


def test_several_targets_keep_their_share_past_each_bound(both):
    first, second = both.schema_.columns
    assert (first.limits, second.limits) == ((0, 1), (0, np.inf))
    distribution = both.predict_distribution(X[:1])
    distances, amounts = np.geomspace(1e-6, 1e6, 250), np.geomspace(1e-4, 30, 250)

    def mass(shares, amounts):
        grid = np.stack(np.meshgrid(shares, amounts, indexing="ij"), -1)[..., None, :]
        return abs(np.trapezoid(np.trapezoid(distribution.prob(grid)[..., 0], amounts), shares))

    shares = 1 / (1 + distances)
    assert mass(shares, amounts) == pytest.approx(1, abs=0.01)
    assert mass(1 + distances, amounts) == pytest.approx(first.outside / 2, rel=0.01)
    assert mass(-distances, amounts) == pytest.approx(first.outside / 2, rel=0.01)
    assert mass(shares, -amounts) == pytest.approx(second.outside, rel=0.01)
    assert np.isfinite(both.log_prob(X[:3], [[1.01, 1], [-0.1, -0.1], [1e30, 1]])).all()


@pytest.mark.parametrize("name", ["rooms", "both"])
def test_conformal_intervals_reach_past_a_bound_that_later_rows_break(name, request):
    model = request.getfixturevalue(name)
    y = model.sample(X[:200], 1, 0)[:, 0]
    y[::5] = 7 if name == "rooms" else [1.2, -0.5]
    intervals = model.calibrate(X[:200], y).predict_interval(X[:200], 0.9, conformal=True)
    assert np.isfinite(intervals).all()
    assert sf.metrics.interval_coverage(intervals, y) >= 0.9
