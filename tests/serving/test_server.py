"""Exports as TF Serving uses them: its folders, its messages and its warm-up file."""

import json
import shutil
import socket
import subprocess
import urllib.request

import grpc
import numpy as np
import pytest
import tensorflow as tf
from served import batch_size, warm_up_requests
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main

INPUTS = {
    "values": 5e6 + np.random.default_rng(0).normal(size=(2, 4, 2)),
    "sizes": np.int32([4, 2]),
    "seed": np.int64([7, 7]),
    "condition": np.int32([1, 0]),
}
REQUEST = predict_pb2.PredictRequest(
    model_spec={"name": "sets", "signature_name": "log_prob"},
    inputs={name: tf.make_tensor_proto(value) for name, value in INPUTS.items()},
)


@pytest.fixture(scope="module")
def exported(tiny_model, random_flow, tmp_path_factory):
    """The folder, and the answer to the request."""
    folder, model = tmp_path_factory.mktemp("serve"), tiny_model(num_classes=2, normalize="scale")
    (folder / "sets" / "9").mkdir(parents=True)
    for name, each in {"sets": model, "rows": random_flow(flow="affine")}.items():
        each.save(folder / f"{name}.keras")
        main(["export", str(folder / f"{name}.keras"), f"--output={folder / name}"])
    return folder, model.log_prob({name: INPUTS[name] for name in ("values", "sizes")}, INPUTS["condition"], seed=7)


@pytest.mark.slow
def test_the_servers_own_loader_answers_and_refuses(exported, serve):
    folder, expected = exported
    narrow = INPUTS | {"values": INPUTS["values"][..., :1]}
    answer, refusal, batched = serve(folder / "sets/10", ("log_prob", INPUTS), ("log_prob", narrow), ("score", INPUTS))
    np.testing.assert_allclose(answer["log_prob"], expected, rtol=1e-5)
    assert "values has shape [2 4 1], but must have shape [sets, n, 2]" in refusal
    sets = {name: INPUTS[name] for name in ("values", "sizes")}
    np.testing.assert_allclose(batched["log_prob"], sf.load(folder / "sets.keras").log_prob(sets, [1, 0]), rtol=1e-5)


@pytest.mark.slow
def test_each_row_of_a_batch_has_its_own_levels_and_times(exported, serve):
    numbers, levels = np.array([[0.0, 1], [2, -1]]), np.array([[0.1, 0.5, 0.7], [0.9, 0.3, 0.2]])
    truth = sf.load(exported[0] / "rows.keras").distribution(numbers).quantile(levels.T).numpy().T
    quantiles, survival = serve(
        exported[0] / "rows/1",
        ("row_quantiles", {"numbers": numbers, "levels": levels}),
        ("row_survival", {"numbers": numbers, "times": truth}),
    )
    np.testing.assert_allclose(quantiles["quantiles"], truth, rtol=1e-6)
    np.testing.assert_allclose(survival["survival"], 1 - levels, atol=1e-6)


@pytest.mark.parametrize("version", ["rows/1", "sets/10"])
def test_every_signature_is_warmed_up_by_a_request_that_a_server_can_batch(exported, version):
    folder = exported[0] / version
    warmed = {name: batch_size(inputs) for name, inputs in warm_up_requests(folder)}
    assert set(warmed.values()) == {1}
    stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    assert set(warmed) == set(stored.meta_graphs[0].signature_def) - {"__saved_model_init_op"}


@pytest.mark.parametrize("version", ["rows/1", "sets/10"])
def test_no_op_needs_python_or_a_compiler(exported, version):
    stored = saved_model_pb2.SavedModel.FromString((exported[0] / version / "saved_model.pb").read_bytes())
    graph = stored.meta_graphs[0].graph_def
    ops = {node.op for nodes in (graph.node, *(each.node_def for each in graph.library.function)) for node in nodes}
    assert "MatMul" in ops and [op for op in ops if "PyFunc" in op or op.startswith("Xla")] == []


def test_a_version_is_never_replaced(exported):
    with pytest.raises(SystemExit, match="choose a new --version"):
        main(["export", str(exported[0] / "sets.keras"), f"--output={exported[0] / 'sets'}", "--version=10"])


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH")
@pytest.mark.parametrize("batches", ["false", "true"])
def test_the_real_server_answers_grpc_and_rest(exported, batches):
    folder, expected = exported
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, rest_port = first.getsockname()[1], second.getsockname()[1]
    flags = f"--port={port}", f"--rest_api_port={rest_port}", "--model_name=sets", f"--model_base_path={folder}/sets"
    with subprocess.Popen(["tensorflow_model_server", *flags, f"--enable_batching={batches}"]) as server:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
                response = stub.Predict(REQUEST, timeout=120, wait_for_ready=True)
            body = json.dumps({"signature_name": "log_prob", "inputs": {k: v.tolist() for k, v in INPUTS.items()}})
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{rest_port}/v1/models/sets:predict", body.encode(), 60) as reply:
                answers = [tf.make_ndarray(response.outputs["log_prob"]), json.load(reply)["outputs"]]
        finally:
            server.terminate()
    np.testing.assert_allclose(answers, [expected] * 2, rtol=1e-5)
