"""Spares a process of the tests the costs of tracing that check nothing."""

import functools
import gc

from tensorflow.python.framework import ops


def trace_quickly():
    """TensorFlow copies Python's whole stack into each operation, only to name its line in an error.

    Under pytest that is about a sixth of tracing. Python's own tracebacks stay whole.
    """
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)
    gc.set_threshold(50_000)
