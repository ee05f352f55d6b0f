"""Runs an experiment as a user does."""

import os
import subprocess
import sys
from pathlib import Path

ENV = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parents[2])}
ENV.pop("TF_CPP_MIN_LOG_LEVEL", None)


def command(name):
    return [sys.executable, "-m", f"experiments.{name}"]


def run(name, folder, *flags):
    return subprocess.run([*command(name), *flags], cwd=folder, env=ENV, capture_output=True, text=True)


def output(name, folder, *flags):
    """What a successful run prints."""
    result = run(name, folder, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
