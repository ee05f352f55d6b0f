"""The estimator of sets, on each form of input and by scikit-learn's conventions."""

import pickle
import pickletools
import random
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import tfp_setflow as sf
from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.training.graph_steps import GraphSteps


def readings(count, seed):
    """Machines of the grades 2 and 10, which differ in their heat."""
    rng = np.random.default_rng(seed)
    machine = np.repeat(np.arange(count), rng.integers(6, 15, count))
    heat = 6 * (machine % 2) + rng.normal(size=count)[machine] + rng.normal(0, 0.5, len(machine))
    columns = {"machine": 100 - machine, "grade": 2 + 8 * (machine % 2), "heat": heat, "site": "north"}
    return pd.DataFrame({**columns, "parts": rng.poisson(30, len(machine))})


def arrays(table):
    return [rows[["heat", "parts"]].to_numpy() for _, rows in table.groupby("machine", sort=False)]


@pytest.fixture(scope="module")
def model():
    """A flow, as a table's numbers get when a preset is asked for."""
    return sf.SetDensity(set_column="machine", label="grade", preset="latent", folds=2, max_steps=150).fit(
        readings(40, 0)
    )


def test_it_says_what_it_read(model):
    assert str(model.schema_).splitlines() == [
        "heat: number",
        "parts: number, in steps of 1, at least 0",
        "given grade: category (10, 2)",
        "sets by machine",
    ]
    assert model.notes_ == ["Left out the column 'site': not numbers."]
    assert (model.report_.sets, model.report_.likelihood, model.least_p_value_) == (40, "lower_bound", 1 / 41)
    assert model.report_.scores.lead["independent Gaussian rows"] > 0.2


def test_classes_keep_their_type_and_order(model):
    new = readings(8, 1).drop(columns="grade")
    assert (model.classes_.tolist(), model.predict(new).tolist()) == ([2, 10], [2, 10] * 4)
    assert model.predict_proba(new).to_numpy().argmax(1).tolist() == [0, 1] * 4


def test_tables_arrays_and_files_give_one_answer(model, tmp_path):
    new, grades = readings(4, 1), [2, 10, 2, 10]
    new.to_csv(tmp_path / "new.csv", index=False)
    expected, frames = model.score_samples(new), [rows for _, rows in new.groupby("machine", sort=False)]
    for X, y in ((tmp_path / "new.csv", None), (arrays(new), grades), (frames, None), (model.read(new), None)):
        np.testing.assert_array_equal(model.score_samples(X, y), expected)
    np.testing.assert_allclose(
        model.flow_.log_prob(arrays(new), [1, 0, 1, 0], importance_samples=256), expected, atol=0.3
    )
    assert model.score(new) == expected.mean() > model.score(new, grades[::-1])


def test_anomalies_point_into_the_table(model):
    new = readings(6, 1).sample(frac=1, random_state=0)
    new.iloc[17, new.columns.get_loc("heat")] += 6
    found = model.anomalies(new)
    assert found.sets.set.tolist() == new.machine.unique().tolist()
    assert found.sets.nlargest(1, "score")[["set", "reason"]].values.tolist() == [[new.machine.iloc[17], "odd rows"]]
    assert found.entities.nsmallest(1, "log_prob").row.item() == 17


def test_its_tables_are_like_the_input_and_can_be_scored(model):
    drawn = model.sample(20, 30)
    assert list(drawn) == ["machine", "grade", "heat", "parts"] and (drawn.parts % 1 == 0).all()
    np.testing.assert_allclose(drawn.groupby("grade").heat.mean(), [0, 6], atol=1.2)
    assert np.isfinite(model.score_samples(drawn[:60])).tolist() == [True, True]
    new = readings(4, 1)
    more = model.complete(new, 50)
    np.testing.assert_allclose(*(each.groupby("machine").heat.mean() for each in (more, new)), atol=0.6)
    first = arrays(new)[0]
    assert model.rank(first, first.mean(0) + np.array([[3, 0], [0, 0]]), 2).score.idxmax() == 1


def test_python_and_a_served_graph_draw_the_same_rounded_sample(model, tmp_path):
    sf.export(model, tmp_path / "1")
    request = {"sizes": tf.constant([4, 4]), "condition": tf.constant([0, 1]), "seed": tf.constant(3, tf.int64)}
    served = tf.saved_model.load(tmp_path / "1").signatures["sample"](**request)["values"]
    np.testing.assert_allclose(np.concatenate(served), model.sample(2, 4, random_state=3)[["heat", "parts"]], atol=1e-5)


def test_a_pickle_names_no_inner_module_and_keeps_later_settings(model):
    changed = sf.SetDensity.load(model).set_params(set_column="engine")
    changed.notes_ = model.notes_
    pickled = pickle.dumps(changed)
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert [text for text in texts if text.startswith("tfp_setflow")] == ["tfp_setflow"]
    again = pickle.loads(pickled)
    assert (again.set_column, again.notes_) == ("engine", model.notes_)
    assert pickle.loads(pickle.dumps(sf.SetDensity(folds=3))).get_params() == sf.SetDensity(folds=3).get_params()


def test_a_file_has_its_arrays_among_the_weights(model, tmp_path):
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        settings = archive.read("config.json").decode()
    assert "stored_array" in settings and not re.search(r"[A-Za-z0-9+/]{100}", settings)


def test_it_is_saved_pickled_and_cloned(model, tmp_path):
    model.save(tmp_path / "model.keras")
    rows = readings(40, 0)[:30]
    for other in (sf.SetDensity.load(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model))):
        assert (other.get_params(), other.schema_) == (model.get_params(), model.schema_)
        pd.testing.assert_frame_equal(other.anomalies(rows).sets, model.anomalies(rows).sets)
        pd.testing.assert_frame_equal(other.predict_proba(rows), model.predict_proba(rows))
    with pytest.raises(NotFittedError):
        clone(model).transform(rows)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_mixin_order,
    ],
)
def test_scikit_learn_s_checks_that_need_no_matrix(check):
    check("SetDensity", sf.SetDensity())


@pytest.mark.slow
def test_a_pipeline_on_two_devices_classifies_by_embeddings_and_leaves_the_callers_generators_alone(two_devices):
    before, grades = (random.getstate(), np.random.get_state()[1].tolist()), [0, 1] * 20
    pipeline = make_pipeline(sf.SetDensity(folds=0, max_steps=30), LogisticRegression(solver="newton-cg"))
    with two_devices.scope():
        pipeline.fit([np.pad(rows, [(0, 0), (0, 1)]) for rows in arrays(readings(40, 0))], grades)  # One is constant.
    assert pipeline[0].flow_.distribute_strategy is two_devices
    for extra in (0, 1):
        assert (
            pipeline.score([np.pad(rows, [(0, 0), (0, extra)]) for rows in arrays(readings(20, 1))], grades[:20]) == 1
        )
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    assert len(pipeline[0].transform(pipeline[0].sample(3))) == 3, "its own sample names its sets"
    with pytest.raises(ValueError, match="the arrays have 4 columns, but the model takes 2"):
        pipeline.predict([np.ones((5, 4))])


@pytest.mark.slow
def test_normals_are_not_normalised_and_divergence_keeps_the_best_weights(monkeypatch):
    rng = np.random.default_rng(0)
    use = GraphSteps.use_rates
    normals = rng.normal([0, 0, 3], 1, (12, 40, 3))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    clouds = np.concatenate([1000 + 50 * rng.normal(size=normals.shape), normals], -1)
    monkeypatch.setattr(GraphSteps, "use_rates", lambda steps, at, rates: use(steps, at, rates * 1e12 ** (at > 15)))
    with pytest.warns(UserWarning, match="diverged by step 30"):
        model = sf.SetDensity(normalize="scale", folds=0, max_steps=50).fit(clouds)
    drawn = model.sample(50).iloc[:, 1:].to_numpy()
    assert np.square(drawn[:, :3]).sum(1).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(drawn[:, 3:].mean(0), normals.mean((0, 1)), atol=0.05)
    assert list(model.plot_report(clouds)) == ["report", "samples"]


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, readings(9, 0), "holds 1 set.*`set_column`"),
        ({"set_column": "engine"}, readings(9, 0), "no columns named 'engine'"),
        ({"columns": "heat"}, readings(9, 0), "must be a list of names"),
        ({"folds": 1}, [], "`folds` is 1"),
        ({"preset": "best"}, [], "`preset` is 'best'"),
        ({"preset": "latent", "categorical": ["parts"]}, readings(9, 0), "`categorical` needs tables.*no `preset`"),
        ({"max_minutes": 0}, [], "`max_minutes` is 0"),
        ({"label": "grade"}, arrays(readings(9, 0)), "has no class"),
        ({}, np.ones((9, 2)), "put it in a list"),
        ({}, [np.ones((3, 2)), np.ones((3, 3))], "set 1: it has 3 columns"),
        ({}, [np.ones((3, 2)), np.full((3, 2), np.nan)], "set 1: it has NaN"),
        ({}, [], "there are no sets"),
        ({}, 7, "not int"),
    ],
)
def test_a_mistake_is_raised_and_named(settings, X, message):
    with pytest.raises(ValueError, match=message):
        sf.SetDensity(**settings).fit(X)


@pytest.mark.slow
def test_a_flow_of_few_wide_sets_that_loses_becomes_the_better_baseline(tmp_path):
    rng = np.random.default_rng(0)
    sets = [rng.normal(5, 2, 30) + rng.normal(size=(4, 30)) * np.arange(1, 31) / 9 for _ in range(25)]
    sf.SetDensity(folds=2, max_steps=20).fit(sets[:20]).save(tmp_path / "model.keras")
    model = sf.SetDensity.load(tmp_path / "model.keras")
    assert model.report_.fallbacks == {"rows": "Gaussian random effects"} and (model.report_.scores.lead >= 0).all()
    truth = GaussianSets.random_effects(sets[:20]).log_prob(sets[20:])
    np.testing.assert_allclose(model.anomalies(sets[20:]).sets.log_prob, truth, atol=0.5)
    assert model.score(sets[:20]) / 4 == pytest.approx(model.report_.scores.log_prob["this model"], abs=0.1)
