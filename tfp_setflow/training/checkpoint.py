"""The state from which a run resumes: one .npz of plain arrays, replaced atomically."""

import dataclasses
import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.models.sets.set_flow import SetFlow

FORMAT_VERSION = 1


@dataclasses.dataclass
class RunState:
    """How far a run has come. Scores are validation nats an entity."""

    settings: dict[str, Any]
    seconds: float = 0.0
    best_score: float = -math.inf
    best_step: int = 0
    best_weights: list[np.ndarray] = dataclasses.field(default_factory=list)
    rates: list[float] = dataclasses.field(default_factory=list)  # of each step so far, for a run that replays them


def write(path: Path, model: SetFlow, state: RunState) -> None:
    header = {**vars(state), "best_weights": len(state.best_weights), "model": model.get_config()}
    header |= {"noise_seed": model._noise_seed, "format_version": FORMAT_VERSION}
    arrays = [*state.best_weights, *(each.numpy() for each in model._training_state())]
    with atomic_write(path) as temporary:
        np.savez(temporary, *arrays, header=json.dumps(header))


def read(path: Path, optimizer: Any) -> tuple[SetFlow, RunState]:
    """The model as it was, compiled with `optimizer`. Its layers are the file's, since presets change."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                arrays = [archive[f"arr_{index}"] for index in range(len(archive.files) - 1)]
            if (version := header.pop("format_version")) != FORMAT_VERSION:
                raise ValueError(f"its format version is {version}, and this release reads {FORMAT_VERSION}")
            model, count = SetFlow.from_config(header.pop("model")), header.pop("best_weights")
            model._noise_seed = int(header.pop("noise_seed"))
            model.compile(optimizer)
            for variable, value in zip(model._training_state(), arrays[count:], strict=True):
                variable.assign(value)
            return model, RunState(**header, best_weights=arrays[:count])
        except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a readable checkpoint ({error}): delete it to train afresh") from error
