"""Ids, holidays, times of day, useless columns, outlying rows, neighbours and importances."""

import numpy as np
import pandas as pd
import pytest
import scipy.spatial
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfp_setflow as sf
from tfp_setflow.regression.feature_statistics import effects_of, screen
from tfp_setflow.regression.neighbors import krige, nearest


def pupils(seed, ids=600, each=4):
    """Each has an effect of deviation 1, and a mark has an error of 0.5."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=ids)
    X = pd.DataFrame({"pupil_id": np.repeat(np.arange(ids), each), "year": rng.uniform(0, 3, ids * each)})
    return X, effects[X.pupil_id] + X.year + rng.normal(0, 0.5, len(X))


def test_hundreds_of_ids_are_learned_and_a_new_one_is_uncertain(quick_regressor):
    model, (X, y) = quick_regressor().fit(*pupils(1)), pupils(2)
    assert "pupil_id: category (0, 1, 10, 100, 101, ...), 600 levels" in str(model.schema_)
    assert np.std(model.predict(X) - y) < 1.06 * np.sqrt(0.25 + 1 / (1 + 4 / 0.25))  # the posterior's
    assert sf.metrics.interval_coverage(model.predict_interval(X), y) == pytest.approx(0.9, abs=0.03)
    with pytest.warns(UserWarning, match="'pupil_id' holds"):
        mean, deviation = model.predict(pd.DataFrame({"pupil_id": [9999], "year": 1.5}), return_std=True)
    assert mean == pytest.approx(1.5, abs=0.3) and deviation == pytest.approx(np.sqrt(1.25), abs=0.25)


def test_ids_without_an_effect_do_not_leak_the_target(quick_regressor):
    (X, _), (y, later) = pupils(1, each=2), np.random.default_rng(5).normal(size=(2, 1200))
    assert quick_regressor().fit(X, y).log_prob(X, later).mean() > -1.419 - 0.05


def test_one_seed_gives_one_report_of_a_table_with_ids(quick_regressor):
    X, y = pupils(1, each=2)
    first, second = (quick_regressor(max_steps=1).fit(X, y, report=True)._ensemble.record.report for _ in range(2))
    assert first == second


def test_effects_are_the_posterior_means_of_a_mixed_model():
    rng = np.random.default_rng(0)
    codes = rng.integers(3000, size=12_000)
    residuals = rng.normal(0, 1, 3000)[codes] + rng.normal(0, 2, len(codes))
    (table,) = effects_of(codes[:, None], [3000], residuals[:, None])
    counts, sums = np.bincount(codes, minlength=3001), np.bincount(codes, residuals, 3001)
    np.testing.assert_allclose(table, np.column_stack([sums, counts]) / (counts[:, None] + 4), rtol=0.15)


def test_holidays_and_times_of_day_are_found(quick_regressor):
    rng, days = np.random.default_rng(0), pd.Series(pd.date_range("2010-01-01", "2017-12-31"))
    hours = rng.integers(24, size=len(days))
    is_holiday = (days.dt.strftime("%m%d") == "0704") | (
        (days.dt.month == 9) & (days.dt.day < 8) & (days.dt.day_of_week == 0)
    )
    X = pd.DataFrame(
        {"day": days.dt.strftime("%d %b %Y"), "at": [f"{(h - 1) % 12 + 1}:30 {'ap'[h // 12]}m" for h in hours]}
    )
    y = 6 * is_holiday + np.cos((hours + 0.5) * np.pi / 12) + rng.normal(0, 0.3, len(days))
    new = pd.DataFrame(
        {"day": ["2018-07-04", "2018-09-03", "2018-09-12", "2018-09-12"], "at": 3 * ["06:00"] + ["12:00"]}
    )
    means = quick_regressor(max_steps=600).fit(X, y).predict(new)
    assert means[:2].min() > 3
    np.testing.assert_allclose(means[2:], [0, -1], atol=0.3)


def test_many_useless_columns_are_turned_down_but_not_one_that_sets_the_spread():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 40))
    y = X[:, :1] + np.exp(X[:, 1:2] / 2) * rng.normal(0, 0.5, (1500, 1))
    gates = screen(X, y, rng).gates
    assert gates[0] == 1 and gates[1] > 0.5 and np.median(gates[2:]) < 0.1
    assert (screen(X[:, :5], y, rng).gates == 1).all()


@pytest.mark.slow
def test_useless_columns_cost_little(quick_regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 52))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, 3000)
    model = quick_regressor(max_steps=1000).fit(X[:1500], y[:1500])
    assert sf.metrics.crps(model.predict_distribution(X[1500:]), y[1500:]) < 1.1 * 0.3 / np.sqrt(np.pi)


def test_a_trend_goes_on_for_twice_its_range_and_no_farther(quick_regressor):
    rng = np.random.default_rng(0)
    area = rng.uniform(50, 200, 500)
    price = np.exp(area / 50 + rng.normal(0, 0.1, 500))
    quantiles = quick_regressor().fit(area[:, None], price).predict_quantiles([[200], [250], [600], [1e12]])
    assert quantiles[0, 2] < quantiles[1, 0] < np.exp(5) < quantiles[1, 2]
    np.testing.assert_allclose(quantiles[2], quantiles[3])


def test_a_declared_column_is_a_category_or_is_ignored(quick_regressor):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"ward": rng.integers(3, size=300), "note": rng.normal(size=300)})
    y = 3 * (X.ward == 1) + X.note / 10
    model = quick_regressor(categorical=["ward"], schema={"note": "ignore"}).fit(X, y)
    assert [column.kind for column in model.schema_.features] == ["category", "ignore"]
    np.testing.assert_allclose(model.predict(pd.DataFrame({"ward": [0, 1, 2], "note": "any"})), [0, 3, 0], atol=0.1)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 2**31))
def test_kriging_and_its_gradient_are_those_of_a_gaussian_process(seed):
    rng = np.random.default_rng(seed)
    offsets, values, kernel = rng.normal(size=(6, 2)), rng.normal(size=6), rng.normal(size=3)

    def posterior(kernel):
        squares = scipy.spatial.distance_matrix(*[np.vstack([[0, 0], offsets])] * 2) ** 2
        joint = (
            1 + np.exp(-(np.maximum(squares, 1e-9) ** scipy.special.expit(kernel[0]))) + np.exp(kernel[1]) * np.eye(7)
        )
        weights = np.linalg.solve(joint[1:, 1:], joint[0, 1:])
        return np.array([weights @ values, np.exp(kernel[2]) * (joint[0, 0] - weights @ joint[0, 1:])])

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(watched := tf.constant(kernel))
        found = tf.concat(krige(tf.constant(offsets[None]), tf.constant(values[None]), watched)[:2], 0)
    np.testing.assert_allclose(found, posterior(kernel), atol=1e-5)
    slopes = [(posterior(kernel + step) - posterior(kernel - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(
        tape.jacobian(found, watched, experimental_use_pfor=False), np.transpose(slopes), atol=1e-5
    )
    known = rng.normal(size=(50, 2))
    np.testing.assert_array_equal(nearest(offsets, known, 3), scipy.spatial.KDTree(known).query(offsets, 3)[1])


def terrain(seed):
    """Too rough for a small network, but without noise."""
    X = np.random.default_rng(seed).uniform(size=(1200, 3))
    waves = np.random.default_rng(0).normal(size=(3, 40))
    return X, np.cos(12 * X[:, :2] @ waves[:2] + 6 * waves[2]).sum(1)


@pytest.fixture(scope="module")
def near(quick_regressor):
    return quick_regressor(max_steps=2000, neighbors=True).fit(*terrain(1), report=True)


def test_neighbors_are_kept_where_they_help_and_stay_calibrated(near, quick_regressor):
    (X, y), alone = terrain(2), quick_regressor(max_steps=2000).fit(*terrain(1))
    assert (near.n_neighbor_rows_, alone.n_neighbor_rows_) == (1200, 0)
    assert near.log_prob(X, y).mean() > alone.log_prob(X, y).mean() + 1
    assert sf.metrics.interval_coverage(near.predict_interval(X), y) == pytest.approx(0.9, abs=0.06)
    np.testing.assert_allclose(near.predict(X[:3]), near.predict(X[:300])[:3])
    noisy = np.random.default_rng(0).normal(X[:, 0])
    assert quick_regressor(max_steps=25, neighbors=True).fit(X, noisy).n_neighbor_rows_ == 0


def test_importances_tell_the_features_that_count(near):
    assert near.feature_importances_[:2].min() > 1 and abs(near.feature_importances_[2]) < 0.1
    assert "The features that matter most" in str(near.report_)
    assert not hasattr(sf.FlowRegressor(), "feature_importances_")


@pytest.mark.slow
def test_ids_and_neighbors_are_saved_and_served(quick_regressor, tmp_path):
    X, y = terrain(1)
    table = pd.DataFrame(X[:, :2], columns=["u", "v"]).assign(site=[f"s{row % 50}" for row in range(len(X))])
    model = quick_regressor(neighbors=True).fit(table, y + np.arange(len(X)) % 50 / 50)
    assert model.n_neighbor_rows_
    model.save(tmp_path / "m.keras")
    sf.export(sf.load(tmp_path / "m.keras"), tmp_path / "1")
    new = table[:300].assign(u=table.u[:300].mask(table.index[:300] == 0) + 0.01)
    request = {
        "numbers": tf.constant(new[["u", "v"]].to_numpy()),
        "categories": tf.constant(new.site.str.upper().to_numpy(str)[:, None]),
    }
    np.testing.assert_allclose(
        tf.saved_model.load(tmp_path / "1").signatures["predict"](**request)["mean"], model.predict(new), atol=1e-6
    )
