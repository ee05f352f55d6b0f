"""Models and checkpoints of format 2 open, and give the numbers that they gave when they were written."""

import json
import shutil
from pathlib import Path

import inputs
import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf

STORED = Path(__file__).parent / "stored"
READINGS = inputs.readings().assign(x=lambda table: table.index**2 % 17 / 3, y=lambda table: table.index % 7 / 2)
READINGS = READINGS.rename(columns={"temp": "z"})
HOUSES = inputs.houses().assign(sold=pd.date_range("2023-01-01", periods=60, freq="2D").strftime("%d/%m/%Y"))
FEATURES, ROOMS = HOUSES[["area", "town", "sold"]], HOUSES.price // 40 - 2


def fit_sets(checkpoint):
    model = sf.SetDensity(set_column="batch", label="kind", normalize="scale", folds=2, max_steps=40)
    return model.fit(READINGS, checkpoint=checkpoint)


def fit_regressor(checkpoint):
    model = sf.FlowRegressor(bounds="positive", width=4, n_members=1, max_steps=200, random_state=0)
    return model.fit(FEATURES, ROOMS, checkpoint=checkpoint)


def set_answers(model):
    found, drawn = model.anomalies(READINGS[:40]).sets, model.sample(2, 3)
    return np.concatenate([found.score, found.log_prob, drawn.z])


def regressor_answers(model):
    return [model.log_prob(FEATURES[:9], ROOMS[:9]), model.predict(FEATURES[:9])]


MODELS = {"sets": (fit_sets, set_answers), "regressor": (fit_regressor, regressor_answers)}


def assert_gives_the_stored_answers(name, model, tolerance, first=0):
    expected = json.loads((STORED / "v2_expected.json").read_text())[name]
    np.testing.assert_allclose(
        np.ravel(MODELS[name][1](model))[first:], expected[first:], rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize(("name", "load"), [("sets", sf.SetDensity.load), ("regressor", sf.load)])
def test_a_stored_model(name, load):
    assert_gives_the_stored_answers(name, load(STORED / f"v2_{name}.keras"), 2e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_checkpoint_ends_at_the_stored_model(name, tmp_path):
    """A fit that ends now makes its own reference for anomalies, so its five scores are not the stored model's."""
    path = shutil.copyfile(STORED / f"v2_{name}_checkpoint.npz", tmp_path / "checkpoint.npz")
    assert_gives_the_stored_answers(name, MODELS[name][0](path), 0.05, first=5 * (name == "sets"))
