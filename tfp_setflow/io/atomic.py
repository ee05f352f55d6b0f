"""Writes files and folders so that a reader never finds half of one."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a sibling path, with the same suffix, at which to create a file or a folder.

    It replaces `path` when the block succeeds, and is removed when the block fails.
    """
    target = Path(path).resolve()  # Writes through a symbolic link, as `open` does.
    target.parent.mkdir(parents=True, exist_ok=True)
    # Only a name: `tempfile` would create it, and with private permissions.
    temporary = _hidden_sibling(target, "partial")
    try:
        yield temporary
        if not temporary.exists():
            raise FileNotFoundError(f"nothing was written for {target}: create a file or a folder at the yielded path")
        if target.exists() and target.is_dir() != temporary.is_dir():
            found, needed = ("folder", "file") if target.is_dir() else ("file", "folder")
            raise FileExistsError(f"{target} is a {found}, but a {needed} is to be written there: choose another path")
        if target.is_dir():
            _swap_folder(temporary, target)
        else:
            temporary.replace(target)
    except OSError as error:
        if error.errno is None or (error.filename and temporary.name not in str(error.filename)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        else:
            temporary.unlink(missing_ok=True)


def _swap_folder(new: Path, target: Path) -> None:
    # A rename cannot replace a full folder, so the old one waits beside it until the new one is in place.
    previous = _hidden_sibling(target, "previous")
    target.rename(previous)
    try:
        new.rename(target)
    except BaseException:
        previous.rename(target)
        raise
    shutil.rmtree(previous)


def _hidden_sibling(path: Path, role: str) -> Path:
    # Keras asks for compound suffixes such as `.weights.h5`, so the whole name goes last.
    return path.with_name(f".{role}-{secrets.token_hex(4)}-{path.name}")
