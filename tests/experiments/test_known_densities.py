import itertools

import numpy as np
import pytest
from scipy import special, stats

from experiments.support import circles, correlated


def test_the_circle_density_equals_plain_quadrature():
    points = np.array([[1.3, 0.2], [-0.8, 1.0], [-0.4, -1.4]]) + np.array([4, -2])
    grid, step = np.linspace(-1.5, 1.5, 61, retstep=True)
    steps = points - np.stack(np.meshgrid(4.01 + grid, grid - 2), -1).reshape(-1, 1, 1, 2)
    radii, angles = np.linalg.norm(steps, axis=-1), np.arctan2(steps[..., 1], steps[..., 0])
    radius, offset = np.arange(0.51, 3, 0.02)[:, None], np.arange(60)[:, None] * np.pi / 30
    radial = (stats.norm.pdf(radii, radius, 0.1) / radii).prod(-1).mean(-1)
    errors = (angles - offset - np.array(order) * 2 * np.pi / 3 for order in itertools.permutations(range(3)))
    angular = np.mean([stats.norm.pdf(np.angle(np.exp(1j * each)), 0, 0.3).prod(-1).mean(-1) for each in errors], 0)
    expected = np.log(np.sum(radial * angular) * step**2 / 400)
    assert circles.log_prob(points[None])[0] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("size", "expected"), [(3, -4.264), (4, -3.549), (5, -3.159), (6, -2.923)])
def test_circles_have_their_known_entropy(size, expected):
    scores = circles.log_prob(circles.generate(300, size, np.random.default_rng(0))) / size
    assert scores.mean() == pytest.approx(expected, abs=0.025 + 3 * stats.sem(scores))


def test_a_circle_is_fitted_exactly():
    phases = np.array([0.1, 0.5 * np.pi - 0.3, np.pi, 1.5 * np.pi + 0.2])
    points = np.array([7, -3]) + 2 * np.stack([np.cos(phases - 3), np.sin(phases - 3)], -1)
    radii, fitted = circles.fit(points[None, [2, 0, 3, 1]])
    np.testing.assert_allclose([*radii, *fitted[0]], [2, *phases], atol=1e-9)


def test_correlated_sets_have_their_correlation_and_entropy():
    sets = correlated.generate(50_000, 4, np.random.default_rng(0))
    expected = np.kron(1.3 * np.eye(4) - 0.3, np.eye(2))
    np.testing.assert_allclose(np.cov(sets.reshape(-1, 8).T), expected, atol=0.02)
    entropy = 4 * np.log(2 * np.pi * np.e) + np.log(0.1) + special.xlogy(3, 1.3)
    assert correlated.log_prob(sets).mean() == pytest.approx(-entropy, abs=0.03)
