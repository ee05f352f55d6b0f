"""Reads a model from its file, or from that file's bytes, without letting the file choose what code runs.

Keras's own loader imports and calls whatever a file names. Here the caller lists the classes that the file may hold.
"""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import keras

from tfp_setflow.models.base import FlowModel
from tfp_setflow.training.soap import Soap

Model = TypeVar("Model", bound=FlowModel)

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, RuntimeError)
_OPTIMIZER_PARTS = {
    "keras.optimizers": (keras.optimizers, keras.optimizers.Optimizer),
    "keras.optimizers.schedules": (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
}


def read_model(path: str | os.PathLike[str], classes: Mapping[str, type[Model]]) -> Model:
    """`classes` has the class that reads each name that a file may give."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                damaged = archive.testzip()
                if damaged:
                    raise ValueError(f"its part {damaged} is damaged")
                stored = json.loads(archive.read("config.json"))
            if stored["class_name"] not in classes:
                raise ValueError(f"it holds a {stored['class_name']}, which is for keras.saving.load_model to open")
            model = classes[stored["class_name"]].from_config(stored["config"])
            compile_config = stored.get("compile_config")
            if compile_config and _names_only_optimizers(compile_config):
                model.compile_from_config(compile_config)
            model.load_weights(path)
        except _DAMAGE as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{path} is not a readable tfp_setflow model: {cause}") from error
    return model


def model_bytes(model: FlowModel) -> bytes:
    """What its file would hold. An estimator is pickled as these, so that a pickle needs no format of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        return path.read_bytes()


def model_from_bytes(contents: bytes, classes: Mapping[str, type[Model]]) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(contents)
        return read_model(path, classes)


def _names_only_optimizers(config: Any) -> bool:
    if isinstance(config, list):
        return all(map(_names_only_optimizers, config))
    if not isinstance(config, dict):
        return True
    if "class_name" not in config:
        return all(map(_names_only_optimizers, config.values()))

    # Keras finds a registered class by that name alone, whichever module the file says that it was in.
    if config["class_name"] == Soap.__name__ and config.get("registered_name") == keras.saving.get_registered_name(
        Soap
    ):
        return _names_only_optimizers(config.get("config"))
    module, base = _OPTIMIZER_PARTS.get(config.get("module", ""), (None, ()))
    named = getattr(module, config["class_name"], None)
    is_keras_own = isinstance(named, type) and issubclass(named, base) and not config.get("registered_name")
    return is_keras_own and all(map(_names_only_optimizers, config.values()))
