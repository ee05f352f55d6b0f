"""Continuous flows against closed forms and TFP's solver."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import assert_close, randomize, shared

from tfp_setflow import bijectors as sfb
from tfp_setflow.bijectors.base import Context, normal_log_prob

MEAN = 1.5
DEVIATION = 0.3


def linear(matrix, **options):
    flow = sfb.NeuralODE(len(matrix), hidden=(2,), dtype="float64", **options)
    flow._field.linears[-1].kernels[0].assign(np.zeros((2, len(matrix))))
    flow._field.matrix.assign(matrix)
    return flow


@pytest.mark.parametrize("tolerance", [0, 1e-4, 1e-8])
def test_a_linear_field_gives_the_matrix_exponential(tolerance):
    matrix, rows = np.random.default_rng(0).normal(size=(2, 3, 3))
    flow = linear(matrix, tolerance=tolerance)
    for method, sign in ((flow.inverse_and_log_det, 1), (flow.forward_and_log_det, -1)):
        expected = rows @ scipy.linalg.expm(sign * matrix), np.full(3, sign * np.trace(matrix))
        assert_close(method(rows), expected, 3 * tolerance or 1e-5)


def test_the_adaptive_solver_agrees_with_that_of_tfp():
    case = shared("ode_given")
    rows = case.value()
    condition = case.condition()
    field = case.bijector._field
    given = (None, case.bijector._field.project(condition), tf.ones(2))
    solver = tfp.math.ode.DormandPrince(rtol=1e-7, atol=1e-7)
    expected = solver.solve(lambda time, rows: field(time[None], rows, *given)[0], 0.0, rows, [1.0]).states[0]
    assert_close(case.run(False, rows, condition)[0], expected, case.tolerance)


def test_training_estimates_the_divergence_in_high_dimension_only():
    for size, is_estimated in ((8, False), (9, True)):
        matrix = np.random.default_rng(0).normal(0, 0.3, (size, size))
        tf.random.set_seed(0)
        log_dets = linear(matrix).inverse_and_log_det(np.ones((4000, size)), training=True)[1].numpy()
        assert (log_dets.std() > 0.1) == is_estimated
        assert log_dets.mean() == pytest.approx(np.trace(matrix), abs=3 * scipy.stats.sem(log_dets) + 1e-9)


def test_a_solver_that_fails_says_so(monkeypatch):
    monkeypatch.setattr("tfp_setflow.bijectors.solvers.MOST_STEPS", 8)
    rows = tf.ones([1, 1], tf.float64)
    for matrix in ([[-1e5]], [[np.nan]]):
        with pytest.raises(FloatingPointError, match=r"did not converge to a tolerance of 0\.0001 in 8 steps"):
            linear(matrix).inverse(rows)
    with pytest.raises(tf.errors.InvalidArgumentError, match="did not converge"):
        tf.function(linear([[-1e5]]).inverse, autograph=False)(rows)


def test_a_row_that_is_not_finite_leaves_the_others_alone():
    assert_close(linear([[1.0]]).inverse(np.array([[np.inf], [2]])), [[np.inf], [2 * np.e]] * np.ones(1), 1e-4)


def knowing_a_gaussian(flow):
    """The flow with the field that its closed-form score gives."""

    def velocity(time, rows, *_):
        cos = tf.cos(flow._angle_at(time))
        sin = tf.sin(flow._angle_at(time))
        variance = (cos * DEVIATION) ** 2 + sin**2
        # -tan(a) (x + score), with the score -(x - cos(a) MEAN) / variance, and cos(a) cancelled.
        slope = sin * cos * (1 - DEVIATION**2) / variance
        return slope * rows - sin * MEAN / variance, slope + 0 * rows

    flow._field.call = velocity
    return flow


@pytest.mark.parametrize("kind", [sfb.Diffusion, sfb.FlowMatching])
def test_the_ode_of_a_gaussians_score_gives_its_samples_and_density(kind):
    flow = knowing_a_gaussian(kind(1, dtype="float64"))
    noise = np.linspace(-4, 4, 9)[:, None]
    assert_close(flow.forward(noise), MEAN + DEVIATION * noise, 1e-3)
    back, log_det = flow.inverse_and_log_det(MEAN + DEVIATION * noise)
    assert_close(normal_log_prob(back) + log_det, scipy.stats.norm.logpdf(noise[:, 0]) - np.log(DEVIATION), 5e-3)


def test_the_reverse_sde_of_a_gaussians_score_gives_its_law():
    flow = knowing_a_gaussian(sfb.Diffusion(1, dtype="float64"))
    noise = np.random.default_rng(0).normal(size=(20_000, 1))
    samples = flow.reverse_sde(noise, seed=(0, 1)).numpy()[:, 0]
    assert scipy.stats.kstest(samples, scipy.stats.norm(MEAN, DEVIATION).cdf).pvalue > 0.01
    assert abs(np.corrcoef(samples, noise[:, 0])[0, 1]) < 0.1, "the SDE forgets its start, where the ODE keeps it"
    np.testing.assert_array_equal(flow.reverse_sde(noise, seed=(0, 1))[:, 0], samples)


@pytest.mark.parametrize("kind", [sfb.Diffusion, sfb.FlowMatching])
def test_the_true_field_has_the_least_matching_loss(kind):
    flow = knowing_a_gaussian(kind(1, dtype="float64"))
    data = np.random.default_rng(0).normal(MEAN, DEVIATION, (20_000, 1))
    truth = flow._field.call
    losses = []
    for scale, shift in ((1, 0), (0.9, 0), (1.1, 0), (1, 0.05), (1, -0.05)):
        flow._field.call = lambda *given, a=scale, b=shift: (a * truth(*given)[0] + b, None)
        losses.append(np.mean(flow.matching_loss(data, seed=(0, 1))))
    assert np.argmin(losses) == 0


def test_the_paths_of_flow_matching_are_straight():
    flow = sfb.FlowMatching(1)
    progress = tf.constant([0.1, 0.5, 0.8])
    with tf.GradientTape() as tape:
        tape.watch(progress)
        angle, turning = flow._angle(progress)
    length = tf.sqrt(progress**2 + (1 - progress) ** 2)
    assert_close(length * (tf.cos(angle) * 3 + tf.sin(angle) * -2), (1 - progress) * 3 + progress * -2, 1e-6)
    assert_close(turning, tape.gradient(angle, progress), 1e-6)


def test_entities_of_a_continuous_set_move_each_other():
    case = shared("set_flow_matching_given")
    value = case.value((1,))
    fewer = {**value, "entities": value["entities"][:, :3]}
    whole, part = (case.run(False, each, case.condition(()))[0]["entities"] for each in (value, fewer))
    assert np.abs(whole[:, :3] - part).max() > 1e-3


def test_matching_a_set_ignores_its_padding():
    flow = randomize(sfb.SetFlowMatching(2, 0, hidden=(4, 4), dtype="float64"))
    entities = np.random.default_rng(0).normal(size=(2, 200, 2))
    mask = tf.sequence_mask([200, 5], dtype=tf.float64)
    context = Context(tf.zeros([2, 0], tf.float64), mask, training=True, seed=tf.constant([0, 1]))
    scores = [
        flow._pass(
            False,
            {"global_noise": context.condition, "entities": tf.where(mask[..., None] > 0, entities, pad)},
            context,
        )[1]
        for pad in (0, 9)
    ]
    assert_close(*scores, 1e-12)
