"""Writes files and folders so that a reader never finds half of one."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

# On Windows a file would keep a private folder's permissions after it has moved out.
_STAGING_MODE = 0o700 if os.name == "posix" else 0o777


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path of the same name, in a private folder, at which to create a file or a folder.

    It replaces `path` when the block succeeds, and is removed when the block fails. As with `open`, what is replaced
    keeps its permissions, a symbolic link is written through, and a pipe or a device receives the bytes.
    """
    given = Path(path)
    target = Path(os.path.realpath(given))
    is_stream = _is_stream(given)
    beside = Path(tempfile.gettempdir()) if is_stream else target.parent
    beside.mkdir(parents=True, exist_ok=True)
    staging = beside / f".partial-{secrets.token_hex(8)}"
    # Writers go by the suffix, which a link's target may lack.
    temporary = staging / Path(os.path.abspath(given)).name
    try:
        staging.mkdir(_STAGING_MODE)
        yield temporary
        if not temporary.exists():
            raise FileNotFoundError(f"nothing was written for {target}: create a file or a folder at the yielded path")
        if is_stream and temporary.is_file():
            with temporary.open("rb") as source, given.open("wb") as stream:
                shutil.copyfileobj(source, stream)
        else:
            _put_in_place(temporary, target)
    except OSError as error:
        if error.errno is None or (error.filename and staging.name not in str(error.filename)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_stream(path: Path) -> bool:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _put_in_place(new: Path, target: Path) -> None:
    if not target.exists():
        new.replace(target)
        return
    if target.is_dir() != new.is_dir():
        found = "folder" if target.is_dir() else "file"
        needed = "folder" if new.is_dir() else "file"
        raise FileExistsError(f"{target} is a {found}, but a {needed} is to be written there: choose another path")
    if target.is_dir():
        _replace_folder(new, target)
    else:
        _copy_access(target, new)
        new.replace(target)


def _replace_folder(new: Path, target: Path) -> None:
    old_entries = [target, *(entry for entry in target.rglob("*") if not entry.is_symlink())]
    for old in old_entries:
        if old.is_dir() and not os.access(old, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(old))
    for old in old_entries:
        successor = new / old.relative_to(target)
        if successor.exists() and successor.is_dir() == old.is_dir():
            _copy_access(old, successor)
    # A rename cannot replace a full folder, so the old one waits beside it until the new one is in place.
    previous = target.with_name(f".previous-{secrets.token_hex(8)}")
    target.rename(previous)
    try:
        new.rename(target)
    except BaseException:
        previous.rename(target)
        raise
    shutil.rmtree(previous)


def _copy_access(old: Path, new: Path) -> None:
    """Gives `new` the mode and the access lists of `old`, and its owner and group as far as this user may."""
    before = old.stat()
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
    with contextlib.suppress(PermissionError):  # Some file systems have one fixed mode for all files.
        shutil.copystat(old, new)
        os.utime(new)  # The old times were copied too.
        if new.stat().st_gid != before.st_gid:
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)  # Those rights were meant for another group.
