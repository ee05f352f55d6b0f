import numpy as np
import pytest
import tensorflow as tf

from tfp_setflow.networks.gaussians import congruence
from tfp_setflow.networks.mirror import find_mirror


@pytest.mark.parametrize(("axis", "offset"), [(0, 0.05), (1, -0.04), (2, 0.0)])
def test_the_plane_of_a_symmetric_surface_is_found(axis, offset):
    rng = np.random.default_rng(0)
    u, v = rng.uniform(0, 1, (2, 700))
    surface = np.stack([rng.choice([-1, 1], 700) * (0.2 + u * v), 2 * v**2 - 0.5, u - 0.3], -1)
    entities = np.roll(surface + np.array([offset, 0, 0]), axis, -1)
    entities[600:] = entities[:100] * -1  # not usable
    mirror = find_mirror(tf.constant(entities[None]), tf.range(700) < 600)
    np.testing.assert_array_equal(mirror.signs[0, 0], 1 - 2 * np.eye(3)[axis])
    np.testing.assert_allclose(mirror.shift[0, 0] / 2, offset * np.eye(3)[axis], atol=0.015)


def test_congruence_turns_a_packed_covariance():
    matrix, factor = np.random.default_rng(0).normal(size=(2, 3, 3))
    covariance = factor @ factor.T
    triangle = np.tril_indices(3)
    np.testing.assert_allclose(covariance[triangle] @ congruence(matrix), (matrix.T @ covariance @ matrix)[triangle])
