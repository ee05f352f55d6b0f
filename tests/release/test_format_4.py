"""Models of surfaces, and a checkpoint of one, open and give the numbers that they gave when they were written."""

import json
import shutil
from pathlib import Path

import benches
import numpy as np
import pytest

import tfp_setflow as sf

STORED = Path(__file__).parent / "stored"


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
