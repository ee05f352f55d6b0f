import numpy as np
import pytest
import tensorflow_probability as tfp
from scipy import stats

import tfp_setflow as sf

MEAN, DEVIATION, Y = np.array([0.0, 3, -1]), np.array([1.0, 2, 0.1]), np.array([0.3, -2, -1.05])
NORMAL = tfp.distributions.Normal(MEAN, DEVIATION)


def test_scores_are_the_normals_closed_forms():
    z = (Y - MEAN) / DEVIATION
    crps = DEVIATION * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert sf.metrics.crps(NORMAL, Y) == pytest.approx(crps.mean(), rel=1e-3)
    assert sf.metrics.nll(NORMAL, Y) == pytest.approx(-stats.norm.logpdf(Y, MEAN, DEVIATION).mean())
    np.testing.assert_allclose(sf.metrics.pit(NORMAL, Y), stats.norm.cdf(z))


def test_coverage_includes_the_ends():
    assert sf.metrics.interval_coverage([[0, 1], [0, 1], [0, 1], [0, 1]], [0, 0.5, 1, 1.1]) == 0.75


@pytest.mark.parametrize(("y", "message"), [(Y[:, None], r"shape \[3, 1\]"), ([0, np.nan, 0], "no value in row 1")])
def test_values_that_do_not_match_are_refused(y, message):
    for score in (sf.metrics.nll, sf.metrics.crps, sf.metrics.pit):
        with pytest.raises(ValueError, match=message):
            score(NORMAL, y)


def test_a_fan_chart_draws_the_quantiles_in_order():
    axes = sf.plots.fan_chart([2, 0, 1], NORMAL, levels=[0.5])
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0, 3], [1, -1], [2, 0]])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(stats.norm.ppf(0.75, 3, 2))


def test_a_calibration_plot_is_the_empirical_distribution():
    line = sf.plots.calibration_plot([0.9, 0.2]).lines[-1]
    np.testing.assert_allclose(line.get_xydata(), [[0, 0], [0.2, 0.5], [0.9, 1], [1, 1]])


def test_the_energy_score_is_the_crps_of_one_target_and_has_its_closed_form_for_two():
    y = np.random.default_rng(0).normal(size=300)
    normal = tfp.distributions.Normal(np.zeros(300), 2.0)
    assert sf.metrics.energy_score(normal, y, 2000) == pytest.approx(sf.metrics.crps(normal, y), rel=0.01)
    # Distances from the centre and between two draws have Rayleigh laws, of scales 1 and sqrt(2).
    pair = tfp.distributions.MultivariateNormalDiag(np.zeros(2))
    expected = np.sqrt(np.pi / 2) * (1 - np.sqrt(2) / 2)
    assert sf.metrics.energy_score(pair, np.zeros((50_000, 2)), 2) == pytest.approx(expected, rel=0.02)
    with pytest.raises(ValueError, match="n_samples"):
        sf.metrics.energy_score(pair, np.zeros((5, 2)), 1)
