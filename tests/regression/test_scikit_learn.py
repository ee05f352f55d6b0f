import random

import numpy as np
import pytest
import scipy.sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tfp_setflow as sf
from experiments.support.synthetic import PROBLEMS
from tfp_setflow.regression.xla_steps import compiled_for


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.slow
def test_estimator_checks():
    """As one test, so that one process compiles each shape."""
    check_estimator(sf.FlowRegressor("affine", width=8, n_members=1, max_steps=100, learning_rate=0.03))


def test_a_search_by_likelihood_prefers_the_flow_that_learns(quick_regressor):
    X, y = PROBLEMS["bimodal"].generate(400, np.random.default_rng(0))
    pipeline, grid = (
        make_pipeline(StandardScaler(), quick_regressor()),
        {"flowregressor__max_steps": np.array([1, 400])},
    )
    search = GridSearchCV(pipeline, grid, scoring=sf.metrics.likelihood_scorer, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"flowregressor__max_steps": 400}


def test_fits_share_a_program_and_leave_the_callers_generator_alone(quick_regressor):
    X, y = PROBLEMS["skewed"].generate(50, np.random.default_rng(0))
    first, compiled, state = quick_regressor().fit(X, y), compiled_for.cache_info().misses, random.getstate()
    other = quick_regressor(random_state=1).fit(X[1:], y[1:])
    assert (compiled_for.cache_info().misses, random.getstate()) == (compiled, state)
    assert not np.allclose(other.log_prob(X, y), first.log_prob(X, y))


def test_a_new_model_brings_no_new_variable_names():
    """TensorFlow would keep memory for each."""
    first, second = ({weight.value.name for weight in sf.RegressionFlow(2, 2).weights} for _ in range(2))
    assert first == second


def test_sparse_features_are_the_dense_ones(quick_regressor):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["a", "b"], (200, 1))
    y = 4 * (kinds[:, 0] == "b") + rng.normal(size=200)
    sparse, dense = (make_pipeline(OneHotEncoder(sparse_output=each), quick_regressor()) for each in (True, False))
    means = sparse.fit(kinds, y).predict([["a"], ["b"]])
    np.testing.assert_array_equal(means, dense.fit(kinds, y).predict([["a"], ["b"]]))
    np.testing.assert_allclose(means, [0, 4], atol=0.4)
    with pytest.raises(ValueError, match="at most 20,000 columns"):
        quick_regressor().fit(scipy.sparse.csr_array((10**6, 10**6)), y)
