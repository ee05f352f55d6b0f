"""Opens a saved model of any kind."""

import os
from typing import Any

from tfp_setflow.density.estimator import SetDensity
from tfp_setflow.density.files import MODEL_CLASSES
from tfp_setflow.density.released import FlowWithTable
from tfp_setflow.models.files import read_model
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.tables.fitted_table import FittedTable


def load(path: str | os.PathLike[str]) -> Any:
    """The `SetDensity`, `SetFlow`, `FlowRegressor` or `RegressionFlow` that `save` wrote. No code from the file is run.

    The model of a table comes as its `SetDensity`. A flow comes as a `SetFlow`, which `SetDensity.load` takes.
    A Keras model comes compiled, with its optimizer's state, if that optimizer and its schedule are Keras's own.

    A damaged file, or one of a newer format, raises a `ValueError`. A model of your own that ends in a `FlowHead` is
    refused: open it with `keras.saving.load_model`. A table's file of format 6 may also hold a flow of its numbers,
    which is the estimator's `flow_`.
    """
    model = read_model(path, MODEL_CLASSES)
    if isinstance(model, FittedTable | FlowWithTable):
        return SetDensity._restore(model)
    if isinstance(model, Ensemble):
        return FlowRegressor._restore(model)
    return model
