"""Models and a checkpoint of format 4 open, and give the numbers that they gave when they were written."""

import json
import shutil
from pathlib import Path

import benches
import inputs
import numpy as np
import pytest

import tfp_setflow as sf

STORED, VISITS = Path(__file__).parent / "stored", inputs.visits()
VISITS = VISITS[["batch", "kind", "temp", "parts", "tool"]].assign(temp=VISITS.temp.mask(VISITS.index % 9 == 0))
TABLES = {
    "label": VISITS.rename(columns={"kind": "label"}),
    "set_target": VISITS.drop(columns="kind").assign(set_target=VISITS.batch.str[1:].astype(int) * 37 % 11 / 2),
}


def fit(name, checkpoint=None):
    """The stored files have narrower networks than the preset's."""
    if name == "plain":
        model = sf.SetDensity(folds=0, max_steps=800)
        return model.fit([benches.facing(seed) for seed in range(130)], checkpoint=checkpoint)
    model = sf.SetDensity(columns=benches.COLUMNS, normalize="pose", folds=0, max_steps=800)
    return model.fit([benches.moved(benches.bench(seed), seed) for seed in range(60)])


def answers(model, name):
    scans = [benches.facing(seed) if name == "plain" else benches.bench(seed) for seed in (900, 901)]
    found = model.anomalies(scans)
    return [*found.sets.score, *found.sets.log_prob / 600, *found.entities.score[:5], *model.transform(scans)[0, :5]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "posed"])
def test_a_stored_model(stored_scans, name):
    expected = json.loads((STORED / "v4_expected.json").read_text())[name]
    np.testing.assert_allclose(answers(stored_scans(name), name), expected, rtol=0.02, atol=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
def test_a_stored_checkpoint_ends_at_the_stored_model(stored_scans, tmp_path):
    """It was written shortly before the end."""
    resumed = fit("plain", shutil.copyfile(STORED / "v4_plain_checkpoint.npz", tmp_path / "checkpoint.npz"))
    assert (resumed.preset_, resumed.report_.steps) == ("default", stored_scans("plain").report_.steps)
    np.testing.assert_allclose(resumed.report_.scores, stored_scans("plain").report_.scores, atol=0.01)


def predictions(model, name):
    """The models were fitted to `TABLES`, with 2 folds of 120 steps."""
    new = TABLES[name][:30].assign(parts=lambda table: table.parts + 1)
    if name == "set_target":
        return model.predict_quantiles(new.drop(columns=name)).ravel().tolist()
    found = model.anomalies(new).sets
    return [*model.predict_proba(new.drop(columns=name))[:, 0], *found.score, *found.p_value]


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_a_stored_model_of_a_table_predicts(name):
    expected = json.loads((STORED / "v4_tables_expected.json").read_text())[name]
    found = predictions(sf.SetDensity.load(STORED / f"v4_{name}.keras"), name)
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)
