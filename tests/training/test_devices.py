"""What a fit says of its devices, when it compiles, and how a deadline cuts it."""

import itertools
import os
import re
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import tensorflow as tf
from processes import ROOT

import tfp_setflow as sf
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.networks.blocks import is_compiling
from tfp_setflow.sets.graphs import least_xla_steps
from tfp_setflow.sets.padded_flow import PaddedFlow
from tfp_setflow.sets.presets import PRESETS
from tfp_setflow.training import cluster, deadline
from tfp_setflow.training.loop import Job


@pytest.fixture
def idle_gpu(monkeypatch, tmp_path):
    """The driver's program lists one, and TensorFlow none."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA A10\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cluster, "_installed_gpu", cluster._installed_gpu.__wrapped__)
    for name in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(tf.config, name, lambda kind: [])


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.filterwarnings("error")
def test_an_unusable_gpu_is_named_unless_it_was_hidden_on_purpose(idle_gpu, monkeypatch, two_devices):
    with pytest.warns(UserWarning, match=r"a GPU \(NVIDIA A10\), but TensorFlow cannot use it.*\[gpu\]"):
        assert cluster.describe_devices(None) == "Training on the CPU."
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cluster.describe_devices(two_devices) == "Training on 2 device(s) here (the CPU)."


def test_a_fit_names_its_devices_once(quick_regressor, capsys):
    quick_regressor(max_steps=25, verbose=True).fit(x := np.random.default_rng(0).normal(size=(50, 1)), x[::-1, 0])
    assert capsys.readouterr().err.count("Training on ") == 1
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.parametrize(
    ("gpus", "chosen"), [([], {"paper"}), (["gpu"], {"paper", "default", "latent", "independent"})]
)
def test_xla_is_chosen_where_it_is_known_to_work_and_to_pay(monkeypatch, gpus, chosen):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    assert {name for name, preset in PRESETS.items() if least_xla_steps(preset(3, 0)) < np.inf} == chosen


@pytest.mark.parametrize(("epochs", "sizes", "is_chosen"), [(400, [5], True), (200, [5], False), (250, [5, 50], False)])
def test_a_run_must_be_long_for_each_shape_of_batch(monkeypatch, make_sets, epochs, sizes, is_chosen):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    model = sf.SetFlow(1, "paper")
    monkeypatch.setattr(type(model), "_fit_guarded", lambda *_, **__: None)
    model.compile("sgd")
    model.fit(make_sets(sizes * 4, 1), batch_size=4, epochs=epochs)
    assert model._xla == is_chosen


def test_scoring_and_sampling_use_xla_when_asked_and_keep_their_numbers_and_checks(monkeypatch, make_sets):
    layers = (
        Layer.of(sf.bijectors.GlobalUpdate, "set", entity_size=2, global_size=1),
        Layer.of(sf.bijectors.ConditionalAffine, "entities", size=2, condition_size=1),
    )
    compiling_in = []
    context = PaddedFlow._context
    monkeypatch.setattr(PaddedFlow, "_context", lambda *given: compiling_in.append(is_compiling()) or context(*given))
    model = sf.SetFlow(2, Architecture(1, layers))
    sets = make_sets([5, 6])
    model.set_weights([each + 0.1 for each in model.get_weights()])
    found = []
    for choice in ("auto", True):
        model.compile("sgd", jit_compile=choice)
        found.append(np.append(model.log_prob(sets, importance_samples=3), model.sample(2, 4, seed=1)))
        assert set(compiling_in) == {choice is True}
        compiling_in.clear()
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="NaN"):
        model.log_prob(np.full((1, 3, 2), np.nan))


def test_trainings_share_what_is_left_until_the_deadline():
    job = Job()
    now = time.monotonic()
    assert job.allot("first", 4, 30) == 4
    with deadline.ending_within(10, now - 60):
        assert job.allot("first", 4, 60) == pytest.approx(4 * 7 / 10, abs=0.02)
        assert job.allot("second", 6, 180) == pytest.approx(5, abs=0.02)
    with deadline.ending_within(10, now - 900):
        assert job.allot("second", 6, 90) == pytest.approx(5, abs=0.02), "a resumed job keeps its schedule"
        assert job.allot("late", 4, 0) == pytest.approx(0.4)


@pytest.mark.parametrize(("start_up_seconds", "minutes"), [(0, 9.5), (15, 9.0), (60, 7.5), (240, 4.5)])
def test_a_slow_start_keeps_more_time_back_for_the_end(start_up_seconds, minutes):
    with deadline.ending_within(10, time.monotonic() - start_up_seconds):
        assert deadline.allotted(10, 30) == pytest.approx(minutes, abs=0.02)


def test_a_job_within_another_keeps_the_outer_deadline():
    with deadline.ending_within(10, time.monotonic() - 900), deadline.ending_within(5, time.monotonic()):
        assert deadline.allotted(5, 0) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "area", "fitter"),
    [("SetDensity", "density", "fitting.fit_density"), ("FlowRegressor", "regression", "estimator.fit_ensemble")],
)
def test_an_estimators_minutes_count_from_the_call_of_fit(name, area, fitter, monkeypatch):
    def stop_with_allotment(*_):
        raise InterruptedError(deadline.allotted(10, other_work=60))

    readings = itertools.chain([0], itertools.repeat(120))  # Reading the data takes two minutes.
    clock = types.SimpleNamespace(monotonic=readings.__next__)
    estimator = getattr(sf, name)(max_minutes=10)
    monkeypatch.setattr(f"tfp_setflow.{area}.estimator.time", clock)
    monkeypatch.setattr(deadline, "time", clock)
    monkeypatch.setattr(f"tfp_setflow.{area}.{fitter}", stop_with_allotment)
    sets = np.random.default_rng(0).normal(size=(40, 5, 2))
    with pytest.raises(InterruptedError) as stop:
        estimator.fit(*([sets] if name == "SetDensity" else [sets[:, 0], sets[:, 1, 0]]))
    assert stop.value.args[0] == pytest.approx(10 - 2 - (1 + 2))  # It keeps back the other work and the slow start.
    assert not deadline.is_set()


LIBRARY_USE = """
import time, numpy as np, tensorflow as tf, tfp_setflow as sf
from tfp_setflow.models.architecture import Architecture, Layer
learn = sf.SetFlow._learn
sf.SetFlow._learn = lambda *given: time.sleep(11) or learn(*given)  # as long as a large model takes to trace
layer = Layer.of(sf.bijectors.GlobalUpdate, "set", entity_size=1, global_size=1)
model = sf.SetFlow(1, Architecture(1, (layer,)))
model.compile("sgd")
model.fit(np.random.default_rng(0).normal(size=(64, 3, 1)), verbose=0)
sf.export(model, "1")
tf.saved_model.load("1")
"""


@pytest.mark.slow
def test_library_use_causes_no_warning_of_starved_prefetching_or_unsaved_gradients(tmp_path):
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1", "PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-c", LIBRARY_USE], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not re.findall(r"(?m)^(?:W\d{4} |WARNING:(?:absl|tensorflow)).*", result.stderr)
