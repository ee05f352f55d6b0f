"""Recent GPUs round the inputs of float32 products to 10 bits. Here every product does, forward and backward."""

import contextlib
from pathlib import Path

import benches
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import gen_linalg_ops, gen_math_ops

import tfp_setflow as sf
from tfp_setflow.networks.mirror import nearest
from tfp_setflow.sets.datasets import as_batch

STORED = Path(__file__).parents[1] / "release" / "stored"


def rounded(tensor):
    tensor = tf.convert_to_tensor(tensor)
    if tensor.dtype != tf.float32:
        return tensor
    bits = tf.bitwise.bitwise_and(tf.bitcast(tensor, tf.int32) + 2**12, -(2**13))
    return tensor + tf.stop_gradient(tf.bitcast(bits, tf.float32) - tensor)


@contextlib.contextmanager
def tf32():
    def rounding(product):
        return lambda a, b, *more, **named: product(rounded(a), rounded(b), *more, **named)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mat_mul", "batch_mat_mul_v2", "batch_mat_mul_v3"):
            patch.setattr(gen_math_ops, name, rounding(getattr(gen_math_ops, name)))
        einsum = gen_linalg_ops.einsum
        patch.setattr(gen_linalg_ops, "einsum", lambda inputs, *more: einsum(list(map(rounded, inputs)), *more))
        yield


def with_and_without(work):
    with tf32():
        first = work()
    return first, work()


def test_the_emulation_rounds_every_kind_of_product():
    one = tf.ones([1, 1, 1])
    odd = tf.fill([1, 1, 1], 1 + 2.0**-12)
    with tf32():
        assert (odd @ one) == (odd[0] @ one[0]) == tf.einsum("sij,sjk->sik", odd, one) == 1
    assert odd @ one != 1


def test_the_nearest_points_stay():
    points = tf.constant(np.random.default_rng(0).normal(2, 0.05, (1, 500, 3)), tf.float32)
    first, second = with_and_without(lambda: nearest(points, points, tf.ones(500, tf.bool), 2).numpy())
    assert np.mean(first == second) > 0.98


def test_a_trained_surface_keeps_its_training_score_and_gradient(stored_scans):
    model = stored_scans("plain").flow_
    batch = as_batch(model._padded_flow, [benches.facing(seed) for seed in (900, 901)])
    weights = model.bijector.trainable_variables

    def step():
        with tf.GradientTape() as tape:
            scores = model._padded_flow.log_weight(batch, tf.zeros([2, model.global_size]), seed=(0, 0))
        gradients = tape.gradient(scores, weights, unconnected_gradients="zero")
        return scores / 600, np.concatenate([np.ravel(each) for each in gradients])

    (scores, gradient), (true_scores, truth) = with_and_without(step)
    np.testing.assert_allclose(scores, true_scores, atol=1e-3)
    assert gradient @ truth / np.linalg.norm(gradient) / np.linalg.norm(truth) > 0.995


@pytest.mark.parametrize("preset", ["latent", "exact"])
def test_data_passes_through_no_rounded_product(preset, make_sets):
    """The networks start with outputs near 0, so what they round hardly counts."""
    model = sf.SetFlow(2, preset)
    sets = np.array(make_sets([7, 7]), np.float32)
    state = {"entities": sets, "global_noise": np.zeros((2, model.global_size), np.float32)}
    np.testing.assert_allclose(*with_and_without(lambda: model.bijector.inverse(dict(state))["entities"]), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v6_benches", "v6_table"])
def test_the_graphs_of_an_export_keep_their_scores(name):
    """An export holds the very graphs that Python scores with. Each model here traces its own."""
    model = sf.SetDensity.load(STORED / f"{name}.keras")
    sets = [benches.facing(900), benches.facing(901)] if name == "v6_benches" else model.sample(4, 20)
    with tf32():
        scores = sf.SetDensity.load(STORED / f"{name}.keras").score_samples(sets)
    errors = np.abs(scores - model.score_samples(sets)) / model.read(sets).sizes
    assert 0 < errors.max() < 1e-3
