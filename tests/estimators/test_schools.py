import numpy as np
import pytest

import tfp_setflow as sf
from tfp_setflow.estimators.sets.fitting import Settings, fit_sets
from tfp_setflow.io.options import Layout
from tfp_setflow.io.sets import Reading, gather

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def schools(tables_dir):
    data = gather([tables_dir / "schools.csv"], Layout(("SES", "MathAch"), "School"), Reading())
    return [each.rows for each in data.sets], fit_sets(data, Settings(folds=2, max_steps=400))


def test_the_model_beats_random_effects(schools):
    _, lead, margin = schools[1].origin.report["scores"]["Gaussian random effects"]
    assert lead > margin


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
    assert abs(found[1:].score.corr(found[1:]["size"], method="spearman")) < 0.3
    extreme = np.argsort([rows[:, 1].mean() for rows in sets])[[0, 1, -2, -1]]
    assert found.odd_group[1:].rank(pct=True).iloc[extreme].min() > 0.85
