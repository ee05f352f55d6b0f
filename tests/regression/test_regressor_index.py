"""A regressor and its metrics honour pandas's index, going in and coming out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tfp_setflow as sf
from tfp_setflow.columns.row_labels import in_order_of, paired


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 90)
    y = 3 * x + rng.normal(0, 0.3, 90)
    columns = {"x": x, "y": y, "upper": y + (x > 0.8), "weight": rng.uniform(1, 2, 90), "group": np.arange(90) // 3}
    return pd.DataFrame(columns, index=rng.permutation(1000)[:90])


@pytest.fixture(scope="module")
def model(table, quick_regressor):
    return quick_regressor().fit(table[["x"]], table.y)


@pytest.mark.slow
def test_what_a_fit_is_given_goes_by_its_index(table, quick_regressor):
    X = table[["x"]]

    def means(own):
        grouped = quick_regressor(max_steps=50).fit(X, own.y, own.weight, y_upper=own.upper[::-1], groups=own.group)
        validated = quick_regressor(max_steps=50).fit(X, own.y, X_val=X, y_val=own.y)
        return grouped.predict(X), validated.predict(X)

    np.testing.assert_array_equal(means(table.sort_index()), means(table))


def test_scores_go_by_the_index_and_anomalies_keep_it(table, model):
    X, y, reordered = table[["x"]], table.y.to_numpy(), table.y.sort_index()
    scores = model.anomalies(X, reordered)
    assert scores.index.equals(X.index)
    np.testing.assert_array_equal(X.assign(found=scores.log_prob).found, model.log_prob(X, y))
    assert model.score(X, reordered) == model.score(X, y) > 0.9
    distribution = model.predict_distribution(X)
    for metric in (sf.metrics.nll, sf.metrics.crps, sf.metrics.pit):
        np.testing.assert_array_equal(metric(distribution, reordered), metric(distribution, y))
    intervals = pd.DataFrame(model.predict_interval(X), X.index)
    assert sf.metrics.interval_coverage(intervals, reordered) == sf.metrics.interval_coverage(intervals, y)
    forgetful = make_pipeline(FunctionTransformer(lambda rows: rows.reset_index(drop=True)), model)
    assert sf.metrics.likelihood_scorer(forgetful, X, reordered) == scores.log_prob.mean()


def test_unrelated_labels_go_by_position(table, model):
    X, y = table[["x"]], table.y
    np.testing.assert_array_equal(model.log_prob(X, y.reset_index(drop=True)), model.log_prob(X, y))
    _, weights = paired(None, "y", y, sample_weight=table.weight.sort_index())
    assert weights.equals(table.weight)


def test_labels_that_could_mean_either_are_refused_or_warned_of():
    with pytest.raises(ValueError, match=r"y.loc\[X.index\].*y.to_numpy"):
        in_order_of(pd.Index([2, 0, 1]), pd.Series([5, 6, 7]), "y")
    with pytest.raises(ValueError, match="repeat"):
        in_order_of(pd.Index(["a", "b", "a"]), pd.Series([5, 6, 7], ["a", "a", "b"]), "y")
    with pytest.warns(UserWarning, match="goes by them"):
        assert in_order_of(pd.RangeIndex(3), pd.Series([5, 6, 7], [2, 0, 1]), "y").tolist() == [6, 7, 5]
