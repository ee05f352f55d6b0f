"""Every preset learns. One training of each serves all its checks, since tracing it takes most of the time."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow.python.framework import kernels

import tfp_setflow as sf
from experiments.support.runs import started
from tfp_setflow.arguments import PRESET_NAMES
from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.sets.datasets import as_batch
from tfp_setflow.training.loop import Job, train
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.weights import seeded

# Points in space have layers of their own in `default` and `exact`. Between them the cases train both kinds.
CASES = [*((name, 3, "float32") for name in PRESET_NAMES), ("exact", 2, "float32"), ("default", 1, "float64")]
QUICK = [("default", 3, "float32")]
SIZE, CHECKS = 12, {"Assert", "StringFormat"}  # Nothing is computed from checks, or from their messages.


def two_clusters(count, columns, rng):
    """Sets whose entities lie in two clusters, and their labels. The label 1 moves a set."""
    labels, sides = np.arange(count) % 2, rng.choice([-1.0, 1.0], (count, SIZE, 1)) * (np.arange(columns) < 2)
    centers = 0.5 * labels[:, None, None] + 0.1 * rng.normal(size=(count, 1, columns))
    return centers + sides + 0.15 * rng.normal(size=(count, SIZE, columns)), labels


@pytest.mark.parametrize(
    ("preset", "columns", "dtype"),
    [pytest.param(*case, marks=[pytest.mark.slow] * (case not in QUICK)) for case in CASES],
)
def test_a_preset_beats_the_best_gaussian_composes_and_fits_a_gpu(preset, columns, dtype):
    rng = np.random.default_rng(0)
    (many, their_labels), (sets, labels) = two_clusters(500, columns, rng), two_clusters(40, columns, rng)
    gaussian = GaussianSets.random_effects(many - 0.5 * their_labels[:, None, None])  # It is told what a label does.
    to_beat = gaussian.log_prob(sets - 0.5 * labels[:, None, None]).mean() / SIZE
    with seeded(0):
        model = sf.SetFlow(columns, preset, num_classes=2, dtype=dtype)
    steps = started(model, lambda _, rng: two_clusters(16, columns, rng), 0)
    before = np.mean(model.log_prob(sets, labels)) / SIZE
    train(steps, Schedule(steps=600 if preset == "continuous" else 150), None, Job())
    after = np.mean(model.log_prob(sets, labels)) / SIZE
    assert before < to_beat < after - (0.4 if preset == "paper" else 0.7)  # Affine couplings part clusters slowly.

    joint = tfp.distributions.TransformedDistribution(model.base(6), model.bijector.given(condition=1))
    noise = model.base(6).sample(2, seed=(0, 1))
    state, log_det = joint.bijector.forward_and_log_det(noise)
    tolerance = 0.02 + 500 * model.bijector.tolerance
    np.testing.assert_allclose(joint.log_prob(state), model.base(6).log_prob(noise) - log_det, atol=tolerance)

    if tf.test.is_built_with_cuda() and dtype == "float32":
        assert not stranded(steps._run, model._graphs.log_prob, model._graphs.sample)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels")
def test_keras_s_own_step_fits_a_gpu_and_a_stranded_operation_would_be_noticed(tiny_model, make_sets):
    model = tiny_model(3, batch_norm=True)
    model.compile("adam")
    batch = as_batch(model._padded_flow, make_sets([4], 3))
    assert not stranded(tf.function(lambda: model.train_step(batch), autograph=False))
    assert stranded(tf.function(lambda: tf.strings.as_string(1.0), autograph=False))


def stranded(*functions):
    """Without a GPU, TensorFlow's registry still tells which operations have no kernel for one."""
    nodes = []
    for definition in (each.get_concrete_function().graph.as_graph_def() for each in functions):
        nodes += [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    nodes = [node for node in nodes if not (node.op == "Const" and node.attr["dtype"].type == tf.string)]
    return {(node.op, node.attr["T"].type) for node in nodes if node.op not in CHECKS and not runs_on_a_gpu(node)}


def runs_on_a_gpu(node):
    def fits(name, allowed):
        given = node.attr[name]
        return set(given.list.type or [given.type] * bool(given.type)) <= allowed

    return any(all(fits(*limit) for limit in limits) for limits in gpu_kernels(node.op))


@functools.cache
def gpu_kernels(op):
    registered = (
        each for each in kernels.get_registered_kernels_for_op(op).kernel if each.device_type in ("GPU", "DEFAULT")
    )
    return [[(limit.name, set(limit.allowed_values.list.type)) for limit in each.constraint] for each in registered]
