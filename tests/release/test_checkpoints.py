"""A `setflow fit` that an earlier release began is finished by this one."""

import shutil
from pathlib import Path

import inputs
import numpy as np
import pytest

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main
from tfp_setflow.training.weights import flat_weights

STORED = Path(__file__).parent / "stored"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "run"), [("v1_fit_checkpoint", "model"), ("v1_fold_checkpoint", "fold 2")])
def test_it_ends_where_that_release_did(name, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    inputs.write(tmp_path)
    shutil.copyfile(STORED / f"{name}.npz", ".m_checkpoint.npz")
    flags = "--set_column=batch", "--label=kind", "--folds=2", "--max_steps=100", "--output=m.keras"
    main(["fit", "readings.csv", "--preset=latent", *flags])
    assert f"{run}: Resuming from step 50." in capsys.readouterr().err
    resumed, unbroken = sf.load("m.keras"), sf.load(STORED / "v1_labelled.keras")
    assert resumed.record.folds == unbroken.record.folds
    np.testing.assert_allclose(flat_weights(resumed), flat_weights(unbroken), atol=0.02)
    if run != "model":  # A fold that had not begun starts from other random weights.
        np.testing.assert_allclose(resumed.fold_weights.weight, unbroken.fold_weights.weight, atol=0.02)
