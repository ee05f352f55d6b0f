"""How a command starts and ends."""

import contextlib
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from absl import app

from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.training import cluster

# The keys of models.presets.PRESETS and models.families.FAMILIES, which cannot be imported without TensorFlow.
PRESET_NAMES = (
    "default",
    "latent",
    "exact",
    "sorted",
    "continuous",
    "paper",
    "independent",
    "bruno",
    "pilet",
    "pilet_vae",
)
FAMILY_NAMES = (
    "affine",
    "planar",
    "coupling",
    "autoregressive",
    "spline",
    "monotone",
    "ode",
    "sde",
    "flow_matching",
    "ot",
)


def run_command(run: Callable[[], None], distributed: bool = False) -> None:
    """Parses the flags and calls `run`: in a cluster on every worker if `distributed`, else on the chief alone."""

    def main(argv: list[str]) -> None:
        if len(argv) > 1:
            raise app.UsageError(f"unexpected argument {argv[1]!r}: options are flags, which --help lists")
        with running("Interrupted. The same command resumes any training from its last checkpoint.", distributed):
            run()

    app.run(main)


@contextlib.contextmanager
def running(interrupted: str, distributed: bool) -> Iterator[None]:
    """Without TensorFlow's chatter, and with one message for a user's mistake. Only the chief prints results."""
    pool_memory()
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        # On some CPUs TensorFlow announces oneDNN at any level. So only Python keeps the standard error.
        sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for library in ("tensorflow", "absl", "matplotlib.font_manager"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        if not distributed:
            cluster.leave_unless_chief()
        if not cluster.is_chief():
            _discard_output()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            yield
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        _discard_output()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(interrupted)


def pool_memory() -> None:
    """Has TensorFlow reuse its memory on the CPU, as on a GPU. Fresh pages for each tensor can double a step's time."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**23))  # The pool's own limit is 64 GB.


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_json(path: Path, fields: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
