"""Holds arrays in a model's settings as text, which Keras stores far faster than it stores lists."""

import base64
import dataclasses
from typing import Any

import numpy as np


def packed(value: Any) -> Any:
    """Dataclasses become dicts, and arrays 32-bit floats."""
    if isinstance(value, np.ndarray):
        return {"shape": list(value.shape), "floats": base64.b64encode(value.astype("<f4").tobytes()).decode()}
    if dataclasses.is_dataclass(value):
        return {field.name: packed(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return list(map(packed, value)) if isinstance(value, list | tuple) else value


def unpacked(value: Any) -> Any:
    if isinstance(value, dict) and "floats" in value:
        return np.frombuffer(base64.b64decode(value["floats"]), "<f4").reshape(value["shape"]).astype(float)
    if isinstance(value, dict):
        return {name: unpacked(own) for name, own in value.items()}
    return list(map(unpacked, value)) if isinstance(value, list) else value
