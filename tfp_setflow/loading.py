"""Reads a saved model without letting the file choose what code runs."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras

from tfp_setflow.density.estimator import SetDensity
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.training.soap import Soap

_MODELS = {model.__name__: model for model in (SetFlow, FittedFlow, FittedTable, RegressionFlow, Ensemble)}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, RuntimeError)
_SOAP = (Soap.__name__, keras.saving.get_registered_name(Soap))  # Keras finds it by that, in whichever module it was.
_OPTIMIZER_PARTS = {
    "keras.optimizers": (keras.optimizers, keras.optimizers.Optimizer),
    "keras.optimizers.schedules": (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
}


def load(path: str | os.PathLike[str]) -> Any:
    """The `SetFlow`, `RegressionFlow` or `FlowRegressor` that `save` wrote.

    A `SetDensity`'s file gives its `SetFlow`, or the estimator if it has none; `SetDensity.load` always gives that.
    A Keras model comes compiled, with its optimizer's state, if that optimizer and its schedule are Keras's own.
    """
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise ValueError(f"its part {damaged} is damaged")
                stored = json.loads(archive.read("config.json"))
            if stored["class_name"] not in _MODELS:
                raise ValueError(f"it holds a {stored['class_name']}")
            # Keras's own loader would import and call whatever the file names.
            model = _MODELS[stored["class_name"]].from_config(stored["config"])
            if (compiled := stored.get("compile_config")) and _names_only_optimizers(compiled):
                model.compile_from_config(compiled)
            model.load_weights(path)
            if isinstance(model, FittedTable):
                return SetDensity._restore(model)
            return FlowRegressor._restore(model) if isinstance(model, Ensemble) else model
        except _DAMAGE as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{path} is not a readable tfp_setflow model: {cause}") from error


def _names_only_optimizers(config: Any) -> bool:
    if isinstance(config, list):
        return all(map(_names_only_optimizers, config))
    if not isinstance(config, dict):
        return True
    if "class_name" in config:
        module, base = _OPTIMIZER_PARTS.get(config.get("module", ""), (None, ()))
        named = getattr(module, config["class_name"], None)
        if (config["class_name"], config.get("registered_name")) == _SOAP:
            return _names_only_optimizers(config.get("config"))
        if not (isinstance(named, type) and issubclass(named, base)) or config.get("registered_name"):
            return False
    return all(map(_names_only_optimizers, config.values()))
