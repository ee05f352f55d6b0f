"""Writes a model of any kind as a SavedModel that needs only TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.density.estimator import SetDensity
from tfp_setflow.density.fitted import FittedDensity
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.regression.head_signatures import head_signatures
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.signatures import regression_signatures
from tfp_setflow.serving.replacing import require_replaceable
from tfp_setflow.serving.requests import Signature
from tfp_setflow.serving.warm_up import write_warm_up
from tfp_setflow.sets.set_flow import SetFlow


def export(
    model: SetDensity | FlowRegressor | keras.Model, directory: str | os.PathLike[str], *, input_signature: Any = None
) -> None:
    """Writes a model's signatures, for any number of rows or sets of any size. The first is also the default.

    They are plain graphs, since XLA would compile again for each size. The folder, with its warm-up file, appears only
    when complete. It replaces an earlier export. If it holds anything else, at any depth, a `FileExistsError` names
    that, and nothing changes.

    A model of your own is served with its preprocessing layers and without dropout. Its inputs keep their dtypes, and
    none may be called `count`, `levels`, `seed`, `targets` or `times`. Exactly one of its outputs must come straight
    from a head, and the others are not served. For several heads, export `keras.Model(model.input, head.output)` for
    each.

    With a vector of seeds, each set or row is answered as a request of its own. One seed for a whole request is faster,
    and gives the same numbers as in Python. The warm-up file, `assets.extra/tf_serving_warmup_requests`, has one
    request for each signature.

    Args:
        model: A `SetDensity`, `FlowRegressor`, `SetFlow` or `RegressionFlow`, or a Keras model of your own that ends
            in a `FlowHead`.
        directory: The folder to write.
        input_signature: For a model of your own, a `tf.TensorSpec` of each input, nested as the model takes them. A
            subclassed model needs it if its inputs are not floats, or if their shapes vary.

    Example:
        >>> export(model, "serve/houses/1")
        >>> predict = tf.saved_model.load("serve/houses/1").signatures["predict"]
        >>> predict(inputs=images)["mean"]
    """
    folder = Path(directory)
    require_replaceable(folder)
    root = tf.Module()
    signatures, root.weights = _signatures_of(model, input_signature)
    traced = {name: signature.traced() for name, signature in signatures.items()}
    default = next(iter(signatures))
    with atomic_write(folder) as temporary:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            tf.saved_model.save(root, temporary, traced | {"serving_default": traced[default]}, options)
            write_warm_up(temporary, signatures | {"serving_default": signatures[default]})
        except tf.errors.OpError as error:  # TensorFlow's own writers raise no OSError.
            raise OSError(f"could not write {folder}: {error.message}") from error
        require_replaceable(folder)  # A file may have arrived while the model was traced.


def _signatures_of(model: object, input_signature: Any) -> tuple[dict[str, Signature], Sequence[object]]:
    """With the variables and tables that they read."""
    if not isinstance(model, SetDensity | FlowRegressor | SetFlow | RegressionFlow):
        if not isinstance(model, keras.Model):
            raise TypeError(
                f"a {type(model).__name__} cannot be exported: pass a SetDensity, FlowRegressor, SetFlow or "
                "RegressionFlow, or a whole Keras model that ends in a FlowHead"
            )
        return head_signatures(model, input_signature)
    if input_signature is not None:
        raise ValueError(f"a {type(model).__name__} declares its own inputs: leave input_signature out")
    if isinstance(model, SetDensity):
        return model._fitted().signatures()
    if isinstance(model, SetFlow):
        return FittedDensity(model).signatures()
    if isinstance(model, RegressionFlow):
        return regression_signatures(model), list(model.bijector.variables)
    ensemble = model._fitted()
    return regression_signatures(ensemble), [weight.value for weight in ensemble.weights]
