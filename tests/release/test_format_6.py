"""Models of format 6, pickles and checkpoints of format 4 open, and give the numbers that they gave in that release."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import cases
import numpy as np
import pytest
import surface

import tfp_setflow as sf

STORED = Path(__file__).parent / "stored"
QUICK = ("label", "arrays", "regressor")
# A fit that ends now makes its own anomaly reference and its own classifier, and keeps rare values out of its samples.
OF_THE_WEIGHTS = ("score_samples", "report", "flow", "fill", "log_prob", "predict", "n_neighbor_rows")


def expected(name):
    return json.loads((STORED / f"v6_{name}_expected.json").read_text())


def assert_gives(found, stored, tolerance):
    for question, answer in stored.items():
        np.testing.assert_allclose(found[question], answer, rtol=tolerance, atol=tolerance, err_msg=question)


def load(name, path):
    return sf.load(path) if name == "regressor" else sf.SetDensity.load(path)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in cases.CASES]
)
def test_a_stored_model_gives_its_numbers(name):
    model = load(name, STORED / f"v6_{name}.keras")
    assert_gives(cases.answers(name, model), expected(name), 0.02 if name == "scans" else 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.PICKLED)
def test_a_pickled_estimator_gives_its_numbers_and_saves_them_again(name, tmp_path):
    model = pickle.loads(gzip.decompress((STORED / f"v6_{name}.pickle.gz").read_bytes()))
    assert_gives(cases.answers(name, model), expected(name), 2e-3)
    model.save(tmp_path / "again.keras")
    assert_gives(cases.answers(name, load(name, tmp_path / "again.keras")), expected(name), 2e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
@pytest.mark.parametrize("name", [name for name in cases.CASES if name != "table_and_flow"])
def test_a_stored_checkpoint_ends_at_the_stored_model(name, tmp_path):
    checkpoint = shutil.copyfile(STORED / f"v6_{name}_checkpoint.npz", tmp_path / "checkpoint.npz")
    stored = {question: answer for question, answer in expected(name).items() if question in OF_THE_WEIGHTS}
    assert_gives(cases.answers(name, cases.CASES[name].fit(checkpoint)), stored, 0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
def test_the_flow_that_a_table_s_checkpoint_began_is_finished_on_request(tmp_path):
    checkpoint = shutil.copyfile(STORED / "v6_table_and_flow_checkpoint.npz", tmp_path / "checkpoint.npz")
    settings = {"set_column": "batch", "folds": 2, "max_steps": 80}
    with pytest.warns(UserWarning, match="holds the training of a flow.*`preset=latent`"):
        assert sf.SetDensity(**settings).fit(cases.WHOLE, checkpoint=checkpoint).flow_ is None
    flow = sf.SetDensity(preset="latent", **settings).fit(cases.WHOLE, checkpoint=checkpoint).flow_
    found = flow.log_prob([cases.WHOLE[["temp", "parts"]][:6].to_numpy()])
    np.testing.assert_allclose(found, expected("table_and_flow")["flow"], rtol=0.02, atol=0.02)


@pytest.mark.slow
def test_a_file_of_a_table_and_a_flow_stays_whole_and_its_table_answers(tmp_path):
    sf.load(STORED / "v6_table_and_flow.keras").save(tmp_path / "again.keras")
    model = pickle.loads(pickle.dumps(sf.load(tmp_path / "again.keras")))
    assert isinstance(model, sf.SetDensity) and isinstance(model.flow_, sf.SetFlow)
    assert_gives(cases.answers("table_and_flow", model), expected("table_and_flow"), 2e-3)

    sf.export(model, tmp_path / "1")
    offered = surface.signatures(tmp_path / "1")
    assert offered["serving_default"] == offered["table_log_prob"]
    assert {"log_prob", "sample", "score"} < set(offered)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
def test_a_checkpoint_of_censored_counts_ends_where_it_did(tmp_path):
    checkpoint = shutil.copyfile(STORED / "v6_censored_checkpoint.npz", tmp_path / "checkpoint.npz")
    row = cases.ROW
    features = cases.SITES.assign(site=[f"s{at % 40}" for at in row])
    waits = (row * 7919 % 101 * (1 + features.u)).round() * (row % 4 > 0)
    model = sf.FlowRegressor(width=4, n_members=2, max_steps=200, random_state=0, neighbors=True)
    model.fit(features, waits.clip(upper=120), y_upper=waits.mask(waits > 120, np.inf), checkpoint=checkpoint)

    new = features[:5].assign(u=features.u[:5] + 0.01)
    found = np.column_stack([model.predict_survival(new, [0, 0.5, 50]), model.log_prob(new, np.zeros(5))])
    np.testing.assert_allclose(
        found, json.loads((STORED / "v6_censored_expected.json").read_text())["censored"], atol=0.02
    )


def test_a_flow_that_answers_from_stratified_draws_gives_its_numbers():
    model = sf.SetDensity.load(STORED / "v6_sets.keras")
    found = model.anomalies(cases.ARRAYS[:5]).sets
    answers = [*found.score, *found.log_prob, *np.ravel(model.transform(cases.ARRAYS[:2]))]
    stored = json.loads((STORED / "v6_expected.json").read_text())["sets"]
    np.testing.assert_allclose(answers, stored, rtol=2e-3, atol=2e-3)
