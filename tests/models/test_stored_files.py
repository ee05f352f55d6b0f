"""Files that earlier releases wrote still open, and give the numbers that they gave then."""

from pathlib import Path

import keras
import numpy as np
import pytest

import tfp_setflow as sf
from tfp_setflow.training import checkpoint

STORED = Path(__file__).parent / "stored"


def assert_unchanged(model, path):
    with np.load(path.with_name(f"{path.stem}_expected.npz")) as expected:
        sets, condition = {"values": expected["values"], "sizes": expected["sizes"]}, expected.get("condition")
        np.testing.assert_allclose(model.log_prob(sets, condition, seed=1), expected["log_prob"], rtol=1e-4)
        np.testing.assert_allclose(model.sample(2, 9, condition, seed=1), expected["sample"], atol=2e-3)
        optimizer_state = np.concatenate([each.numpy().ravel() for each in model.optimizer.variables])
        assert np.abs(optimizer_state).sum() == pytest.approx(expected["optimizer_norm"])


@pytest.mark.parametrize("name", ["v1_bijectors", "v1_sorted", "v1_student"])
def test_a_stored_model(name):
    path = STORED / f"{name}.keras"
    assert_unchanged(sf.load(path), path)


def test_a_stored_checkpoint():
    path = STORED / "v1_checkpoint.npz"
    model, state = checkpoint.read(path, keras.optimizers.Adam())
    assert (state.settings, state.seconds, state.best_score, state.best_step) == ({"seed": 3}, 12.5, -1.25, 2)
    model.set_weights(state.best_weights)
    assert_unchanged(model, path)
