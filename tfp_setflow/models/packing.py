"""Turns what a fit computes besides its network, such as the reference of anomaly scores, into plain data.

Plain data is dicts, lists, numbers, texts and NumPy arrays. A model's file has the arrays among its weights, and the
rest in its settings, with a placeholder where each array belongs.
"""

import base64
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np


def packed(value: Any) -> Any:
    """Dataclasses become dicts, and arrays 32-bit floats."""
    if isinstance(value, np.ndarray):
        return value.astype(np.float32)
    if dataclasses.is_dataclass(value):
        return {field.name: packed(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [packed(part) for part in value]
    return value


def unpacked(value: Any) -> Any:
    """With 64-bit arrays again."""
    return _replaced(value, _is_array, lambda array: array.astype(float))


def without_arrays(value: Any) -> tuple[Any, list[np.ndarray]]:
    """Plain data with a numbered placeholder for each array, and those arrays."""
    arrays: list[np.ndarray] = []

    def placeholder(array: np.ndarray) -> dict[str, int]:
        arrays.append(array)
        return {"stored_array": len(arrays) - 1}

    return _replaced(value, _is_array, placeholder), arrays


def with_arrays(value: Any, read: Callable[[int], np.ndarray]) -> Any:
    """The inverse of `without_arrays`. `read` gives the array of a number."""
    return _replaced(value, _is_placeholder, lambda placeholder: read(placeholder["stored_array"]))


def with_decoded_arrays(value: Any) -> Any:
    """Model format 6 has its arrays in the settings, as base64."""

    def decoded(stored: dict[str, Any]) -> np.ndarray:
        return np.frombuffer(base64.b64decode(stored["floats"]), "<f4").reshape(stored["shape"])

    return _replaced(value, lambda part: isinstance(part, dict) and part.keys() == {"shape", "floats"}, decoded)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _is_placeholder(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"stored_array"}


def _replaced(value: Any, is_wanted: Callable[[Any], bool], replace: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts and lists, in which each wanted part is replaced."""
    if is_wanted(value):
        return replace(value)
    if isinstance(value, dict):
        return {name: _replaced(part, is_wanted, replace) for name, part in value.items()}
    if isinstance(value, list):
        return [_replaced(part, is_wanted, replace) for part in value]
    return value
