"""Each experiment, for a few steps."""

import json

import pytest
from commands import output
from matplotlib.image import imread

from tfp_setflow.arguments import FAMILY_NAMES, PRESET_NAMES
from tfp_setflow.regression.families import FAMILIES
from tfp_setflow.sets.presets import PRESETS


def metrics_of(name, folder, *flags):
    output(name, folder, "--output_dir=.", "--max_minutes=10", *flags)
    return json.loads((folder / "metrics.json").read_text())


def test_the_flag_offers_every_preset():
    assert tuple(PRESETS) == PRESET_NAMES
    assert tuple(FAMILIES) == FAMILY_NAMES


@pytest.mark.slow
def test_circles(tmp_path):
    metrics = metrics_of("circles", tmp_path, "--max_steps=60", "--test_sets=20")
    assert list(metrics["sizes"]) == ["3", "4", "5", "6"]
    assert all(0 < each["gap"] < 3 for each in metrics["sizes"].values())
    assert metrics["circles"]["data"]["median radius"] == pytest.approx(1.75, abs=0.03)
    assert all(imread(tmp_path / name).std() > 0.05 for name in ("samples.png", "histograms.png"))


@pytest.mark.slow
def test_negative_correlation_is_learned(tmp_path):
    metrics = metrics_of("correlated", tmp_path, "--max_steps=400", "--learning_rate=0.006", "--preset=exact")
    assert metrics["gap"] == pytest.approx(0, abs=0.02)  # Independent entities come no nearer than 0.298.
    assert metrics["likelihood"] == "exact"


@pytest.mark.slow
def test_wide(tmp_path):
    metrics = metrics_of("wide", tmp_path, "--max_steps=100", "--data=house_sales", "--preset=bruno")
    ours, theirs = (metrics[preset]["test_nats_per_point"] for preset in ("bruno", "independent"))
    assert metrics["gain"] == pytest.approx(ours - theirs)
    assert metrics["gain"] > 0


@pytest.mark.slow
def test_interpolation(tmp_path):
    assert metrics_of("interpolate", tmp_path, "--max_steps=3", "--preset=bruno")["end_chamfer"] < 1e-12
    assert imread(tmp_path / "interpolation.png").std() > 0.05
