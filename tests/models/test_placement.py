"""Without a GPU, TensorFlow's registry still tells whether an operation has a kernel for one."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tfp_setflow as sf
from tfp_setflow.models.sets.datasets import as_batch
from tfp_setflow.models.sets.presets import PRESETS

CHECKS = {"Assert", "StringFormat"}  # Nothing is computed from them, or from their messages.


def runs_on_a_gpu(node):
    def fits(limit):
        allowed, given = limit.allowed_values.list.type, node.attr[limit.name]
        return set(given.list.type or [given.type] * bool(given.type)) <= set(allowed)

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(each.device_type in ("GPU", "DEFAULT") and all(map(fits, each.constraint)) for each in registered)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels")
@pytest.mark.parametrize("preset", [None, *(pytest.param(name, marks=pytest.mark.slow) for name in PRESETS)])
def test_every_operation_has_a_gpu_kernel(preset, tiny_model, make_sets):
    model = sf.SetFlow(3, preset) if preset else tiny_model(3, batch_norm=True)
    model.compile("adam")
    batch = as_batch(model.bijector, make_sets([4], 3))
    graphs = [tf.function(model.train_step, autograph=False).get_concrete_function(batch)]
    graphs += [each.get_concrete_function() for each in (model._inference.log_prob, model._inference.sample)]
    nodes = []
    for definition in (each.graph.as_graph_def() for each in graphs):
        nodes += [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    nodes = [node for node in nodes if not (node.op == "Const" and node.attr["dtype"].type == tf.string)]
    stranded = {(node.op, node.attr["T"].type) for node in nodes if node.op not in CHECKS and not runs_on_a_gpu(node)}
    assert not stranded
