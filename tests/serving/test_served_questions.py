"""Anomaly scores, classes and filled gaps through TensorFlow's C++ loader, against what the estimator answers."""

from pathlib import Path

import benches
import numpy as np
import pandas as pd
import pytest
from served import flow_request, inlined_size, request_for

import tfp_setflow as sf
from tfp_setflow.columns.shuffling import MOST_SERVED_ROWS, numpy_permutation

STORED = Path(__file__).parents[1] / "release" / "stored"


@pytest.mark.parametrize("size", [1, 2, 3, 8, 9, 100, 2049, MOST_SERVED_ROWS])
def test_a_graph_shuffles_as_numpy_does(size):
    np.testing.assert_array_equal(numpy_permutation(size), np.random.default_rng(0).permutation(size))


def assert_same_anomalies(served, found, tolerance=1e-4):
    is_row = np.arange(served["row_score"].shape[1]) < found.sets["size"].to_numpy()[:, None]
    np.testing.assert_allclose(served["score"], found.sets.score, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(served["p_value"], found.sets.p_value)
    assert list(served["reason"]) == list(found.sets.reason)
    np.testing.assert_allclose(served["row_score"][is_row], found.entities.score, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(served["row_p_value"][is_row], found.entities.p_value, rtol=0.02)
    assert (served["row_p_value"][~is_row] == 1).all()


def orders(seed, count):
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(count), rng.integers(1, 30, count))
    size = len(owner)
    is_shop = rng.random(count) < 0.5
    table = {
        "customer": owner,
        "kind": np.where(is_shop, "shop", "home")[owner],
        "age": rng.normal(40, 9, count).round()[owner],
        "price": rng.lognormal(is_shop[owner], 0.5).round(2),
        "items": rng.poisson(3, size),
        "weight": np.where(rng.random(size) < 0.1, np.nan, rng.normal(size=size)),
        "paid": rng.choice(["card", "cash", "später"], size),
        "day": (np.datetime64("2024-01-01") + rng.integers(300, size=size)).astype(str),
    }
    return pd.DataFrame(table)


@pytest.mark.slow
def test_a_table_is_served_as_it_is_scored_classified_and_filled(serve, tmp_path):
    model = sf.SetDensity(set_column="customer", label="kind", folds=0, max_steps=60).fit(orders(0, 200))
    sf.export(model, tmp_path / "1")
    for name in ("fill", "fill_quantiles"):  # The columns share one copy of each network.
        assert inlined_size(tmp_path / "1", name) < 2 * inlined_size(tmp_path / "1", "table_score")
    new = orders(1, 12)
    new.loc[new.index[new.customer == new.customer.mode()[0]][0], "price"] = 1e7
    new = pd.concat([new, *[new[new.customer == 2].assign(customer=99)] * 9], ignore_index=True)
    gappy = new.mask(np.random.default_rng(0).random(new.shape) < [0, 0, 0, 0.2, 0.2, 0, 0.2, 0.2])
    gappy = gappy.assign(age=new.age.mask(new.customer < 3), kind=new.kind.mask(new.customer % 2 == 0))
    request = request_for(model, new)
    unlabelled = request_for(model, new.drop(columns="kind"))
    scores, anomalies, alone, classes, filled, quantiles, *refusals = serve(
        tmp_path / "1",
        ("table_score", request),
        ("anomalies", request),
        ("anomalies", {name: own[3:4] for name, own in request.items()}),
        ("classes", unlabelled),
        ("fill", request_for(model, gappy)),
        ("fill_quantiles", request_for(model, gappy) | {"levels": np.tile([0.1, 0.7], (13, 1))}),
        ("anomalies", unlabelled),
        ("fill", request | {"sizes": request["sizes"] + 3}),
        ("fill_quantiles", request | {"levels": np.ones((13, 1))}),
    )
    np.testing.assert_allclose(scores["log_prob"], model.score_samples(new), rtol=1e-5)
    found = model.anomalies(new)
    assert_same_anomalies(anomalies, found)
    assert {"odd rows", "too regular"} <= set(found.sets.reason)
    np.testing.assert_allclose(alone["score"], anomalies["score"][3:4], atol=1e-4)
    np.testing.assert_allclose(classes["probabilities"], model.predict_proba(new), atol=1e-5)
    assert list(classes["class"]) == list(model.predict(new))
    expected = request_for(model, model.fill(gappy))
    is_row = np.isfinite(request["numbers"][..., 0])
    np.testing.assert_allclose(filled["numbers"][is_row], expected["numbers"][is_row], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(filled["set_numbers"], expected["set_numbers"], rtol=1e-4)
    np.testing.assert_array_equal(filled["categories"][is_row], expected["categories"][is_row])
    np.testing.assert_array_equal(filled["set_categories"], expected["set_categories"])
    ours = model.fill(gappy, quantiles=[0.1, 0.7])
    for at, name in enumerate(["price", "items", "weight"]):
        np.testing.assert_allclose(quantiles["numbers"][is_row][:, at], ours.filter(like=f"{name}_q"), 1e-4, 1e-5)
    ages = ours.groupby("customer").first().filter(like="age_q")
    np.testing.assert_allclose(quantiles["set_numbers"][:, 0], ages, rtol=1e-4)
    assert "levels must lie strictly between" in refusals[2]
    assert "must begin with the kind of each set" in refusals[0]
    assert "sizes must be from 1 to the" in refusals[1]


@pytest.mark.slow
def test_a_sets_own_number_is_served(serve, tmp_path):
    model = sf.SetDensity.load(STORED / "v6_set_target.keras")
    sf.export(model, tmp_path / "1")
    new = model.sample(4).drop(columns=model.set_target)
    (served,) = serve(tmp_path / "1", ("predict", request_for(model, new)))
    np.testing.assert_allclose([served["mean"], served["std"]], model.predict(new, return_std=True), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["latent", "bruno"])
def test_a_flow_is_served_as_it_is_scored_and_classified(preset, make_sets, serve, tmp_path):
    sets = [each.round(1) for each in make_sets([*range(3, 43), *range(3, 43)])]
    labels = np.arange(80) % 2
    model = sf.SetDensity(preset=preset, label="kind", normalize="scale", folds=0, max_steps=10).fit(sets, labels)
    sf.export(model, tmp_path / "1")
    new = make_sets([1, 9, 2100, 9, 20], seed=1)
    labels = np.int32([0, 1, 1, 0, 1])
    new[-1][0] = 1e3
    anomalies, classes = serve(
        tmp_path / "1", ("anomalies", flow_request(new, condition=labels)), ("classes", flow_request(new))
    )
    assert_same_anomalies(anomalies, model.anomalies(new, labels), 1e-3)
    np.testing.assert_allclose(classes["probabilities"], model.predict_proba(new), atol=1e-4)


@pytest.mark.slow
def test_scans_are_served_as_they_are_scored_in_any_pose(stored_scans, serve, tmp_path):
    model = stored_scans("posed")
    sf.export(model, tmp_path / "1")
    scans = [benches.moved(benches.bench(901, size), size) for size in (20, 300, 1300)]
    anomalies, scores, refusal = serve(
        tmp_path / "1",
        ("anomalies", flow_request(scans)),
        ("score", flow_request([benches.bench(901, 300)])),
        ("anomalies", flow_request([benches.bench(901, 2049)])),
    )
    assert_same_anomalies(anomalies, model.anomalies(scans), 0.01)
    np.testing.assert_allclose(scores["log_prob"], model.flow_.log_prob(scans[1:2]), rtol=1e-3)
    assert "a scan has 2049 points, but must have from 2 to 2,048" in refusal
