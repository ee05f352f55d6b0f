"""How a command's process starts and ends."""

import atexit
import contextlib
import errno
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from tfp_setflow.training import cluster

_COLLECTIONS_BEFORE_A_FULL_ONE = 1000  # of the younger objects. Python's own setting is 10.


@contextlib.contextmanager
def running(interrupted: str, distributed: bool, worded: Callable[[str], str] = str) -> Iterator[None]:
    """Without TensorFlow's chatter, and with one message for a user's mistake. Only the chief prints results."""
    pool_memory()
    _collect_rarely()
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        # On some CPUs TensorFlow announces oneDNN at any level. So only Python keeps the standard error.
        sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace")
        _discard(2)
    for library in ("tensorflow", "absl", "matplotlib.font_manager"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    _write_as_files_are(sys.stdout)
    streams: list[Any] = [_Outlet(sys.stdout), _Outlet(sys.stderr)]
    said: set[str] = set()

    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        line = f"Warning: {worded(str(message))}"
        if line not in said:
            said.add(line)
            print(line, file=sys.stderr)

    try:
        if not cluster.is_chief():
            if not distributed or cluster.is_evaluator():
                sys.exit(0)
            _discard(sys.stdout.fileno())
        with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]), warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {worded(str(error))}")
    except KeyboardInterrupt:
        sys.exit(interrupted)


def pool_memory() -> None:
    """Has TensorFlow reuse its memory on the CPU, as on a GPU. Fresh pages for each tensor can double a step's time."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**23))  # The pool's own limit is 64 GB.


def _collect_rarely() -> None:
    """A full collection of garbage walks through all of TensorFlow and its graphs, and so would the one at the exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _COLLECTIONS_BEFORE_A_FULL_ONE)
    atexit.register(gc.freeze)


def _write_as_files_are(stream: TextIO) -> None:
    """In UTF-8, with line ends as they are given. Windows would use its code page, and double a CSV's returns."""
    if isinstance(stream, io.TextIOWrapper):
        encoding = stream.encoding if stream.isatty() else "utf-8"
        stream.reconfigure(encoding=encoding, errors=stream.errors, newline="\n")


class _Outlet:
    """A stream whose reader may leave, as `head` does. The command then goes on, since it has files to write."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            _discard(self._stream.fileno())
            if not _is_closed_pipe(error):
                raise OSError(error.errno, error.strerror, self._stream.name) from error
        return len(text)


def _is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
