"""Describes the public surface as plain data, which a release stores in stored/ and later code must still offer."""

import dataclasses
import importlib
import inspect

import tensorflow as tf

MODULES = [
    "tfp_setflow",
    *(f"tfp_setflow.{name}" for name in ("bijectors", "metrics", "plots", "queries")),
    *(f"tfp_setflow.data.{name}" for name in ("download", "modelnet", "procedural", "protocol")),
]


def arguments(function):
    """Each one's name, kind and default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def names():
    """Every public name, and every member that one of this package's classes defines, with its arguments."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", None) or [each for each in dir(module) if not each.startswith("_")]:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not hasattr(module, "__all__") and getattr(value, "__module__", None) != module.__name__:
                found |= {path: None} if name.isupper() else {}
                continue
            found[path] = arguments(value) if callable(value) else None
            own = [each for each in getattr(value, "__mro__", ()) if each.__module__.startswith("tfp_setflow")]
            for member in {member for each in own for member in vars(each) if not member.startswith(("_", "set_"))}:
                function = getattr(value, member)
                found[f"{path}.{member}"] = arguments(function) if inspect.isroutine(function) else None
            if dataclasses.is_dataclass(value):
                found |= {f"{path}.{field.name}": None for field in dataclasses.fields(value)}
    return dict(sorted(found.items()))


def signatures(folder):
    """The type and declared shape of each input and output of an export."""

    def described(specs):
        return {
            name: [spec.dtype.name, None if spec.shape.rank is None else spec.shape.as_list()]
            for name, spec in sorted(specs.items())
        }

    return {
        name: {"inputs": described(each.structured_input_signature[1]), "outputs": described(each.structured_outputs)}
        for name, each in sorted(tf.saved_model.load(folder).signatures.items())
    }
