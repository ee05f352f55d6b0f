"""Spares a process of the tests the costs of tracing that check nothing."""

import gc

from tensorflow.python.util import tf_stack


def trace_quickly():
    """TensorFlow copies Python's whole stack into each operation, only to name its line in an error.

    Under pytest that is a sixth of tracing, so all operations share one stack. Python's own tracebacks are whole.
    """
    shared = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda stacklevel=1: shared
    gc.set_threshold(50_000)
