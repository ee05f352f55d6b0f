"""Writes a model as a SavedModel that needs only TensorFlow."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfp_setflow.density.set_target import SetTarget
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.signatures import regression_signatures
from tfp_setflow.serving.replacing import require_replaceable
from tfp_setflow.serving.warm_up import write_warm_up
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.signatures import set_questions, set_signatures
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.tables.question_signatures import table_questions
from tfp_setflow.tables.signatures import table_signatures

if TYPE_CHECKING:
    from tfp_setflow.density.estimator import SetDensity
    from tfp_setflow.regression.estimator import FlowRegressor


def export(model: "SetFlow | RegressionFlow | SetDensity | FlowRegressor", directory: str | os.PathLike[str]) -> None:
    """Writes a model's signatures, for any number of rows or sets of any size. The first is also the default.

    They are plain graphs, since XLA would compile again for each size. The folder, with its warm-up file, appears only
    when complete. It replaces an earlier export. If it holds anything else, at any depth, a `FileExistsError` names
    that, and nothing changes.
    """
    folder = Path(directory)
    require_replaceable(folder)
    served = model if isinstance(model, SetFlow | RegressionFlow) else model._fitted()
    table, root = served if isinstance(served, FittedTable) else getattr(served, "table", None), tf.Module()
    signatures, root.weights = {}, []
    if served is not table:
        signatures = set_signatures(served) if isinstance(served, SetFlow) else regression_signatures(served)
        is_ensemble = isinstance(served, Ensemble)
        root.weights = [each.value for each in served.weights] if is_ensemble else list(served.bijector.variables)
    if table:
        signatures |= table_signatures(table)
        root.weights += [weight.value for layer in table.flow_layers for weight in layer.weights]
    if isinstance(answering := table or served, SetFlow | FittedTable):
        record: Any = getattr(answering, "record", None)
        target = SetTarget.from_dict(record.head) if record and record.parameters.get("set_target") else None
        root.weights += [each.value for each in target.regressor._fitted().weights] if target else []
        signatures |= table_questions(table, target) if table else set_questions(served, target)
    default = next(iter(signatures))
    traced = {name: signature.traced() for name, signature in signatures.items()}
    with atomic_write(folder) as temporary:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            tf.saved_model.save(root, temporary, {**traced, "serving_default": traced[default]}, options)
            write_warm_up(temporary, {**signatures, "serving_default": signatures[default]})
        except tf.errors.OpError as error:  # TensorFlow's own writers raise no OSError.
            raise OSError(f"could not write {folder}: {error.message}") from error
        require_replaceable(folder)  # A file may have arrived while the model was traced.
