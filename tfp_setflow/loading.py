"""Reads a saved model without letting the file choose what code runs."""

import os
from typing import Any

from tfp_setflow.density.estimator import SetDensity
from tfp_setflow.models.files import read_model
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables.fitted_table import FittedTable

_MODELS = {model.__name__: model for model in (SetFlow, FittedFlow, FittedTable, RegressionFlow, Ensemble)}


def load(path: str | os.PathLike[str]) -> Any:
    """The `SetFlow`, `RegressionFlow` or `FlowRegressor` that `save` wrote.

    A `SetDensity`'s file gives its `SetFlow`, or the estimator if it has none; `SetDensity.load` always gives that.
    A Keras model comes compiled, with its optimizer's state, if that optimizer and its schedule are Keras's own.
    """
    model = read_model(path, _MODELS)
    if isinstance(model, FittedTable):
        return SetDensity._restore(model)
    return FlowRegressor._restore(model) if isinstance(model, Ensemble) else model
