"""The commands that read finished runs."""

import json
import re

import numpy as np
import pytest
from commands import output, run

import tfp_setflow as sf
from tfp_setflow.data import procedural

DATA = {"classes": ["lamp"], "data": "procedural", "shapes": {"train": 256, "validation": 32, "test": 64}}


def finish(folder, scores, **changes):
    folder.mkdir()
    fields = {"likelihood": "lower_bound", "training_minutes": 1, "test_nats_per_point_by_shape": scores}
    (folder / "metrics.json").write_text(json.dumps(DATA | fields | changes))


def test_runs_are_ranked_by_paired_differences(tmp_path):
    finish(tmp_path / "worse", [1, 5])
    finish(tmp_path / "better", [1.25, 5.75])
    first, second = output("rank", tmp_path, "--runs=worse,better").splitlines()[2:]
    assert re.match(r"better .* 3.500 \+- 4.500", first)
    assert re.match(r"worse .* 3.000 \+- 4.000 +0.500 \+- 0.500", second)


@pytest.mark.slow
def test_the_bound_rises_and_an_untrained_model_is_told_from_real_shapes(tiny_model, tmp_path):
    finish(tmp_path / "run", [0])
    tiny_model(entity_size=3).save(tmp_path / "run" / "model.keras")
    bounds = output("bound", tmp_path, "--runs=run", "--doublings=3").splitlines()[-1].split()[:4]
    assert (np.diff(np.array(bounds, float)) > 0).all()
    quality = output("sample_quality", tmp_path, "--runs=run", "--max_shapes=8")
    accuracies = np.array(re.findall(r"1-NNA +([\d.]+)%", quality), float)  # of training shapes, then of the model
    assert accuracies[:2].max() < 80
    assert accuracies[2:].min() == 100


@pytest.mark.parametrize(
    ("name", "runs", "message"),
    [
        ("rank", "lamps,chairs", "cannot be compared"),
        ("rank", "lamps,nowhere", "nowhere/metrics.json"),
        ("rank", "damaged", "is not what experiments.modelnet writes"),
        ("bound", "real", "cannot be compared"),
        ("sample_quality", "lamps", "model.keras"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, name, runs, message):
    finish(tmp_path / "lamps", [0])
    finish(tmp_path / "chairs", [0], classes=["chair"])
    finish(tmp_path / "real", [0], data="prepared")
    finish(tmp_path / "damaged", "none")
    result = run(name, tmp_path, f"--runs={runs}")
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.slow
def test_an_ablation_is_compared_with_the_whole_model(tmp_path):
    lines = output("ablate", tmp_path, "--preset=latent", "--only=affine", "--max_steps=2").splitlines()
    (_, whole, _), (name, affine, change) = (line.split()[:3] for line in lines[-2:])
    assert name == "affine"
    assert float(change) == pytest.approx(float(affine) - float(whole), abs=2e-3)
    assert float(change) != 0


@pytest.mark.slow
def test_queries_are_measured_on_a_saved_model(tmp_path):
    """The fit is `setflow fit`'s, which has tests of its own."""
    clouds = procedural.generate(["airplane"]).train.points[:10, :200].astype(float)
    sf.SetDensity(max_steps=2, folds=2).fit(clouds).save(tmp_path / "model.keras")
    text = output("queries", tmp_path, "--output_dir=.", "--max_shapes=4")
    assert float(re.search(r"AUROC ([\d.]+) for 4 sets, other classes", text)[1]) > 0.9
    assert float(re.search(r"unseen point: .* difference (\S+)", text)[1]) < 0  # A Gaussian loses to copies.
