"""Ways in which flows on TFP and Keras are known to go wrong. Those of splines and numerical inverses are
in `test_spline.py` and `test_normal_mixture.py`."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import (
    GLOBAL_SIZE,
    assert_close,
    assert_reached,
    both_directions,
    coupling,
    log_prob,
    randomize,
    stack,
)

from tfp_setflow import bijectors as sfb
from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.sets.padded_flow import joint_base

tfb = tfp.bijectors
tfd = tfp.distributions
SEED = (1, 2)
ROWS = tf.constant(np.random.default_rng(0).normal(size=(6, 2)), tf.float32)


@pytest.fixture(params=["rows", "sets"])
def flow(request):
    if request.param == "rows":
        return tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 2), randomize(coupling(2, bins=3)))
    return tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, EntityLaw(2), 4), randomize(stack(2)))


def fused_log_prob(flow, value):
    return log_prob(*flow.bijector.inverse_and_log_det(value))


def test_legacy_keras_is_not_needed():
    script = (
        "import os, keras; from tfp_setflow.bijectors import Coupling; coupling = Coupling(2);"
        "coupling.forward([0.0, 1.0]);"
        "print(keras.__version__[0], isinstance(coupling.layers[0], keras.Layer), os.getenv('TF_USE_LEGACY_KERAS'))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}
    root = Path(__file__).resolve().parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=root, text=True)
    assert output.split() == ["3", "True", "None"]


def test_a_module_finds_the_keras_variables(flow):
    module = tf.Module()
    module.flow = flow
    expected = [id(weight.value) for layer in flow.bijector.layers for weight in layer.trainable_weights]
    assert expected
    for owner in (module, flow.bijector, flow.bijector.given()):
        assert sorted(map(id, owner.trainable_variables)) == sorted(expected)


def test_log_prob_of_a_sample_follows_a_weight_update(flow):
    value = flow.sample(3, seed=SEED)
    before = flow.log_prob(value)
    randomize(flow.bijector, seed=1)
    assert not np.allclose(flow.log_prob(value), before, atol=1e-2)
    assert_close(flow.log_prob(value), fused_log_prob(flow, value), 1e-5)


def test_log_prob_of_a_sample_has_the_gradients_of_any_data(flow):
    value = flow.sample(8, seed=SEED)
    variables = flow.trainable_variables
    with tf.GradientTape(persistent=True) as tape:
        stock = flow.log_prob(value)
        fused = fused_log_prob(flow, value)
    assert_reached(tape.gradient(stock, variables))
    assert_close(tape.gradient(stock, variables), tape.gradient(fused, variables), 1e-5)


def test_two_instances_share_no_results():
    first = randomize(coupling(2), seed=0)
    second = randomize(coupling(2), seed=1)
    assert first != second
    for wrap in (lambda bijector: bijector, lambda bijector: tfb.Chain([bijector])):
        one = wrap(first)
        other = wrap(second)
        moved = one.forward(ROWS)
        assert_close(other.forward(ROWS), second.forward_and_log_det(ROWS)[0], 0)
        assert_close(other.inverse(moved), second.inverse_and_log_det(moved)[0], 0)


def test_a_stack_inverts_its_own_output_afresh():
    bijector = randomize(stack(2))
    noise = {"global_noise": ROWS[0], "entities": ROWS}
    value = bijector.forward(noise)
    assert not np.allclose(randomize(bijector, seed=1).inverse(value)["entities"], ROWS, atol=1e-2)


def test_bound_conditions_survive_a_chain():
    bijector = randomize(coupling(2, 1))
    for outer, inner in [([1.0], [-2.0]), ([3.0], [0.5])]:
        chain = tfb.Chain([bijector.given(outer), bijector.given(inner)])
        expected = bijector.forward_and_log_det(bijector.forward_and_log_det(ROWS, inner)[0], outer)[0]
        assert_close(chain.forward(ROWS), expected, 0)


def test_a_condition_that_a_chain_drops_is_an_error():
    with pytest.raises(ValueError, match=r"bind one with \.given"):
        tfb.Chain([coupling(2, 1)]).forward(ROWS, condition=[1.0])


def test_batch_norm_takes_its_mode_at_each_call():
    norm = sfb.BatchNorm(2, momentum=0.5)
    rows = 3 * ROWS.numpy() + 5
    assert_close(norm.inverse(rows), rows, 1e-6)
    assert_close(norm.given(training=True).inverse(rows), (rows - rows.mean(0)) / rows.std(0), 1e-5)
    assert_close(norm.inverse(rows), (rows - rows.mean(0) / 2) / np.sqrt((1 + rows.var(0)) / 2), 1e-5)


@both_directions
def test_a_deep_affine_stack_does_not_overflow(forward):
    layers = [randomize(coupling(2, offset=index), seed=index, scale=1.0) for index in range(24)]
    deep = sfb.Stack([sfb.OnEntities(layer, GLOBAL_SIZE) for layer in layers])
    value = {"global_noise": tf.zeros([GLOBAL_SIZE]), "entities": 100 * ROWS}
    moved, log_det = deep.forward_and_log_det(value) if forward else deep.inverse_and_log_det(value)
    assert np.isfinite(moved["entities"]).all()
    assert abs(log_det) <= 2 * len(layers) * len(ROWS)


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_stock_log_prob_makes_one_pass(flow, traced, bound):
    value = flow.sample(3, seed=SEED)
    bijector = flow.bijector
    flow = tfd.TransformedDistribution(flow.distribution, bijector.given() if bound else bijector)
    with mock.patch.object(type(bijector), "_pass", autospec=True, side_effect=type(bijector)._pass) as spy:
        score = (tf.function(flow.log_prob, autograph=False) if traced else flow.log_prob)(value)
    assert spy.call_count == 1
    assert_close(score, fused_log_prob(flow, value), 1e-5)


def test_a_kept_log_det_serves_only_its_own_noise():
    bijector = randomize(coupling(2))
    space = tfp.experimental.tangent_spaces.FullSpace()
    bijector.inverse(2 * ROWS)
    correction, _ = bijector.experimental_compute_density_correction(ROWS, space, backward_compat=True, event_ndims=1)
    assert_close(correction, bijector.forward_and_log_det(ROWS)[1], 0)


def test_an_unbatched_sample(flow):
    value = flow.sample(seed=SEED)
    assert tf.nest.map_structure(lambda part: part.shape, value) == flow.event_shape
    batch = tf.nest.map_structure(lambda part: part[None], value)
    assert_close(flow.log_prob(value), fused_log_prob(flow, batch)[0], 1e-5)
