"""A model comes back whole from its file, and a file that is damaged or of another kind is refused."""

import json
import sys
import zipfile

import keras
import numpy as np
import pytest
from processes import Python

import tfp_setflow as sf
from tfp_setflow.sets import presets


@pytest.fixture(scope="module")
def saved(tiny_model, make_sets, tmp_path_factory):
    model = tiny_model(batch_norm=True, num_classes=2)
    sets = np.stack(make_sets([6] * 4)) + 5e6
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 9)))
    model.fit(sets, [0, 1, 0, 1], epochs=2, verbose=0)
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model.save(path)
    return model, sets, path


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        stored = json.loads(old.read("config.json"))
        change(stored)
        for name in old.namelist():
            new.writestr(name, json.dumps(stored) if name == "config.json" else old.read(name))
    return target


@pytest.mark.slow
def test_a_new_process_gives_the_same_numbers(saved, tmp_path):
    model, sets, path = saved
    np.save(tmp_path / "sets.npy", sets)
    script = (
        "import sys, numpy as np, tfp_setflow as sf; model = sf.load(sys.argv[1]);"
        "np.savez('out', score=model.log_prob(np.load('sets.npy'), 1), sample=model.sample(2, 5, 0, seed=4))"
    )
    assert Python("-c", script, path, cwd=tmp_path).wait().returncode == 0
    with np.load(tmp_path / "out.npz") as out:
        np.testing.assert_array_equal(out["score"], model.log_prob(sets, 1))
        np.testing.assert_array_equal(out["sample"], model.sample(2, 5, 0, seed=4))


@pytest.mark.parametrize("load", [sf.load, keras.saving.load_model])
def test_weights_and_optimizer_come_back_whole(saved, load, monkeypatch):
    model, _, path = saved
    monkeypatch.setattr(presets, "PRESETS", {})
    loaded = load(path)
    ours, theirs = ([*each.weights, *each.optimizer.variables] for each in (model, loaded))
    for first, second in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(first.numpy(), second.numpy())


def test_a_loaded_model_trains_on_without_rescaling(saved):
    _, sets, path = saved
    loaded = sf.load(path)
    before = loaded.sample(1, 50, 0, seed=0)
    loaded.fit(sets[:1] + 3, 0, verbose=0)
    assert loaded.optimizer.iterations.numpy() == 3
    assert 0 < np.abs(loaded.sample(1, 50, 0, seed=0) - before).mean() < 1


@pytest.mark.parametrize("compiled", [False, True])
def test_an_untrained_model_round_trips(tiny_model, tmp_path, compiled):
    model = tiny_model(condition_size=3, dtype="float64")
    if compiled:
        model.compile("adam")
    model.save(tmp_path / "model.keras")
    loaded = sf.load(tmp_path / "model.keras")
    assert (loaded.compiled, loaded.get_config()) == (compiled, model.get_config())
    for first, second in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"x,y\n1,2\n",
        lambda data: data[: len(data) // 2],
        lambda data: data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :],
    ],
    ids=["empty", "text", "truncated", "one bit"],
)
def test_a_damaged_file_is_named(saved, tmp_path, damage):
    (tmp_path / "bad.keras").write_bytes(damage(saved[2].read_bytes()))
    with pytest.raises(ValueError, match=r"bad\.keras is not a readable tfp_setflow model"):
        sf.load(tmp_path / "bad.keras")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored["config"].update(format_version=99), "format version is 99, .* upgrade"),
        (lambda stored: stored["config"].update(format_version=4), "format version is 4, which no release wrote"),
        (lambda stored: stored.update(class_name="Sequential"), "holds a Sequential"),
        (lambda stored: stored["config"]["architecture"]["layers"][0].update(bijector="tf"), "not one of"),
        (lambda stored: stored["config"]["architecture"]["layers"][1]["settings"].update(hidden=[9]), "not a readable"),
    ],
)
def test_another_kind_of_file_is_refused(saved, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        sf.load(rewritten(saved[2], tmp_path / "other.keras", change))


def test_a_module_that_the_file_names_is_not_imported(saved, tmp_path, monkeypatch):
    (tmp_path / "own_schedule.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)

    def change(stored):
        stored["compile_config"]["optimizer"]["config"]["learning_rate"]["module"] = "own_schedule"

    assert not sf.load(rewritten(saved[2], tmp_path / "own.keras", change)).compiled
    assert "own_schedule" not in sys.modules


def test_a_failed_save_keeps_the_old_file(saved, tmp_path, monkeypatch):
    path = tmp_path / "model.keras"
    path.write_bytes(b"old")

    def fail(model, temporary):
        temporary.write_bytes(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(keras.Model, "save", fail)
    with pytest.raises(OSError, match="no space"):
        saved[0].save(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("model.keras", b"old")]


def test_a_kill_in_the_middle_of_a_save_leaves_the_earlier_model_whole(tiny_model, tmp_path):
    model = tiny_model()
    path = tmp_path / "model.keras"
    model.save(path)
    # The kill comes once the new archive has its settings, and before it has its weights.
    program = (
        "import os, sys, h5py, tfp_setflow as sf; model = sf.load(sys.argv[1]);"
        "h5py.Group.__setitem__ = lambda *_: os.kill(os.getpid(), 9); model.save(sys.argv[1])"
    )
    assert Python("-c", program, path, cwd=tmp_path).wait().returncode == -9
    assert len(list(tmp_path.iterdir())) > 1, "the save had begun"
    for weight, expected in zip(sf.load(path).get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(weight, expected)
