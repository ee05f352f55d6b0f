"""How much TensorFlow does to a graph before its first run, for the calls of one thread.

By default it optimises the graph with Grappler, and lowers its loops and calls into one flat graph. For the thousands
of small operations of our models that takes seconds. A graph that is run as it was traced starts several times sooner,
and where its tensors are small it is no slower afterwards.

TensorFlow's public switch for Grappler holds for the whole process, and it has none for the lowering. So this file uses
its eager context, which is private. Check it when the cap on TensorFlow is raised.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context


def may_stay_unlowered(strategy: tf.distribute.Strategy) -> bool:
    """The body of a loop that is not lowered runs on one device, and only a CPU has every operation."""
    has_accelerator = any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
    return strategy.num_replicas_in_sync == 1 and not has_accelerator


@contextlib.contextmanager
def unoptimized(is_lowered: bool = True) -> Iterator[None]:
    """The graphs that this thread calls inside it run without Grappler. Elsewhere the same graphs run as usual."""
    eager = context.context()
    usual = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(usual.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.experimental.disable_functional_ops_lowering = not is_lowered
    eager.function_call_options = context.FunctionCallOptions(usual.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = usual


def quick_to_start(function: tf.types.experimental.PolymorphicFunction) -> Callable[..., Any]:
    """Has Python call a function with an input signature `unoptimized`. Inside another graph it is as it was."""
    trace = functools.cache(function.get_concrete_function)

    def call(*arguments: object) -> Any:
        if not tf.executing_eagerly():
            return function(*arguments)
        trace()  # The calls within a graph keep the options under which it was traced, in an export too.
        with unoptimized():
            return function(*arguments)

    return call
