"""Every signature of every kind of export: with oneDNN on and off, in Python and in C++, alone and in a batch."""

import functools
from pathlib import Path

import benches
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from served import flow_request, request_for, warm_up_requests
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

import tfp_setflow as sf
from tfp_setflow.networks.dense import Linear, exact_matmul

STORED = Path(__file__).parents[1] / "release" / "stored"
SEEDS = np.int64([5, 6, 5])
SETTINGS = ("seed", "count")
SHARED_AXES = {"quantiles": "levels", "survival": "times"}


def test_a_sum_keeps_the_leading_axes_of_a_term_that_looks_like_a_bias():
    """With oneDNN on, TensorFlow's fusion of a product and a bias drops them."""
    layer = Linear([2, 3], 4, "float32")
    inputs = tf.ones([1, 1, 2]), tf.ones([5, 3])

    @tf.function(input_signature=[tf.TensorSpec([1, 1, 2]), tf.TensorSpec([None, 3])])
    def sums(shared, rows):
        return -layer(shared, rows), -(exact_matmul(rows, tf.ones([3, 2])) + shared)

    assert [each.shape for each in sums(*inputs)] == [(1, 5, 4), (1, 5, 2)]
    np.testing.assert_allclose(-sums(*inputs)[0], layer(*inputs), atol=1e-6)


def regression_inputs(event):
    rng = np.random.default_rng(0)
    return {
        "numbers": rng.normal(size=(3, 2)),
        "categories": np.array([["Elm"], [""], ["Ash"]]),
        "targets": rng.normal(size=(3, *event)),
        "levels": rng.uniform(0.1, 0.9, (3, 2)),
        "times": rng.normal(size=(3, 2)),
        "count": np.int32([2, 4, 3]),
    }


def continuous_flow(fixture):
    return fixture("random_flow")(flow="ode"), regression_inputs([])


def regressor(fixture, targets):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "town": rng.choice(["Ash", "Elm"], 200)})
    y = np.squeeze(X[["a"]].to_numpy() + rng.normal(size=(200, targets)))
    return fixture("quick_regressor")(max_steps=25).fit(X, y), regression_inputs(y.shape[1:])


def fitted_arrays(fixture):
    model = sf.SetDensity.load(STORED / "v6_sets.keras")
    return model, flow_request(list(model.flow_.sample(3, 6, seed=0).numpy()))


def scans(fixture):
    return fixture("stored_scans")("plain"), flow_request([benches.facing(seed)[:60] for seed in (900, 901, 902)])


def table(fixture):
    model = sf.SetDensity.load(STORED / "v6_label.keras")
    rows = model.sample(3, 5, random_state=0).iloc[2:]
    inputs = request_for(model, rows)
    inputs["numbers"][:, 1, 0] = np.nan
    inputs["levels"] = np.array([[0.1, 0.5], [0.2, 0.9], [0.05, 0.95]])
    return model, inputs


KINDS = {
    "regressor": functools.partial(regressor, targets=1),
    "regressor of two targets": functools.partial(regressor, targets=2),
    "continuous flow": continuous_flow,
    "fitted arrays": fitted_arrays,
    "scans": scans,
    "table": table,
}


def as_taken_by(name, inputs):
    """The `inputs` have an entry for each set or row, and some signatures take them otherwise."""
    inputs = dict(inputs)
    if name in SHARED_AXES:
        inputs[SHARED_AXES[name]] = inputs[SHARED_AXES[name]][0]
    if name == "table_log_prob":
        for cells in {"numbers", "categories"} & set(inputs):
            is_row = np.arange(inputs[cells].shape[1]) < inputs["sizes"][:, None]
            inputs[cells] = inputs[cells][is_row]
    return inputs


def alone(inputs, at):
    """A request of one set or row, whose settings are scalars."""
    return {name: each[at] if name in SETTINGS else each[at : at + 1] for name, each in inputs.items()}


def assert_same(found, expected, name):
    assert isinstance(found, dict), f"{name}: {found}"
    assert set(found) == set(expected)
    for key, values in expected.items():
        assert found[key].shape == values.shape, (name, key)
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[key], values, rtol=1e-3, atol=1e-3, err_msg=f"{key} of {name}")
        else:
            np.testing.assert_array_equal(found[key].astype(str), values.astype(str), f"{key} of {name}")


def joined(replies, blank):
    """Samples are padded to the longest."""
    if "values" in replies[0]:
        samples = tf.ragged.stack([reply["values"][0] for reply in replies])
        return {"values": samples.to_tensor(blank).numpy()}
    return {key: np.concatenate([reply[key] for reply in replies]) for key in replies[0]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_answers_depend_neither_on_onednn_nor_on_the_batch(kind, request, serve, tmp_path, capfd):
    """The C++ loader runs with oneDNN the other way than this process does. CI runs this process both ways."""
    model, inputs = KINDS[kind](request.getfixturevalue)
    inputs["seed"] = SEEDS
    folder = tmp_path / "1"
    sf.export(model, folder)
    taken = {name: {key: inputs[key] for key in example} for name, example in warm_up_requests(folder)}
    del taken["serving_default"]
    batches = [(name, as_taken_by(name, own)) for name, own in taken.items()]
    singles = [(name, as_taken_by(name, alone(own, at))) for name, own in taken.items() for at in range(3)]

    setting = "0" if IsMklEnabled() else "1"
    replies = serve(folder, *batches, *singles, env={"TF_ENABLE_ONEDNN_OPTS": setting, "TF_CPP_MIN_LOG_LEVEL": "0"})
    log = capfd.readouterr().err
    if setting == "1" and "oneDNN custom operations are on" not in log:
        pytest.skip("this build of TensorFlow has no oneDNN")
    assert "Not handling type" not in log

    in_python = tf.saved_model.load(folder).signatures
    for at, (name, own) in enumerate(batches):
        found = in_python[name](**{key: tf.constant(each) for key, each in own.items()})
        assert_same(replies[at], {key: each.numpy() for key, each in found.items()}, name)
        if name not in SHARED_AXES:
            start = len(batches) + 3 * at
            blank = np.nan if "count" in own else 0
            assert_same(replies[at], joined(replies[start : start + 3], blank), name)

    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    signatures = [each for each in graph.library.function if "__traced_" not in each.signature.name]
    assert {node.device for each in signatures for node in each.node_def} == {""}, "TensorFlow must be free to place"
