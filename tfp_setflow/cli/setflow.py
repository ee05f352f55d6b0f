"""The `setflow` command. Its help and its flags answer without importing TensorFlow."""

import importlib
import sys
import time

from tfp_setflow.cli import usage
from tfp_setflow.cli.process import running


def main(argv: list[str] | None = None) -> None:
    began = time.monotonic()
    name, paths, options = usage.parse(sys.argv[1:] if argv is None else argv)
    is_distributed = name == "fit" and not options["target"].value
    with running("Interrupted. No file is left half written.", is_distributed, usage.with_flags):
        from tfp_setflow.cli.invocation import Invocation

        file = {"fit": "fitting", "compare": "comparing"}.get(name, "saved_models")
        module = importlib.import_module(f"tfp_setflow.cli.{file}")
        module.run(Invocation(name, paths, options, began))


if __name__ == "__main__":
    main()
