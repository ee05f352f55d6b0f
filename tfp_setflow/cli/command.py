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

from tfp_setflow.files import atomic_write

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


def run_command(run: Callable[[], None]) -> None:
    """Parses the flags and calls `run`."""

    def main(argv: list[str]) -> None:
        if len(argv) > 1:
            raise app.UsageError(f"unexpected argument {argv[1]!r}: options are flags, which --help lists")
        with quietly("Interrupted. The same command resumes any training from its last checkpoint."):
            run()

    app.run(main)


@contextlib.contextmanager
def quietly(interrupted: str) -> Iterator[None]:
    """Without TensorFlow's chatter, and with one message for a user's mistake."""
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        # On some CPUs TensorFlow announces oneDNN at any level. So only Python keeps the standard error.
        sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for library in ("tensorflow", "absl", "matplotlib.font_manager"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            yield
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(interrupted)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
