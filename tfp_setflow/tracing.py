"""Makes this package's graphs, which TensorFlow traces one operation at a time while a user waits.

Two parts of that work serve nothing here. TensorFlow makes a new constant for every axis and every bound of a slice,
which is a quarter of all operations. And it copies Python's stack into each operation, to name its line in an error.
A graph from `traced` holds each such constant once, and has no stacks. Any other graph is traced as usual.

This replaces two private functions of TensorFlow. Check them when the cap on TensorFlow is raised.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

_is_ours = contextvars.ContextVar("is_ours", default=False)  # whether this thread is inside a function of `traced`
_new_constant = ops._create_graph_constant
_new_operation = ops._create_c_op


def traced(
    function: Callable[..., object], *signature: object, xla: bool = False
) -> tf.types.experimental.PolymorphicFunction:
    """The function as a graph. It is traced just once if the `signature` has a nest of specs for each argument."""

    @functools.wraps(function)
    def marked(*arguments: object, **named: object) -> object:
        token = _is_ours.set(True)
        try:
            return function(*arguments, **named)
        finally:
            _is_ours.reset(token)

    return tf.function(marked, input_signature=signature or None, jit_compile=xla or None, autograph=False)


def _constant(value: object, dtype: tf.DType | None, shape: object, *more: Any, **named: Any) -> tf.Tensor:
    """Only integers are shared, since a tape that watched one use of a float would watch all the others."""
    graph = ops.get_default_graph()
    if not (_is_ours.get() and shape is None and _is_indices(value)) or _has_scopes(graph):
        return _new_constant(value, dtype, shape, *more, **named)
    if not hasattr(graph, "shared_integers"):
        graph.shared_integers = {}
    key = repr(value), dtype
    if key in graph.shared_integers:
        return graph.shared_integers[key]
    constant = _new_constant(value, dtype, shape, *more, **named)
    if constant.dtype.is_integer:
        graph.shared_integers[key] = constant
    return constant


def _is_indices(value: object) -> bool:
    return type(value) is int or (isinstance(value, list | tuple) and all(type(each) is int for each in value))


def _has_scopes(graph: tf.Graph) -> bool:
    """Whether a new operation would wait for others, or be bound to a device."""
    return bool(graph._control_dependencies_stack or graph._device_function_stack or graph._colocation_stack)


def _operation(*arguments: object, **named: object) -> object:
    if _is_ours.get():
        named["extract_traceback"] = False
    return _new_operation(*arguments, **named)


ops._create_graph_constant = _constant
ops._create_c_op = _operation
