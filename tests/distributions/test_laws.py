import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_setflow.distributions.sorted_scan import SortedScan
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.sets.padded_flow import joint_base

LAWS = {"student": StudentTProcess, "scan": lambda size, dtype: SortedScan(size, 2, 8, 4, dtype)}
each_law = pytest.mark.parametrize("name", LAWS)


def build(name, size, dtype="float64"):
    keras.utils.set_random_seed(0)
    law = LAWS[name](size, dtype)
    rng = np.random.default_rng(0)
    for weight in (weight for layer in law.layers for weight in layer.trainable_weights):
        weight.assign(weight.numpy() + rng.normal(0, 0.15, weight.shape))
    return law


def test_the_process_is_a_multivariate_t_in_each_coordinate():
    law = build("student", 2)
    entities = np.random.default_rng(0).normal(1, 2, (6, 2))
    expected = sum(
        stats.multivariate_t(shape=(own * np.eye(6) + shared) * (freedom - 2) / freedom, df=freedom).logpdf(column)
        for column, (own, shared, freedom) in zip(entities.T, np.transpose(law._parameters()), strict=True)
    )
    assert law.distribution(6).log_prob(entities).numpy() == pytest.approx(expected, abs=1e-9)


@each_law
@pytest.mark.parametrize(("set_size", "size"), [(2, 1), (1, 2), (3, 1), (2, 2)])
def test_density_integrates_to_one_and_is_that_of_the_samples(name, set_size, size):
    distribution = build(name, size).distribution(set_size)
    proposal = stats.t(3, scale=1.2)
    points = proposal.ppf(stats.qmc.Sobol(set_size * size, seed=0).random_base2(17))
    weights = np.exp(distribution.log_prob(points.reshape(-1, set_size, size)) - proposal.logpdf(points).sum(-1))
    assert weights.mean() == pytest.approx(1, abs=0.03)

    samples = distribution.sample(20_000, seed=(0, 1)).numpy().reshape(20_000, -1)
    for feature in (lambda x: x[:, 0], lambda x: x[:, -1], lambda x: x[:, 0] * x[:, -1], lambda x: np.ptp(x, axis=1)):
        expected = np.average(np.tanh(feature(points)), weights=weights)
        assert np.tanh(feature(samples)).mean() == pytest.approx(expected, abs=0.02)


@each_law
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_score_ignores_row_order_ties_and_padding(name, dtype):
    law = build(name, 2, dtype)
    sizes = [6, 1, 4]
    entities = np.random.default_rng(0).normal(size=(3, 6, 2)).astype(dtype)
    entities[0, :3, 0] = 0.5
    entities[~tf.sequence_mask(sizes)] = np.nan
    alone = [law.distribution(size).log_prob(each[:size][::-1]) for each, size in zip(entities, sizes, strict=True)]
    joint = joint_base(0, law, sizes)
    with tf.GradientTape() as tape:
        scores = joint.log_prob({"global_noise": np.zeros((3, 0), dtype), "entities": entities})
    np.testing.assert_allclose(scores, alone, rtol=1e-5, equal_nan=False)
    gradients = tape.gradient(scores, [weight.value for layer in law.layers for weight in layer.trainable_weights])
    assert all(np.isfinite(gradient).all() and np.any(gradient) for gradient in gradients)


@each_law
def test_a_padded_sample_is_that_of_its_own_size(name):
    law = build(name, 1)
    padded = law.distribution([2, 7]).sample(3000, seed=(0, 1)).numpy()[:, 0, :2, 0]
    alone = law.distribution(2).sample(3000, seed=(2, 3)).numpy()[..., 0]
    assert stats.ks_2samp(padded.max(1), alone.max(1)).pvalue > 0.001
