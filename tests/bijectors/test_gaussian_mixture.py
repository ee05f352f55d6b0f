import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_setflow.bijectors.gaussian_mixture import draw_rest, log_terms
from tfp_setflow.networks.gaussians import Gaussians


def gaussians_of(weights, means, factors, dtype):
    """The covariance of each is its factor times that factor's transpose."""
    whitening = np.linalg.inv(factors)
    parts = np.log(weights), whitening, np.einsum("mij,mj->mi", whitening, means)
    return Gaussians(*(tf.constant(part[None], dtype) for part in parts))


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_a_thin_gaussian_far_from_the_origin_keeps_its_precision_in_float32(columns):
    rng = np.random.default_rng(0)
    mean = np.array([5.0, -4.0, 3.0])
    factor = np.array([[1, 0, 0], [0.5, 1, 0], [-1, 0.25, 2]]) / 256
    rows = (mean + rng.normal(size=(50, 3)) @ factor.T).astype(np.float32)[:, :columns]
    truth = stats.multivariate_normal(mean[:columns], (factor @ factor.T)[:columns, :columns])
    found = log_terms(gaussians_of([0.3], mean[None], factor[None], "float32"), tf.constant(rows[None]))
    np.testing.assert_allclose(found[0, :, 0], np.log(0.3) + truth.logpdf(rows), atol=1e-4)


@pytest.mark.parametrize("count", [1, 31, 32, 33, 100])
def test_drawing_picks_each_component_for_its_share_of_the_quantiles(count):
    rng = np.random.default_rng(count)
    weights = rng.dirichlet(np.ones(count))
    quantiles = rng.random(500)
    means = np.stack([np.zeros(count), 100 * np.arange(count)], 1)
    gaussians = gaussians_of(weights, means, np.tile(np.eye(2), (count, 1, 1)), "float64")
    noise = np.stack([rng.normal(size=500), stats.norm.ppf(quantiles)], 1)
    drawn = draw_rest(gaussians, tf.constant(noise[None]))[0][0, :, 1].numpy()
    # The components do not overlap, so the draw is the mixture's own quantile.
    np.testing.assert_allclose(stats.norm.cdf(drawn[:, None] - means[:, 1]) @ weights, quantiles, atol=1e-9)
