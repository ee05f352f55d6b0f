import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import DTYPES, assert_close, both_directions
from scipy.special import softmax

from tfp_setflow.bijectors.spline import Spline

BINS = 5


def lengths(logits):
    return 8 * (0.99 * softmax(logits, -1) + 0.01 / BINS)


@both_directions
def test_matches_the_spline_of_tfp(forward):
    rng = np.random.default_rng(0)
    parameters = rng.normal(size=(200, 2, 3 * BINS - 1))
    values = rng.uniform(-5, 5, (200, 2))
    widths, heights, slopes = np.split(parameters, [BINS, 2 * BINS], -1)
    reference = tfp.bijectors.RationalQuadraticSpline(
        lengths(widths), lengths(heights), np.exp(5 * np.tanh(slopes / 5)), range_min=np.float64(-4)
    )
    reference = reference if forward else tfp.bijectors.Invert(reference)
    expected = reference.forward(values), reference.forward_log_det_jacobian(values, 1)
    assert_close(Spline(BINS)(forward, tf.constant(values), tf.constant(parameters.reshape(200, -1))), expected, 1e-9)


@both_directions
def test_zero_parameters_are_the_identity(forward):
    values = tf.constant(np.linspace(-5, 5, 41)[:, None])
    assert_close(Spline(BINS)(forward, values, tf.zeros([3 * BINS - 1], tf.float64)), (values, np.zeros(41)), 1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scale", [0, 1, 30])
@both_directions
def test_finite_at_knots_and_outside_the_range(forward, scale, dtype):
    parameters = (scale * np.random.default_rng(0).normal(size=(100, 1, 3 * BINS - 1))).astype(dtype)
    knots = [np.cumsum(lengths(parameters[:, 0, start : start + BINS]), -1) - 4 for start in (0, BINS)]
    source, target = knots if forward else knots[::-1]
    points = np.concatenate([source, np.tile([-4, -4.5, 1e30, -1e30], (100, 1))], -1).astype(dtype)
    values = tf.constant(np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)], -1))
    parameters = tf.constant(parameters)
    with tf.GradientTape() as tape:
        tape.watch([values, parameters])
        moved, log_det = Spline(BINS)(forward, values[..., None], parameters)
    assert all(
        np.isfinite(each).all() for each in [moved, log_det, *tape.gradient([moved, log_det], [values, parameters])]
    )
    assert_close(moved[:, BINS : BINS + 4, 0], points[:, BINS:], 0)
    if scale <= 1:  # Beyond that, a knot's rounding error is magnified by the slope.
        assert_close(moved[:, :BINS, 0], target, 1e-4)


def test_inverse_has_the_right_gradients_on_a_knot():
    """Zero parameters put a knot at exactly 0, where the identity has slope 1."""
    values = tf.constant([[-2.0], [0.0], [2.0]], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(values)
        moved, _ = Spline(4)(False, values, tf.zeros([11], tf.float64))
    assert_close(tape.gradient(moved, values), np.ones((3, 1)), 1e-12)
