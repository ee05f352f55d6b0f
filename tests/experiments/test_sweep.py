import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from commands import output, run

import tfp_setflow as sf
from experiments.support import sweep_cases, sweep_models, sweep_rivals, sweep_scores
from experiments.support.sweep_cases import LATER_ROWS, LEVELS, NEW_SETS, RANDOM_ROWS


def test_a_true_distribution_has_its_known_crps_and_covers_90_percent_also_of_counts():
    rng = np.random.default_rng(0)
    normal = sweep_scores.scores(scipy.stats.norm.ppf(LEVELS)[None], rng.normal(size=20_000))
    assert normal == pytest.approx({"crps": 1 / np.sqrt(np.pi), "coverage": 0.9, "inside": 0.9}, abs=0.012)
    counts = sweep_scores.scores(scipy.stats.poisson.ppf(LEVELS, 1)[None], rng.poisson(1, 20_000))
    assert [counts["coverage"], counts["inside"]] == pytest.approx([0.9, scipy.stats.poisson.cdf(3, 1)], abs=0.01)


def test_later_rows_are_later_and_new_sets_are_new():
    case = sweep_cases.read_case("airfare")
    assert "lfare" not in case.rows
    fitted, asked = case.divide(case.rows, LATER_ROWS, 0)
    assert fitted.year.max() < asked.year.min() == 2000
    fitted, asked = case.divide(case.rows, NEW_SETS, 0)
    assert not set(fitted.id) & set(asked.id) and len(fitted) == 4 * len(asked)


@pytest.mark.parametrize("split", [RANDOM_ROWS, LATER_ROWS, NEW_SETS])
def test_the_mixed_model_is_calibrated_where_it_is_true(split):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"set": np.repeat(np.arange(100), 10), "time": np.tile(np.arange(10), 100)})
    level, slope = rng.normal(size=(2, 100))
    rows["y"] = level[rows.set] + slope[rows.set] * rows.time + rng.normal(size=1000)
    case = sweep_cases.Case("made up", rows, "set", "time", "y")
    fitted, asked = case.divide(rows, split, 0)
    scores = sweep_scores.scores(sweep_rivals.mixed_model(case, split, fitted, asked), asked.y.to_numpy())
    assert scores["coverage"] == pytest.approx(0.9, abs=0.08)
    assert (scores["crps"] < 0.8) == (split != NEW_SETS)


@pytest.mark.slow
def test_the_part_of_the_report_that_the_sweep_fits_is_that_of_the_whole_report():
    case = sweep_cases.read_case("Nile")
    fitted, asked = case.divide(case.rows, LATER_ROWS, 0)
    whole = sf.FlowRegressor(max_steps=25, random_state=0).fit(fitted[["date"]], fitted.value, report=True)
    settings = sweep_models.Settings(None, 25, True, 0)
    answer = sweep_models.regressor(case, fitted, {LATER_ROWS: asked[["date"]]}, settings)[LATER_ROWS]
    assert answer.reported == whole.report_.splits.loc["later rows", "coverage"]
    np.testing.assert_array_equal(answer.quantiles, whole.predict_quantiles(asked[["date"]], LEVELS))


@pytest.mark.slow
def test_the_command_goes_on_from_the_parts_that_are_done(tmp_path):
    flags = ["--tables=sleepstudy", "--models=regressor", "--max_steps=25", "--noreport"]
    assert output("sweep", tmp_path, *flags, "--splits=random_rows,new_gaps").count("covers") == 6
    assert output("sweep", tmp_path, *flags, "--splits=random_rows,later_rows").count("covers") == 3
    folder = tmp_path / "runs/sweep"
    assert json.loads((folder / "regressor/sleepstudy-later_rows.json").read_text())["crps"] < 60
    assert "later rows" in (folder / "summary.md").read_text() and (folder / "sweep.png").exists()
    assert "must be among EmplUK" in run("sweep", tmp_path, "--tables=iris").stderr
