import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf

pytestmark = pytest.mark.slow
# Of the two lowest mean marks, which lie 2.7 deviations out, and the two highest, which lie 2.3 out.
EXTREME_RANKS = [0.9, 0.9, 0.7, 0.7]
COLUMNS = ["SES", "MathAch"]


@pytest.fixture(scope="module")
def table(tables_dir):
    return pd.read_csv(tables_dir / "schools.csv")


def fitted(table, preset):
    return sf.SetDensity(set_column="School", columns=COLUMNS, preset=preset, folds=2, max_steps=400).fit(table)


@pytest.fixture(scope="module")
def whole(table):
    return fitted(table, "auto")


@pytest.fixture(scope="module")
def schools(table):
    return [rows[COLUMNS].to_numpy() for _, rows in table.groupby("School")], fitted(table, "latent").flow_


def test_the_model_beats_random_effects(whole, schools):
    _, lead, margin = whole.report_.scores.loc["mixed random effects"]
    assert lead > margin
    _, lead, margin = schools[1].record.report["scores"]["Gaussian random effects"]
    assert lead > margin, "and so does the flow of its numbers"


def test_the_schools_with_extreme_marks_are_odd(whole, table):
    found = whole.anomalies(table).sets.set_index("set")
    extreme = table.groupby("School").MathAch.mean().sort_values().index[[0, 1, -2, -1]]
    assert (found.odd_group.rank(pct=True)[extreme] > EXTREME_RANKS).all()
    assert found.column[extreme[0]] == "MathAch"  # The second lies even farther out in SES.


def test_the_ceiling_gets_no_spike(schools):
    sets, model = schools
    best = max(sets, key=lambda rows: rows[:, 1].mean())
    scores = sf.queries.predictive_log_prob(model, best, [[0.8, 24.993], [0.8, 24.5], [0.8, 23]])
    assert scores[0] < scores[1:].max() + 1


def test_what_likelihood_misses_is_caught(schools):
    sets, model = schools
    copies = np.tile(np.concatenate(sets).mean(0), (45, 1))
    found = sf.queries.AnomalyDetector(model).score([copies, *sets]).sets
    assert (found.reason[0], found.p_value[0]) == ("too regular", 1 / 161)
    assert abs(found[1:].score.corr(found[1:]["size"], method="spearman")) < 0.2
    extreme = np.argsort([rows[:, 1].mean() for rows in sets])[[0, 1, -2, -1]]
    assert (found.odd_group[1:].rank(pct=True).iloc[extreme] > EXTREME_RANKS).all()
