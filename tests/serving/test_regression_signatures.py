import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from misshapen import assert_shapes_are_checked
from sklearn.exceptions import NotFittedError

import tfp_setflow as sf

CLIENT = """
import sys, numpy as np, tensorflow as tf
signatures = tf.saved_model.load("export").signatures
rows = {"numbers": tf.constant([[0.5], [np.nan], [2]], tf.float64), "categories": tf.constant([["é"], ["b"], [""]])}
np.savez(
    "reply",
    **signatures["serving_default"](**rows),
    **signatures["quantiles"](**rows, levels=tf.constant([0.05, 0.8], tf.float64)),
    **signatures["log_prob"](**rows, targets=tf.constant([0, 1, 2], tf.float64)),
    **signatures["sample"](**rows, count=tf.constant(4000), seed=tf.constant(7, tf.int64)),
)
assert not {"tfp_setflow", "tensorflow_probability"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_regressor_is_saved_and_served_with_its_preprocessing(quick_regressor, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(["é", "b"], 200), "size": np.append(rng.normal(size=190), 10 * [np.nan])})
    y = np.maximum((X.kind == "b") + X["size"].fillna(0) + rng.normal(size=200), 0)
    model = quick_regressor(bounds="positive").fit(X, y).calibrate(X, y)
    model.save(tmp_path / "model.keras")
    loaded, rows = sf.load(tmp_path / "model.keras"), pd.DataFrame({"kind": ["é", "b", None], "size": [0.5, None, 2]})
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(*(each.predict_interval(rows, conformal=True) for each in (loaded, model)))

    sf.export(loaded, tmp_path / "export")
    subprocess.run([sys.executable, "-c", CLIENT], cwd=tmp_path, check=True)
    with np.load(tmp_path / "reply.npz") as reply:
        np.testing.assert_allclose([reply["mean"], reply["std"]], model.predict(rows, return_std=True))
        np.testing.assert_allclose(reply["quantiles"], model.predict_quantiles(rows, [0.05, 0.8]))
        np.testing.assert_allclose(reply["log_prob"], model.log_prob(rows, [0, 1, 2]))
        np.testing.assert_allclose(reply["values"].mean(1), reply["mean"], atol=0.06)


def test_a_flow_of_several_targets_is_served_and_refuses_bad_requests(random_flow, tmp_path):
    model, numbers = random_flow(2, 2, "autoregressive"), tf.constant([[0.1, 2], [0, -1], [1, 1]], tf.float64)
    sf.export(model, tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1").signatures
    np.testing.assert_allclose(served["predict"](numbers=numbers)["mean"], model.predict(numbers))
    assert served["quantiles"](numbers=numbers, levels=numbers[0, :1])["quantiles"].shape == [3, 1, 2]
    sampling = {"numbers": numbers, "count": tf.constant(5), "seed": tf.constant(1, tf.int64)}
    np.testing.assert_array_equal(served["sample"](**sampling)["values"], served["sample"](**sampling)["values"])
    for name, request, message in [
        ("predict", {"numbers": numbers + np.inf}, "infinity"),
        ("quantiles", {"numbers": numbers, "levels": numbers[0]}, "between 0 and 1"),
        ("log_prob", {"numbers": numbers, "targets": numbers[:1]}, "as many rows as numbers has"),
        ("sample", {**sampling, "count": tf.constant(10**9)}, "count is"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            served[name](**request)


def test_an_unfitted_regressor_is_not_exported(tmp_path):
    with pytest.raises(NotFittedError):
        sf.export(sf.FlowRegressor(), tmp_path)


@pytest.fixture(scope="module")
def served(quick_regressor, tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("served") / "1"
    days = pd.date_range("2023-01-01", periods=200).strftime("%d.%m.%Y")
    X = pd.DataFrame({"a": rng.normal(size=200), "town": rng.choice(["Ash", "Elm"], 200), "day": days, "b": 1.0})
    model = quick_regressor(n_members=1).fit(X, 5 * (X.town == "Elm") + np.arange(200) / 20 + rng.normal(size=200))
    sf.export(model, folder)
    return model, tf.saved_model.load(folder)


def test_served_categories_and_dates_are_read_as_python_reads_them(served):
    model, loaded = served
    texts = [["Elm", "2023-02-01"], [" elm", "2023-02-01T00:00:00Z"], ["ASH", "2023-07-01 12:30"], ["", ""]]
    reply = loaded.signatures["predict"](numbers=tf.ones([4, 2], tf.float64), categories=tf.constant(texts))["mean"]
    table = pd.DataFrame(texts, columns=["town", "day"]).assign(a=1.0, b=1.0)[model.feature_names_in_]
    np.testing.assert_allclose(reply, model.predict(table))
    np.testing.assert_allclose(reply[:3], [6.55, 6.55, 9.05], atol=1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"day.{1,2} must hold dates.*banana"):
        loaded.signatures["predict"](numbers=tf.ones([1, 2], tf.float64), categories=tf.constant([["Elm", "banana"]]))


@pytest.mark.parametrize("name", ["predict", "quantiles", "log_prob", "sample", "serving_default"])
def test_a_misshapen_request_is_refused(served, name):
    request = {"numbers": np.ones((3, 2)), "categories": np.full((3, 2), ""), "targets": np.ones(3)}
    request |= {"levels": np.full(2, 0.5), "count": np.int32(2), "seed": np.int64(0)}
    assert_shapes_are_checked(served[1].signatures[name], request, free={"levels": 0})
