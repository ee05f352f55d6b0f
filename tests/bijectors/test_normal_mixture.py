import numpy as np
import pytest
import tensorflow as tf
from bijector_cases import assert_close
from scipy import special, stats

from tfp_setflow.bijectors.normal_mixture import NormalMixture

WEIGHTS = np.array([0.2, 0.5, 0.3])
MEANS = np.array([-2.0, 0.3, 1.0])
SCALES = np.array([0.6, 1.5, 0.05])
TOLERANCES = [("float32", 1e-4), ("float64", 1e-9)]


def mixture(dtype, logits=None, means=MEANS, scales=SCALES):
    log_weight = tf.nn.log_softmax(np.log(WEIGHTS) if logits is None else logits)
    return NormalMixture(*(tf.cast(part, dtype)[None, None] for part in (log_weight, 1 / scales, -means / scales)))


def expected_noise(values):
    residuals = (values[..., None] - MEANS) / SCALES
    below, above = (special.logsumexp(special.log_ndtr(side * residuals), -1, WEIGHTS) for side in (1, -1))
    return np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))


def expected_log_slope(values):
    log_density = special.logsumexp(stats.norm.logpdf(values[..., None], MEANS, SCALES), -1, WEIGHTS)
    return log_density - stats.norm.logpdf(expected_noise(values))


# One far value sends its whole batch down the log-space path, so each path needs its own batch.
@pytest.mark.parametrize("reach", [6, 60])
@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_both_directions_match_scipy(dtype, tolerance, reach):
    values = np.linspace(-reach, reach, 241)[None]
    noise = expected_noise(values)
    log_slope = expected_log_slope(values)
    assert_close(mixture(dtype).to_noise(tf.constant(values, dtype)), (noise, log_slope), tolerance)
    assert_close(mixture(dtype).to_data(tf.constant(noise, dtype)), (values, -log_slope), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_tails_keep_their_precision_under_xla(dtype, tolerance):
    to_noise = tf.function(mixture(dtype).to_noise, jit_compile=True, autograph=False)
    for reach in (14, 60):
        values = np.linspace(-reach, reach, 241)[None]
        expected = expected_noise(values), expected_log_slope(values)
        assert_close(to_noise(tf.constant(values, dtype)), expected, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_far_tails_follow_the_widest_component(dtype, tolerance):
    """There the map is that component's standardisation, so its slope is known without any cancellation."""
    noise = np.array([[-1e15, -1e9, -1e6, 1e6, 1e9, 1e15]])
    values = MEANS[1] + SCALES[1] * noise
    log_scale = np.full(noise.shape, np.log(SCALES[1]))
    assert_close(mixture(dtype).to_data(tf.constant(noise, dtype)), (values, log_scale), tolerance)
    assert_close(mixture(dtype).to_noise(tf.constant(values, dtype)), (noise, -log_scale), tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("direction", ["to_data", "to_noise"])
def test_any_finite_input_gives_a_finite_result(direction, dtype):
    sizes = np.logspace(0, np.log10(np.finfo(dtype).max) - 3, 30)
    moved, log_det = getattr(mixture(dtype), direction)(tf.constant([[*-sizes[::-1], *sizes]], dtype))
    assert np.isfinite([moved, log_det]).all()
    assert (np.diff(moved) > 0).all()


@pytest.mark.parametrize("noise", [[-3.0, -0.4, 0.0, 0.7, 2.0], [-50.0, 0.5, 40.0]], ids=["near", "far"])
@pytest.mark.parametrize("output", [0, 1], ids=["value", "log_det"])
def test_implicit_gradients_match_finite_differences(output, noise):
    def total(noise, *parameters):
        return tf.reduce_sum(mixture("float64", *parameters).to_data(noise)[output])

    inputs = [tf.constant(part, tf.float64) for part in ([noise], np.log(WEIGHTS), MEANS, SCALES)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = total(*inputs)
    rng = np.random.default_rng(0)
    for index, gradient in enumerate(tape.gradient(result, inputs)):
        direction = rng.normal(size=gradient.shape)
        up, down = (
            total(*inputs[:index], inputs[index] + step * direction, *inputs[index + 1 :]) for step in (1e-6, -1e-6)
        )
        assert_close(np.sum(gradient * direction), (up - down) / 2e-6, 1e-5)
