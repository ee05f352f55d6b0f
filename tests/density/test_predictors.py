"""A set's own columns count in its class and in its target."""

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf


def patients(count, seed):
    """The risk is the sum of a third that the readings show, and of two thirds that only the own columns do."""
    rng = np.random.default_rng(seed)
    level, age = rng.normal(size=(2, count))
    smokes = rng.random(count) < 0.5
    own = pd.DataFrame({"age": 50 + 10 * age, "smokes": smokes, "risk": level + age + 2 * smokes - 1})
    rows = own.loc[own.index.repeat(6)].reset_index(names="patient")
    return rows.assign(reading=rng.normal(level.repeat(6), 0.3))


OLD = patients(300, 0)
NEW = patients(200, 1)
RISKS = NEW.groupby("patient").risk.first()


@pytest.mark.slow
def test_they_count_in_the_class():
    model = sf.SetDensity(set_column="patient", label="risk", folds=0, max_steps=10)
    model.fit(OLD.assign(risk=OLD.risk > 0))
    asked = NEW.drop(columns="risk")
    assert (model.predict(asked) == (RISKS > 0)).mean() > 0.94, "the readings alone allow 0.7"
    assert 0.6 < (model.predict(asked[["patient", "reading"]]) == (RISKS > 0)).mean() < 0.8
    pd.testing.assert_frame_equal(model.predict_proba(NEW.assign(risk=True)), model.predict_proba(asked))


@pytest.mark.slow
def test_they_count_in_the_target_which_itself_does_not():
    model = sf.SetDensity(set_column="patient", set_target="risk", folds=0, max_steps=150).fit(OLD)
    found = model.predict(NEW.drop(columns="risk"))
    assert (found - RISKS).std() < 0.27, "the readings alone leave 1.4"
    pd.testing.assert_series_equal(model.predict(NEW.assign(risk=9.0)), found)
