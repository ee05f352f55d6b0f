from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tfp_setflow.training.graph_options import may_stay_unlowered, quick_to_start, unoptimized


def doubled_thrice():
    def run(value):
        _, value = tf.while_loop(lambda at, _: at < 3, lambda at, each: (at + 1, 2 * each), (0, value))
        return value + tf.exp(tf.constant(0.0))

    return tf.function(run, input_signature=[tf.TensorSpec([])], autograph=False)


def operations_run_by(function):
    with context.collect_graphs() as graphs:
        assert function(1.0) == 9
    return {node.op for graph in graphs for node in graph.node}


def test_tensorflow_leaves_out_what_it_is_told_to_and_only_inside():
    assert not {"Exp", "StatelessWhile"} & operations_run_by(doubled_thrice())
    with unoptimized():
        assert {"Exp", "Enter"} <= operations_run_by(doubled_thrice())
    with unoptimized(is_lowered=False):
        assert {"Exp", "StatelessWhile"} <= operations_run_by(doubled_thrice())
    assert "Exp" in operations_run_by(quick_to_start(doubled_thrice()))
    assert "Exp" not in operations_run_by(doubled_thrice())


def test_other_threads_and_later_calls_keep_their_options():
    def options():
        return context.context().function_call_options.config_proto_serialized

    usual = options()
    with pytest.raises(KeyError), unoptimized(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(options).result() == usual != options()
        raise KeyError
    assert options() == usual


def test_a_loop_over_several_devices_is_lowered(two_devices):
    assert not may_stay_unlowered(two_devices)
