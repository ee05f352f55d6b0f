"""How a command starts and ends."""

import json
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app

from tfp_setflow.files import atomic_write

# The keys of models.presets.PRESETS and models.families.FAMILIES, which cannot be imported without TensorFlow.
PRESET_NAMES = ("default", "latent", "exact", "sorted", "paper", "independent", "bruno", "pilet", "pilet_vae")
FAMILY_NAMES = ("affine", "planar", "coupling", "autoregressive", "spline", "monotone")


def run_command(run: Callable[[], None]) -> None:
    """Parses the flags and calls `run`, without TensorFlow's chatter and with one message for a user's mistake."""

    def main(argv: list[str]) -> None:
        if len(argv) > 1:
            raise app.UsageError(f"unexpected argument {argv[1]!r}: options are flags, which --help lists")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        for library in ("tensorflow", "absl", "matplotlib.font_manager"):
            logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
        try:
            run()
        except (ValueError, OSError, FloatingPointError) as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            sys.exit("Interrupted. The same command resumes any training from its last checkpoint.")

    app.run(main)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
