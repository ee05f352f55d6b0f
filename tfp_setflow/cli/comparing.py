"""`setflow compare`, which needs no model and never imports TensorFlow."""

import dataclasses
from typing import Any

import tfp_setflow as sf
from tfp_setflow.cli.invocation import Invocation, note

_SETTINGS = ("held_out", "rules", "drop_rules", "categorical", "schema", "output")


def run(call: Invocation) -> None:
    real, synthetic = call.paths
    output = call.path()
    if output:
        inputs = [*call.paths, *filter(None, [call.path("held_out")])]
        dataclasses.replace(call, paths=inputs).claim([output])
    settings: dict[str, Any] = call.reading() | {name: call[name] or None for name in _SETTINGS}
    comparison = sf.compare(real, synthetic, **settings, random_state=call["seed"])
    note(*comparison.notes)
    print(comparison)
    note(f"Wrote {output}" if output else "For every figure and the pictures, add --output=comparison.html.")
