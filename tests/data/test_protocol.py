import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree

from tfp_setflow.data import procedural, protocol


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_normalize_uses_one_range_over_all_axes():
    cloud = np.array([[0, 6, 2], [2, 10, 2]])  # The range is 10, though no single axis spans more than 4.
    result = protocol.normalize(np.stack([cloud, 7 * cloud]))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, [[[-0.1, -0.2, 0], [0.1, 0.2, 0]]] * 2, atol=1e-7)


@pytest.mark.parametrize(
    ("clouds", "message"),
    [
        (np.eye(3), r"shape \[3, 3\]"),
        (np.ones((1, 5, 2)), r"shape \[1, 5, 2\]"),
        (np.ones((1, 0, 3)), r"shape \[1, 0, 3\]"),
        ([np.eye(3), np.eye(3) * np.nan], "cloud 1 holds NaN"),
        ([np.eye(3), np.full((3, 3), np.inf)], "cloud 1 holds NaN or infinity"),
        ([np.eye(3), [[1, 2, 3]] * 3], "cloud 1 is one repeated point"),
    ],
)
def test_normalize_rejects_bad_clouds(clouds, message):
    with pytest.raises(ValueError, match=message):
        protocol.normalize(clouds)


@pytest.mark.parametrize("set_size", [1, 4, 10])
def test_draw_is_uniform_without_replacement_with_noise(rng, set_size):
    clouds = np.broadcast_to(np.arange(10.0)[:, None], (4000, 10, 3))  # A point's coordinates are its index.
    sets = protocol.draw(clouds, set_size, rng)
    assert (sets.shape, sets.dtype) == ((4000, set_size, 3), np.float32)
    indices = sets[..., 0].round().astype(int)
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()
    for position in indices.T:
        assert stats.chisquare(np.bincount(position, minlength=10)).pvalue > 1e-4
    assert stats.kstest((sets - indices[..., None]).ravel(), stats.norm(0, 0.001).cdf).pvalue > 1e-4


def test_draw_keeps_each_set_within_its_cloud(rng):
    clouds = np.broadcast_to(np.arange(5.0)[:, None, None], (5, 10, 3))
    np.testing.assert_allclose(protocol.draw(clouds, 10, rng), clouds, atol=0.01)


@pytest.mark.parametrize("set_size", [0, 11])
def test_draw_rejects_impossible_sizes(rng, set_size):
    with pytest.raises(ValueError, match=f"set_size is {set_size}.* 10 points"):
        protocol.draw(np.ones((2, 10, 3)), set_size, rng)


def test_augment_applies_the_eight_upright_symmetries_and_mild_rescaling(rng):
    result = protocol.augment(np.broadcast_to(np.vstack([np.eye(3), -np.eye(3)]), (4000, 6, 3)), rng)
    assert result.dtype == np.float32
    np.testing.assert_allclose(np.ptp(result, axis=(1, 2)), 1, atol=1e-6)
    np.testing.assert_allclose(result.mean(axis=1), 0, atol=1e-6)
    images = result[:, :3]  # of the unit vectors
    assert (np.count_nonzero(images.round(4), axis=2) == 1).all()
    assert (images[:, 2, 2] > 0).all()
    _, counts = np.unique(np.sign(images.round(4)).astype(int), axis=0, return_counts=True)
    assert len(counts) == 8
    assert stats.chisquare(counts, 4000 * (0.15 / 8 + 0.85 * np.eye(8)[-1])).pvalue > 1e-4  # the identity is last
    log_lengths = np.log(np.linalg.norm(images, axis=2))
    assert np.std(log_lengths[:, 0] - log_lengths[:, 2]) == pytest.approx(0.07 * np.sqrt(2), rel=0.05)


@pytest.mark.parametrize("step", [protocol.augment, lambda clouds, rng: protocol.draw(clouds, 5, rng)])
def test_one_seed_gives_one_result_and_the_input_is_untouched(rng, step):
    clouds = rng.random((3, 20, 3), dtype=np.float32)
    clouds.flags.writeable = False
    np.testing.assert_array_equal(step(clouds, np.random.default_rng(1)), step(clouds, np.random.default_rng(1)))


def test_flowscan_s_protocol_normalises_512_exact_points_by_themselves():
    shapes = procedural.generate(["lamp"]).test
    points, _ = protocol.fixed_sets(shapes, protocol="flowscan")
    assert points.shape == (len(shapes.points), 512, 3)
    np.testing.assert_allclose(points.mean(1), 0, atol=1e-6)

    # Both protocols take a cloud's points in the same order, so FlowScan's steps can be redone on the stored points.
    noisy, _ = protocol.fixed_sets(shapes)
    _, stored_at = KDTree(shapes.points[0]).query(noisy[0, :512])
    drawn = shapes.points[0, stored_at]
    scaled = (drawn - drawn.min()) / (drawn.max() - drawn.min())
    errors = np.abs(points[0] - (scaled - scaled.mean(0))).max(1)
    assert np.median(errors) < 1e-4
