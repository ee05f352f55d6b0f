"""A command's standard output, as Windows sets it up."""

import errno
import io
import sys

import pytest

from tfp_setflow.cli import process


@pytest.fixture(autouse=True)
def _own_standard_error(monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "2")


def test_a_table_is_printed_with_the_bytes_that_its_file_has(monkeypatch):
    printed = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed, "cp1252", newline="\r\n"))
    table = 'town,note\r\nŁódź,"two\nlines"\r\n'
    with process.running("Stopped.", distributed=False):
        print(table, end="")
    assert printed.getvalue() == table.encode()


class Refusing(io.FileIO):
    def write(self, _):
        raise OSError(errno.EINVAL, "Invalid argument")


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_einval_is_a_closed_pipe_only_on_windows(monkeypatch, tmp_path, platform):
    with io.TextIOWrapper(Refusing(tmp_path / "pipe", "w")) as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setattr(sys, "platform", platform)
        outcome = "went on"
        try:
            with process.running("Stopped.", distributed=False):
                print("a result")
        except SystemExit as stop:
            outcome = stop.code
    assert ("went on" if platform == "win32" else "Invalid argument") in outcome
