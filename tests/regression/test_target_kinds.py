"""Counts, ratings, atoms, inferred bounds and censoring, against the laws that made the data."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from sklearn.model_selection import cross_val_score

import tfp_setflow as sf

ROWS, NEW = 2000, np.array([[-0.8], [0.0], [0.8]])


def counts(x, rng):
    return rng.poisson(np.exp(0.5 + x))


def spending(x, rng):
    return rng.lognormal(3 + x, 1) * (rng.random(len(x)) > 0.3 - 0.2 * x)


def ratings(x, rng):
    return np.clip(np.round(2 * (3.5 + x + rng.normal(size=len(x)))) / 2, 1, 5)


def balances(x, rng):
    """An atom inside the range."""
    return rng.normal(x, 1) * (rng.random(len(x)) > 0.25)


def data(law, seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    return (x := rng.uniform(-1, 1, rows))[:, None], law(x, rng)


@pytest.fixture(scope="module", params=[counts, spending, ratings, balances])
def case(request, quick_regressor):
    return request.param, quick_regressor(max_steps=600).fit(*data(request.param))


def test_the_kind_is_found_and_stated(case):
    expected = {
        counts: "y: whole number, at least 0",
        spending: "y: number, at least 0, on an arcsinh scale, often 0",
        ratings: "y: number, in steps of 0.5, at least 1, at most 5",
        balances: "y: number, often 0",
    }
    assert str(case[1].schema_.columns[0]).startswith(expected[case[0]])


def test_the_cdf_is_the_true_one_and_the_pit_is_uniform(case):
    (law, model), rng = case, np.random.default_rng(1)
    for x in NEW:
        truth = np.sort(law(np.repeat(x, 20_000), rng))
        cdf = model.predict_distribution([x]).cdf(truth[::500, None])[:, 0]
        np.testing.assert_allclose(cdf, np.searchsorted(truth, truth[::500], "right") / len(truth), atol=0.07)
    X, y = data(law, 2, 1000)
    assert scipy.stats.kstest(sf.metrics.pit(model.predict_distribution(X), y), "uniform").pvalue > 0.001


def test_samples_quantiles_and_moments_follow_the_cdf(case):
    (law, model), levels = case, np.array([1e-6, 0.05, 0.2, 0.4, 0.5, 0.7, 0.95, 1 - 1e-6])
    distribution, samples = model.predict_distribution(NEW), model.sample(NEW, 40_000, 0)
    quantiles = distribution.quantile(levels[:, None]).numpy()
    within_bounds = np.clip(quantiles, *model.schema_.columns[0].limits)
    np.testing.assert_allclose(model.predict_quantiles(NEW, levels).T, within_bounds, rtol=1e-9)
    below = scipy.stats.norm.cdf(distribution.normal_score_below(quantiles))
    assert (below < levels[:, None] + 1e-8).all() and (
        levels[:, None] < distribution.cdf(quantiles) + 1e-8
    ).numpy().all()
    np.testing.assert_allclose((samples <= quantiles[..., None]).mean(2), distribution.cdf(quantiles), atol=0.01)
    mean, deviation = model.predict(NEW, return_std=True)
    np.testing.assert_allclose((samples.mean(1) - mean) / deviation, 0, atol=0.02)
    np.testing.assert_allclose(samples.std(1), deviation, rtol=0.15 if law is spending else 0.02)
    if step := {counts: 1, ratings: 0.5}.get(law):
        regions = np.concatenate(model.predict_regions(NEW))
        assert not any((each % step).any() for each in (samples, quantiles, model.predict_mode(NEW), regions))


def test_masses_are_the_jumps_of_the_cdf(case):
    law, model = case
    distribution = model.predict_distribution(NEW)
    values = {counts: np.arange(400.0), ratings: np.arange(1, 5.1, 0.5)}.get(law, np.zeros(1))[:, None]
    masses = distribution.prob(values).numpy()
    np.testing.assert_allclose(
        masses, distribution.cdf(values) - distribution.cdf(values - 0.01 ** (1 + 4 * (len(values) == 1))), atol=1e-3
    )
    truth = {spending: 0.3 - 0.2 * NEW[:, 0], balances: 0.25}.get(law, 1 - model.schema_.columns[0].outside)
    np.testing.assert_allclose(masses.sum(0), truth, atol=1e-6 if len(values) > 1 else 0.05)
    np.testing.assert_array_equal(model.predict_mode(NEW[:2]), values[masses.argmax(0), 0][:2])
    if len(values) > 1:
        np.testing.assert_allclose(model.predict(NEW), (values * masses).sum(0) / truth, rtol=1e-4)


def test_regions_and_conformal_intervals_cover(case):
    (law, model), (X, y) = case, data(case[0], 3, 399)
    intervals = model.calibrate(X, y).predict_interval(X, 0.9, conformal=True)
    assert 360 <= 399 * sf.metrics.interval_coverage(intervals, y) <= 363
    for region, samples in zip(model.predict_regions(NEW, 0.7), model.sample(NEW, 5000, 0), strict=True):
        inside = ((region[:, :1] <= samples) & (samples <= region[:, 1:])).any(0).mean()
        assert 0.68 < inside < (0.92 if law in (counts, ratings) else 0.73)


@pytest.mark.slow
def test_each_kind_is_saved_and_served(case, tmp_path):
    (law, model), numbers = case, tf.constant(NEW)
    model.save(tmp_path / "m.keras")
    sf.export(sf.load(tmp_path / "m.keras"), tmp_path / "1")
    served, y, levels = tf.saved_model.load(tmp_path / "1").signatures, data(law)[1][:3] * 1.0, np.array([0.1, 0.6])
    np.testing.assert_allclose(served["predict"](numbers=numbers)["mean"], model.predict(NEW))
    np.testing.assert_allclose(served["log_prob"](numbers=numbers, targets=y)["log_prob"], model.log_prob(NEW, y))
    np.testing.assert_allclose(served["survival"](numbers=numbers, times=y)["survival"], model.predict_survival(NEW, y))
    reply = served["quantiles"](numbers=numbers, levels=levels)["quantiles"]
    np.testing.assert_allclose(reply, model.predict_quantiles(NEW, levels))
    drawn = served["sample"](numbers=numbers, count=tf.constant(50), seed=tf.constant(1, tf.int64))["values"]
    assert np.isfinite(model.predict_distribution(NEW).log_prob(np.transpose(drawn))).all()


def test_what_is_inferred_can_be_overridden(quick_regressor):
    X, y = data(counts, rows=300)
    free = quick_regressor(max_steps=25, bounds=(None, None), schema={"y": "real"}).fit(X, y + np.arange(300) % 40)
    assert (free.schema_.columns[0].grid, free.schema_.columns[0].limits) == (None, (-np.inf, np.inf))
    capped = quick_regressor(max_steps=25, schema={"y": {"kind": "count", "bounds": [0, 30]}}).fit(X, 2 * y)
    assert str(capped.schema_.columns[0]).startswith("y: whole number, at least 0, at most 30")
    for schema, message in [
        ({"y": "date"}, "declared a date"),
        ({"z": "real"}, "names 'z'"),
        ({"y": "count"}, "holds"),
    ]:
        with pytest.raises(ValueError, match=message):
            quick_regressor(schema=schema).fit(X, y + 0.5)


def test_values_that_merely_happen_to_be_positive_get_no_bound(quick_regressor):
    X, y = data(lambda x, rng: rng.normal(4, 1, len(x)), rows=200)
    assert y.min() > 0
    assert np.isfinite(quick_regressor(max_steps=25).fit(X, y).log_prob([[0]], [-0.1]))


def test_several_counts_are_whole_and_not_negative(quick_regressor):
    (X, first), (_, second) = data(counts, rows=500), data(counts, 1, 500)
    model = quick_regressor().fit(X, np.column_stack([first, first + second]))
    for values in (model.sample(NEW, 500, 0), model.predict_quantiles(NEW), model.predict_interval(NEW)):
        assert values.min() >= 0 and not (values % 1).any()
    np.testing.assert_allclose(model.predict(X).mean(0), [first.mean(), (first + second).mean()], rtol=0.08)


def durations(seed, rows=ROWS):
    """Weibull times, of which the study's end hides about half."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    times, ends = 10 * np.exp(x) * rng.weibull(1.5, rows), rng.uniform(0, 20, rows)
    return x[:, None], np.minimum(times, ends), np.where(times <= ends, times, np.inf), times


@pytest.fixture(scope="module")
def survival(quick_regressor):
    X, y, y_upper, _ = durations(0)
    return quick_regressor(max_steps=600).fit(X, y, y_upper=y_upper, report=True)


def test_censored_times_give_the_true_survival_curves(survival):
    times = np.array([0, 1, 3, 8, 15])
    np.testing.assert_allclose(
        survival.predict_survival(NEW, times), np.exp(-((times / 10 / np.exp(NEW)) ** 1.5)), atol=0.06
    )
    X, y, y_upper, _ = durations(1)
    truth = scipy.stats.weibull_min(1.5, scale=10 * np.exp(X[:, 0]))
    expected = np.where(y == y_upper, truth.logpdf(y), truth.logsf(y)).mean()
    assert 0 < expected - survival.log_prob(X, y, y_upper=y_upper).mean() < 0.03
    distribution = survival.predict_distribution(X)
    assert sf.metrics.nll(distribution, y, y_upper=y_upper) == pytest.approx(-expected, abs=0.03)
    assert scipy.stats.kstest(sf.metrics.pit(distribution, y, y_upper=y_upper), "uniform").pvalue > 0.001
    assert np.mean(survival.anomalies(X, y, y_upper=y_upper).p_value < 0.05) < 0.06


def test_a_censored_fit_is_reported_and_drawn(survival):
    assert survival.report_.coverage == pytest.approx(0.9, abs=0.05)
    assert -0.02 < survival.report_.scores.lead["linear Gaussian"] < 0.1  # a log-normal, which is nearly right
    legend = survival.plot_report()["report"].axes[0].get_legend()
    assert "censored: above this" in [text.get_text() for text in legend.get_texts()]
    curves = sf.plots.survival_plot([8, 1], survival.predict_distribution(NEW), ["$a", "b", "c"]).lines
    np.testing.assert_allclose([line.get_ydata() for line in curves], survival.predict_survival(NEW, [1, 8]))


def test_conformal_intervals_cover_times_that_were_never_seen(survival):
    X, y, y_upper, times = durations(2)
    intervals = survival.calibrate(X, y, y_upper=y_upper).predict_interval(X, 0.8, conformal=True)
    assert sf.metrics.interval_coverage(intervals, times) >= 0.8
    assert intervals[:, 0].min() > 0


def test_a_target_known_only_by_its_bracket(quick_regressor):
    X, y = data(lambda x, rng: rng.normal(x, 0.7))
    brackets = pd.Series(pd.cut(y, [-np.inf, -1, -0.3, 0.3, 1, np.inf]).astype("interval"))
    model = quick_regressor(max_steps=600).fit(X, brackets)
    expected = scipy.stats.norm.sf([-1, -0.3, 0.3, 1], NEW, 0.7)
    np.testing.assert_allclose(model.predict_survival(NEW, [-1, -0.3, 0.3, 1]), expected, atol=0.05)
    assert -1.6 < cross_val_score(quick_regressor(), X, brackets, scoring=sf.metrics.likelihood_scorer, cv=2).min() < -1
    with pytest.raises(ValueError, match="a scorer gets no y_upper"):
        sf.metrics.likelihood_scorer(model, X, y)


@pytest.mark.parametrize(
    ("flow", "change", "message"),
    [
        ("spline", lambda y, upper: (y, y - 1), "in row 0 no target lies between"),
        ("spline", lambda y, upper: (y, upper[1:]), "y_upper has shape"),
        ("spline", lambda y, upper: (y, y + np.inf), "censored in every row"),
        ("spline", lambda y, upper: (np.column_stack([y, y]), upper), "y_upper is for one target"),
        ("flow_matching", lambda y, upper: (y, upper), "cannot learn from censored targets"),
    ],
)
def test_bad_censoring_is_named(quick_regressor, flow, change, message):
    X, *ends, _ = durations(0, 50)
    y, y_upper = change(*ends)
    with pytest.raises(ValueError, match=message):
        quick_regressor(flow).fit(X, y, y_upper=y_upper)


@pytest.mark.slow
@pytest.mark.parametrize("flow", ["ode", "flow_matching", "ot"])
def test_a_family_with_a_solver_learns_counts(quick_regressor, flow):
    model, (X, y) = quick_regressor(flow, n_members=1, max_steps=500).fit(*data(counts)), data(counts, 1, 500)
    assert np.mean(scipy.stats.poisson.logpmf(y, np.exp(0.5 + X[:, 0])) - model.log_prob(X, y)) < 0.02
