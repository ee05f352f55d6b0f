import numpy as np
import tensorflow as tf

from tfp_setflow.tracing import traced

MATRIX = tf.TensorSpec([None, 3])


def slices(values):
    return values[:, 0] * 2 + values[:, 1] * 2 + tf.reduce_sum(values, 1) + tf.reduce_max(values, 1)


def constants(function):
    operations = function.get_concrete_function().graph.get_operations()
    return [tf.get_static_value(each.outputs[0]) for each in operations if each.type == "Const"]


def test_our_graph_holds_each_integer_once_and_other_graphs_stay_as_they_were():
    ours = traced(slices, MATRIX)
    integers = [str(each) for each in constants(ours) if each.dtype.kind == "i"]
    assert sorted(integers) == ["1", "[0 0]", "[0 1]", "[0 2]", "[1 1]"]
    assert len(constants(tf.function(slices, input_signature=[MATRIX], autograph=False))) == 10
    np.testing.assert_array_equal(ours([[1.0, 2, 4]]), [17])


def test_a_watched_constant_is_not_another_of_its_value():
    def slope():
        watched = tf.constant(2, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(watched)
            product = watched * tf.constant(2, tf.float32)
        return tape.gradient(product, watched)

    assert traced(slope)() == 2


def test_a_constant_keeps_its_own_dtype_device_and_dependencies():
    def build(values):
        plain = tf.constant(1)
        assert tf.constant(1) is plain
        assert tf.constant(1, tf.int64).dtype == tf.int64
        assert tf.constant(1, shape=[2]).shape == [2]
        with tf.device("CPU:1"):
            assert tf.constant(1).device.endswith("CPU:1")
        with tf.control_dependencies([tf.square(values)]):
            assert [each.type for each in tf.constant(1).op.control_inputs] == ["Square"]
        return tf.constant(1)

    assert traced(build, MATRIX)(tf.ones([1, 3])) == 1
