import numpy as np
import pytest
import tensorflow as tf

from benchmarks.training_step import bare_stack, fused_loss, plain_loss
from tfp_setflow.sets.datasets import as_batch


@pytest.mark.slow
def test_the_plain_model_computes_our_loss():
    model, rng = bare_stack("default"), np.random.default_rng(0)
    batch = as_batch(model._padded_flow, rng.normal(size=(1, 140, 3)))
    arguments = model, batch, tf.constant(rng.normal(size=(1, model.global_size)), tf.float32)
    plain = tf.function(lambda: plain_loss(*arguments), autograph=False)()
    assert plain.numpy() == pytest.approx(fused_loss(*arguments).numpy(), abs=1e-3)
