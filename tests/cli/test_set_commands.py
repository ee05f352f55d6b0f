import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from served import request_for

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main
from tfp_setflow.training.splits import fingerprint
from tfp_setflow.training.weights import assign_flat_weights


def readings(count, seed):
    """Batches of 5 to 30 rows, of two kinds: a map coordinate in centimetres, and a count."""
    rng, parts = np.random.default_rng(seed), []
    for index in range(count):
        size, (north, level) = rng.integers(5, 31), rng.normal(size=2)
        part = {
            "north": (5e6 + rng.normal(north, 0.5, size)).round(2),
            "parts": rng.poisson(40 + 30 * (index % 2) + 3 * level, size),
        }
        parts.append(
            pd.DataFrame({"batch": f"b{index}", "kind": ["day", "night"][index % 2], **part, "site": 3, "shift": index})
        )
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    old = readings(50, 0)
    old.loc[1, "parts"] = 99999
    old.to_csv(folder / "old.csv", index=False)
    flags = "--set_column=batch", "--label=kind", "--folds=3", "--max_steps=200", f"--output={folder}/m.keras"
    main(["fit", str(folder / "old.csv"), *flags])
    return folder


@pytest.fixture
def model(folder, load_once):
    return sf.load(folder / "m.keras")


@pytest.fixture(scope="module")
def flow(folder):
    flags = "--set_column=batch", "--label=kind", "--folds=3", "--max_steps=200", "--preset=latent"
    main(["fit", str(folder / "old.csv"), *flags, f"--output={folder}/flow.keras"])
    return sf.load(folder / "flow.keras")


def test_a_table_gets_one_model_and_a_preset_gets_a_flow(model, flow):
    assert (type(model), model.flow_, model.preset_) == (sf.SetDensity, None, "auto")
    assert isinstance(flow, sf.SetFlow) and flow.columns == ("north", "parts")
    with pytest.raises(ValueError, match="predict_proba"):
        sf.queries.classify(model, [np.ones((3, 2))])


def test_fifty_small_sets_do_not_overfit(setflow, folder, model, flow):
    scores = flow.record.report["scores"]
    # The truth is all but Gaussian random effects, and the baseline is told each kind's mean.
    assert scores["Gaussian random effects"][1] > -0.1 and scores["independent Gaussian rows"][1] > 0.3
    assert (model.report_.scores.lead >= 0).all()
    assert "north, parts" in setflow("info m.keras") and (folder / "m_report.png").exists()


def test_a_later_file_matches_by_name_and_its_odd_sets_come_first(setflow, folder):
    new = readings(30, 1).replace({"b0": "=odd"})
    new.loc[new.batch == "=odd", "north"] += 9
    new.loc[new.batch == "b1", ["north", "parts"]] = 5e6, 70
    new.loc[wild := new.index[new.batch == "b2"][2], "parts"] = 150
    new.iloc[:, ::-1].rename(columns=str.upper).to_csv(folder / "new.csv", sep=";", decimal=",", index=False)
    ranks = np.arange(1, 51) / 50  # The p-values share one reference, which is a sample too.
    table = setflow("score m.keras new.csv --rows_output=rows.parquet --plot=odd.svg")
    assert "`north`: mean" in (folder / "odd.svg").read_text()
    assert dict(table[["set", "reason"]][:3].values) == {"'=odd": "odd group", "b1": "too regular", "b2": "odd rows"}
    assert table.p_value[:3].max() < 0.05 and scipy.stats.ks_2samp(table.p_value[3:], ranks).pvalue > 0.01
    assert pd.read_parquet("rows.parquet").query("set == 'b2'").nsmallest(1, "log_prob").row.item() == wild + 1


def test_the_training_file_is_scored_out_of_fold(setflow, model, flow):
    table = setflow("score m.keras old.csv").set_index("set")
    np.testing.assert_allclose(table.p_value, np.arange(1, 51) / 50, atol=0.041)  # A few may all but tie.
    assert table.index[0] == "b0" and flow.record.report["wild_rows"] == 1
    report = model.report_
    assert table.log_prob.sum() / report.rows == pytest.approx(report.scores.log_prob["this model"], rel=1e-4)


@pytest.mark.slow
def test_a_flow_answers_arrays_of_the_numbers_in_python_and_when_served(flow, tmp_path):
    rows = readings(50, 0).query("batch == 'b4'")[["north", "parts"]].to_numpy()
    other = flow.without_fold(0, lambda fit: fit)
    assign_flat_weights(
        other, flow.fold_weights.weight[flow.record.folds[fingerprint(rows, flow.record.ignored_bits)]].numpy()
    )
    by_fold, by_main = (sf.queries.AnomalyDetector(each, [rows + 1] * 5, 0) for each in (other, flow))
    own = sf.queries.AnomalyDetector(flow).score([rows], 0).sets.log_prob[0]
    assert own == pytest.approx(by_fold.score([rows], 0).sets.log_prob[0], abs=1e-3)
    assert abs(own - by_main.score([rows + 1e-5], 0).sets.log_prob[0]) > 0.01

    sf.export(flow, tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1").signatures
    request = {"values": rows[None], "sizes": np.int32([len(rows)]), "condition": np.int32([0]), "seed": np.int64(0)}
    answer = served["serving_default"](**{name: tf.constant(each) for name, each in request.items()})
    np.testing.assert_allclose(answer["log_prob"], flow.log_prob([rows], 0), rtol=1e-5)


@pytest.mark.slow
def test_the_default_signature_of_a_table_answers_as_score_samples_does(model, tmp_path):
    sf.export(model, tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1").signatures
    assert not {"log_prob", "sample", "score"} & set(served)
    new = readings(6, 1)
    request = request_for(model, new) | {
        "numbers": new[list(model.array_columns_)].to_numpy(float),
        "seed": np.int64(0),
    }
    answer = served["serving_default"](**{name: tf.constant(each) for name, each in request.items()})
    np.testing.assert_allclose(answer["log_prob"], model.score_samples(new), rtol=1e-6)


def test_a_reader_that_leaves_early_costs_no_file(folder, load_once, monkeypatch):
    monkeypatch.chdir(folder)
    with contextlib.ExitStack() as streams:
        for name in ("stdout", "stderr"):
            reader, writer = os.pipe()
            os.close(reader)
            monkeypatch.setattr(sys, name, streams.enter_context(open(writer, "w")))
        main(["fit", "old.csv", "--target=north", "--columns=parts", "--max_steps=25", "--output=piped.keras"])
        main(["score", "m.keras", "old.csv", "--rows_output=piped.csv"])
    assert len(pd.read_csv("piped.csv")) == sf.load("piped.keras").report_.rows == len(readings(50, 0))
    assert (folder / "piped_report.png").exists()


def test_threads_that_share_a_detector_get_the_serial_scores(flow):
    table = readings(50, 0)
    sets = [rows[["north", "parts"]].to_numpy() for _, rows in table.groupby("batch", sort=False)][2:26]
    detector = sf.queries.AnomalyDetector(flow)
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda rows: detector.score([rows], 0).sets.score[0], sets))
    np.testing.assert_allclose(found, [detector.score([rows], 0).sets.score[0] for rows in sets], rtol=1e-10)
    np.testing.assert_allclose(found, detector.score(sets, 0).sets.score, rtol=1e-5)  # A batch rounds differently.


@pytest.mark.slow
def test_the_estimator_gives_the_commands_numbers(setflow, folder, capsys):
    table = pd.read_csv(folder / "old.csv")
    model = sf.SetDensity(set_column="batch", label="kind", folds=3, max_steps=200).fit(table)
    assert capsys.readouterr() == ("", "")
    assert str(model.report_) in setflow("info m.keras")
    expected = setflow("score m.keras old.csv").set_index("set").loc[table.batch.unique()].reset_index()
    pd.testing.assert_frame_equal(model.anomalies(table).sets, expected.fillna({"column": "", "direction": ""}))
    np.testing.assert_allclose(model.score_samples(table), expected.log_prob)
    pd.testing.assert_frame_equal(model.sample(3), setflow("sample m.keras --count=3"))


def test_samples_look_like_the_data(setflow):
    table = setflow("sample m.keras --count=60 --size=10 --class=Night --seed=1")
    assert list(table) == ["batch", "kind", "north", "parts", "site"] and table.batch.nunique() == 60
    assert (table.parts % 1 == 0).all() and np.allclose(table.north, table.north.round(2), rtol=0, atol=1e-8)
    setflow("sample m.keras --count=2 --size=4 --output=drawn.npz")
    assert [rows.shape for rows in np.load("drawn.npz").values()] == [(4, 2)] * 2
    assert setflow("score m.keras drawn.npz --class=day --reference=old.csv")["size"].tolist() == [4, 4]
    assert table.parts.mean() == pytest.approx(70, abs=6)
    assert table.groupby("batch").north.std().mean() == pytest.approx(0.5, rel=0.25)


def test_the_other_queries(setflow, folder):
    new = readings(6, 2)
    new.drop(columns="kind").to_csv(folder / "few.csv", index=False)
    assert list(setflow("predict m.keras few.csv")["class"]) == ["day", "night"] * 3
    means = new.groupby("batch").north.mean()
    completed = setflow("complete m.keras few.csv --count=200 --class=day")
    np.testing.assert_allclose(completed.groupby("batch").north.mean()[::2], means[::2], rtol=0, atol=0.6)
    assert setflow("embed m.keras few.csv --class=day").columns[:3].tolist() == ["set", "z1", "z2"]
    new.query("batch == 'b0'")[["north", "parts"]].to_csv(folder / "query.csv", index=False)
    pd.DataFrame({"north": means["b0"] + np.array([3, 0, -2]), "parts": 40}).to_csv(folder / "candidates.csv")
    assert setflow("rank m.keras query.csv candidates.csv --class=day").row[0] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score m.keras old.csv --output=./old.csv", "never overwritten"),
        ("sample m.keras --output=x.ply", "holds 3 columns, not 2"),
        ("score m.keras old.csv --output=x.xlsx", "must end in one of"),
        ("score m.keras old.csv --output=x.csv --rows_output=x.csv", "two results"),
        ("score m.keras old.csv --class=dusk", "knows day, night"),
        ("score m.keras old.csv --encoding=klingon", "--encoding is"),
        ("score m.keras gone.csv", "gone.csv does not exist"),
        ("score old.csv m.keras", "not a readable tfp_setflow model"),
        ("score m.keras", "takes MODEL DATA"),
        ("scor m.keras", "not a command"),
        ("fit old.csv --set_colum=batch", "Did you mean: set_column"),
        ("fit old.csv --set_column=batch", "--output must name"),
        ("fit old.csv --output=x.keras", "holds 1 set.*--set_column"),
        ("fit old.csv --output=old.csv/x.keras", "cannot write"),
        (
            "fit old.csv --output=x.keras --set_column=batch --columns=north,shift --preset=bruno",
            "'shift' is constant within each set",
        ),
        ("fit old.csv --output=x.keras --set_column=batch --columns=north,North", "named twice"),
        ("fit old.csv --output=x.keras --set_column=batch --flow=affine", "needs a --target"),
        ("fit old.csv --output=x.keras --set_column=batch --label=parts", "a set has one label"),
    ],
)
def test_a_mistake_gets_one_message(setflow, folder, line, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SystemExit, match=message):
        setflow(line)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_does_not_wait_for_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "tfp_setflow.cli.setflow", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--max_minutes" in result.stdout and " tensorflow" not in result.stderr
