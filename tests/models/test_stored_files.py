"""Files that earlier releases wrote still open, and give the numbers that they gave then."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.weights import assign_flat_weights, restore_variables

STORED = Path(__file__).parent / "stored"

ROWS = np.sin(np.arange(12.0) ** 2).reshape(6, 2)
TABLE = pd.DataFrame({"size": [0.5, None, 2], "kind": ["a", "b", None]})


def fitted_answers(model):
    """The first set is one that the model was fitted on."""
    found = sf.queries.AnomalyDetector(model).score([ROWS, ROWS**2], [0, 1])
    return {
        "sets": found.sets[["score", "p_value", "log_prob"]],
        "entities": found.entities[["set", "row", "log_prob", "p_value"]],
        "sample": model.sample(1, 4, 1, seed=1),
        "layout": np.array([model.columns == ("u", "v"), model.record.classes == ["a", "b"]], int),
    }


ANSWERS = {
    "v1_families": lambda model: {"log_prob": model.log_prob(ROWS, ROWS[::-1])},
    "v1_regressor": lambda model: {
        "log_prob": model.log_prob(TABLE, [0, 1, 2]),
        "interval": model.predict_interval(TABLE, conformal=True),
    },
    "v1_fitted": fitted_answers,
    "v1_solved": lambda model: {"log_prob": model.log_prob(ROWS, ROWS[::-1])},
    "v1_continuous": lambda model: {"log_prob": model.log_prob([ROWS]), "sample": model.sample(1, 4, seed=1)},
}


def assert_unchanged(model, path):
    with np.load(path.with_name(f"{path.stem}_expected.npz")) as expected:
        sets = {"values": expected["values"], "sizes": expected["sizes"]}
        condition = expected.get("condition")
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
    stored = Checkpoint(path, {})
    model = sf.SetFlow.from_config(stored.plan["model"])
    (state,) = stored.runs.values()
    model.compile(keras.optimizers.Adam())
    restore_variables(model, state.variables)
    assert state.step == model.optimizer.iterations.numpy() > 0
    assert (stored.settings, state.seconds, state.best_score, state.best_step) == ({"seed": 3}, 12.5, -1.25, 2)
    assign_flat_weights(model, state.best_weights)
    assert_unchanged(model, path)


@pytest.mark.parametrize("name", ANSWERS)
def test_stored_answers(name):
    with np.load(STORED / f"{name}_expected.npz") as expected:
        answers = ANSWERS[name](sf.load(STORED / f"{name}.keras"))
        assert set(answers) == set(expected)
        for key, answer in answers.items():
            np.testing.assert_allclose(answer, expected[key], rtol=1e-3, atol=1e-3, err_msg=key)
