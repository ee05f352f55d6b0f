"""A bijector inside a user's own Keras model is trained and saved with it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_setflow as sf

tfb = tfp.bijectors
tfd = tfp.distributions
BASE = tfd.Sample(tfd.Normal(0.0, 1.0), 2)
HOLDERS = {
    "attribute": (lambda flow: flow, lambda held: tfd.TransformedDistribution(BASE, held)),
    "list": (lambda flow: [flow], lambda held: tfd.TransformedDistribution(BASE, held[0])),
    "chain": (lambda flow: tfb.Chain([tfb.Identity(), flow]), lambda held: tfd.TransformedDistribution(BASE, held)),
    "distribution": (lambda flow: tfd.TransformedDistribution(BASE, flow), lambda held: held),
}


@keras.saving.register_keras_serializable("tests")
class Density(keras.layers.Layer):
    def __init__(self, holder, **options):
        super().__init__(**options)
        self.holder = holder
        self.held = HOLDERS[holder][0](sf.bijectors.ConditionalAffine(2, 0))

    def call(self, rows):
        return HOLDERS[self.holder][1](self.held).log_prob(rows)

    def get_config(self):
        return {**super().get_config(), "holder": self.holder}


@keras.saving.register_keras_serializable("tests")
class DensityModel(Density, keras.Model):
    pass


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("is_model", [False, True], ids=["in a layer", "in a model"])
def test_it_is_trained_and_saved(holder, is_model, tmp_path):
    rows = np.random.default_rng(0).normal(2, 0.5, (512, 2)).astype("float32")
    model = DensityModel(holder) if is_model else keras.Sequential([keras.Input([2]), Density(holder)])
    model.compile(keras.optimizers.Adam(0.05), loss=lambda _, log_prob: -log_prob)
    model.fit(rows, rows[:, 0], epochs=10, verbose=0)
    assert np.mean(model(rows)) == pytest.approx(-2 * tfd.Normal(0, 0.5).entropy().numpy(), abs=0.1)
    model.compile()
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras", compile=False)(rows), model(rows))


def test_one_that_is_added_to_a_list_later_counts_and_other_modules_do_not():
    layer = keras.layers.Layer()
    other = tf.Module()
    other.weight = tf.Variable(1.0)
    layer.other = other
    layer.flows = []
    layer.flows.append(sf.bijectors.ActNorm(2))
    assert [weight.shape for weight in layer.trainable_weights] == [(2,), (2,)]
