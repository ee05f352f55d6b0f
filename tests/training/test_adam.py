import keras
import numpy as np
import pytest
import tensorflow as tf

from tfp_setflow.keras_hooks import fuse

SETTINGS = {"beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-4, "weight_decay": 0.2, "global_clipnorm": 2e-3}


@pytest.mark.parametrize("kind", [keras.optimizers.Adam, keras.optimizers.AdamW])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_fused_update_is_that_of_keras(kind, dtype):
    gradients = np.random.default_rng(0).normal(0, 1e-3, (5, 4)).astype(dtype)
    results = []
    for is_fused in (False, True):
        weight = keras.Variable(np.arange(4), dtype=dtype)
        optimizer = kind(keras.optimizers.schedules.CosineDecay(0.1, 9), **SETTINGS)
        if is_fused:
            fuse(optimizer)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [weight])
        results.append(np.concatenate([np.ravel(each) for each in (weight, *optimizer.variables)]))
    np.testing.assert_allclose(*results, rtol=1e-5)
