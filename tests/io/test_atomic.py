import errno
import os
import stat
from pathlib import Path
from unittest import mock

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
        assert target.parent in temporary.parents  # so on the same file system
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


posix = pytest.mark.skipif(os.name != "posix", reason="modes, owners, links and named pipes are POSIX's")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
@pytest.mark.parametrize(("as_folder", "kept"), [(False, 0o600), (False, 0o664), (False, 0o400), (True, 0o750)])
def test_the_mode_is_kept_and_nobody_else_can_reach_the_temporary(tmp_path, as_folder, kept):
    write(tmp_path / "out", "old", as_folder)
    (tmp_path / "out").chmod(kept)
    os.utime(tmp_path / "out", (0, 0))
    with atomic_write(tmp_path / "out") as temporary:
        write(temporary, "new", as_folder)
        assert mode(temporary.parent) == 0o700
    assert mode(tmp_path / "out") == kept
    assert (tmp_path / "out").stat().st_mtime > 0
    assert contents(tmp_path) == ["new"]


@posix
def test_a_file_inside_a_folder_keeps_its_mode(tmp_path):
    write(tmp_path / "out", "weights", as_folder=True)
    (tmp_path / "out" / "weights.txt").chmod(0o600)
    with atomic_write(tmp_path / "out") as temporary:
        write(temporary, "weights", as_folder=True)
    assert mode(tmp_path / "out" / "weights.txt") == 0o600


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(("may_give_away", "expected"), [(True, (1234, 4321, 0o640)), (False, (0, 0, 0o600))])
def test_the_group_is_kept_or_else_loses_its_rights(tmp_path, monkeypatch, may_give_away, expected):
    target = tmp_path / "out"
    target.write_text("old")
    try:
        os.chown(target, 1234, 4321)
    except OSError:
        pytest.skip("this root is that of a sandbox, which knows no other user")
    target.chmod(0o640)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", mock.Mock(side_effect=PermissionError))
    with atomic_write(target) as temporary:
        temporary.write_text("new")
    assert (target.stat().st_uid, target.stat().st_gid, mode(target)) == expected


@posix
@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_link_is_written_through(tmp_path, as_folder, is_dangling):
    real, link = tmp_path / "blob", tmp_path / "model.keras"
    link.symlink_to("blob")
    if not is_dangling:
        write(real, "old", as_folder)
        real.chmod(0o700)
    with atomic_write(link) as temporary:
        assert temporary.suffix == ".keras"
        write(temporary, "new", as_folder)
    assert link.readlink() == Path("blob")
    assert (real / "new.txt" if as_folder else real).read_text() == "new"
    assert is_dangling or mode(real) == 0o700


@posix
def test_a_circle_of_links_is_an_error_that_names_it(tmp_path):
    (tmp_path / "out").symlink_to("out")
    with pytest.raises(OSError, match=r"symbolic links.*out"), atomic_write(tmp_path / "out") as temporary:
        temporary.write_text("new")


@posix
def test_a_named_pipe_receives_the_bytes_and_stays(tmp_path):
    pipe = tmp_path / "out.csv"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with atomic_write(pipe) as temporary:
            temporary.write_text("new")
        assert reader.read() == "new"
    assert pipe.is_fifo()
