import json

import numpy as np
import pytest
from commands import output, run
from matplotlib.image import imread


@pytest.mark.slow
def test_a_synthetic_problem(tmp_path):
    output("regression", tmp_path, "--output_dir=.", "--sets=heteroscedastic", "--flows=affine", "--rows=1000")
    result = json.loads((tmp_path / "synthetic.json").read_text())["heteroscedastic"]["affine"]
    assert 0 < result["gap"] < 0.05
    assert result["mass_error"] < 1e-3
    assert imread(tmp_path / "families.png").std() > 0.05


@pytest.mark.slow
def test_a_table_of_whole_values_is_scored_as_dequantised(tmp_path):
    rng = np.random.default_rng(0)
    is_test = np.arange(600) % 3 == np.arange(3)[:, None]
    np.savez(
        tmp_path / "wine.npz", features=rng.normal(size=(600, 1)), target=rng.integers(4, size=600), is_test=is_test
    )
    flags = "--output_dir=.", "--data_dir=.", "--sets=wine", "--models=flow", "--splits=2", "--max_steps=300"
    output("regression", tmp_path, *flags)
    scores = json.loads((tmp_path / "uci.json").read_text())["wine"]["flow"]
    assert scores["nll"] == pytest.approx(2 * [np.log(4)], abs=0.15)
    assert scores["crps"] == pytest.approx(2 * [4 / 6], abs=0.07)
    assert scores["coverage"] == pytest.approx(2 * [0.9], abs=0.07)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--flows=best"], "--flows names 'best'"),
        (["--data_dir=.", "--models=flow"], "boston.npz must hold the arrays"),
        (["--data_dir=nowhere", "--models=flow"], "nowhere/boston.npz"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, flags, message):
    (tmp_path / "boston.npz").write_text("crim,zn")
    result = run("regression", tmp_path, *flags)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
