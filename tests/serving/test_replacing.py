"""An export replaces an earlier one, and never anything else."""

import os
import shutil

import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tfp_setflow as sf
from tfp_setflow import exporting
from tfp_setflow.cli.setflow import main
from tfp_setflow.serving.warm_up import WARM_UP_FILE, read_warm_up


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model()


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "1"
    sf.export(model, folder)
    return folder


@pytest.fixture
def earlier(original, tmp_path):
    return shutil.copytree(original, tmp_path / "1")


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else path.is_symlink() for path in folder.rglob("*")}


def assert_refused(model, folder, culprit):
    before = snapshot(folder.parent)
    with pytest.raises(FileExistsError, match=f"holds other files .* such as {culprit},"):
        sf.export(model, folder)
    assert snapshot(folder.parent) == before


@pytest.mark.parametrize(
    "name", ["notes.txt", ".hidden", "assets/words.txt", "assets.extra/notes.txt", "variables/variables.index.old"]
)
def test_a_users_file_is_kept_at_any_depth(model, earlier, name):
    (earlier / name).write_text("mine")
    assert_refused(model, earlier, name)


@pytest.mark.parametrize("name", ["plots", "variables/empty"])
def test_a_users_folder_is_kept(model, earlier, name):
    (earlier / name).mkdir()
    assert_refused(model, earlier, name)


@pytest.mark.skipif(os.name != "posix", reason="links need rights elsewhere")
@pytest.mark.parametrize("name", ["variables", "saved_model.pb", "dangling"])
def test_a_link_is_kept_also_under_one_of_our_names(model, earlier, tmp_path, name):
    if (earlier / name).exists():
        (earlier / name).rename(tmp_path / "elsewhere")
    (earlier / name).symlink_to(tmp_path / "elsewhere")
    assert_refused(model, earlier, name)


@pytest.mark.parametrize("name", ["notes.txt", "saved_model.pb", "fingerprint.pb"])
def test_a_folder_that_is_no_export_is_kept(model, tmp_path, name):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / name).write_text("mine")
    assert_refused(model, tmp_path / "1", name)


def test_another_programs_saved_model_is_kept(model, tmp_path):
    other = tf.Module()
    other.weight = tf.Variable(1.0)
    tf.saved_model.save(other, tmp_path / "1")
    assert_refused(model, tmp_path / "1", "saved_model.pb")


@pytest.mark.parametrize("change", ["fewer requests", "real data"])
def test_a_users_own_warm_up_file_is_kept(model, earlier, change):
    requests = read_warm_up(earlier)
    if change == "real data":
        requests[0].inputs["sizes"].CopyFrom(tf.make_tensor_proto([3, 4]))
    else:
        requests.pop()
    with tf.io.TFRecordWriter(str(earlier / WARM_UP_FILE)) as writer:
        for request in requests:
            writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())
    assert_refused(model, earlier, WARM_UP_FILE)


def test_a_file_that_arrives_during_the_export_is_kept(model, earlier, monkeypatch):
    monkeypatch.setattr(exporting, "write_warm_up", lambda *_: (earlier / "notes.txt").write_text("mine"))
    before = snapshot(earlier.parent)
    with pytest.raises(FileExistsError, match=r"such as notes\.txt"):
        sf.export(model, earlier)
    assert snapshot(earlier.parent) == before | {earlier / "notes.txt": b"mine"}


@pytest.mark.skipif(os.name != "posix", reason="links need rights elsewhere")
def test_an_earlier_export_is_replaced_through_a_link_and_stays_private(model, earlier, tmp_path):
    (tmp_path / "latest").symlink_to(earlier)
    earlier.chmod(0o700)
    (earlier / "variables" / "variables.index").write_text("stale")
    sf.export(model, tmp_path / "latest")
    assert sorted(os.listdir(tmp_path)) == ["1", "latest"]
    assert (tmp_path / "latest").is_symlink()
    assert earlier.stat().st_mode & 0o777 == 0o700
    assert tf.train.list_variables(str(earlier / "variables" / "variables"))


def test_the_command_keeps_a_file_that_has_a_versions_name(model, tmp_path):
    model.save(tmp_path / "model.keras")
    (tmp_path / "3").write_text("mine")
    with pytest.raises(SystemExit, match="choose a new --version"):
        main(["export", str(tmp_path / "model.keras"), f"--output={tmp_path}", "--version=3"])
    assert (tmp_path / "3").read_text() == "mine"
