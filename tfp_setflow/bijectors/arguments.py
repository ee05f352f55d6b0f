"""Checks and records the arguments of every bijector's constructor, which TFP reads back as its `parameters`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfp_setflow.arguments import whole_number
from tfp_setflow.checks import float_dtype

_LEAST = {"size": 1, "entity_size": 1, "global_size": 0, "condition_size": 0, "bins": 0}


def recording_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    """Wraps an `__init__`. Only the call that a caller makes counts, and not those that it makes of its bases."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(bijector: tf.Module, /, *args: Any, **kwargs: Any) -> None:
        if type(bijector).__init__ is not construct:
            return constructor(bijector, *args, **kwargs)
        try:
            bound = signature.bind(bijector, *args, **kwargs)
        except TypeError as error:
            names = ", ".join(list(signature.parameters)[1:])
            raise TypeError(f"{type(bijector).__name__} takes {names}: {error}") from None
        bound.apply_defaults()
        arguments = dict(list(bound.arguments.items())[1:])
        _check(arguments)
        constructor(bijector, *args, **kwargs)
        bijector._parameters = bijector._no_dependency(arguments)

    return construct


def _check(arguments: Mapping[str, Any]) -> None:
    """Of the arguments that many bijectors share."""
    for name, least in _LEAST.items():
        if name in arguments:
            whole_number(arguments[name], name, least)
    hidden = arguments.get("hidden", ())
    if not isinstance(hidden, Iterable):
        raise ValueError(f"hidden is {hidden!r}, but must list the widths of the hidden layers, such as (64, 64)")
    for width in hidden:
        whole_number(width, "a width in hidden", 1)
    if "dtype" in arguments:
        float_dtype(arguments["dtype"])
