"""Sends a signature every input in every wrong shape that broadcasting could hide."""

import numpy as np
import pytest
import tensorflow as tf


def assert_shapes_are_checked(signature, request, free):
    """`free` has, for some inputs, the axis that may have any size."""
    request = {name: np.asarray(request[name]) for name in signature.structured_input_signature[1]}

    def ask(**changed):
        return signature(**{name: tf.constant(value) for name, value in (request | changed).items()})

    assert ask()
    for name, value in request.items():
        axes = [axis for axis in range(value.ndim) if axis != free.get(name)]
        wrong = [value[None], value[..., None], *([value[0]] if value.ndim else [])]
        wrong += [np.concatenate([value, value], axis) for axis in axes]
        wrong += [value.take([0], axis) for axis in axes if value.shape[axis] > 1]
        for each in wrong:
            with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{name} has shape .* must have|as {name} has"):
                ask(**{name: each})
