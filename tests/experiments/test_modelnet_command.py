import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from commands import output, run
from matplotlib.image import imread
from processes import ROOT, Python

import tfp_setflow as sf
from tfp_setflow.data import modelnet, procedural, protocol


@pytest.mark.slow
def test_a_few_steps_write_everything(tmp_path):
    """From a cold start, at which TensorFlow has most to say."""
    flags = "--class=lamp", "--preset=independent", "--max_steps=3", "--output_dir=."
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"} | {"PYTHONPATH": ROOT}
    command = [sys.executable, "-m", "experiments.modelnet", *flags]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["steps"], len(metrics["test_nats_per_point_by_shape"])) == (3, 64)
    assert f"Test: {metrics['test_nats_per_point']:.3f}" in result.stdout
    assert (tmp_path / "saved_model" / "saved_model.pb").exists()
    assert imread(tmp_path / "samples.png").std() > 0.05


@pytest.mark.slow
def test_a_killed_run_without_data_resumes_and_writes_everything(tmp_path):
    flags = [
        "--class=Airplane",
        "--condition_on_class",
        "--max_steps=110",
        "--max_minutes=15",
        "--output_dir=out",
    ]
    out = tmp_path / "out"
    first = Python("-m", "experiments.modelnet", *flags, cwd=tmp_path)
    while not (out / "checkpoint.npz").exists() and first.is_alive():
        time.sleep(0.05)
    first.kill()
    assert first.wait().returncode == -9
    result = run("modelnet", tmp_path, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    for phrase in ("procedural shapes", "--download", "Resuming from step 10", "100%", "lower bound"):
        assert phrase in result.stdout

    metrics, test = json.loads((out / "metrics.json").read_text()), procedural.generate(["airplane"]).test
    points = protocol.draw(test.points, 1000, np.random.default_rng(0))
    scores = np.array(metrics["test_nats_per_point_by_shape"])
    np.testing.assert_allclose(sf.load(out / "model.keras").log_prob(points[:3], 0) / 1000, scores[:3], atol=1e-3)
    assert (metrics["steps"], metrics["data"]) == (110, "procedural")
    assert metrics["test_nats_per_point"] == pytest.approx(scores.mean(), abs=1e-4)
    assert metrics["standard_error"] == pytest.approx(scores.std(ddof=1) / np.sqrt(64), rel=1e-3)
    one_gaussian = -0.5 * np.linalg.slogdet(2 * np.pi * np.e * np.cov(points.reshape(-1, 3).T))[1]
    assert scores.mean() > one_gaussian + 1
    assert f"{metrics['test_nats_per_point']:.3f}" in output("rank", tmp_path, "--runs=out")
    assert (out / "saved_model" / "saved_model.pb").exists()
    assert imread(out / "samples.png").std() > 0.05
    events = (event for log in (out / "logs").iterdir() for event in tf.compat.v1.train.summary_iterator(str(log)))
    assert {"train_nats_per_point", "validation_nats_per_point"} <= {v.tag for e in events for v in e.summary.value}

    shutil.copytree(out, tmp_path / "again")
    assert "under FlowScan's protocol" in output(
        "modelnet", tmp_path, *flags, "--output_dir=again", "--protocol=flowscan"
    )
    again = json.loads((tmp_path / "again" / "metrics.json").read_text())
    points, _ = protocol.fixed_sets(test, protocol="flowscan")
    expected = sf.load(out / "model.keras").log_prob(points[:3], 0) / 512
    np.testing.assert_allclose(again["test_nats_per_point_by_shape"][:3], expected, atol=1e-3)
    assert "different protocols" in run("rank", tmp_path, "--runs=out,again").stderr


@pytest.mark.slow
def test_real_shapes_train_and_divergence_is_one_message(modelnet_dir, tmp_path):
    result = run(
        "modelnet",
        tmp_path,
        f"--data_dir={modelnet_dir}",
        "--class=lamp,chair",
        "--preset=bruno",
        "--learning_rate=1e9",
    )
    assert f"{len(modelnet.read(modelnet_dir, ['lamp', 'chair']).train.points)} train" in result.stdout
    assert result.returncode == 1
    assert result.stderr.startswith("Error: training diverged")
    assert result.stderr.count("\n") == 1
    model = sf.load(tmp_path / "runs" / "prepared-lamp-chair-bruno" / "model.keras")
    assert all(np.abs(weight.numpy()).max() < 100 for weight in model.trainable_weights)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--class=airplain"], "did you mean 'airplane'"),
        (["--class=sofa"], "need the real ModelNet40 data"),
        (["--data_dir=nowhere"], "nowhere does not exist"),
        (["--data_dir=flat"], "must hold numbers [shapes, points, 3]"),
        (["--data_dir=holed"], "holds NaN"),
        (["--max_minutes=5", "--training_minutes=5"], "At most one of"),
        (["--max_minutes=nan"], "must be a positive number"),
        (["--preset=best"], "default|latent|exact"),
        (["--output_dir=flat/airplane.npz"], "flat/airplane.npz"),
        (["airplane"], "unexpected argument 'airplane'"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, flags, message):
    for name, points in (("flat", np.ones((3, 1000, 2))), ("holed", np.full((3, 1000, 3), np.nan))):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "airplane.npz", points=points, split=["train", "validation", "test"])
    result = run("modelnet", tmp_path, *flags)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
