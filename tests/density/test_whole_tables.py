"""`SetDensity` and the command on a table with every kind of column."""

import contextlib
import io
import pickle
import shlex

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from misshapen import assert_shapes_are_checked

import tfp_setflow as sf
from experiments.support import visits
from tfp_setflow.cli.setflow import main
from tfp_setflow.training.graph_steps import GraphSteps

OLD, NEW = visits.generate(600, 0), visits.generate(150, 1)


@pytest.fixture(scope="module")
def model():
    return sf.SetDensity(set_column="customer", folds=0, max_steps=400).fit(OLD)


@pytest.fixture
def setflow(model, tmp_path, monkeypatch, capsys):
    """Its model is the module's, whose graphs are traced already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sf, "load", lambda path: model)
    NEW.to_csv("new.csv", index=False)
    (tmp_path / "m").touch()

    def run(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run


def test_the_report_has_both_baselines_and_every_column(model):
    report = model.report_
    assert (report.scores.lead[1:] > report.scores.margin[1:]).all() and not report.fallbacks
    assert list(report.columns.index) == ["day", "shop", "minutes", "items", "spent", "member", "age", "(size)"]
    np.testing.assert_allclose(report.columns.sum(), report.scores.log_prob, rtol=1e-5)
    assert report.columns.loc["day", "this model"] == pytest.approx(-np.log(366), abs=0.1)
    assert (report.key, model.flow_) == (None, None)


def test_samples_are_like_the_table(model):
    drawn = model.sample(1500)
    pd.testing.assert_series_equal(drawn.dtypes, OLD.dtypes)
    assert (drawn.groupby("customer")[["member", "age"]].nunique() == 1).all(axis=None)
    assert set(drawn.shop) == set(OLD.shop) and drawn.drop(columns="spent").notna().all(axis=None)
    for name in ("day", "minutes", "items", "spent", "age"):
        assert drawn[name].dropna().between(OLD[name].min(), OLD[name].max()).all()
    assert (drawn.spent.dropna() == drawn.spent.dropna().round(2)).all()

    def facts(table):
        sets = table.groupby("customer")
        loyalty = sets.shop.agg(lambda shops: shops.value_counts(normalize=True).max()).mean()
        ranks = table[["minutes", "items", "age"]].corr("spearman").iloc[0, 1:]
        sizes = np.log(sets.size().groupby(sets.member.first()).mean())
        return [table.spent.isna().mean(), (table.spent == 0).mean(), loyalty, *ranks, *sizes / 2]

    np.testing.assert_allclose(facts(drawn), facts(OLD), atol=0.07)


def test_own_columns_can_be_given(model):
    drawn = model.sample(400, given={"Member": "yes", "age": [30, 60] * 200})
    assert drawn.member.all() and drawn.groupby("customer").age.first().tolist() == [30, 60] * 200
    assert drawn.groupby("customer").size().mean() == pytest.approx(14, abs=1.5)
    young, old = np.log(drawn.minutes).groupby(drawn.age).mean()
    assert old - young == pytest.approx(0.6 * 30 * 8 / 80, abs=0.5)
    with pytest.warns(UserWarning, match="the `size` 40 lies outside the data"):
        assert model.sample(3, size=40).groupby("customer").size().tolist() == [40] * 3


def test_gaps_are_filled_from_the_row_and_the_set(model):
    rng = np.random.default_rng(0)
    hidden = rng.random(len(NEW)) < 0.2
    table = NEW.assign(minutes=NEW.minutes.mask(hidden), shop=NEW.shop.mask(hidden), note="kept").sample(
        frac=1, random_state=0
    )
    filled = model.fill(table, quantiles=[0.05, 0.95])
    assert filled.notna().all(axis=None) and list(filled)[len(table.columns) :][:2] == [
        "minutes_q0.05",
        "minutes_q0.95",
    ]
    pd.testing.assert_frame_equal(filled[list(table)].mask(table.isna()), table)
    filled, truth = filled.sort_index()[hidden], NEW[hidden]
    assert np.log(filled.minutes / truth.minutes).std() < 0.28, "the set alone leaves 0.3"
    assert truth.minutes.between(filled["minutes_q0.05"], filled["minutes_q0.95"]).mean() == pytest.approx(
        0.9, abs=0.05
    )
    assert (filled.shop == truth.shop).mean() > 0.8

    draws = model.fill(table[table.customer < 20], draws=20).loc[
        lambda each: table.minutes.isna()[each.index].to_numpy()
    ]
    assert draws.notna().all(axis=None) and draws.draw.nunique() == 20
    inside = draws.minutes.between(*(filled[f"minutes_q{level}"][draws.index] for level in (0.05, 0.95)))
    assert inside.mean() == pytest.approx(0.9, abs=0.06)


def test_own_columns_and_columns_that_a_table_lacks_are_filled(model):
    filled = model.fill(
        NEW.drop(columns=["items", "age"]).assign(member=NEW.member.mask(NEW.index % 2 > 0)), statistic="likeliest"
    )
    assert (filled.groupby("customer").age.nunique() == 1).all() and filled.age.corr(NEW.age) > 0.75
    assert filled["items"].dtype == "int64" and filled["items"].corr(NEW["items"]) > 0.6
    assert (filled.member == NEW.member).mean() > 0.99


def test_filling_a_file_changes_no_cell_that_it_had(model, tmp_path):
    rows = ["7;30;13.02.2024;kiosk;20,123456789;007", "7;31;;SHOP 1;;1e3", "9;;14.02.2024;;5;x"]
    (tmp_path / "few.csv").write_text("\n".join(["Customer;age;day;shop;minutes;code", *rows]))
    with pytest.warns(UserWarning, match="'age' is a set's own, but varies|such as 'kiosk'"):
        filled = model.fill(tmp_path / "few.csv")
    assert filled.notna().all(axis=None) and list(filled)[6:] == ["member", "items", "spent"]
    assert filled.iloc[0, :6].tolist() == ["7", 30, "13.02.2024", "kiosk", 20.123456789, "007"]
    assert filled.iloc[1, [1, 3, 5]].tolist() == [31, "SHOP 1", "1e3"]


def test_odd_sets_and_rows_come_first_and_p_values_hold_without_a_column(model):
    table, large = NEW.copy(), NEW.groupby("customer").size().nlargest(3).index
    table.loc[table.customer == large[0], "minutes"] *= 40
    table.loc[table.customer == large[1], ["day", "shop", "minutes", "items", "spent"]] = NEW.iloc[0, 3:].tolist()
    table.loc[wild := table.index[table.customer == large[2]][0], "items"] = 90
    found = model.anomalies(table)
    assert set(found.sets.nlargest(4, "score").set) >= set(large)
    assert found.entities[found.entities.set == large[2]].nsmallest(1, "log_prob").row.item() == wild
    np.testing.assert_allclose(found.sets.log_prob, model.score_samples(table))
    for columns, tolerance in (([], 0.12), (["spent", "age"], 0.2)):
        reference = visits.generate(300, 2) if columns else None
        p_values = model.anomalies(NEW.drop(columns=columns), reference=reference).sets.p_value
        assert p_values.mean() == pytest.approx(0.5, abs=tolerance)


def test_a_later_table_may_hold_what_the_fit_did_not(model):
    table = NEW[NEW.customer <= 5].copy()
    usual, firsts = model.score_samples(table), table.index[~table.customer.duplicated()]
    table.loc[firsts[0], "shop"], table.loc[firsts[1], "minutes"], table.loc[firsts[2], "day"] = "kiosk", -3, pd.NaT
    with pytest.warns(UserWarning, match="'shop' has categories that the fit did not, such as 'kiosk'"):
        scores = model.score_samples(table)
    assert np.isfinite(scores).all() and (scores[:3] < usual[:3] - 2).all()
    np.testing.assert_allclose(scores[3:], usual[3:], rtol=1e-5)


def test_completing_ranking_and_embedding(model):
    table = NEW[NEW.customer.isin(NEW.groupby("customer").size().nlargest(20).index)]
    more, sets = model.complete(table, 40), table.groupby("customer")
    pd.testing.assert_series_equal(more.dtypes, NEW.dtypes)
    pd.testing.assert_frame_equal(*(each[["member", "age"]].first() for each in (more.groupby("customer"), sets)))
    assert (
        more.groupby("customer").shop.agg(lambda shops: shops.mode()[0]) == sets.shop.agg(lambda shops: shops.mode()[0])
    ).mean() > 0.9
    assert more.groupby("customer").minutes.median().corr(sets.minutes.median()) > 0.9

    query = table[table.customer == table.customer.iloc[0]]
    ranked = model.rank(query[:8], pd.concat([query[8:], NEW[:200]]).drop(columns="day"))
    assert ranked.score[: len(query) - 8].median() > 0.5 > 0 > ranked.score[len(query) - 8 :].median()
    vectors = model.transform(NEW)
    assert np.abs(vectors.mean(0)).max() < 0.4 and np.abs(np.log(vectors.std(0))).max() < 0.5


def test_it_is_saved_pickled_and_served(model, tmp_path):
    table, seed = NEW[NEW.customer <= 4], np.int64(3)
    model.save(tmp_path / "model.keras")
    loaded = pickle.loads(pickle.dumps(sf.load(tmp_path / "model.keras")))
    assert (loaded.schema_, str(loaded.report_), loaded.get_params()) == (
        model.schema_,
        str(model.report_),
        model.get_params(),
    )
    sf.export(loaded, tmp_path / "1")
    served, own = tf.saved_model.load(tmp_path / "1").signatures, table.groupby("customer").first()

    def ask(name, **request):
        return {
            key: value.numpy()
            for key, value in served[name](**{key: tf.constant(each) for key, each in request.items()}).items()
        }

    request = {
        "numbers": table[["minutes", "items", "spent"]].to_numpy(float),
        "categories": table[["day", "shop"]].astype(str).assign(shop=table.shop.str.upper()).to_numpy(str),
        "set_numbers": own[["age"]].to_numpy(float),
        "set_categories": own[["member"]].to_numpy(int).astype(str),
        "sizes": table.groupby("customer").size().to_numpy(np.int32),
        "seed": np.int64(0),
    }
    np.testing.assert_allclose(ask("table_log_prob", **request)["log_prob"], model.score_samples(table), rtol=1e-5)
    assert_shapes_are_checked(served["serving_default"], request, {})
    with pytest.raises(tf.errors.InvalidArgumentError, match="add up to the"):
        ask("table_log_prob", **request | {"sizes": request["sizes"] + 1})

    blank = {
        "set_numbers": np.full((3, 1), np.nan),
        "set_categories": np.full((3, 1), "True"),
        "sizes": np.zeros(3, np.int32),
    }
    answer, drawn = ask("table_sample", **blank, seed=seed), model.sample(3, random_state=3, given={"member": True})
    np.testing.assert_allclose(answer["numbers"], drawn[["minutes", "items", "spent"]], rtol=1e-4)
    np.testing.assert_array_equal(answer["categories"].astype(str), drawn[["day", "shop"]].astype(str))
    np.testing.assert_array_equal(answer["set_numbers"][:, 0].repeat(answer["sizes"]), drawn.age)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too many"):
        ask("table_sample", **blank | {"sizes": np.full(3, 2**30, np.int32)}, seed=seed)


def test_the_command_gives_the_estimator_s_answers(setflow, model):
    def table(line):
        return pd.read_csv(io.StringIO(setflow(line)), parse_dates=["day"]).astype({"day": OLD.day.dtype})

    pd.testing.assert_frame_equal(
        table("sample m --count=5 --given=member=no,age=40"), model.sample(5, given={"member": False, "age": 40})
    )
    pd.testing.assert_frame_equal(table("fill m new.csv --quantiles=0.1"), model.fill(NEW, quantiles=[0.1]))
    assert pd.read_csv(io.StringIO(setflow("embed m new.csv"))).set.tolist() == list(range(1, 151))
    assert "each set's member: boolean" in setflow("info m")
    assert len(model.plot_report(NEW)["report"].axes) == 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample m --given=shop=a", "only a set's own columns can be fixed, and those are: member, age"),
        ("sample m --given=member=perhaps", "member=perhaps, but the model has"),
        ("sample m --given=age=-3", "age=-3, but the model has"),
        ("sample m --given=age", "takes NAME=VALUE"),
        ("sample m --output=x.npz", "holds no gaps or categories"),
        ("fill m new.csv --quantiles=5", "--quantiles .* between 0 and 1"),
        ("fill m new.csv --quantiles=low", "must be numbers"),
        ("fill m new.csv --draws=2 --quantiles=0.5", "does not go with"),
        ("fill m new.csv --output=new.csv", "never overwritten"),
        ("score m new.csv --columns=u,v", "--columns must name some of"),
        ("fit new.csv --set_column=customer --output=x.keras --bounds=0,1", "names each column"),
        (
            "fit new.csv --set_column=customer --output=x.keras --bounds=age=0,30,items=positive",
            "not within its --bounds",
        ),
        (
            "fit new.csv --set_column=customer --output=x.keras --categorical=items --preset=exact",
            "--categorical needs tables",
        ),
    ],
)
def test_a_mistake_gets_one_message(setflow, line, message):
    with pytest.raises(SystemExit, match=message):
        setflow(line)


@pytest.mark.slow
def test_an_interrupted_fit_resumes_and_a_network_that_loses_gives_way(tmp_path, monkeypatch):
    table, run, calls = OLD[OLD.customer <= 40][["customer", "shop", "spent"]], GraphSteps.use_rates, []
    model = sf.SetDensity(set_column="customer", folds=2, max_steps=30)

    def harmful(steps, first, rates):
        calls.append(first)
        if len(calls) == 11:
            raise KeyboardInterrupt
        return run(steps, first, rates)

    monkeypatch.setattr("tfp_setflow.training.checkpoint._SECONDS_BETWEEN", 0)
    monkeypatch.setattr(GraphSteps, "use_rates", harmful)
    with contextlib.suppress(KeyboardInterrupt):
        model.fit(table, checkpoint=tmp_path / "state.npz")
    resumed = model.fit(table, checkpoint=tmp_path / "state.npz").report_
    assert calls[11] == calls[10], "it goes on with the call that was interrupted"
    pd.testing.assert_frame_equal(resumed.columns, model.fit(table).report_.columns, atol=1e-5)

    monkeypatch.setattr("tfp_setflow.training.schedule.Replay.rates", lambda *_: np.full(10, 0.3))
    monkeypatch.setattr("tfp_setflow.training.schedule.Replay.progress", lambda _, step, seconds: step / 10)
    report = model.fit(table).report_
    assert report.fallbacks["rows"] == "mixed random effects" and "falls back" in str(report)
    assert model.score_samples(table).sum() / len(table) == pytest.approx(
        report.scores.log_prob["this model"], abs=1e-4
    )
    assert (report.scores.lead >= 0).all()


@pytest.mark.slow
def test_visits_to_a_clinic_are_read_in_their_order(groups_dir):
    table = pd.read_csv(groups_dir / "liver.csv")
    model = sf.SetDensity(set_column="id", folds=0, max_steps=300).fit(table)
    assert model.report_.key == "day" and (model.report_.scores.lead[1:] > 2).all()
    assert (model.sample(300).groupby("id").day.min() == 0).mean() > 0.87
