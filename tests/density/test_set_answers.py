"""What fitted models of sets store, and how they answer for later, partial and labelled data."""

import io
import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from served import request_for
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfp_setflow as sf

pytestmark = pytest.mark.slow

YEAR = pd.Timedelta(days=365)
LONE_ROW = {"level": 1.6180339, "x": 1.7320508, "y": -2.7182818}
GREATEST_Y, LARGEST_SIZE, GREATEST_STEP = 11.4142135, 173, 156.7


def visits(count, seed):
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(count), rng.integers(2, 9, count))
    kind, level = rng.integers(2, size=count)[owner], rng.normal(size=count)[owner]
    opened = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(300, size=count)[owner], "D")
    table = {
        "id": owner,
        "kind": np.array(["a", "b"])[kind],
        "level": level,
        "opened": opened,
        "day": opened + pd.to_timedelta(rng.integers(60, size=len(owner)), "D"),
        "x": level + 0.1 * rng.normal(size=len(owner)),
        "y": 2 * kind + rng.normal(size=len(owner)),
    }
    return pd.DataFrame(table)


def planted():
    """With a set of one row that is alone in its class, and a set that has the most rows and the greatest value."""
    table = visits(300, 0)
    lone = table[:1].assign(id=1000, kind="c", **LONE_ROW)
    large = table.sample(LARGEST_SIZE, random_state=0).assign(id=1001, **table.loc[0, ["kind", "level", "opened"]])
    large["x"] = large.level + np.random.default_rng(0).normal(0, 0.1, LARGEST_SIZE)
    large["y"] = np.append(GREATEST_Y, np.random.default_rng(1).normal(size=LARGEST_SIZE - 1))
    return pd.concat([table, lone, large], ignore_index=True)


NEW = visits(600, 1)


@pytest.fixture(scope="module")
def model():
    return sf.SetDensity(set_column="id", label="kind", folds=2, max_steps=150).fit(planted())


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "1"
    sf.export(model, folder)
    return folder


def numbers_of_settings(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_of_settings(part)]
    return [value] if isinstance(value, int | float) else []


def stored_numbers(model, path):
    """Those of the settings, and those of the weights."""
    model.save(path)
    weights = []
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        file.visititems(lambda _, item: weights.append(np.ravel(item)) if isinstance(item, h5py.Dataset) else None)
        return np.array(numbers_of_settings(json.loads(archive.read("config.json"))), float), np.concatenate(weights)


def constants_of(folder):
    graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    arrays = (tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const")
    return np.concatenate([np.ravel(each) for each in arrays if each.dtype.kind == "f"])


def holds(numbers, value):
    return np.isclose(numbers, value, rtol=2e-7, atol=0).any()


def alarms(model, table, **options):
    return (model.anomalies(table, **options).sets.p_value <= 0.05).mean()


def test_neither_the_file_nor_the_export_holds_a_lone_set_or_an_extreme(model, exported, tmp_path):
    settings, weights = stored_numbers(model, tmp_path / "model.keras")
    record = model._fitted().record
    profilers = [record.reference["scorer"]["comparison"]["profiler"], record.head["encoder"]["profiler"]]
    secrets = [*LONE_ROW.values(), GREATEST_Y, LARGEST_SIZE]
    scales = [(each["scale"], each["name"]) for profiler in profilers for each in profiler["columns"] if each["scale"]]
    for scale, name in scales:  # as a profile or a landmark would hold the row
        place = np.arcsinh((LONE_ROW[name] - scale["center"]) / scale["width"])
        secrets.append((place - scale["mean"]) / scale["deviation"])
    for numbers in (settings, weights, constants_of(exported)):
        assert [secret for secret in secrets if holds(numbers, secret)] == []
    assert holds(settings, scales[0][0]["center"]) and holds(constants_of(exported), scales[0][0]["center"])
    assert not holds(np.exp(settings[np.abs(settings) < 20]), LARGEST_SIZE)


def test_new_sets_and_fitted_sets_raise_few_alarms(model):
    assert 0.02 < alarms(model, NEW) < 0.09
    assert 0.02 < alarms(model, planted()) < 0.09


def test_sets_of_later_years_score_as_before_also_in_the_export(model, exported):
    expected = model.anomalies(NEW).sets.score
    later = NEW.assign(day=NEW.day + 3 * YEAR, opened=NEW.opened + 3 * YEAR)
    np.testing.assert_allclose(model.anomalies(later).sets.score, expected, atol=1e-4)
    np.testing.assert_allclose(model.anomalies(NEW.drop(columns=["day", "opened"])).sets.score, expected, atol=1e-4)

    request = request_for(model, later[later.id < 20].astype({"day": str, "opened": str}))
    loaded = tf.saved_model.load(str(exported))
    served = loaded.signatures["anomalies"](**{name: tf.constant(each) for name, each in request.items()})
    np.testing.assert_allclose(served["score"], expected[:20], atol=1e-3)


def test_a_date_far_from_the_rest_of_its_set_is_still_odd(model):
    rows = NEW[NEW.id == NEW.id.mode()[0]].reset_index(drop=True)
    rows.loc[2, "day"] += 20 * YEAR
    found = model.anomalies(rows)
    assert found.sets.p_value.item() < 0.02 and found.entities.column[2] == "day"


@pytest.mark.parametrize("column", ["level", "x"])
def test_a_lacking_column_is_refused_by_name_unless_a_reference_can_lack_it_too(model, column):
    with pytest.raises(ValueError, match=f"lacks '{column}'.*`reference`"):
        model.anomalies(NEW.drop(columns=column))
    assert 0.02 < alarms(model, NEW.drop(columns=column), reference=visits(400, 2)) < 0.09


def test_sets_without_their_class_raise_few_alarms(model):
    assert 0.02 < alarms(model, NEW.drop(columns="kind")) < 0.09


def test_a_flow_of_a_table_s_numbers_classifies_with_calibrated_probabilities_by_either_way():
    settings = {"columns": ["x", "y"], "preset": "latent", "folds": 2, "max_steps": 150}
    table = planted()
    model = sf.SetDensity(set_column="id", label="kind", **settings).fit(table.assign(kind=10 - (table.kind == "b")))
    shares = sf.queries.classify(model.flow_, [rows[["x", "y"]].to_numpy() for _, rows in NEW.groupby("id")])
    in_sorted_order = shares[:, np.argsort(model.flow_.record.classes)]
    np.testing.assert_allclose(in_sorted_order, model.predict_proba(NEW.drop(columns="kind")), atol=1e-6)
    is_right = in_sorted_order.argmax(1) == (NEW.groupby("id").kind.first() == "a")
    assert is_right.mean() > 0.94 and shares.max(1).mean() == pytest.approx(is_right.mean(), abs=0.04)


def wide_sets(count, seed):
    """Few for their width. Their first columns are positive, never negative and on a grid that 0 is not on."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    sets = []
    for label in labels:
        rows = rng.normal(size=12) + rng.normal(size=(5, 12))
        rows[:, 0] = np.exp(1.5 * rows[:, 0])
        rows[:, 1] = np.maximum(rows[:, 1], 0)
        rows[:, 2] = rng.geometric(0.1, 5) - 0.3
        rows[:, 3] += 20 * label
        sets.append(rows)
    return sets, labels


@pytest.fixture(scope="module")
def wide():
    sets, labels = wide_sets(30, 0)
    sets[0][0, 2] = GREATEST_STEP
    return sf.SetDensity(label="class", folds=2, max_steps=2).fit(sets, labels)


def test_a_flow_that_falls_back_uses_its_label(wide, tmp_path):
    wide.save(tmp_path / "model.keras")
    model = sf.SetDensity.load(tmp_path / "model.keras")
    assert model.report_.fallbacks
    drawn = [model.flow_.sample(100, 5, label, seed=0).numpy()[..., 3].mean() for label in (0, 1)]
    np.testing.assert_allclose(drawn, [0, 20], atol=1)

    sets, labels = wide_sets(20, 1)
    assert (model.score_samples(sets, labels) > model.score_samples(sets, 1 - labels) + 20).all()
    usual = [rows.clip(-30, 30) for rows in sets[::4]]  # A query's encoder reads nothing farther out.
    np.testing.assert_allclose(model.score_samples(usual, 0), model.flow_.log_prob(usual, 0), rtol=1e-3)
    assert sf.queries.complete(model.flow_, sets[1], 200, 1, seed=0)[:, 3].mean() == pytest.approx(20, abs=3)
    assert (model.predict(sets) == labels).all()


def test_classify_gives_the_probabilities_of_predict_proba_under_any_prior(wide):
    sets, _ = wide_sets(6, 1)
    shares = wide.predict_proba(sets)
    np.testing.assert_allclose(sf.queries.classify(wide.flow_, sets), shares, atol=1e-9)
    weighted = sf.queries.classify(wide.flow_, sets, [1, 3])
    np.testing.assert_allclose(weighted[:, 1] / weighted[:, 0], 3 * shares[:, 1] / shares[:, 0])


def test_a_flow_draws_no_negative_value_where_it_saw_none(wide, tmp_path):
    sets, labels = wide_sets(4, 1)
    sf.export(wide, tmp_path / "1")
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    request = {"sizes": [50] * 4, "seed": np.zeros(4, np.int64), "condition": labels.astype(np.int32)}
    served = loaded.signatures["sample"](**{name: tf.constant(each) for name, each in request.items()})
    names = list(wide.schema_.names)
    answers = wide.sample(50, 5)[names], wide.complete(sets, 50, labels)[names], np.concatenate(served["values"])
    for rows in map(np.asarray, answers):
        assert (rows[:, 0] > 0).all() and rows[:, 1].min() == 0 and rows[:, 2].min() == pytest.approx(0.7)
        assert (rows[:, 4] < 0).any()


def test_a_flow_s_grid_does_not_end_at_the_greatest_value(wide):
    grid = wide.schema_.columns[2].grid
    assert grid.step == 1 and grid.greatest < GREATEST_STEP - 10
