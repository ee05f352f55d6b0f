"""Reads a saved model without letting the file choose what code runs."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras

from tfp_setflow.models.set_flow import SetFlow

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, RuntimeError)
_OPTIMIZER_PARTS = {
    "keras.optimizers": (keras.optimizers, keras.optimizers.Optimizer),
    "keras.optimizers.schedules": (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
}


def load(path: str | os.PathLike[str]) -> SetFlow:
    """The model that `SetFlow.save` wrote.

    It comes compiled, with its optimizer's state, if that optimizer and its schedule are Keras's own.
    """
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise ValueError(f"its part {damaged} is damaged")
                stored = json.loads(archive.read("config.json"))
            if stored["class_name"] != SetFlow.__name__:
                raise ValueError(f"it holds a {stored['class_name']}")
            # Keras's own loader would import and call whatever the file names.
            model = SetFlow.from_config(stored["config"])
            if (compiled := stored.get("compile_config")) and _names_only_optimizers(compiled):
                model.compile_from_config(compiled)
            model.load_weights(path)
        except _DAMAGE as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{path} is not a readable SetFlow model: {cause}") from error
    return model


def _names_only_optimizers(config: Any) -> bool:
    if isinstance(config, list):
        return all(map(_names_only_optimizers, config))
    if not isinstance(config, dict):
        return True
    if "class_name" in config:
        module, base = _OPTIMIZER_PARTS.get(config.get("module", ""), (None, ()))
        named = getattr(module, config["class_name"], None)
        if not (isinstance(named, type) and issubclass(named, base)) or config.get("registered_name"):
            return False
    return all(map(_names_only_optimizers, config.values()))
