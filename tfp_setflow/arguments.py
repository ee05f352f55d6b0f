"""Checks of a caller's settings. They need no TensorFlow, so a mistake is told before that is imported.

A message puts an argument that is also a flag between backticks, and the command spells it as that flag.
"""

import json
import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

_Choice = TypeVar("_Choice")

# The keys of PRESETS and FAMILIES, which cannot be imported without TensorFlow.
PRESET_NAMES = (
    "default", "latent", "exact", "sorted", "continuous", "paper", "independent", "bruno", "pilet", "pilet_vae"
)  # fmt: skip
FAMILY_NAMES = (
    "affine", "planar", "coupling", "autoregressive", "spline", "monotone", "ode", "sde", "flow_matching", "ot"
)  # fmt: skip
AUTO = "auto"  # as a preset: "default" for surfaces in space, and "latent" for other sets
NORMALIZATIONS = (None, "center", "scale", "pose")
MAX_FEATURES = 20_000
MAX_TARGETS = 64
MAX_WIDTH = 4096  # of a hidden layer


def whole_number(value: object, name: str, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} is {value!r}, but must be a whole number from {least} to {most:,}")
    return int(value)


def positive_number(value: object, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} is {value!r}, but must be a positive number")
    return float(value)


def one_of(value: _Choice, name: str, choices: Collection[str | None]) -> _Choice:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices))}")
    return value


def as_stored(fields: dict[str, Any]) -> dict[str, Any]:
    """As a file would hold them. A random generator becomes None, and a loaded model is not `verbose`."""

    def as_json(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else None

    kept = {name: value for name, value in fields.items() if name != "verbose"}
    return json.loads(json.dumps(kept, default=as_json))


def seed_of(random_state: int | np.random.RandomState | None) -> int:
    """From scikit-learn's `random_state`."""
    if random_state is None:
        return int(np.random.randint(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return whole_number(random_state, "random_state", 0, 2**32 - 1)
