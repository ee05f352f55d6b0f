"""The file from which an interrupted job resumes.

A job is one call of `fit`. It has one or more runs, each of which trains one model, such as the main model or a fold.
The file is an .npz archive of plain arrays and a JSON header, and is replaced atomically. For each run in the header,
the arrays are its best weights, its learning rates and then its variables.
"""

import dataclasses
import json
import math
import os
import threading
import time
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.io.atomic import atomic_write

FORMAT_VERSION = 5
_READABLE_VERSIONS = (1, 4, FORMAT_VERSION)  # Releases wrote 1 and 4. Format 4 differs only in what its plans lack.
MAIN_RUN = "model"
_SECONDS_BETWEEN = 15.0  # two saves
_SIGNS_OF_DAMAGE = (OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def fold_run(fold: int) -> str:
    """The name of a fold's run."""
    return f"fold {fold + 1}"


@dataclasses.dataclass
class RunState:
    """How far one run has come."""

    step: int = 0
    epoch: int = 0  # that is under way
    seconds: float = 0.0
    is_over: bool = False  # whether it stopped early
    best_score: float = -math.inf
    best_step: int = 0
    best_weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # flat
    rates: list[float] = dataclasses.field(default_factory=list)  # of each step so far, for a run that replays them
    variables: list[np.ndarray] = dataclasses.field(default_factory=list)  # all that training changes


class _Contents(NamedTuple):
    settings: dict[str, Any]
    plan: dict[str, Any]
    runs: dict[str, RunState]


class Checkpoint:
    """The runs of one job, by name. Without a path it stores nothing.

    `settings` are what the user asked for. A stored job with other settings is given up with a warning, or is an error
    if it is `precious`. `plan` is what the job chose for itself, such as its layers. A resumed job keeps its plan,
    since defaults change between releases.
    """

    def __init__(self, path: str | os.PathLike[str] | None, settings: dict[str, Any], precious: bool = False) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.settings = json.loads(json.dumps(settings))  # as they will read back, with lists for tuples
        self.plan: dict[str, Any] = {}
        self.runs: dict[str, RunState] = {}
        self._lock = threading.Lock()
        self._saved_at = -math.inf
        if self.path is None or not self.path.exists():
            return

        stored = _read(self.path)
        changed = [name for name, value in self.settings.items() if stored.settings.get(name, value) != value]
        if changed:
            name = changed[0]
            verb = "are" if name == "rows" else "is"
            conflict = f"{self.path} holds a run whose {name} {verb} {stored.settings[name]}, not {settings[name]}"
            if precious:
                raise ValueError(f"{conflict}: choose another place for a new run")
            warnings.warn(f"{conflict}, so that run is given up", stacklevel=2)
        else:
            self.settings = stored.settings | self.settings
            self.plan = stored.plan
            self.runs = stored.runs

    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() > self._saved_at + _SECONDS_BETWEEN

    def save(self, name: str, state: RunState) -> None:
        """Writes the whole file, with this run's new state. Several threads may each save a run of their own."""
        if self.path is None:
            return
        with self._lock, atomic_write(self.path) as temporary, temporary.open("wb") as file:
            self.runs[name] = dataclasses.replace(state, rates=list(state.rates))
            runs = {}
            arrays = []
            for run_name, run in self.runs.items():
                runs[run_name] = {**vars(run), "best_weights": None, "rates": None, "variables": len(run.variables)}
                arrays += [run.best_weights, np.array(run.rates), *run.variables]
            header = {"format_version": FORMAT_VERSION, "settings": self.settings, "plan": self.plan, "runs": runs}
            np.savez(file, *arrays, header=json.dumps(header))
            self._saved_at = time.monotonic()


def _read(path: Path) -> _Contents:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                arrays = [archive[f"arr_{index}"] for index in range(len(archive.files) - 1)]
            return _parse(header, arrays)
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(f"{path} is not a readable checkpoint ({error}): delete it to train afresh") from error


def _parse(header: dict[str, Any], arrays: list[np.ndarray]) -> _Contents:
    version = header["format_version"]
    if version not in _READABLE_VERSIONS:
        readable = ", ".join(map(str, _READABLE_VERSIONS))
        raise ValueError(f"its format version is {version}, and this release reads {readable}")
    if version == 1:
        return _parse_format_1(header, arrays)

    runs = {}
    unread = iter(arrays)
    for name, fields in header["runs"].items():
        best_weights, rates, *variables = (next(unread) for _ in range(2 + fields["variables"]))
        from_arrays = {"best_weights": best_weights, "rates": rates.tolist(), "variables": variables}
        runs[name] = RunState(**fields | from_arrays)
    return _Contents(header["settings"], header["plan"], runs)


def _parse_format_1(header: dict[str, Any], arrays: list[np.ndarray]) -> _Contents:
    """Its arrays are the best weights of each run, and then the variables of the run that was under way."""
    best_weights = arrays[: header["best_weights"]]
    variables = arrays[header["best_weights"] :]
    if "folds" not in header["settings"]:  # An experiment's weights are not flat, and end with the flag `adapted`.
        best_weights = [np.concatenate([np.zeros(0), *map(np.ravel, best_weights[:-1])])]

    rates = header.get("rates", [])
    main = RunState(
        step=len(rates),
        seconds=header["seconds"],
        is_over=True,
        best_score=header["best_score"],
        best_step=header["best_step"],
        best_weights=best_weights[0],
        rates=rates,
    )
    runs = {MAIN_RUN: main}
    for fold, weights in enumerate(best_weights[1:]):
        runs[fold_run(fold)] = RunState(is_over=True, best_weights=weights)

    under_way = list(runs.values())[-1]
    under_way.step = int(next(each for each in variables if each.dtype.kind == "i"))  # the optimizer's count
    under_way.is_over = False
    under_way.variables = variables
    plan = {"model": header["model"], "noise_seed": header["noise_seed"]}
    return _Contents(header["settings"], plan, runs)
