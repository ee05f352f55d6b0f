"""The `setflow` command. Its help and its flags answer without importing TensorFlow."""

import importlib
import sys

from tfp_setflow.cli.command import running
from tfp_setflow.cli.setflow import usage


def main(argv: list[str] | None = None) -> None:
    name, paths, options = usage.parse(sys.argv[1:] if argv is None else argv)
    with running("Interrupted. No file is left half written.", name == "fit" and not options["target"].value):
        from tfp_setflow.cli.setflow.call import Call

        importlib.import_module(f"{__name__}.{name if name == 'fit' else 'use'}").run(Call(name, paths, options))
