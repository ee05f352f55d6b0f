import numpy as np
import pytest
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks


def assert_close(actual, expected, tolerance):
    for found, wanted in zip(actual, expected, strict=True):
        assert np.shape(found) == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


MODES = {
    "static": lambda function: function,
    "dynamic": lambda function: tf.function(function, input_signature=[tf.TensorSpec([None, None, 2])] * 2),
    "dynamic_xla": lambda function: tf.function(MODES["dynamic"](function).get_concrete_function(), jit_compile=True),
}


def pair(a, b):
    return a * b, tf.reduce_sum(a - b, -1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("axis", [0, 1])
def test_equals_one_call(mode, axis):
    blocked = MODES[mode](lambda a, b: in_blocks(pair, [a, b], axis, 3))
    for length in (0, 2, 6, 7):
        shape = (2, *np.roll([length, 4], axis), 2)
        a, b = tf.unstack(np.random.default_rng(0).normal(size=shape).astype("float32"))
        assert_close(blocked(a, b), pair(a, b), 1e-6)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_no_call_sees_more_than_a_block(mode):
    def seen(rows):
        return [tf.zeros_like(rows, tf.int32) + tf.shape(rows)[1]]

    rows = tf.zeros([1, 8, 2])
    assert np.max(MODES[mode](lambda a, b: in_blocks(seen, [a], 1, 3))(rows, rows)) == 3


@pytest.mark.parametrize("block", [3, tf.constant(3)], ids=["number", "tensor"])
@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_gradients_reach_inputs_and_captured_values(mode, block):
    weight = tf.Variable(2.0)

    def gradients(a, b):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            scale = 3 * weight
            result = in_blocks(lambda a, b: [scale * a * b], [a, b], 1, block)
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(result, [a, b, weight])]

    a, b = tf.unstack(np.random.default_rng(0).normal(size=(2, 2, 7, 2)).astype("float32"))
    assert_close(MODES[mode](gradients)(a, b), [6 * b, 6 * a, 3 * np.sum(a * b)], 1e-5)
