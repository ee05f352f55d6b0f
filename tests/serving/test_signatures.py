import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from misshapen import assert_shapes_are_checked
from tensorflow.core.protobuf import saved_model_pb2

import tfp_setflow as sf

CLIENT = """
import sys, numpy as np, tensorflow as tf
signatures = tf.saved_model.load("export").signatures
request = {name: tf.constant(value) for name, value in np.load("request.npz").items()}
score = signatures["log_prob"](**request)["log_prob"]
del request["values"]
np.savez("reply", score=score, sample=signatures["sample"](**request)["values"])
assert not {"tfp_setflow", "tensorflow_probability"} & set(sys.modules)
"""


@pytest.mark.slow
def test_the_default_model_serves_the_same_numbers_without_the_package(make_sets, tmp_path):
    keras.utils.set_random_seed(0)
    sizes, labels = np.array([900, 1, 300], np.int32), np.array([1, 0, 1], np.int32)
    sets = [each + 5e6 for each in make_sets(sizes, 3)]
    model = sf.SetFlow(3, num_classes=2)
    model.compile("adam")
    model.fit(sets, labels, epochs=3, verbose=0)
    sf.export(model, tmp_path / "export")
    values = tf.RaggedTensor.from_row_lengths(np.concatenate(sets), sizes).to_tensor()
    np.savez(tmp_path / "request.npz", values=values, sizes=sizes, seed=np.int64(7), condition=labels)

    subprocess.run([sys.executable, "-c", CLIENT], cwd=tmp_path, check=True)
    with np.load(tmp_path / "reply.npz") as reply:
        np.testing.assert_allclose(reply["score"], model.log_prob(sets, labels, seed=7), rtol=1e-4)
        np.testing.assert_allclose(reply["sample"] - model.sample(3, sizes, labels, seed=7).to_tensor(), 0, atol=1e-4)

    stored = saved_model_pb2.SavedModel.FromString((tmp_path / "export" / "saved_model.pb").read_bytes())
    functions = stored.meta_graphs[0].graph_def.library.function
    assert not any("_XlaMustCompile" in each.attr and each.attr["_XlaMustCompile"].b for each in functions)
    assert not any("PyFunc" in node.op for each in functions for node in each.node_def)


@pytest.fixture(scope="module")
def served(tiny_model, two_devices, tmp_path_factory):
    with two_devices.scope():
        model = tiny_model(condition_size=1)
    folder = tmp_path_factory.mktemp("served") / "1"
    sf.export(model, folder)
    return model, tf.saved_model.load(folder)


def request(values, sizes, condition):
    condition, seed = tf.constant(condition, tf.float64), tf.constant(3, tf.int64)
    return {"values": tf.constant(values), "sizes": tf.constant(sizes), "seed": seed, "condition": condition}


@pytest.mark.parametrize(("count", "size"), [(1, 1), (5, 12), (3, 9000)])
def test_batch_and_set_size_are_free(served, make_sets, count, size):
    model, loaded = served
    values, condition = np.stack(make_sets([size] * count)), np.arange(count)[:, None] / 4
    reply = loaded.signatures["serving_default"](**request(values, [size] * count, condition))
    np.testing.assert_allclose(reply["log_prob"], model.log_prob(values, condition, seed=3), rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "sizes", "condition", "message"),
    [
        (np.full((1, 2, 2), np.nan), [2], [[0]], "holds NaN"),
        (np.ones((1, 2, 2)), [0], [[0]], "at least one"),
        (np.ones((1, 2, 2)), [3], [[0]], "sizes go up to 3"),
        (np.ones((1, 2, 2)), [2, 2], [[0], [0]], "sizes has shape .2.* as many sets as values"),
        (np.ones((1, 2, 2)), [2], [[0], [0]], "condition has shape .2 1.* as many sets as values"),
        (np.ones((1, 2, 2)), [2], [[np.inf]], "condition holds NaN"),
    ],
)
def test_a_bad_request_is_refused(served, values, sizes, condition, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        served[1].signatures["log_prob"](**request(values, sizes, condition))


@pytest.mark.parametrize("name", ["log_prob", "sample", "serving_default"])
def test_a_misshapen_request_is_refused(served, name):
    inputs = {key: value.numpy() for key, value in request(np.ones((3, 4, 2)), [1, 2, 3], [[0]] * 3).items()}
    assert_shapes_are_checked(served[1].signatures[name], inputs, free={"values": 1})


def test_an_enormous_sample_is_refused(served):
    inputs = request(0.0, [4_000_000] * 1000, [[0]] * 1000)
    del inputs["values"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="past the limit"):
        served[1].signatures["sample"](**inputs)
