"""The parts of the classical start, each against an independent answer. None of these tests trains a flow."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.regression import start_fitting
from tfp_setflow.regression.contributions import shapley_values
from tfp_setflow.regression.features import describe_features, read_features
from tfp_setflow.regression.gaps import fit_gaps
from tfp_setflow.regression.mixed_model import VAGUE, Data, Posterior, Sharing, Sums, Variances, fit_variances
from tfp_setflow.regression.outlines import outlined
from tfp_setflow.regression.start_design import axis_of, choose_design
from tfp_setflow.regression.structure import features_of, find_structure, runs_of_entities


def encoded(table):
    schema = Schema((), describe_features(table))
    return schema, encode_features(schema, *read_features(schema, table)).numpy()


def panel(entities=40, each=8):
    rng = np.random.default_rng(0)
    firm, year = np.repeat(np.arange(entities), each), np.tile(np.arange(each), entities)
    X = pd.DataFrame({"firm": firm, "year": 2000 + year, "price": rng.normal(size=len(firm))})
    level, slope = rng.normal(size=(2, entities))
    y = level[firm] + (1 + slope[firm]) * year / 5 + X.price / 2 + rng.normal(0, 0.2, len(X))
    return X, scipy.stats.zscore(y.to_numpy())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**31))
def test_the_posterior_is_that_of_one_big_normal_distribution(seed):
    rng = np.random.default_rng(seed)
    fixed, random, entity = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.integers(4, size=20)
    data = Data(fixed, random, entity, rng.uniform(0.5, 2, 20), rng.normal(size=20))
    variances = Variances(rng.uniform(0.1, 2, 3), np.array([[1, 0.3], [0.3, 0.5]]), 0.4)
    posterior = Posterior(Sums(data, 4), variances)

    signal = fixed * variances.coefficients @ fixed.T + (entity[:, None] == entity) * (
        random @ variances.effects @ random.T
    )
    joint = signal + np.diag(0.4 / data.weights)
    np.testing.assert_allclose(posterior.predict(data), signal @ np.linalg.solve(joint, data.values), atol=1e-9)
    constant = (20 * np.log(2 * np.pi) - np.log(data.weights).sum()) / 2
    assert posterior.log_evidence - constant == pytest.approx(
        scipy.stats.multivariate_normal(cov=joint).logpdf(data.values)
    )


def test_the_variances_are_those_of_statsmodels():
    X, y = panel()
    fixed = np.column_stack([np.ones(len(X)), X.year - 2003.5, X.price])
    data = Data(fixed, fixed[:, :2], X.firm.to_numpy(), np.ones(len(X)), y)
    variances, posterior = fit_variances(Sums(data, 40), Sharing(np.arange(3), np.full(3, VAGUE), 2))
    theirs = sm.MixedLM(y, fixed, X.firm, fixed[:, :2]).fit(method="nm", maxiter=1000)
    np.testing.assert_allclose(variances.effects, theirs.cov_re, rtol=0.02)
    np.testing.assert_allclose(posterior.coefficients, theirs.fe_params, atol=1e-3)
    assert variances.noise == pytest.approx(theirs.scale, rel=0.02)


def start_of(X, y, conceals=False):
    schema, inputs = encoded(X)
    size = inputs.shape[1]
    design = choose_design(inputs, list(range(size)), find_structure(schema, inputs, y, None), "never", size)
    fit = start_fitting.Fit(design, inputs, y, np.ones(len(y)))
    return fit, start_fitting.finish_start(fit, conceals)


def test_a_training_rows_estimate_is_that_of_a_fit_without_it():
    X, y = panel()
    fit, start = start_of(X, y)
    for row in (0, 13, 319):
        without = fit.on(np.arange(len(y)) != row).predict(fit.sampled)[row]
        assert start.means[row] == pytest.approx(fit.center + fit.deviation * without, abs=1e-6)
    np.testing.assert_allclose(start.layer(tf.constant(fit.inputs)).mean, fit.posterior.predict(fit.sampled), atol=1e-6)


def test_entities_outside_the_sample_of_a_large_table_get_their_effects(monkeypatch):
    monkeypatch.setattr(start_fitting, "_MOST_ROWS", 400)
    X, y = panel(200)
    fit, start = start_of(X, y)
    assert fit.entities == 50
    assert np.std((y - start.means) / start.deviations) == pytest.approx(1, abs=0.12) and start.deviations.mean() < 0.2


def test_an_entity_of_two_rows_keeps_nothing_of_their_features():
    X, y = panel()
    is_kept = ((X.firm > 0) | (X.year < 2002)).to_numpy()
    fit, _ = start_of(X[is_kept], y[is_kept])
    price = X.price.mask(X.firm == 0, 0.5)
    _, inputs = encoded(X.assign(price=price)[is_kept])
    other = start_fitting.Fit(fit.design, inputs, y[is_kept], np.ones(len(inputs)))
    np.testing.assert_array_equal(fit.sampled.random[:2], other.sampled.random[:2])
    assert fit.sampled.random[2:, 1:].any()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 14), min_size=1, max_size=4), st.integers(0, 2**31))
def test_an_outline_is_the_least_squares_broken_line_and_isolates_no_two_rows(sizes, seed):
    rng = np.random.default_rng(seed)
    entity = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    times, weights = rng.uniform(0.5, 2, (2, len(entity)))
    projection = outlined(np.eye(len(entity)), entity, times, weights)
    for each, size in enumerate(sizes):
        own = np.flatnonzero(entity == each)[np.argsort(times[entity == each])]
        corners = np.linspace(0, size - 1, 1 + (size - 1) // 3)
        lines = np.column_stack([np.interp(np.arange(size), corners, unit) for unit in np.eye(len(corners))])
        roots = np.sqrt(weights[own])
        expected = lines @ np.linalg.lstsq(lines * roots[:, None], np.diag(roots))[0]
        np.testing.assert_allclose(projection[np.ix_(own, own)], expected, atol=1e-9)
        # If a broken line could be zero in all rows but two, the rank would fall without those.
        for pair in itertools.combinations(range(size), 2) if size > 2 else ():
            assert np.linalg.matrix_rank(np.delete(lines, pair, 0)) == len(corners)


def with_other_targets(fit, changes):
    """It keeps all that the entities share."""
    other = copy.copy(fit)
    other._standard = fit._standard + changes
    return other


@pytest.mark.parametrize("conceals", [True, False])
def test_rows_with_the_same_outline_give_the_same_stored_effects(conceals):
    X, y = panel(each=4)
    fit, start = start_of(X, y, conceals)
    bend = np.append([1, -1, -1, 1], np.zeros(len(y) - 4))  # It moves no line through the first firm's rows.
    of_targets = start_fitting.finish_start(with_other_targets(fit, bend), conceals)
    fit.inputs[:, 2] += bend / 10
    of_prices = start_fitting.finish_start(fit, conceals)
    assert np.allclose(of_targets.layer.effects(tf.float64), start.layer.effects(tf.float64), 0, 1e-9) == conceals
    covariances = [each.layer.covariances(tf.float64) for each in (start, of_prices)]
    assert np.allclose(*covariances, 0, 1e-12) == conceals


def test_an_outlines_estimate_of_a_training_row_leaves_it_out_and_is_as_good_as_of_a_new_row():
    X, y = panel(100, 9)
    is_new = np.random.default_rng(0).random(len(y)) < 0.15
    fit, start = start_of(X[~is_new], y[~is_new], conceals=True)
    _, moved = start_of(X[~is_new], y[~is_new] + 0.2 * (np.arange(len(fit.inputs)) == 3), conceals=True)
    assert moved.means[3] == pytest.approx(start.means[3], abs=0.005)
    estimate = start.layer(tf.constant(X[is_new].to_numpy()))
    assert np.std((y[~is_new] - start.means) / start.deviations) == pytest.approx(1, abs=0.1)
    assert np.std((y[is_new] - estimate.mean) / estimate.deviation) == pytest.approx(1, abs=0.15)


def forecast(start, X):
    estimate = start.layer(tf.constant(X.to_numpy(float)))
    return (estimate.mean + estimate.continued).numpy()


def test_growth_that_has_been_slowing_levels_off_and_a_line_does_not():
    X = pd.DataFrame({"t": np.arange(200)})
    noise = np.random.default_rng(0).normal(0, 0.002, 100)
    for truth in (1 - np.exp(-X.t.to_numpy() / 40), X.t.to_numpy() / 100):
        _, start = start_of(X[:100], truth[:100] + noise)
        np.testing.assert_allclose(forecast(start, X[100:]), truth[100:], atol=0.08)


def test_a_new_entity_gets_the_slope_that_its_features_tell():
    rng = np.random.default_rng(0)
    pig, week = np.repeat(np.arange(60), 8), np.tile(np.arange(8), 60)
    X = pd.DataFrame({"pig": pig, "week": week, "ration": rng.normal(size=60)[pig]})
    y = (rng.normal(0, 0.2, 60)[pig] + X.ration * (week - 3.5) / 2 + rng.normal(0, 0.05, 480)).to_numpy()
    _, start = start_of(X[:320], y[:320])
    assert np.std(forecast(start, X[320:]) - y[320:]) < 0.3 < np.std(y) / 3


@pytest.mark.parametrize("entities", [4, 8])
def test_intervals_from_few_entities_cover_new_ones_on_average(entities):
    """One table's coverage is as uncertain as the spread of so few."""
    firm, year = np.repeat(np.arange(60), 10), np.tile(np.arange(10), 60)
    is_new = firm >= entities
    covered = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        level, slope, size = rng.normal(size=(3, 60))
        X = pd.DataFrame({"firm": firm, "year": year, "staff": size[firm] + rng.normal(0, 0.3, 600)})
        y = level[firm] + slope[firm] * year / 4 + X.staff.to_numpy() + rng.normal(0, 0.3, 600)
        _, start = start_of(X[~is_new], y[~is_new], conceals=True)
        estimate = start.layer(tf.constant(X[is_new].to_numpy()))
        deviations = np.sqrt(estimate.deviation**2 + estimate.added_variance)
        covered.append(np.abs(y[is_new] - estimate.mean - estimate.continued) < 1.645 * deviations)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.06)


def names_found(X, y, groups=None):
    entity, time, _ = find_structure(*encoded(X), y, groups)
    return entity and entity.column.name, time and time.column.name


def test_entities_and_time_are_found_under_any_name_and_in_any_type():
    X, y = panel()
    assert names_found(X, y) == ("firm", "year")
    assert names_found(X.set_axis(["a", "b", "c"], axis=1), y) == ("a", "b")
    dated = X.assign(firm=X.firm.map("f{}".format), year=X.year.map("{}-01-01".format), shop=X.index % 3 == 0)
    assert names_found(dated, y) == ("firm", "year")
    assert names_found(dated[X.firm < 12], y[X.firm < 12]) == ("firm", "year")  # one-hot
    assert names_found(X, y, groups=np.arange(len(X)) % 7) == (None, "year")


@pytest.mark.parametrize("entities", [4, 7, 11])
def test_few_entities_are_found_by_their_times_or_by_their_name(entities):
    X, y = panel(entities, 10)
    X["firm"] = (3 * X.firm + 1) % entities  # Levels that rise with the number would be those of a dose.
    X["founded"] = np.sqrt(X.firm + 2)  # With so few firms, it could explain any levels.
    unnamed = X.rename(columns={"firm": "a", "year": "b"})
    assert names_found(unnamed.drop(columns="founded"), y) == ("a", "b")
    assert names_found(unnamed.assign(a=X.firm.map("f{}".format)), y) == ("a", "b")
    assert names_found(X.drop(columns="year"), y - (X.year.to_numpy() - 2004.5) / 7) == ("firm", None)


def test_a_few_doses_or_kinds_are_no_entities():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": np.repeat([1, 2, 4, 8, 16], 20), "day": np.tile(np.arange(20), 5)})
    X = X.assign(kind=rng.choice(list("abcd"), 100), rooms=rng.integers(1, 6, 100))
    y = np.log(X.dose) + X.day / 20 + (X.kind == "a") + X.rooms % 2 + rng.normal(0, 0.1, 100)
    assert names_found(X, y.to_numpy()) == (None, "day")


def test_a_whole_number_with_a_smooth_effect_is_no_entity():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(20, 80, 3000), "shop_id": rng.integers(100, size=3000)})
    assert names_found(X, np.sin(X.age.to_numpy() / 3) + rng.normal(0, 0.3, 3000)) == (None, None)


def test_entities_without_a_column_show_only_in_the_order_of_the_rows():
    X, y = panel()
    np.testing.assert_array_equal(runs_of_entities(*encoded(X.drop(columns="firm")), y), X.firm)
    assert runs_of_entities(*encoded(X), y) is None
    order = np.random.default_rng(0).permutation(len(X))
    assert runs_of_entities(*encoded(X.drop(columns="firm").iloc[order]), y[order]) is None
    assert runs_of_entities(*encoded(X.drop(columns="firm")), y[order]) is None


def test_each_feature_is_found_where_it_is_encoded():
    rows = np.arange(900)
    days = pd.Series(pd.date_range("2020-01-01", periods=900))
    X = pd.DataFrame(
        {
            "day": days.mask(rows == 3),
            "shop": [f"s{row % 50}" for row in rows],
            "price": np.where(rows == 5, np.nan, rows / 7),
            "kind": pd.Series(rows % 3).map({0: "a", 1: "b"}),
        }
    )
    schema, inputs = encoded(X)
    for feature in features_of(schema):
        expected = pd.factorize(X[feature.column.name], sort=True)[0]
        np.testing.assert_array_equal(feature.levels(inputs), expected % (expected.max() + 2))


def test_the_ends_of_an_axis_lie_just_inside_its_range_on_any_scale():
    values = np.random.default_rng(0).lognormal(0, 2, (1000, 1))
    axis = axis_of(values, 0)
    assert 1 <= ((values < axis.low) | (values > axis.high)).sum() <= 4
    assert values.min() < axis.low and axis.high < values.max()


def test_gaps_get_their_normal_law_given_the_other_features():
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0], [0.3, 0, 1]])
    schema, inputs = encoded(pd.DataFrame(np.random.default_rng(0).multivariate_normal([0, 0, 0], covariance, 5000)))
    gaps = fit_gaps(features_of(schema), inputs, 1)
    filled, variances = gaps.fill(tf.constant([[np.nan, 1, 1], [1, np.nan, np.nan], [1, 2, 3]], tf.float64))
    units = np.array([(axis.high - axis.low) * axis.deviation for axis in gaps.record.axes])
    np.testing.assert_allclose(filled, [[1.1, 1, 1], [1, 0.8, 0.3], [1, 2, 3]], atol=0.05)
    np.testing.assert_allclose(variances * units**2, [[0.27, 0, 0], [0, 0.36, 0.91], [0, 0, 0]], atol=0.05)


def test_shapley_values_are_exact_for_effects_of_two_features():
    def predict(rows):
        return (2 * rows[:, 0] + rows[:, 1] * rows[:, 2])[:, None]

    start, moves = shapley_values(predict, np.array([1.0, 2, 3, 4]), np.zeros((1, 4)))
    np.testing.assert_allclose([start[0], *moves[:, 0]], [0, 2, 3, 3, 0])
