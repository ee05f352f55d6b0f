import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.spatial
import scipy.stats
import tensorflow as tf
from bijector_cases import assert_close, randomize
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.bijectors import OptimalTransport
from tfp_setflow.bijectors.base import normal_log_prob


def fitted(data):
    flow = OptimalTransport(data.shape[1], units=4, planes=2, dtype="float64")
    data = tf.constant(data)
    variables = flow.trainable_variables
    cuts = np.cumsum([np.prod(variable.shape) for variable in variables])[:-1]

    @tf.function(autograph=False)
    def differentiate():
        with tf.GradientTape() as tape:
            noise, log_det = flow.inverse_and_log_det(data)
            loss = -tf.reduce_mean(normal_log_prob(noise) + log_det)
        return loss, tf.concat(tape.gradient(loss, variables), 0)

    def objective(weights):
        for variable, part in zip(variables, np.split(weights, cuts), strict=True):
            variable.assign(part)
        return [each.numpy() for each in differentiate()]

    start = np.random.default_rng(0).normal(0, 0.5, sum(np.prod(variable.shape) for variable in variables))
    scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 150})
    return flow


def test_between_gaussians_it_is_the_symmetric_square_root():
    mean = np.array([1, -2])
    root = scipy.linalg.sqrtm([[4, 1.5], [1.5, 1]])
    noise = scipy.stats.norm.ppf(scipy.stats.qmc.Sobol(2, rng=0).random_base2(11))
    # A triangular factor has the same law, but is 0.7 away at these points.
    assert_close(fitted(mean + noise @ root).forward(noise[:8]), mean + noise[:8] @ root, 0.03)


def test_in_one_dimension_it_is_the_quantile_function():
    law = scipy.stats.gamma(3)
    levels = (np.arange(1000)[:, None] + 0.5) / 1000
    flow = fitted(law.ppf(levels))
    inner = levels[20:-20]
    assert_close(flow.forward(scipy.stats.norm.ppf(inner)), law.ppf(inner), 0.03)


@settings(derandomize=True, max_examples=6, deadline=None, database=None)
@given(size=st.integers(2, 5), seed=st.integers(0, 1000))
def test_no_other_pairing_moves_less(size, seed):
    flow = randomize(OptimalTransport(size, 2, (), dtype="float64"), seed, 0.6)
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(60, size))
    bound = flow.given(rng.normal(size=2))
    data = bound.forward(noise)
    assert_close(bound.inverse(data), noise, 1e-8)
    _, partners = scipy.optimize.linear_sum_assignment(scipy.spatial.distance.cdist(noise, data, "sqeuclidean"))
    np.testing.assert_array_equal(partners, np.arange(60))


def test_an_inverse_that_fails_says_so(monkeypatch):
    monkeypatch.setattr("tfp_setflow.bijectors.transport._MOST_ITERATIONS", 1)
    with pytest.raises(FloatingPointError, match="Newton's method did not converge"):
        randomize(OptimalTransport(2, dtype="float64"), scale=2).forward(np.ones(2))


def test_under_xla_an_inverse_that_fails_is_nan(monkeypatch):
    monkeypatch.setattr("tfp_setflow.bijectors.transport._MOST_ITERATIONS", 1)
    flow = randomize(OptimalTransport(2, dtype="float64"), scale=2)
    assert np.isnan(tf.function(flow.forward, jit_compile=True, autograph=False)(np.ones(2))).all()
