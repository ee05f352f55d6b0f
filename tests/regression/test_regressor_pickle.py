import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tfp_setflow as sf


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"load": rng.normal(size=80)})
    return X, X["load"] + rng.normal(size=80)


@pytest.fixture(scope="module")
def model(rows, quick_regressor):
    X, y = rows
    model = quick_regressor(max_steps=25, missing_targets="drop").fit(X, y.mask(y.index < 3), report=True)
    return model.calibrate(X, y)


def own_classes_in(pickled):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickled)).load()
    return {name for name in named if name.startswith("tfp_setflow")}


def test_a_pickle_keeps_all_that_was_fitted_but_the_held_out_rows(model, rows):
    X, y = rows
    pickled = pickle.dumps(model)
    again = pickle.loads(pickled)
    assert again.get_params() == model.get_params()
    assert vars(again).keys() == vars(model).keys()
    assert (again.n_features_in_, list(again.feature_names_in_), again.n_dropped_rows_) == (1, ["load"], 3)
    assert (again.schema_, str(again.report_)) == (model.schema_, str(model.report_))
    np.testing.assert_array_equal(again.n_steps_, model.n_steps_)
    np.testing.assert_array_equal(again.feature_importances_, model.feature_importances_)
    np.testing.assert_array_equal(again.predict_interval(X, conformal=True), model.predict_interval(X, conformal=True))

    assert not any(value.tobytes() in pickled for value in y.to_numpy())
    with pytest.raises(ValueError, match="no held-out rows"):
        again.plot_report()
    assert "report" in model.plot_report()


def test_a_pickle_names_only_the_public_class(model):
    assert own_classes_in(pickle.dumps(model)) == {"tfp_setflow.FlowRegressor"}
    assert own_classes_in(pickle.dumps(sf.FlowRegressor(schema=model.schema_))) == {"tfp_setflow.FlowRegressor"}


def test_a_regressor_that_is_not_fitted_keeps_its_parameters(model, rows):
    unfitted = sf.FlowRegressor("affine", schema=model.schema_, neighbors=True)
    again = pickle.loads(pickle.dumps(unfitted))
    assert again.get_params() == unfitted.get_params()
    with pytest.raises(NotFittedError):
        again.predict(rows[0])


def test_a_pickle_of_the_first_release_gets_the_parameters_that_it_lacks():
    stored = Path(__file__).parents[1] / "release" / "stored" / "v1_models.pickle.gz"
    released = pickle.loads(gzip.decompress(stored.read_bytes()))[1]
    parameters = clone(released).get_params()
    assert [parameters[name] for name in ("verbose", "schema", "categorical", "neighbors")] == [
        False,
        None,
        None,
        False,
    ]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(released)).n_steps_, released.n_steps_)
