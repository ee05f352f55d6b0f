"""Targets in other units, with bounds, on grids and with ties."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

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
    start, stop, distribution = max(low, -5), min(high, 5), model.predict_distribution([[0.0]])
    grid = start + (stop - start) * scipy.special.expit(np.linspace(-20, 20, 20_001))  # finest beside the bounds
    atoms = np.ravel([distribution.cdf(grid[0]), distribution.survival_function(grid[-1])])
    assert np.trapezoid(distribution.prob(grid), grid) + atoms.sum() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(atoms, scipy.stats.norm.cdf([low / 0.5, -high / 0.5]), atol=0.08)
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("bounds", "draw"),
    [
        ("positive", lambda rng: rng.poisson(0.1, 2000)),
        ("positive", lambda rng: rng.negative_binomial(0.5, 0.1, 2000)),
        ((1, 5), lambda rng: rng.choice([1, 2, 3, 4, 5], 2000, p=[0.1, 0.05, 0.05, 0.2, 0.6])),
    ],
    ids=["rare events", "spread counts", "ratings"],
)
def test_counts_on_a_bound_keep_their_mean_and_their_shares(quick_regressor, bounds, draw):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 1)), draw(rng)
    model, levels = quick_regressor(bounds=bounds, max_steps=1500).fit(X, y), np.arange(y.min(), 5000)
    for mean in (model.predict(X[:200]).mean(), model.sample(X, 20, 0).mean()):
        assert mean == pytest.approx(y.mean(), abs=0.05 * y.std())
    masses = model.predict_distribution(X[:20]).prob(levels[:, None].astype(float)).numpy().mean(1)
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(masses, np.bincount(y - y.min(), minlength=len(levels)) / len(y), atol=0.03)
    assert np.mean(model.anomalies(X, y).p_value < 0.01) < 0.02


@pytest.mark.parametrize("step", [1, 25, 0.003])
def test_a_few_values_get_their_masses_whatever_their_step(quick_regressor, step):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 1)), step * (rng.integers(4, size=600) + 0.37)
    score = quick_regressor(max_steps=1000).fit(X, y).log_prob(X, y).mean()
    assert score == pytest.approx(-np.log(4), abs=0.02)


def test_a_heavy_tie_gets_its_mass(quick_regressor, rows):
    X, y = rows[0], np.where(np.arange(600) % 3 == 0, 0.25, rows[1])
    scores = quick_regressor(max_steps=1000).fit(X, y).log_prob(X[::3], y[::3])
    assert scores.mean() == pytest.approx(np.log(1 / 3), abs=0.1)


def test_the_geysers_mean_is_a_value_that_rarely_occurs(quick_regressor, tables_dir):
    geyser = pd.read_csv(tables_dir / "geyser.csv")
    model, X = (
        quick_regressor(max_steps=1000).fit(geyser[["waiting"]], geyser.duration),
        pd.DataFrame({"waiting": [78]}),
    )
    (mean,), (region,) = model.predict(X), model.predict_regions(X, 0.7)
    assert len(region) >= 2
    assert not ((region[:, 0] < mean) & (mean < region[:, 1])).any()
    assert model.predict_mode(X) == pytest.approx(4)  # as 53 of the durations are


def test_a_far_code_in_a_target_is_a_missing_value(quick_regressor):
    x = np.linspace(0, 1, 200)[:, None]
    y = np.where(np.arange(200) % 10, 3 * x[:, 0] + np.random.default_rng(0).normal(0, 0.1, 200), -999)
    with pytest.raises(ValueError, match="is -999 in 20 rows"):
        quick_regressor().fit(x, y)
    model = quick_regressor(missing_targets="drop").fit(np.where(np.arange(200)[:, None] % 10 == 5, -999, x), y)
    assert model.n_dropped_rows_ == 20
    np.testing.assert_allclose(model.predict(x[20:-20]), 3 * x[20:-20, 0], atol=0.25)


def test_a_row_of_totals_in_a_dataframe_is_refused(quick_regressor):
    table = pd.DataFrame({"shop": list("abcabcabcabc"), "units": np.arange(12) % 5 + 1, "sales": np.arange(12.0) + 3})
    table.loc[12] = ["Total", table.units.sum(), table.sales.sum()]
    with pytest.raises(ValueError, match="row 12"):
        quick_regressor().fit(table[["shop", "units"]], table.sales)
    with pytest.raises(ValueError, match="row 12"):
        sf.SetDensity(set_column="shop").fit(table)
