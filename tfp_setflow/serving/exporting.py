"""Writes a model as a SavedModel that needs only TensorFlow."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import tensorflow as tf

from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.models.regression.regression_flow import RegressionFlow
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.serving.sets import set_signatures
from tfp_setflow.serving.warm_up import write_warm_up

if TYPE_CHECKING:
    from tfp_setflow.estimators.flow_regressor import FlowRegressor


def export(model: "SetFlow | RegressionFlow | FlowRegressor", directory: str | os.PathLike[str]) -> None:
    """Writes a model's signatures, for any number of rows or sets of any size. The first is also the default.

    The folder, with its warm-up file, appears only when complete, and replaces an earlier export. They are plain
    graphs: XLA would compile again for each size.
    """
    folder = Path(directory)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise FileExistsError(f"{folder} holds other files than an export, which would be lost: choose a new folder")
    if isinstance(model, SetFlow):
        signatures, flows = set_signatures(model), [model.bijector]
    else:
        from tfp_setflow.serving.regression import regression_signatures  # Sets need not wait for scikit-learn.

        served = model if isinstance(model, RegressionFlow) else model._fitted()
        signatures = regression_signatures(served)
        flows = [member.bijector for member in getattr(served, "members", [served])]
    root, signatures = tf.Module(), {**signatures, "serving_default": next(iter(signatures.values()))}
    root.weights = [variable for flow in flows for variable in flow.variables]
    with atomic_write(folder) as temporary:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, temporary, signatures, options)
        write_warm_up(temporary, signatures)
