"""`sf.flow` serves as a density, as a variational surrogate and to precondition HMC."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import randomize

import tfp_setflow as sf
from tfp_setflow.distributions.vector_flow import FAMILIES

tfd = tfp.distributions


def banana(values):
    along, across = tf.unstack(values, axis=-1)
    return tfd.Normal(0.0, 1.0).log_prob(along) + tfd.Normal(0.5 * along**2, 0.5).log_prob(across)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("family", "fast"), [*((family, "sample") for family in FAMILIES), ("spline", "log_prob")])
def test_it_starts_normal_and_its_density_is_that_of_its_samples(family, fast, size):
    keras.utils.set_random_seed(0)
    flow = sf.flow(size, family, fast=fast, width=4, dtype="float64")
    assert isinstance(flow, tfd.TransformedDistribution)
    assert (flow.batch_shape, flow.event_shape) == ([], [size])
    noise = flow.distribution.sample(4, seed=(0, 0))
    np.testing.assert_allclose(flow.log_prob(noise), flow.distribution.log_prob(noise), atol=0.1)

    for variable in flow.trainable_variables:
        variable.assign_add(keras.random.normal(variable.shape, 0, 0.2, "float64"))
    with tf.GradientTape() as tape:
        values, log_prob = flow.experimental_sample_and_log_prob(4, seed=(0, 0))
    assert all(gradient is not None for gradient in tape.gradient(values, flow.trainable_variables))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(noise)
        moved = flow.bijector.forward(noise)
    jacobians = tape.batch_jacobian(moved, noise, experimental_use_pfor=False)
    np.testing.assert_allclose(values, moved)
    np.testing.assert_allclose(log_prob, flow.distribution.log_prob(noise) - np.linalg.slogdet(jacobians)[1])
    np.testing.assert_allclose(flow.log_prob(values), log_prob)


def test_it_copies_crosses_a_graph_and_scores_an_outlier():
    flow = sf.flow(4, "autoregressive")
    randomize(flow.bijector)
    rows = tf.constant([[0.1, 1, -2, 0], [1e3, -1e3, 1e3, 1e3]])
    expected = flow.log_prob(rows)
    assert expected[1] < expected[0]
    scored = tf.function(lambda distribution: distribution.log_prob(rows), autograph=False)(flow)
    for scores in (scored, flow.copy().log_prob(rows), copy.deepcopy(flow).log_prob(rows)):
        np.testing.assert_allclose(scores[0], expected[0], rtol=1e-5)


@pytest.fixture(scope="module")
def surrogate():
    keras.utils.set_random_seed(0)
    flow = sf.flow(2, "autoregressive")
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.03, 1000), global_clipnorm=10.0)
    variables = flow.trainable_variables
    tfp.vi.fit_surrogate_posterior(
        banana, flow, optimizer, 1000, sample_size=64, trainable_variables=variables, seed=(0, 0)
    )
    return flow


def test_tfp_fits_it_to_a_posterior(surrogate):
    draws = surrogate.sample(10_000, seed=(0, 1))
    assert -0.005 < np.mean(surrogate.log_prob(draws) - banana(draws)) < 0.03


def test_it_lets_hmc_take_long_steps(surrogate):
    """Without the flow, steps of this size are past the limit of stability on most of the banana."""
    hmc = tfp.mcmc.HamiltonianMonteCarlo(banana, step_size=0.9, num_leapfrog_steps=2)

    @tf.function(autograph=False)
    def run(kernel):
        start = surrogate.sample(64, seed=(0, 2))
        return tfp.mcmc.sample_chain(200, start, kernel=kernel, num_burnin_steps=20, trace_fn=None, seed=(0, 3))

    chains = run(tfp.mcmc.TransformedTransitionKernel(hmc, surrogate.bijector)).numpy()
    np.testing.assert_allclose(chains.mean((0, 1)), [0, 0.5], atol=0.06)
    np.testing.assert_allclose(chains.var((0, 1)), [1, 0.75], rtol=0.2)
    assert np.mean(np.diff(chains, axis=0) != 0) > 0.75
    assert np.mean(np.diff(run(hmc), axis=0) != 0) < 0.4


@keras.saving.register_keras_serializable("tests")
class FlowDensity(keras.Model):
    def __init__(self, data=None, **options):
        super().__init__(**options)
        self.flow = sf.flow(2, fast="log_prob", layers=1, data=data)

    def call(self, rows):
        log_prob = self.flow.log_prob(rows)
        self.add_loss(-tf.reduce_mean(log_prob))
        return log_prob

    def get_config(self):
        return {"name": self.name}


def test_keras_fits_it_to_two_modes_far_from_unit_scale_and_saves_it(tmp_path):
    keras.utils.set_random_seed(0)
    modes = tfd.MultivariateNormalDiag([[3e5, 0], [4e5, 0.004]], [1e4, 0.001])
    truth = tfd.MixtureSameFamily(tfd.Categorical([0.0, 0.0]), modes)
    rows = truth.sample(4096, seed=(0, 0)).numpy()
    model = FlowDensity(rows)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.03, 400)))
    model.fit(rows, batch_size=256, epochs=25, verbose=0)
    new = truth.sample(4096, seed=(0, 1))
    assert -0.01 < np.mean(truth.log_prob(new) - model(new)) < 0.06
    model.save(tmp_path / "density.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "density.keras")(new), model(new))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "size is 0"),
        ({"family": "nsf"}, "must be one of spline, autoregressive, coupling, affine"),
        ({"fast": True}, "must be one of sample, log_prob"),
        ({"layers": 0}, "layers is 0"),
        ({"data": np.ones((5, 3))}, r"must have shape \[n, 2\]"),
        ({"data": [[0, 1], [np.nan, 1]]}, r"NaN or infinity, first at \[1, 0\]"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.flow(**{"size": 2} | arguments)
