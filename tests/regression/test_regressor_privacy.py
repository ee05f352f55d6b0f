"""A default regressor can be handed to others: it holds no row, no exact extreme and no rare text."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.networks.encoder import FeatureEncoder
from tfp_setflow.regression.feature_statistics import ranges_of, with_inner_ends
from tfp_setflow.regression.trees import LEAST_LEAF_ROWS, fit_trees, points_of

ROWS, NOTE, BONUS = 600, "call 555-0142", 73_219.4375


def steps_in(u, v):
    """A chequerboard, which trees find more easily than a small network does."""
    return np.floor(6 * u) % 2 + np.floor(5 * v) % 2


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"east": rng.uniform(size=ROWS), "north": rng.uniform(size=ROWS), "plot": rng.lognormal(size=ROWS)}
    )
    X["bonus"] = np.where(X.index == 7, BONUS, 0)
    X["kind"] = np.where(X.index == 11, NOTE, rng.choice(["flat", "villa"], ROWS))
    X["owner"] = pd.Categorical([f"Owner-{row // 2:04d}-Smith" for row in X.index])
    owners = np.repeat(rng.normal(0, 0.1, ROWS // 2), 2)
    return X, np.exp(steps_in(X.east, X.north) + owners + rng.normal(0, 0.02, ROWS)).rename("price")


@pytest.fixture(scope="module")
def model(houses, quick_regressor):
    return quick_regressor().fit(*houses, report=True)


def unpacked(data):
    """The bytes, and those of the files in an archive among them."""
    if b"PK\x03\x04" not in data or not zipfile.is_zipfile(io.BytesIO(data)):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return data + b"".join(map(archive.read, archive.namelist()))


def leaks(data, X, y):
    """The planted texts, and the numbers of any row, that are in the bytes."""
    data, numbers = unpacked(data), np.concatenate([X.east, X.north, X["plot"], y, [BONUS]])
    found = [text for text in (NOTE, "555-0142", "Smith", "smith") if text.encode() in data]
    for offset in range(8):
        stored = np.frombuffer(data, np.float64, (len(data) - offset) // 8, offset)
        found += stored[np.isin(stored.view(np.int64), numbers.view(np.int64))].tolist()
    extremes = [BONUS, *X[["east", "north", "plot"]].agg(["min", "max"]).to_numpy().ravel(), y.min(), y.max()]
    return found + [value for value in extremes if repr(float(value))[:10].encode() in data]


def test_no_planted_value_is_in_the_file_or_the_pickle(model, houses, tmp_path):
    model.save(tmp_path / "model.keras")
    assert leaks((tmp_path / "model.keras").read_bytes(), *houses) == []
    assert leaks(pickle.dumps(model), *houses) == []
    assert not np.isin(model.sample(houses[0], 20, 0), houses[1]).any()
    assert model.n_neighbor_rows_ == 0 and model._ensemble.hints.trees is not None
    assert len(leaks(pickle.dumps(houses), *houses)) > 4 * ROWS


@pytest.mark.slow
def test_the_export_holds_none_either_and_gives_the_same_answers(model, houses, tmp_path):
    X, y = houses
    model.save(tmp_path / "model.keras")
    sf.export(sf.load(tmp_path / "model.keras"), tmp_path / "1")
    files = [path for path in (tmp_path / "1").rglob("*") if path.is_file()]
    assert leaks(b"".join(path.read_bytes() for path in files), X, y) == []
    targets = y.mask(y.index == 0, -1.0)  # past the inferred bound
    served = tf.saved_model.load(tmp_path / "1").signatures["log_prob"](
        numbers=tf.constant(X.iloc[:, :4].to_numpy()),
        categories=tf.constant(X[["kind", "owner"]].to_numpy(str)),
        targets=tf.constant(targets.to_numpy()),
    )
    assert np.isfinite(served["log_prob"]).all()
    np.testing.assert_allclose(served["log_prob"], model.log_prob(X, targets), atol=1e-6)


@pytest.mark.filterwarnings("error:feature column")
def test_hidden_ids_keep_their_effects(quick_regressor):
    rng = np.random.default_rng(0)
    effects, ids = rng.normal(size=200), np.arange(400) // 2
    X = pd.DataFrame({"pupil": pd.Categorical([f"Pupil {each}" for each in ids]), "age": rng.uniform(size=400)})
    model = quick_regressor().fit(X, effects[ids] + rng.normal(0, 0.1, 400))
    assert "Pupil" not in repr(model.schema_)
    assert np.std(model.predict(X) - effects[ids]) < 0.3


def test_the_stored_ranges_do_not_lead_back_to_an_extreme(houses):
    features = houses[0].iloc[:, :4].assign(once=np.where(houses[0].index == 3, BONUS, np.nan)).to_numpy()
    center, width, *ends = with_inner_ends(ranges_of(features, conceals=True), features)
    stored = np.vstack([center, width, center + width * np.sinh(ends)])
    assert not np.isclose(stored, np.nanmax(features, 0), rtol=1e-4).any()
    assert not np.isclose(stored[:, :3], features[:, :3].min(0), rtol=1e-4).any()


def test_the_stored_range_of_a_rare_category_still_holds_it():
    one_hot = (np.arange(ROWS)[:, None] < [1, 2, 5]).astype(float)
    center, width, low, high = with_inner_ends(ranges_of(one_hot, conceals=True), one_hot)
    assert (low <= np.arcsinh((0 - center) / width)).all()
    assert (np.arcsinh((1 - center) / width) <= high).all()


def test_the_encoders_statistics_do_not_depend_on_a_row_that_stands_alone():
    """The correlations of a category with one member would tell that row's other features."""
    features = np.random.default_rng(0).normal(size=(300, 5))
    features[:, 3] = np.arange(300) == 0
    features[:, 4] = 1 - features[:, 3]
    other = features.copy()
    other[0, :4] += [0.3, -0.2, 0.1, 0.05]

    def statistics(rows, conceals):
        encoder = FeatureEncoder(5, 4, 1, 0, True, "float32")
        encoder.adapt(rows, conceals=conceals)
        return np.concatenate([np.ravel(weight) for weight in encoder.non_trainable_weights])

    np.testing.assert_allclose(statistics(features, True), statistics(other, True), atol=1e-9)
    assert not np.allclose(statistics(features, False), statistics(other, False), atol=1e-3)


def test_a_heavy_weight_does_not_make_a_row_a_bound(quick_regressor):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1)), rng.normal(size=300)
    weights = np.where(y == y.max(), 50, 1)
    (column,) = quick_regressor(max_steps=1).fit(X, y, sample_weight=weights).schema_.columns
    assert repr(y.max().item())[:8] not in repr(column)


def test_trees_have_large_leaves_and_hint_at_a_row_without_its_target():
    rng = np.random.default_rng(0)
    rows, new = rng.uniform(size=(2, 500, 2))
    values, parts = steps_in(*rows.T) + rng.normal(0, 0.3, 500), np.arange(500) % 20
    trees, hints = fit_trees(rows, values, parts, 0.6, rng)
    later_errors = trees(tf.constant(new)).numpy()[:, -1] - steps_in(*new.T) - rng.normal(0, 0.3, 500)
    assert np.std(later_errors) < 0.5 < np.std(values) - 0.2
    assert np.std(hints[:, -1] - values) == pytest.approx(np.std(later_errors), rel=0.15)

    center, axes, roots, coordinate, threshold, children, *_ = trees.get_weights()
    points, at = points_of(rows, center, axes).numpy(), np.tile(roots.astype(int), (500, 1))
    for _ in range(trees.sizes.depth):
        is_greater = np.take_along_axis(points, coordinate[at].astype(int), 1) > threshold[at]
        at = children[at, is_greater.astype(int)].astype(int)
    assert np.unique(at, return_counts=True)[1].min() >= LEAST_LEAF_ROWS == 10
    assert fit_trees(rows, rng.normal(size=500), parts, 0.8, rng) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*given up")
def test_a_released_run_that_found_no_neighbors_goes_on_without_them(tmp_path):
    stored, row = Path(__file__).parents[1] / "release" / "stored", np.arange(400)
    X = pd.DataFrame({"u": row * 0.618034 % 1, "v": row * 0.414214 % 1, "site": [f"s{at % 40}" for at in row]})
    waits = (row * 7919 % 101 * (1 + X.u)).round() * (row % 4 > 0)
    path = shutil.copyfile(stored / "v6_censored_checkpoint.npz", tmp_path / "run.npz")
    model = sf.FlowRegressor(width=4, n_members=2, max_steps=200, random_state=0)
    model.fit(X, waits.clip(upper=120), y_upper=waits.mask(waits > 120, np.inf), checkpoint=path)
    expected = np.array(json.loads((stored / "v6_censored_expected.json").read_text())["censored"])
    np.testing.assert_allclose(model.log_prob(X[:5].assign(u=X.u[:5] + 0.01), np.zeros(5)), expected[:, 3], atol=0.02)


@pytest.mark.slow
def test_a_run_with_neighbors_is_not_resumed_without_them(quick_regressor, tmp_path):
    X = np.random.default_rng(0).uniform(size=(400, 2))
    y, path = np.sin(14 * X[:, 0]) * np.cos(11 * X[:, 1]), tmp_path / "run.npz"
    assert quick_regressor(neighbors=True).fit(X, y, checkpoint=path).n_neighbor_rows_ == 400
    with pytest.warns(UserWarning, match="given up"):
        model = quick_regressor().fit(X, y, checkpoint=shutil.copy(path, tmp_path / "copy.npz"))
    assert model.n_neighbor_rows_ == 0
    np.testing.assert_array_equal(model.predict(X[:9]), quick_regressor().fit(X, y).predict(X[:9]))
