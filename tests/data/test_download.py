import hashlib
import http.server
import io
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from tfp_setflow.data import modelnet
from tfp_setflow.data.download import download_modelnet


def zipped(names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "OFF3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    return buffer.getvalue()


MESHES = [f"ModelNet40/chair/{split}/chair_{n}.off" for n, split in enumerate(["train", "train", "test"])]
ARCHIVE = zipped([*MESHES, "__MACOSX/._ModelNet40"])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[: self.server.cut_at])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.cut_at, server.requests = ARCHIVE, 200, None, 0
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def download(server, directory, sha256=None):
    url = f"http://127.0.0.1:{server.server_port}/archive.zip"
    return download_modelnet(directory, url, sha256 or hashlib.sha256(server.body).hexdigest())


def test_downloads_once_and_can_be_read(server, tmp_path):
    directory = tmp_path / "new" / "data"
    folder = download(server, directory)
    assert sorted(os.listdir(directory)) == ["ModelNet40", "ModelNet40.zip"]
    assert len(modelnet.read(folder, ["chair"]).test.points) == 1
    (directory / "ModelNet40.zip").unlink()
    assert download(server, str(directory)) == folder == directory / "ModelNet40"
    assert server.requests == 1


def test_an_archive_already_there_is_unpacked_over_an_empty_folder(server, tmp_path):
    (tmp_path / "ModelNet40.zip").write_bytes(ARCHIVE)
    (tmp_path / "ModelNet40").mkdir()
    download(server, tmp_path)
    assert all((tmp_path / name).is_file() for name in MESHES)
    assert server.requests == 0


def test_a_wrong_hash_leaves_nothing(server, tmp_path):
    with pytest.raises(ValueError, match="does not have the SHA-256 0000"):
        download(server, tmp_path, "0" * 64)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("status", "cut_at"), [(404, None), (200, 100)])
def test_a_failed_transfer_leaves_nothing_and_can_be_retried(server, tmp_path, status, cut_at):
    server.status, server.cut_at = status, cut_at
    with pytest.raises(OSError, match=r"could not download http://127\.0\.0\.1"):
        download(server, tmp_path)
    assert os.listdir(tmp_path) == []
    server.status, server.cut_at = 200, None
    assert download(server, tmp_path).is_dir()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<html>", "not a readable zip"),
        (ARCHIVE.replace(b"OFF3", b"OFF4"), "not a readable zip"),
        (zipped(["other/a.off"]), "no ModelNet40/ folder"),
    ],
    ids=["not a zip", "damaged member", "another archive"],
)
def test_a_bad_archive_unpacks_nothing(server, tmp_path, body, message):
    server.body = body
    with pytest.raises(ValueError, match=message):
        download(server, tmp_path)
    assert os.listdir(tmp_path) == ["ModelNet40.zip"]


def test_the_command_verifies_its_download_and_reads_it(server, tmp_path):
    (tmp_path / "taken").touch()  # An output folder that cannot be made ends the run before it trains.

    def run(sha256):
        url = f"http://127.0.0.1:{server.server_port}/archive.zip"
        flags = ["--class=chair", "--download", f"--download_url={url}", f"--download_sha256={sha256}"]
        command = [sys.executable, "-m", "experiments.modelnet", *flags, "--data_dir=data", "--output_dir=taken"]
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parents[2])}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "does not have the SHA-256" in run("0" * 64).stderr
    assert "1 train, 1 validation, 1 test" in run(hashlib.sha256(ARCHIVE).hexdigest()).stdout
