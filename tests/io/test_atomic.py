import errno
import os
from pathlib import Path

import pytest

from tfp_setflow.io.atomic import atomic_write


def write(path, text, as_folder):
    if as_folder:
        path.mkdir()
        path = path / f"{text}.txt"
    path.write_text(text)


def contents(folder):
    return sorted(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_creates_parents_and_keeps_a_compound_suffix(tmp_path):
    target = tmp_path / "a" / "b" / "best.weights.h5"
    with atomic_write(str(target)) as temporary:
        assert temporary.parent == target.parent
        assert temporary.name.endswith(".weights.h5")
        temporary.write_text("new")
        assert not target.exists()
    assert target.read_text() == "new"


@pytest.mark.parametrize("as_folder", [False, True])
def test_replaces_and_leaves_nothing_behind(tmp_path, as_folder):
    write(tmp_path / "out", "old", as_folder)
    with atomic_write(tmp_path / "out") as temporary:
        write(temporary, "new", as_folder)
    assert os.listdir(tmp_path) == ["out"]
    assert contents(tmp_path) == ["new"]


@pytest.mark.parametrize("as_folder", [False, True])
def test_an_interruption_keeps_the_old_content(tmp_path, as_folder):
    write(tmp_path / "out", "old", as_folder)
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as temporary:
        write(temporary, "new", as_folder)
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["out"]
    assert contents(tmp_path) == ["old"]


def test_a_failed_swap_puts_the_old_folder_back(tmp_path, monkeypatch):
    write(tmp_path / "out", "old", as_folder=True)
    rename = Path.rename

    def refuse_the_new_folder(source, target):
        if source == temporary:
            raise OSError("refused")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refuse_the_new_folder)
    with pytest.raises(OSError, match="refused"), atomic_write(tmp_path / "out") as temporary:
        write(temporary, "new", as_folder=True)
    assert os.listdir(tmp_path) == ["out"]
    assert contents(tmp_path) == ["old"]


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_file_and_a_folder_never_replace_each_other(tmp_path, as_folder):
    write(tmp_path / "out", "old", as_folder)
    with pytest.raises(FileExistsError, match="choose another path"), atomic_write(tmp_path / "out") as temporary:
        write(temporary, "new", not as_folder)
    assert contents(tmp_path) == ["old"]


def test_writing_nothing_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing was written"), atomic_write(tmp_path / "out"):
        pass


@pytest.mark.parametrize("as_folder", [False, True])
def test_permissions_match_a_plain_write(tmp_path, as_folder):
    write(tmp_path / "plain", "text", as_folder)
    with atomic_write(tmp_path / "atomic") as temporary:
        write(temporary, "text", as_folder)
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("names_the_temporary", [False, True])
def test_a_failed_write_names_its_file(tmp_path, names_the_temporary):
    with (
        pytest.raises(OSError, match=r"File too large: '.*/scores\.csv'"),
        atomic_write(tmp_path / "scores.csv") as temporary,
    ):
        raise OSError(errno.EFBIG, "File too large", *[str(temporary)] * names_the_temporary)
