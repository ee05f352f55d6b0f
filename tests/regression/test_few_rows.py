"""A graph answers a few rows as eager operations answer many."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tfp_setflow.checks import checked
from tfp_setflow.regression.ensemble import Ensemble

RNG = np.random.default_rng(0)
X = pd.DataFrame({"u": RNG.normal(size=120), "kind": RNG.choice(["a", "b"], 120)})
COUNTS = RNG.poisson(np.exp(X.u))
PAIRS = np.column_stack([X.u + RNG.normal(size=120), np.abs(RNG.normal(size=120))])


@pytest.fixture(scope="module")
def counts(quick_regressor):
    return quick_regressor(max_steps=25).fit(X, COUNTS)


@pytest.fixture
def built(monkeypatch):
    """Grows whenever Python builds a distribution, for an eager answer or for a trace."""
    calls, build = [], Ensemble._distribution_given
    monkeypatch.setattr(Ensemble, "_distribution_given", lambda *given: calls.append(1) or build(*given))
    return calls


def answers(model, rows, y):
    return [
        np.stack(model.predict(rows, return_std=True), 1),
        model.predict_quantiles(rows),
        model.predict_interval(rows),
        model.log_prob(rows, y),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("y", [COUNTS, PAIRS], ids=["counts", "pairs"])
def test_one_row_gets_the_answers_that_it_gets_among_others(y, counts, quick_regressor, built):
    model = counts if y is COUNTS else quick_regressor(max_steps=25, n_members=1).fit(X[["u"]], y)
    rows = X[list(model.feature_names_in_)]
    expected = answers(model, rows[:2], y[:2])
    for row in range(2):
        built.clear()
        for alone, among in zip(answers(model, rows[row:][:1], y[row:][:1]), expected, strict=True):
            np.testing.assert_allclose(alone[0], among[row], atol=1e-5)  # Several targets are drawn in float32.
    assert not built


@pytest.mark.slow
def test_one_censored_row_gets_the_mass_beyond_it(counts):
    survival = counts.predict_survival(X[:1], [1, 2])
    np.testing.assert_allclose(survival, counts.predict_survival(X[:2], [1, 2])[:1])
    np.testing.assert_allclose(np.exp(counts.log_prob(X[:1], [2], y_upper=[np.inf])), survival[:, 1])


def test_a_few_rows_are_traced_once_they_have_been_asked_for_often(counts, built):
    model = pickle.loads(pickle.dumps(counts))
    found = [model.predict_survival(X[:3], [1]) for _ in range(13)]
    assert len(built) == 11
    np.testing.assert_allclose(found[-1], found[0], rtol=1e-9)
    assert model.predict_survival(X[:5], [0, 1, 2]).shape == (5, 3)
    assert len(built) == 11
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_survival(X[:3], [1]), found[0])


def test_a_failed_check_raises_its_own_error(counts):
    def refuse(_, value):
        return checked(value, value > 0, "value is {}", value)

    with pytest.raises(ValueError, match=r"^value is -1\.0$"):
        counts._ensemble.questions.ask(refuse, *counts._read(X[:1]), np.array(-1.0))
