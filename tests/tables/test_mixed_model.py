"""The mixed model that a table's rows start from, against dense normal laws, statsmodels and a known truth."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Scale, Schema
from tfp_setflow.tables.classical import fit_classical
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.mixed.fitting import Observations, fit_mixed
from tfp_setflow.tables.mixed.layer import _along_time
from tfp_setflow.tables.mixed.parameters import Clock, Covariances, Extrapolation, MixedModel
from tfp_setflow.tables.mixed.rescaling import with_scales_in_time
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.plan import PartPlan
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import draw_cells, laws_of_cells, score_cells

LINEAR = Scale(0, 1e6, 0, 1e-6)
TIME, X, Y = (Column(name, scale=LINEAR) for name in "txy")
TRUTH = Covariances(
    start=np.array([[1, 0.8, 0.1, 0], [0.8, 1, 0, 0], [0.1, 0, 0.5, -0.3], [0, 0, -0.3, 0.4]]),
    noise=np.array([[0.04, -0.02], [-0.02, 0.05]]),
    walk=np.array([[0.3, 0.2], [0.2, 0.3]]),
    bend=np.array([[0.2, 0.0], [0.0, 0.1]]),
)
BEYOND = Extrapolation(walk=np.array([[0.2, 0.1], [0.1, 0.2]]), turn=np.array([[0.5, 0], [0, 0.3]]))
TREND = np.array([0.7, -0.4])


def dense(times, beyond=BEYOND):
    """The mean and the covariance of a set's cells, a row after another."""
    lines = np.kron(np.column_stack([np.ones_like(times), times]), np.eye(2))
    earlier, later = np.minimum.outer(times, times), np.maximum.outer(times, times)
    past = (times - 1).clip(0)
    kernels = [np.eye(len(times)), earlier, earlier**2 * (3 * later - earlier) / 6]
    kernels += [np.minimum.outer(past, past), np.outer(past, past)]
    within = sum(map(np.kron, kernels, [*TRUTH[1:], *beyond]))
    return np.outer(times, TREND).ravel(), lines @ TRUTH.start @ lines.T + within


def drawn_set(rng, size, last_time):
    times = np.sort(rng.uniform(0, last_time, size))
    return np.column_stack([times, rng.multivariate_normal(*dense(times)).reshape(-1, 2)])


def nothing(records):
    return Condition.without_rules(np.zeros((len(records.sizes), 1)))


@pytest.fixture(scope="module")
def started():
    """The untrained model of t, x and y, with the true parameters. Its time is t, or else always 0."""
    model = RowModel([TIME, X, Y], [0], RowSizes(4, 1, 1, has_neighbors=True, has_mixed_model=True))
    rng = np.random.default_rng(0)
    records = Records.of_sets([drawn_set(rng, 4, 1) for _ in range(30)])
    classical = fit_classical(model.scales, records, nothing(records).features.numpy(), np.arange(3), 1, True)
    blank = MixedModel.blank(3, 3, 3, 1, 1)

    def with_time(matrix):
        """The time's own entries are those of an independent number."""
        places = [1, 2, 4, 5][: len(matrix)]
        wider = np.eye(len(matrix) * 3 // 2)
        wider[np.ix_(places, places)] = matrix
        return wider

    slopes = np.append(0, TREND)
    mixed = blank._replace(
        is_fitted=np.ones(()),
        clock=Clock(np.zeros(()), np.ones(()), np.ones(()), blank.clock.frequencies),
        shared=blank.shared._replace(curve=np.outer(np.arange(65) > 0, slopes), end_slopes=np.stack([slopes] * 2)),
        covariances=Covariances(*map(with_time, TRUTH)),
        extrapolation=Extrapolation(*map(with_time, BEYOND)),
    )
    # This turns off the components at a row's neighbours, which the closed forms lack.
    head = model.network.head.weight.numpy()
    head[:, 0, 1:4] = -1e4
    model.network.head.assign(head)

    def start(is_timed):
        model.start_from(classical, 0 if is_timed else -1, mixed)
        return model

    return start


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_set_s_likelihood_is_that_of_its_dense_normal_law(started, is_timed):
    rng = np.random.default_rng(1)
    sets = [drawn_set(rng, size, 1.6 * is_timed) for size in (1, 7, 2, 20, 7)]
    records = Records.of_sets([rng.permutation(rows) for rows in sets])
    terms = score_cells(started(is_timed), records, nothing(records), in_sequence=True)
    expected = [scipy.stats.multivariate_normal(*dense(rows[:, 0])).logpdf(rows[:, 1:].ravel()) for rows in sets]
    np.testing.assert_allclose(records.totals(terms[:, 1:]).sum(1), expected, atol=0.01)


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_gap_s_law_is_the_dense_one_given_all_other_cells_and_is_what_is_drawn(started, is_timed):
    model = started(is_timed)
    rng = np.random.default_rng(2)
    sets = [drawn_set(rng, size, 1.6 * is_timed) for size in (1, 9, 3, 12)]
    for rows in sets:
        rows[:, 1:][rng.random((len(rows), 2)) < 0.35] = np.nan
    sets[2][:, 1] = np.nan  # a blank column
    expected = []
    for rows in sets:
        mean, covariance = dense(rows[:, 0])
        cells = rows[:, 1:].ravel()
        known, asked = np.flatnonzero(~np.isnan(cells)), 2 * np.flatnonzero(np.isnan(rows[:, 1]))
        gains = covariance[np.ix_(asked, known)] @ np.linalg.inv(covariance[np.ix_(known, known)])
        variances = np.diag(covariance[np.ix_(asked, asked)] - gains @ covariance[np.ix_(known, asked)])
        expected += zip(mean[asked] + gains @ (cells - mean)[known], np.sqrt(variances), strict=True)

    records = Records.of_sets(sets).without_gaps()
    found = np.full((len(records.values), 2), np.nan)
    for rows, laws in laws_of_cells(model, records, nothing(records), 1):
        found[rows] = laws.quantiles(scipy.stats.norm.cdf([0, 1]))
    found = found[~records.is_known[:, 1]]
    np.testing.assert_allclose(np.column_stack([found[:, 0], found[:, 1] - found[:, 0]]), expected, atol=0.005)

    copies = records.take([2] * 3000)
    is_wanted = ~copies.is_known & [False, True, False]
    drawn = draw_cells(model, copies, nothing(copies), is_wanted, 0, DrawOptions(with_gaps=False))[:, 1].reshape(-1, 3)
    first = np.count_nonzero(~records.is_known[: records.starts[2], 1])
    np.testing.assert_allclose(np.transpose([drawn.mean(0), drawn.std(0)]), expected[first : first + 3], atol=0.07)


def test_the_filters_stay_accurate_over_a_long_set(started):
    rows = drawn_set(np.random.default_rng(3), 600, 2.5)
    mean, covariance = dense(rows[:, 0])
    precision = np.linalg.inv(covariance)
    asked = np.array([0, 300, 599])
    errors = (precision @ (rows[:, 1:].ravel() - mean) / np.diag(precision))[2 * asked]
    expected = rows[asked, 1] - errors
    rows[asked, 1] = np.nan
    records = Records.of_sets([rows]).without_gaps()
    _, laws = next(laws_of_cells(started(True), records, nothing(records), 1))
    np.testing.assert_allclose(laws.quantiles([0.5]).numpy()[:, 0], expected, atol=0.01)


def fitted(places, times, sizes, time_column, levels=None):
    levels = np.full((len(places), 1), -1) if levels is None else levels
    seen = Observations(places, levels, times, sizes, np.zeros((len(sizes), 1)))
    return fit_mixed(MixedModel.blank(1, places.shape[1], 8, 1, 1), seen, time_column)[0]


def test_the_fit_converges_to_the_true_covariances_and_trend(monkeypatch):
    """By default it stops sooner, since the split of a correlation between noise and walk hardly moves a prediction."""
    monkeypatch.setattr("tfp_setflow.tables.mixed.fitting._JOINT_ROUNDS", 60)
    rng = np.random.default_rng(0)
    times = np.linspace(0, 1, 9)
    cells = rng.multivariate_normal(*dense(times), 660).reshape(-1, 2)
    cells[rng.random(cells.shape) < 0.1] = np.nan
    model = fitted(cells, np.tile(2000 + 8 * times, 660), np.full(660, 9), TIME)
    assert (model.clock.origin, model.clock.span, model.clock.steps) == (2000, 8, 8)
    np.testing.assert_allclose(model.shared.curve[:9], np.outer(times, TREND), atol=0.12)
    np.testing.assert_allclose(model.shared.end_slopes, [TREND, TREND], atol=0.15)
    np.testing.assert_allclose(model.covariances.start, TRUTH.start, atol=0.15)
    np.testing.assert_allclose(model.covariances.noise, TRUTH.noise, atol=0.008)
    np.testing.assert_allclose(model.covariances.walk, TRUTH.walk, atol=0.08)


def test_the_fit_stays_accurate_over_long_sets():
    rng = np.random.default_rng(0)
    noise = rng.multivariate_normal([0, 0], 0.01 * TRUTH.noise, (8, 200))
    walks = rng.multivariate_normal([0, 0], TRUTH.walk / 200, (8, 200)).cumsum(1)
    model = fitted((walks + noise).reshape(-1, 2), np.tile(np.arange(200.0), 8), np.full(8, 200), TIME)
    np.testing.assert_allclose(model.covariances.walk, TRUTH.walk, rtol=0.25)


def test_without_time_it_agrees_with_statsmodels():
    statsmodels = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 300)
    owner = np.repeat(np.arange(300), sizes)
    effects = rng.normal(0, 0.8, 300)[owner]
    is_treated = rng.random(len(owner)) < scipy.stats.norm.cdf(effects / 4)
    values = effects + 0.3 * is_treated + rng.normal(0, 0.5, len(owner))
    model = fitted(values[:, None], 0 * values, sizes, None, levels=3 + is_treated[:, None])
    rival = statsmodels.MixedLM(values, np.column_stack([np.ones(len(owner)), is_treated]), owner).fit()
    found = [
        np.diff(model.shared.of_levels[0, 3:5, 0])[0],
        model.covariances.start[0, 0],
        model.covariances.noise[0, 0],
    ]
    np.testing.assert_allclose(found, [rival.fe_params[1], rival.cov_re[0, 0], rival.scale], rtol=0.03)


@pytest.mark.parametrize("time_column", [TIME, None])
@pytest.mark.parametrize("seed", range(6))
def test_odd_tables_get_covariances_that_have_a_root(seed, time_column):
    """Few sets, lone rows, tied and absent times, and numbers that are constant, copied, rare or absent."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, rng.integers(2, 9), rng.integers(3, 12)) + (seed > 0)
    values = rng.normal(size=sizes.sum())
    times = rng.integers(rng.integers(1, 5), size=len(values)).astype(float)
    rare = np.where(rng.random(len(values)) < 0.2, values, np.nan)
    places = np.column_stack([values, values, 0 * values, times, rare, values * np.nan, values.clip(1) ** 9])
    times[1::7] = np.nan
    model = fitted(places, times if time_column else 0 * values, sizes, time_column)
    assert all(np.isfinite(part).all() for part in [*model.shared, *model.covariances, *model.extrapolation])
    assert np.linalg.eigvalsh(model.covariances.noise).min() > 0
    assert np.linalg.eigvalsh(model.covariances.start).min() > -1e-9


def forecast_of_shared_curve(curve, later, seed=0):
    """The forecast at a `later` time, of 40 sets that follow the curve from time 0 to 1; and its deviation."""
    rng = np.random.default_rng(seed)
    times = np.tile(np.linspace(0, 1, 11), 40)
    levels = rng.normal(0, 0.3, 40)
    cells = curve(times) + (levels - levels.mean()).repeat(11) + rng.normal(0, 0.05, len(times))
    model = fitted(cells[:, None], 10 * times, np.full(40, 11), TIME)
    variance = model.extrapolation.walk * (later - 1) + model.extrapolation.turn * (later - 1) ** 2
    return _along_time(model, np.array([later])).numpy()[0, 0], np.sqrt(variance[0, 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_that_was_flattening_levels_off(sign):
    def curve(times):
        return sign * np.log(scipy.special.expit(8 * (times - 0.75)))

    found, deviation = forecast_of_shared_curve(curve, 2.0)
    straight_on = curve(1.0) + (curve(1.0) - curve(0.9)) / 0.1
    assert abs(found - curve(2.0)) < min(abs(straight_on - curve(2.0)) / 5, deviation)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_goes_on(seed):
    found, deviation = forecast_of_shared_curve(lambda times: 2 * times, 1.5, seed)
    assert abs(found - 3) < 0.06
    assert deviation < 0.1


def test_a_curve_that_was_steepening_keeps_its_last_slope():
    found, _ = forecast_of_shared_curve(np.square, 1.5)
    assert found == pytest.approx(2, abs=0.1)


def test_sets_keep_slopes_of_their_own():
    rng = np.random.default_rng(0)
    times = np.tile(np.linspace(0, 1, 5), 300)
    cells = (rng.normal(size=300).repeat(5) + rng.normal(size=300).repeat(5) * times) + rng.normal(0, 0.1, 1500)
    covariances = fitted(cells[:, None], 4 * times, np.full(300, 5), TIME).covariances
    assert covariances.start[1, 1] == pytest.approx(1, rel=0.2)
    assert covariances.walk[0, 0] < 0.1


@pytest.mark.parametrize("numbers", [8, 40])
def test_few_sets_of_many_numbers_give_honest_laws_and_keep_a_tight_relation(numbers):
    """Three factors make the levels, but the last number is nearly the one before it."""
    rng = np.random.default_rng(0)
    roots = np.hstack([rng.normal(0, 0.5, (numbers, 3)), 0.5 * np.eye(numbers)])
    roots[-1] = roots[-2] + 0.03 * np.eye(numbers + 3)[-1]
    truth = roots @ roots.T
    cells = (rng.normal(size=(50, numbers + 3)) @ roots.T).repeat(6, 0) + rng.normal(0, 0.02, (300, numbers))
    precision = np.linalg.inv(fitted(cells, np.zeros(300), np.full(50, 6), None).covariances.start[:numbers, :numbers])
    claimed = 1 / np.diag(precision)
    actual = np.diag(precision @ truth @ precision) * claimed**2  # in a new set, of each level given the others
    assert 0.6 < np.mean(actual / claimed) < 1.3
    assert np.sqrt(claimed[-1]) < 0.08


@pytest.mark.parametrize(
    ("rows", "numbers", "has_mixed_model"), [(600, 45, True), (600, 70, False), (20_000, 32, True), (20_000, 45, False)]
)
def test_small_tables_afford_a_mixed_model_of_more_numbers(rows, numbers, has_mixed_model):
    records = Records.of(np.zeros((rows, numbers)), np.full(rows // 10, 10))
    plain = PartPlan.of(records)
    plan = plain.for_columns([X] * numbers, records.sizes)
    assert plan.sizes.has_mixed_model == has_mixed_model
    assert (plan.batch_rows < plain.batch_rows) == has_mixed_model


def test_growth_by_a_share_gets_a_logarithmic_scale():
    rng = np.random.default_rng(0)
    times = np.tile(np.arange(10.0), 40)
    values = 100 * np.exp(0.2 * times + rng.normal(0, 0.3, 40).repeat(10) + rng.normal(0, 0.05, 400))
    column = Column.from_dict(dataclasses.asdict(Column("x", scale=Scale(300, 1e9, 0, 1e-7))) | {"low": {"at": 0}})
    rows = Records.of(np.column_stack([times, values]), np.full(40, 10))
    time, found = with_scales_in_time(Schema((TIME, column)), rows, 0).columns
    assert time == TIME
    assert (
        pd.Series(np.arcsinh((values - found.scale.center) / found.scale.width)).corr(pd.Series(np.log(values))) > 0.999
    )
