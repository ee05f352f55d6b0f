"""Queries to small models of benches, whose true surfaces are known."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from benches import COLUMNS, bench, facing, moved
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import tfp_setflow as sf
from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.networks.gaussians import Gaussians, outer


@pytest.fixture(scope="module")
def model(stored_scans):
    return stored_scans("plain")


def distances(points, truth):
    return KDTree(truth[:, :3]).query(points[:, :3])[0]


def test_gaussians_agree_with_scipy():
    rng = np.random.default_rng(0)
    mean, factors, rows, direction = (rng.normal(size=shape) for shape in (3, (3, 3), (5, 5), 3))
    covariance, packed = factors.T @ factors, tf.reduce_sum(outer(tf.constant(factors)), 0)
    positions = Gaussians.from_moments(np.log([[0.5]]), tf.constant([[mean]]), packed[None, None])
    whole = positions.extended(np.array([[[1.0, 2]]]), np.array([[[4.0, 9]]]))
    expected = scipy.stats.multivariate_normal(mean, covariance).logpdf(rows[:, :3]) + np.log(0.5)
    expected += scipy.stats.norm([1, 2], [2, 3]).logpdf(rows[:, 3:]).sum(1)
    np.testing.assert_allclose(log_terms(whole, rows[None])[0, :, 0], expected, rtol=2e-3)
    blurred = Gaussians.from_moments(np.log([[0.5]]), tf.constant([[mean]]), packed[None, None] + [2, 0, 2, 0, 0, 2])
    np.testing.assert_allclose(whole.blurred(2).whitening[..., :3, :3], blurred.whitening, atol=1e-3)
    np.testing.assert_allclose(whole.blurred(2).offset[0, 0], [*blurred.offset[0, 0], 1 / 2, 2 / 3], atol=1e-3)
    along = np.ravel(whole.along(direction[None, None]))
    np.testing.assert_allclose(along, [mean @ direction, np.sqrt(direction @ covariance @ direction)], rtol=1e-3)


@pytest.mark.parametrize("size", [5, 300, 5000])
def test_the_next_point_has_a_normalised_density_from_which_it_is_drawn(model, size):
    """By importance sampling, from the true surface blurred at three widths."""
    posterior, rng = model.flow_.posterior(facing(903, size)), np.random.default_rng(0)
    centers, widths = facing(903, 1500, points_seed=1), np.array([0.04, 0.12, 0.6])
    points = rng.choice(centers, 30_000) + rng.choice(widths, (30_000, 1)) * rng.normal(size=(30_000, 3))
    squares = scipy.spatial.distance.cdist(points, centers, "sqeuclidean").astype(np.float32)
    proposal = np.mean(
        [np.exp(squares * np.float32(-0.5 / own**2)).mean(1) / (2 * np.pi * own**2) ** 1.5 for own in widths], 0
    )
    weights = np.exp(posterior.log_prob(points)) / proposal
    assert weights.mean() == pytest.approx(1, abs=0.06)
    drawn = posterior.sample(4000, rng)
    np.testing.assert_allclose(drawn.mean(0), np.average(points, 0, weights), atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(points.T, aweights=weights), atol=0.02)


@pytest.mark.parametrize(("noise", "least_gain"), [(0, 0.5), (0.004, -0.01)])
def test_detail_grows_with_the_scan_unless_noise_hides_it(model, noise, least_gain):
    unseen, scan = np.split(bench(901, 25_000, noise=noise)[:, :3], [1000])
    scores = [sf.queries.predictive_log_prob(model.flow_, scan[:size], unseen).mean() for size in (40, 200, 1000, None)]
    assert (np.diff(scores) > [0.3, 0.03, least_gain - 0.05]).all()
    assert model.score_samples([scan])[0] / len(scan) > scores[2] + least_gain - 0.1


def test_answers_ignore_the_order_of_the_points(model):
    scan = facing(902)
    one, other = (model.anomalies([each]) for each in (scan, scan[::-1]))
    np.testing.assert_allclose(one.entities.score, other.entities.score[::-1])
    assert one.sets.score[0] == other.sets.score[0]
    assert one.sets.log_prob[0] == pytest.approx(model.flow_.log_prob([scan]).numpy()[0], rel=1e-4)


def test_a_point_does_not_vouch_for_itself(model):
    scan = facing(901)
    scan[0] = [0.3, 0, 0.08]
    posterior = model.flow_.posterior(scan)
    assert posterior.held_out[0] < posterior.held_out[1:].min()
    assert posterior.held_out[0] < posterior.log_prob(scan[:1])[0]


def test_strays_a_bulge_and_a_missing_part_are_found(model):
    good, strays, bulging = (facing(901) for _ in range(3))
    strays[:6] += 0.06 * np.sign(np.random.default_rng(0).normal(size=(6, 3)))
    is_bulge = np.linalg.norm(bulging - [0.35, 0, 0], axis=1) < 0.2
    bulging[is_bulge, 2] += 0.1
    found = model.anomalies([good, strays, bulging, good[(good[:, 0] < 0.3) | (good[:, 2] < 0.3)]])
    points = found.entities.groupby("set").score
    assert roc_auc_score(np.arange(600) < 6, points.get_group(1)) > 0.98
    assert roc_auc_score(is_bulge, points.get_group(2)) > 0.95
    assert (found.sets.score[1:] > found.sets.score[0] + 2).all()
    assert 0 < np.mean(found.entities.p_value[:600] < 0.05) < 0.1


@pytest.mark.parametrize("size", [1, 2, 33])
def test_tiny_tied_and_remote_sets_get_finite_answers(model, size):
    sets = [facing(901, size), np.zeros((size, 3)), facing(901, size) + 1e12]
    found = model.anomalies(sets)
    assert np.isfinite(found.entities[["log_prob", "score"]]).all(axis=None)
    assert not found.sets.score.isna().any()
    assert np.isfinite(model.transform(sets)).all()


def test_a_shape_ranks_its_own_points_first(model):
    scores = sf.queries.rank(model.flow_, facing(901), np.vstack([facing(901, 100, 1), facing(900, 100)]))
    assert np.median(scores[:100]) > 0 > np.median(scores[100:])


@pytest.mark.parametrize(("seed", "axis"), [(901, 0), (901, 2), (903, 1)])
def test_a_half_is_kept_and_completed(model, seed, axis):
    whole = facing(seed, 1000)
    half = whole[whole[:, axis] < 0.05]
    answers = [rows[list("xyz")].to_numpy() for _, rows in model.complete([half], partial=True, draws=2).groupby("set")]
    for answer in answers:
        np.testing.assert_array_equal(answer[: len(half)], half)
        assert len(answer) == pytest.approx(len(whole), rel=0.25)
        assert sf.metrics.chamfer(answer, whole) < 0.15 * sf.metrics.chamfer(half, whole)
    assert not np.array_equal(*answers)


@pytest.mark.parametrize("count", [10, 3000])
def test_a_count_of_new_points_lies_on_the_missing_side(model, count):
    whole = facing(901, 1000)
    new = sf.queries.complete(model.flow_, whole[whole[:, 0] < 0], count, seed=0, partial=True)
    assert len(new) == count
    assert np.mean(new[:, 0] > -0.05) > 0.85
    with pytest.raises(ValueError, match="set 0: a partial scan needs 32 points, but this one has 9"):
        model.complete([whole[:9]], partial=True)


def test_a_partial_scan_needs_a_model_of_surfaces(tiny_model):
    model, scan = sf.SetDensity.load(tiny_model(entity_size=3)), facing(1)
    with pytest.raises(ValueError, match="`partial` needs a model of surfaces"):
        model.complete([scan], partial=True)
    with pytest.raises(ValueError, match="`draws` needs `partial`"):
        model.complete([scan], draws=2)


@pytest.mark.slow
def test_a_posed_model_answers_in_the_scans_own_coordinates(stored_scans):
    model, scan, dense = stored_scans("posed"), bench(901), moved(bench(901, 20_000, 1), 5)
    found, unit = model.anomalies([scan, moved(scan, 5)]), np.linalg.norm(dense[:, :3].std(0))
    assert found.sets.log_prob[0] == pytest.approx(found.sets.log_prob[1], rel=1e-3)
    new = model.complete([moved(scan, 5)], 500)[COLUMNS].to_numpy()
    apart, nearest = KDTree(dense[:, :3]).query(new[:, :3])
    assert np.median(apart) < 0.03 * unit
    assert np.median(np.sum(new[:, 3:6] * dense[nearest, 3:6], 1)) > 0.99
    assert np.mean((new[:, 6] > 128) == (dense[nearest, 6] > 128)) > 0.97

    half = moved(scan[scan[:, 0] < 0.1], 5)
    whole = model.complete([half], partial=True)[COLUMNS].to_numpy()
    assert distances(dense, whole).mean() < 0.4 * distances(dense, half).mean()


@pytest.mark.slow
def test_samples_have_unit_normals_and_colours_that_follow_them(stored_scans):
    drawn = stored_scans("posed").sample(1, 600)[COLUMNS].to_numpy()
    np.testing.assert_allclose(np.linalg.norm(drawn[:, 3:6], axis=1), 1)
    assert np.isin(drawn[:, 6:], np.arange(256)).all()
    red = drawn[drawn[:, 6] > 128]
    across = np.linalg.svd(red[:, :3] - red[:, :3].mean(0))[2][-1]
    assert np.median(np.abs(red[:, 3:6] @ across)) > 0.98
