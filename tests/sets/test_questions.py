"""Exchangeable Gaussians, whose answers have closed forms: x = m + e, with m ~ N(10, 2^2) and e ~ N(0, 1)."""

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import tfp_setflow as sf
from tfp_setflow.anomalies.spacing import SpacingScale, repetition
from tfp_setflow.columns.segments import Segments
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.models.architecture import Architecture, Base, Layer

OBSERVED, CANDIDATES = np.array([[12.5], [13.1], [11.2]]), np.array([[6.0], [10], [12], [14]])


def posterior(rows):
    """The mean and variance of m."""
    variance = 1 / (1 / 4 + len(rows))
    return variance * (10 / 4 + rows.sum()), variance


def predictive(rows):
    mean, variance = posterior(rows)
    return norm(mean, np.sqrt(1 + variance))


def draw(sizes, seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(rng.normal(10, 2), 1, (size, 1)) for size in sizes]


@pytest.fixture(scope="module", params=[False, True], ids=["independent", "stratified"])
def gaussian(request):
    """Its encoder is a little off, as a trained one is."""
    keras.utils.set_random_seed(0)
    layer = Layer.of(sf.bijectors.RandomEffects, "set", entity_size=1, global_size=1, set_hidden=(8,))
    model = sf.SetFlow(1, Architecture(1, (layer,), stratified_draws=request.param))
    (effects,) = model._padded_flow.members
    effects._center.assign([10.0])
    effects._spread.assign([2.0])
    return model


@pytest.fixture(scope="module")
def detector(gaussian):
    return sf.queries.AnomalyDetector(gaussian, draw([5, 12, 40] * 50, seed=1))


def test_prediction_and_ranking(gaussian):
    expected = predictive(OBSERVED).logpdf(CANDIDATES[:, 0])
    np.testing.assert_allclose(
        sf.queries.predictive_log_prob(gaussian, OBSERVED, CANDIDATES)[1:], expected[1:], atol=0.1
    )
    ratios = expected - predictive(OBSERVED[:0]).logpdf(CANDIDATES[:, 0])
    np.testing.assert_allclose(sf.queries.rank(gaussian, OBSERVED, CANDIDATES), ratios, atol=0.15, rtol=0.1)


def test_completion_draws_one_centre_for_each_set(gaussian):
    drawn = np.array([sf.queries.complete(gaussian, OBSERVED, 100, seed=seed) for seed in range(150)])[..., 0]
    mean, variance = posterior(OBSERVED)
    assert drawn.mean() == pytest.approx(mean, abs=0.15)
    assert drawn.mean(1).var() == pytest.approx(variance + 1 / 100, rel=0.3)
    assert drawn.var(1, ddof=1).mean() == pytest.approx(1, abs=0.04)


def test_an_embedding_is_the_posterior_mean(gaussian):
    sets = draw([1, 3, 20], seed=0)
    expected = [[(posterior(rows)[0] - 10) / 2] for rows in sets]
    np.testing.assert_allclose(sf.queries.embed(gaussian, sets), expected, atol=0.06)


def test_each_row_is_scored_given_the_others(detector):
    (rows,) = draw([12], seed=2)
    expected = [predictive(np.delete(rows, at)).logpdf(rows[at, 0]) for at in range(12)]
    np.testing.assert_allclose(detector.score([rows]).entities.log_prob, expected, atol=0.06)


def test_p_values_are_uniform_at_every_size(detector):
    found = detector.score(draw([5, 12, 40] * 60, seed=3))
    for _, p_values in found.sets.groupby("size").p_value:
        assert scipy.stats.kstest(p_values, "uniform").statistic < 0.25
    assert np.mean(found.sets.p_value <= 0.1) == pytest.approx(0.1, abs=0.07)
    assert np.mean(found.entities.p_value <= 0.05) == pytest.approx(0.05, abs=0.02)


def test_each_kind_of_oddity_is_caught_and_named(detector):
    usual = np.random.default_rng(0).normal(10, 1, (20, 1))
    sets = [usual + 10, np.vstack([usual, [[17]]]), np.vstack([usual, [[1e9]]]), np.full((20, 1), 10.0), usual]
    found = detector.score(sets)
    assert list(found.sets.reason[:4]) == ["odd group", "odd rows", "odd rows", "too regular"]
    assert found.sets.p_value[:4].max() < 0.02 < 0.2 < found.sets.p_value[4]
    assert found.sets.log_prob.idxmax() == 3  # Likelihood alone calls the copies the most normal.
    assert found.entities.query("set == 1").nsmallest(1, "p_value").row.item() == 20


def test_strays_show_in_dense_sets_if_the_reference_has_such(detector):
    rng = np.random.default_rng(0)
    spacing, line = SpacingScale([0, 0], [1, 1], 300), np.column_stack([np.arange(300.0), np.zeros(300)])
    line[[50, 150, 250], 1] = np.sqrt(24)  # 5 from their neighbours, where the others are 1
    assert spacing.measure(line, Segments.of_sizes([300]))[0, 1].numpy() == pytest.approx(np.log(5))
    assert detector.score([rng.normal(10, 1, (300, 1))]).sets.odd_rows.item() < 3


@pytest.mark.parametrize(("rows", "copies"), [(30, 2), (100, 10), (2000, 2), (400, 3)])
def test_copied_rows_are_too_regular_at_any_size(detector, rows, copies):
    (usual,) = draw([rows], seed=5)
    found = detector.score([np.repeat(usual, copies, 0)]).sets
    assert (found.reason[0], found.p_value[0]) == ("too regular", 1 / 151)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 20_000), st.integers(1, 4), st.floats(0.3, 300), st.floats(0, 0.9), st.integers(0, 1000))
def test_ties_that_chance_makes_are_no_copies(size, columns, spread, zeros, seed):
    rng = np.random.default_rng(seed)
    rows = np.round(spread * rng.standard_t(3, (size, columns))) * (rng.random((size, 1)) > zeros)
    assert repetition(rows, Segments.of_sizes([size])) == -np.inf


def test_sizes_that_the_reference_lacks_are_marked(detector):
    found = detector.score(draw([2, 4, 5, 20, 40, 41], seed=6)).sets
    assert list(found.outside_sizes) == [True, True, False, False, False, True]


def test_the_order_of_rows_does_not_matter(detector):
    sets = draw([1, 2, 30], seed=4)
    np.testing.assert_allclose(
        *(detector.score([rows[::way] for rows in sets]).sets.score for way in (1, -1)), atol=1e-3
    )


def test_bruno_s_answers_are_ratios_of_its_exact_densities():
    keras.utils.set_random_seed(0)
    model = sf.SetFlow(
        1, Architecture(0, (Layer.of(sf.bijectors.ActNorm, "entities", size=1),), Base.of(StudentTProcess))
    )
    rows, candidates = OBSERVED - 11, CANDIDATES / 4 - 2
    expected = model.log_prob([np.vstack([rows, each]) for each in candidates]) - model.log_prob([rows])
    np.testing.assert_allclose(sf.queries.predictive_log_prob(model, rows, candidates), expected, atol=1e-4)
    ratios = expected - model.log_prob(candidates[:, None])
    np.testing.assert_allclose(sf.queries.rank(model, rows, candidates), ratios, atol=1e-4)
    each = sf.queries.AnomalyDetector(model, draw([3] * 5, seed=0)).score([rows]).entities.log_prob
    without = model.log_prob([np.delete(rows, at, 0) for at in range(3)])
    np.testing.assert_allclose(each, model.log_prob([rows]) - without, atol=1e-4)


def test_classification_is_bayes_rule():
    keras.utils.set_random_seed(0)
    layer = Layer.of(sf.bijectors.ConditionalAffine, "entities", size=1, condition_size=10, hidden=())
    model, rng = sf.SetFlow(1, Architecture(0, (layer,)), num_classes=3), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.1, weight.shape).astype("float32"))
    ends = model.decode({"global_noise": np.zeros((3, 0)), "entities": [[[0.0], [1]]] * 3}, [0, 1, 2]).numpy()[..., 0]
    rows, prior = rng.normal(size=(6, 1)), [1, 2, 5]
    expected = scipy.special.softmax(norm(ends[:, 0], ends[:, 1] - ends[:, 0]).logpdf(rows).sum(0) + np.log(prior))
    np.testing.assert_allclose(sf.queries.classify(model, [rows], prior), [expected], atol=1e-5)


def test_a_normalising_model_answers_in_the_set_s_own_frame(tiny_model, make_sets):
    model, (rows,) = tiny_model(normalize="scale"), make_sets([9])
    moved = 5e6 + 100 * rows
    np.testing.assert_allclose(model.log_prob([moved]), model.log_prob([rows]), rtol=1e-5)
    here, there = (sf.queries.complete(model, each, 5, seed=0) for each in (rows, moved))
    np.testing.assert_allclose(there - 5e6, 100 * here, atol=0.01)
    here, there = (sf.queries.predictive_log_prob(model, each, each[:2]) for each in (rows, moved))
    np.testing.assert_allclose(there, here - 2 * np.log(100), atol=1e-3)


def test_only_the_position_columns_are_normalised(tiny_model, make_sets):
    model, plain = tiny_model(3, normalize="scale", position_columns=[0, 2]), tiny_model(3)
    (rows,) = make_sets([9], 3)
    by_hand = rows.copy()
    by_hand[:, ::2] -= rows[:, ::2].mean(0)
    by_hand[:, ::2] /= np.sqrt(np.square(by_hand[:, ::2]).sum(1).mean())
    np.testing.assert_allclose(model.normalization.of(rows).transform(rows), by_hand)
    np.testing.assert_allclose(model.log_prob([rows]), plain.log_prob([by_hand]), rtol=1e-5)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda _: sf.queries.complete(sf.SetFlow(1, "pilet"), OBSERVED, 3), "'latent' or 'bruno'"),
        (lambda model: sf.queries.rank(model, OBSERVED, np.ones((2, 3))), "candidates has 3 columns"),
        (lambda model: sf.queries.complete(model, OBSERVED, 0), "count"),
        (lambda model: sf.queries.classify(model, [OBSERVED]), "class labels"),
        (lambda model: sf.queries.AnomalyDetector(model), "needs a `reference`"),
        (lambda model: sf.queries.AnomalyDetector(model, [OBSERVED]), "has 1 sets, but needs 5"),
    ],
)
def test_a_question_without_an_answer(gaussian, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(gaussian)
