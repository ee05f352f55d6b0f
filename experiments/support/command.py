"""How an experiment starts, and writes its figures."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app

from tfp_setflow.cli.process import running
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.training import cluster


def run_command(run: Callable[[], None], distributed: bool = False) -> None:
    """Parses the flags and calls `run`: in a cluster on every worker if `distributed`, else on the chief alone."""

    def main(argv: list[str]) -> None:
        if len(argv) > 1:
            raise app.UsageError(f"unexpected argument {argv[1]!r}: options are flags, which --help lists")
        with running("Interrupted. The same command resumes any training from its last checkpoint.", distributed):
            run()

    app.run(main)


def leave_unless_chief() -> None:
    if not cluster.is_chief():
        sys.exit(0)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
