"""Serves a user's own Keras model that ends in a flow: its inputs, with a regressor's questions."""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.keras_hooks import all_layers
from tfp_setflow.regression.flow_head import FlowHead
from tfp_setflow.regression.flow_loss import origin_of
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.signatures import QUESTION_INPUTS, predictive_signatures
from tfp_setflow.serving.requests import Input, Signature, example_request

_NAMED_BY_KERAS = re.compile(r"(input_layer|keras_tensor)(_\d+)?")
_TRIAL_SIZES = (1, 4, 16, 64, 256)  # of the axes that a model leaves open, in its warm-up requests
_HOW_TO_DECLARE = "pass input_signature, such as tf.TensorSpec([None, 28, 28, 1], tf.float32)"


def head_signatures(model: keras.Model, input_signature: Any = None) -> tuple[dict[str, Signature], list[object]]:
    """With the variables and lookup tables that they read."""
    if not any(isinstance(layer, FlowHead | RegressionFlow) for layer in all_layers(model)):
        raise ValueError(
            f"the model {model.name!r} has no FlowHead, so it has no distribution to serve: end it in "
            "sf.FlowHead(target_size), or export its plain outputs with Keras's own model.export(directory)"
        )
    if not model.built:
        raise ValueError(f"the model {model.name!r} has no weights yet: fit it before you export it")
    specs = _declared_inputs(model) if input_signature is None else input_signature
    if isinstance(specs, list | tuple) and len(specs) == 1:
        specs = specs[0]
    names = _input_names(specs)

    def distribution_of(**given: tf.Tensor) -> Predictive:
        inputs = keras.tree.pack_sequence_as(specs, [given[name] for name in names])
        return _distribution_in(model(inputs, training=False))

    inputs = {name: _as_input(name, spec) for name, spec in zip(names, keras.tree.flatten(specs), strict=True)}
    signatures = predictive_signatures(_large_enough(inputs, distribution_of), distribution_of)
    return signatures, [variable.value for variable in model.variables] + _lookup_tables(model)


def _declared_inputs(model: keras.Model) -> Any:
    """A subclassed model remembers only the shapes that it was built for, so its inputs are taken to be floats."""
    if isinstance(model, keras.Sequential):
        return model.inputs
    if isinstance(model, keras.Function):
        return model.input
    shapes = (model.get_build_config() or {}).get("input_shape")
    if shapes is None:
        raise ValueError(f"the model {model.name!r} does not know the shapes of its inputs: {_HOW_TO_DECLARE}")
    return keras.tree.map_shape_structure(lambda shape: tf.TensorSpec(shape, model.input_dtype), shapes)


def _input_names(specs: Any) -> list[str]:
    """In the order of `keras.tree.flatten`. A dict's key or a name that the user gave is kept."""
    names = []
    for path, spec in keras.tree.flatten_with_path(specs):
        if not isinstance(spec, tf.TensorSpec | keras.KerasTensor):
            raise ValueError(f"input_signature holds {spec!r}, but must hold only TensorSpecs: {_HOW_TO_DECLARE}")
        if isinstance(specs, Mapping):
            names.append("_".join(map(str, path)))
        elif spec.name and not _NAMED_BY_KERAS.fullmatch(spec.name):
            names.append(spec.name)
        else:
            names.append("_".join(map(str, ["inputs", *path])))
    for name in names:
        if name in QUESTION_INPUTS or names.count(name) > 1:
            taken = ", ".join(QUESTION_INPUTS)
            raise ValueError(f"the input {name!r} needs another name: each must have its own, and none of {taken}")
    return names


def _as_input(name: str, spec: tf.TensorSpec | keras.KerasTensor) -> Input:
    dtype = tf.as_dtype(spec.dtype)
    axes = [f"{name}_axis_{axis}" if size is None else size for axis, size in enumerate(spec.shape)]
    return Input(dtype, ("rows", *axes[1:]), "" if dtype == tf.string else 0)


def _large_enough(inputs: dict[str, Input], distribution_of: Callable[..., Predictive]) -> dict[str, Input]:
    """With an example that the model takes. A convolution refuses an image of one pixel."""
    for size in _TRIAL_SIZES:
        sized = {name: declared._replace(example_size=size) for name, declared in inputs.items()}
        try:
            distribution_of(**example_request(sized))
        except (ValueError, tf.errors.OpError) as error:
            refusal = error
        else:
            return sized
    raise ValueError(
        f"the model cannot be served: {refusal}\nIf it takes other inputs than {_described(inputs)}, {_HOW_TO_DECLARE}"
    ) from refusal


def _described(inputs: dict[str, Input]) -> str:
    return ", ".join(f"{declared.dtype.name} {list(declared.shape)}" for declared in inputs.values())


def _distribution_in(outputs: Any) -> Predictive:
    origins = list(filter(None, map(origin_of, keras.tree.flatten(outputs))))
    if len(origins) != 1:
        raise ValueError(
            f"{len(origins)} of its outputs come straight from a FlowHead, but an export serves one; "
            "export keras.Model(model.input, head.output) for each head"
        )
    layer, condition, *_ = origins[0]
    if condition.shape.rank != 2:
        raise ValueError(
            f"its head is given features of {condition.shape.rank} axes, but an export serves one distribution a row; "
            "pool them to [rows, F], or take the last step"
        )
    return layer.distribution(condition)


def _lookup_tables(model: keras.Model) -> list[object]:
    """Such as that of a `StringLookup`. A SavedModel must hold each resource that its graphs use."""
    attributes = itertools.chain.from_iterable(vars(layer).values() for layer in all_layers(model))
    return [each for each in attributes if isinstance(each, tf.saved_model.experimental.TrackableResource)]
