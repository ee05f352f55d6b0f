"""Runs Python commands in new processes that need not import TensorFlow again, which takes ten seconds each time.

They are forked from one server that has imported the dependencies, but not this package, and has run no operation.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

from quick_tracing import trace_quickly

ROOT = Path(__file__).resolve().parents[1]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["tensorflow_probability.python.experimental", "keras", "sklearn.linear_model", "trimesh"]
)


class Python:
    """Takes what follows `python` on a command line: a script, "-m" and a module, or "-c" and a program."""

    def __init__(self, *arguments, cwd, env=None):
        self._folder = tempfile.TemporaryDirectory()
        given = list(map(str, arguments)), str(cwd), env or {}, self._folder.name
        self._process = CONTEXT.Process(target=_main, args=given)
        with mock.patch.dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3"):  # A command sets this before it imports TensorFlow.
            self._process.start()
        self.is_alive, self.kill = self._process.is_alive, self._process.kill

    def wait(self):
        """Its `returncode`, `stdout` and `stderr`."""
        self._process.join(600)
        self._process.kill()
        printed = {name: Path(self._folder.name, name).read_text("utf-8") for name in ("stdout", "stderr")}
        return types.SimpleNamespace(returncode=self._process.exitcode, **printed)


def _main(arguments, cwd, env, folder):
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    gc.freeze()
    trace_quickly()
    os.chdir(cwd)
    os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)
    os.environ.update(env)
    sys.path.insert(0, str(ROOT))
    first, *rest = arguments
    sys.argv = rest if first in ("-m", "-c") else arguments
    if first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        exec(compile(rest[0], "<program>", "exec"), {"__name__": "__main__"})
    else:
        runpy.run_path(first, run_name="__main__")
