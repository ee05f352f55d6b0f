"""Targets in other units, with bounds, on grids and with ties."""

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 600)
    return x[:, None], x + rng.normal(0, 0.5, 600)


@pytest.mark.parametrize("bounds", [None, "positive"])
def test_other_units_change_only_the_units(quick_regressor, rows, bounds):
    X, y = rows[0], np.abs(rows[1]).round(2)
    grams, milligrams = (quick_regressor(bounds=bounds).fit(X, unit * y) for unit in (1, 1000))
    np.testing.assert_allclose(milligrams.predict(X[:9], True), 1000 * np.array(grams.predict(X[:9], True)), rtol=1e-3)
    np.testing.assert_allclose(milligrams.log_prob(X, 1000 * y), grams.log_prob(X, y) - np.log(1000), atol=1e-2)


def test_large_offsets_keep_their_detail(quick_regressor, rows):
    X, y = 5e6 + 0.01 * rows[0], 1.7e9 + 0.01 * rows[1]
    assert quick_regressor().fit(X, y).log_prob(X, y).mean() == pytest.approx(-0.726 - np.log(0.01), abs=0.07)


@pytest.mark.parametrize(
    ("bounds", "low", "high"), [("positive", 0, np.inf), ((0, 1), 0, 1), ((None, 0.5), -np.inf, 0.5)]
)
def test_a_bounded_target_keeps_its_support(quick_regressor, rows, bounds, low, high):
    X, y = rows[0], np.clip(rows[1], low, high)  # Many values lie on a bound.
    model = quick_regressor(bounds=bounds).fit(X, y)
    far = np.array([[-100.0], [0], [100]])
    for values in (model.sample(far, 2000, 0), model.predict_quantiles(far, [1e-9, 1 - 1e-9]), model.predict(far)):
        assert ((values >= low) & (values <= high)).all()
    assert np.isfinite(model.log_prob(X, y)).all()
    assert model.log_prob([[0]], [low - 1 if low > -np.inf else high + 1]) == -np.inf
    assert sf.metrics.interval_coverage(model.predict_interval(X), y) > 0.87
    assert sf.metrics.interval_coverage(model.calibrate(X, y).predict_interval(X, conformal=True), y) >= 0.9
    grid = np.linspace(max(low, -5), min(high, 5), 40_001)
    assert np.trapezoid(model.predict_distribution([[0.0]]).prob(grid), grid) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("step", [1, 25, 0.003])
def test_a_grid_gains_nothing_by_spikes(quick_regressor, step):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 1)), step * (rng.integers(4, size=600) + 0.37)
    score = quick_regressor(max_steps=1000).fit(X, y).log_prob(X, y).mean()
    assert score == pytest.approx(-np.log(4 * step), abs=0.15)


def test_a_heavy_tie_gains_nothing_by_a_spike(quick_regressor, rows):
    X, y = rows[0], np.where(np.arange(600) % 3 == 0, 0.25, rows[1])
    assert quick_regressor(max_steps=1000).fit(X, y).log_prob(X[::3], y[::3]).max() < 1.5


def test_the_geysers_mean_is_a_value_that_rarely_occurs(quick_regressor, tables_dir):
    geyser = pd.read_csv(tables_dir / "geyser.csv")
    model, X = (
        quick_regressor(max_steps=1000).fit(geyser[["waiting"]], geyser.duration),
        pd.DataFrame({"waiting": [78]}),
    )
    (mean,), (region,) = model.predict(X), model.predict_regions(X, 0.7)
    assert len(region) >= 2
    assert not ((region[:, 0] < mean) & (mean < region[:, 1])).any()
    assert model.log_prob(X, model.predict_mode(X)) > model.log_prob(X, [mean]) + 1
