import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.training.soap import Soap


def descend(optimizer, steps):
    """A quadratic whose steep and shallow directions lie oblique to the axes. Returns the loss and the weights."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] * np.geomspace(0.02, 1, size) for size in (6, 4))
    weights = keras.Variable(np.zeros((6, 4)), dtype="float64")
    target = rng.normal(size=(6, 4))
    optimizer.build([weights])

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(left.T @ (weights.value - target) @ right))
        optimizer.apply([tape.gradient(loss, weights.value)], [weights])
        return loss

    return [step() for _ in range(steps)][-1].numpy(), weights.numpy()


def test_it_starts_as_adam_and_then_outruns_it():
    def pair():
        return Soap(0.01), keras.optimizers.Adam(0.02, beta_2=0.99, epsilon=1e-8)

    np.testing.assert_allclose(*(descend(each, 6)[1] for each in pair()), atol=1e-5)
    ours, adams = (descend(each, 1500)[0] for each in pair())
    assert ours < 0.2 * adams


def test_weights_of_one_shape_step_together_as_each_would_alone():
    rng = np.random.default_rng(0)
    shapes = [(5, 3), (4,), (5, 3), (3, 5), (4,), (5, 3)]
    gradients = [[rng.normal(size=shape) for shape in shapes] for _ in range(50)]  # The axes are renewed twice.

    def trained(members):
        weights = [keras.Variable(np.zeros(shapes[member]), dtype="float64") for member in members]
        optimizer = Soap(0.01)
        optimizer.build(weights)
        step = tf.function(lambda given: optimizer.apply(given, weights))
        for of_step in gradients:
            step([tf.constant(of_step[member]) for member in members])
        return [each.numpy() for each in weights]

    together = trained(range(len(shapes)))
    for member in (2, 3, 4):
        assert np.abs(together[member]).max() > 0.01
        np.testing.assert_allclose(together[member], trained([member])[0], atol=1e-9)


def test_a_gradient_that_overflowed_counts_as_none():
    def trained(second):
        weights = keras.Variable(np.zeros((2, 2)), dtype="float64")
        optimizer = Soap(0.01, global_clipnorm=1.0)
        for gradient in (np.eye(2), second, np.ones((2, 2))):
            optimizer.apply([tf.constant(gradient)], [weights])
        return weights.numpy()

    after_overflow = trained(np.array([[np.inf, 1], [2, 3]]))
    assert (after_overflow < 0).all()
    np.testing.assert_array_equal(after_overflow, trained(np.zeros((2, 2))))


@pytest.mark.slow
def test_two_devices_equal_one_and_a_file_keeps_its_state(tiny_model, make_sets, two_devices, tmp_path):
    def trained():
        model = tiny_model(dtype="float64")
        model.compile("soap")
        model.fit(make_sets([6] * 6), batch_size=6, epochs=10, shuffle=False, verbose=0)
        return model

    with two_devices.scope():
        mirrored = trained()
    sets = make_sets([5, 9], seed=1)
    plain = trained()
    np.testing.assert_allclose(mirrored.log_prob(sets), plain.log_prob(sets), rtol=2e-3)
    plain.save(tmp_path / "model.keras")
    loaded = sf.load(tmp_path / "model.keras").optimizer
    assert isinstance(loaded, Soap)
    for kept, own in zip(loaded.variables, plain.optimizer.variables, strict=True):
        np.testing.assert_array_equal(kept.numpy(), own.numpy())
