"""A flow of format 6, whose queries take stratified draws, opens and gives the numbers that it gave when written."""

import json
from pathlib import Path

import inputs
import numpy as np

import tfp_setflow as sf

STORED = Path(__file__).parent / "stored"
SETS = [rows[["temp", "parts"]].to_numpy() for _, rows in inputs.readings().groupby("batch")]


def answers(model):
    found = model.anomalies(SETS[:5]).sets
    return [*found.score, *found.log_prob, *np.ravel(model.transform(SETS[:2]))]


def test_a_stored_model():
    expected = json.loads((STORED / "v6_expected.json").read_text())["sets"]
    np.testing.assert_allclose(answers(sf.SetDensity.load(STORED / "v6_sets.keras")), expected, rtol=2e-3, atol=2e-3)
