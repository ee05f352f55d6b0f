"""Categories, gaps, weights, validation and bad input."""

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.regression.training_rows import canonical, split

EFFECTS = {"north": -2.0, "south": 2.0}


@pytest.fixture(scope="module")
def houses():
    """A gap in the area adds 3 to the price."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"side": rng.choice(list(EFFECTS), 400), "area": rng.normal(size=400)})
    X.loc[::5, "area"] = np.nan
    return X, (X.side.map(EFFECTS) + X.area.fillna(3) + rng.normal(0, 0.2, 400)).rename("price")


@pytest.fixture(scope="module")
def model(quick_regressor, houses):
    return quick_regressor().fit(*houses)


def test_categories_and_gaps_are_learned(model):
    X = pd.DataFrame({"side": ["north", "south", "south"], "area": [1, 1, None]})
    np.testing.assert_allclose(model.predict(X), [-1, 3, 5], atol=0.2)


def test_an_unseen_category_warns_and_is_the_average_one(model):
    with pytest.warns(UserWarning, match=r"'side' holds \['east', 'west'\].* 2 of 3 rows"):
        east, west, gap = model.predict(pd.DataFrame({"side": ["east", "west", None], "area": 0.0}))
    assert east == pytest.approx(west) == pytest.approx(gap)
    assert -1.5 < east < 1.5


@pytest.mark.parametrize(
    "dtypes", [{"side": "category"}, {"side": object, "area": object}, {"side": "string", "area": "Float64"}]
)
def test_how_a_column_is_stored_changes_nothing(quick_regressor, model, houses, dtypes):
    X, y = houses
    refitted = quick_regressor().fit(X.astype(dtypes)[::-1], y[::-1])
    np.testing.assert_allclose(refitted.log_prob(X, y), model.log_prob(X.astype(dtypes), y), atol=1e-9)


def test_rows_without_a_target_are_dropped_and_counted_on_request(quick_regressor, model, houses):
    X, y = (pd.concat([part, part[:7]], ignore_index=True) for part in houses)
    y[400:] = np.nan
    with pytest.raises(ValueError, match=r"'price' is NaN in row 400.*missing_targets='drop'"):
        quick_regressor().fit(X, y)
    dropping = quick_regressor(missing_targets="drop").fit(X, y)
    assert (dropping.n_dropped_rows_, model.n_dropped_rows_) == (7, 0)
    np.testing.assert_array_equal(dropping.log_prob(*houses), model.log_prob(*houses))


def test_weights_shift_the_distribution(quick_regressor):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 1)), rng.normal(size=1000)
    mean = quick_regressor().fit(X, y, sample_weight=np.exp(y) / 100).predict(X[:50]).mean()
    assert mean == pytest.approx(np.average(y, weights=np.exp(y)), abs=0.15)


def test_given_rows_decide_when_to_stop(quick_regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = X[:, 0] + rng.normal(0, 0.1, 200)
    assert quick_regressor().fit(X, y, X_val=X, y_val=y).n_steps_.min() > 100
    assert quick_regressor().fit(X, y, X_val=X, y_val=-y).n_steps_.max() == 0


def test_noise_is_not_overfitted(quick_regressor):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2060, 4)), rng.normal(size=2060)
    assert quick_regressor(n_members=5).fit(X[:60], y[:60]).log_prob(X[60:], y[60:]).mean() > -1.419 - 0.1


def test_folds_are_shuffled_and_keep_groups_whole():
    x = np.arange(100.0)[:, None]
    rows, folds = split(canonical(x, x, np.ones(100), np.arange(100) // 4), None, 5, np.random.RandomState(0))
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(range(100))
    for fold in folds:
        assert not set(rows.groups[fold.training]) & set(rows.groups[fold.validation])
        assert np.ptp(fold.validation) > 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"y": 0 * y + 3}, "'price' is 3 in every row"),
        (lambda X, y: {"y": y.mask(y.index == 2, np.inf)}, "'price' holds infinity, first in row 2"),
        (lambda X, y: {"y": X.side}, "'side' must hold numbers"),
        (lambda X, y: {"y": y[1:]}, "must have X's 400 rows"),
        (lambda X, y: {"X": X.assign(area=X.area.fillna(-np.inf))}, "'area' holds infinity, first in row 0"),
        (lambda X, y: {"X": X.assign(area=["big", *range(399)])}, "'area' must hold numbers, but row 0 has 'big'"),
        (lambda X, y: {"X": X.assign(sold=pd.Timedelta(0))}, "'sold' holds timedelta"),
        (lambda X, y: {"X": X[:4], "y": y[:4]}, "too few rows to fit target column 'price'"),
        (lambda X, y: {"X": np.zeros((5, 20_001)), "y": y[:5]}, "at most 20,000 columns"),
        (lambda X, y: {"sample_weight": -np.ones(400)}, "sample_weight"),
        (lambda X, y: {"groups": np.zeros(400)}, "groups has one value"),
        (lambda X, y: {"groups": X.area}, "groups has no value in row 0"),
        (lambda X, y: {"X_val": X}, "both X_val and y_val"),
        (lambda X, y: {"X_val": X[["area"]], "y_val": y}, "missing:\n- side"),
    ],
)
def test_bad_data_is_named_and_leaves_a_fitted_model_as_it_was(model, houses, change, message):
    before = model.log_prob(*houses)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": houses[0], "y": houses[1], **change(*houses)})
    np.testing.assert_array_equal(model.log_prob(*houses), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": "positive"}, r"'price' is -.* in row \d+, outside its bounds"),
        ({"bounds": (1, 0)}, "bounds is"),
        ({"flow": "best"}, "must be one of affine, planar"),
        ({"n_members": 0}, "n_members is 0"),
        ({"learning_rate": -1}, "learning_rate is -1"),
        ({"missing_targets": True}, "missing_targets is True"),
    ],
)
def test_a_bad_setting_is_named(houses, settings, message):
    with pytest.raises(ValueError, match=message):
        sf.FlowRegressor(**settings).fit(*houses)


def test_divergence_is_an_error(quick_regressor, houses):
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        quick_regressor(learning_rate=1e6).fit(*houses)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X: model.predict(X.rename(columns={"area": "size"})), "unseen at fit time:\n- size"),
        (lambda model, X: model.predict(X[["area", "side"]]), "same order"),
        (lambda model, X: model.predict(X.assign(area="big")), "'area' must hold numbers, but row 0 has 'big'"),
        (lambda model, X: model.predict_quantiles(X, [5, 95]), "quantiles is"),
        (lambda model, X: model.predict_interval(X, 90), "level is 90"),
        (lambda model, X: model.log_prob(X, np.zeros((400, 2))), "but fitting had target column 'price'"),
        (lambda model, X: model.log_prob(X, None), "y is None"),
        (lambda model, X: model.sample(X, 10**7), "n_samples is"),
    ],
)
def test_a_bad_question_is_named(model, houses, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, houses[0])
