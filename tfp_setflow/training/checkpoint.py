"""The state from which a job resumes: one .npz of plain arrays and a JSON header, replaced atomically."""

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
from typing import Any

import numpy as np

from tfp_setflow.io.atomic import atomic_write

FORMAT_VERSION = 5  # The releases wrote formats 1 and 4. Format 4 differs only in what its plans lack.
MAIN_RUN = "model"
_SECONDS_BETWEEN = 15.0


@dataclasses.dataclass
class RunState:
    """How far one run has come."""

    step: int = 0
    seconds: float = 0.0
    is_over: bool = False  # before its schedule is
    best_score: float = -math.inf
    best_step: int = 0
    best_weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # flat
    rates: list[float] = dataclasses.field(default_factory=list)  # of each step so far, for a run that replays them
    variables: list[np.ndarray] = dataclasses.field(default_factory=list)  # all that training changes


class Checkpoint:
    """The runs of one job, by name, such as a model and its folds. Without a path it stores nothing.

    `plan` is what the job chose for itself, such as its layers. A resumed job keeps that, since defaults change.
    A stored job with other `settings` is given up, with a warning, unless it is `precious`.
    """

    def __init__(self, path: str | os.PathLike[str] | None, settings: dict[str, Any], precious: bool = False) -> None:
        self.path, self.settings = None if path is None else Path(path).expanduser(), json.loads(json.dumps(settings))
        self.plan: dict[str, Any] = {}
        self.runs: dict[str, RunState] = {}
        self._lock, self._saved = threading.Lock(), -math.inf
        if self.path is None or not self.path.exists():
            return
        stored, plan, runs = _read(self.path)
        if not (changed := [name for name, value in self.settings.items() if stored.get(name, value) != value]):
            self.settings, self.plan, self.runs = stored | self.settings, plan, runs
            return
        name, verb = changed[0], "are" if changed[0] == "rows" else "is"
        other = f"{self.path} holds a run whose {name} {verb} {stored[name]}, not {settings[name]}"
        if precious:
            raise ValueError(f"{other}: choose another folder for a new run")
        warnings.warn(f"{other}, so that run is given up", stacklevel=2)

    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() > self._saved + _SECONDS_BETWEEN

    def save(self, name: str, state: RunState) -> None:
        """Several threads may each save a run of their own."""
        if self.path is None:
            return
        with self._lock, atomic_write(self.path) as temporary, temporary.open("wb") as file:
            self.runs[name] = dataclasses.replace(state, rates=list(state.rates))
            runs, arrays = {}, []
            for key, run in self.runs.items():
                runs[key] = {**vars(run), "best_weights": None, "rates": None, "variables": len(run.variables)}
                arrays += [run.best_weights, np.array(run.rates), *run.variables]
            header = {"format_version": FORMAT_VERSION, "settings": self.settings, "plan": self.plan, "runs": runs}
            np.savez(file, *arrays, header=json.dumps(header))
            self._saved = time.monotonic()


def fold_run(fold: int) -> str:
    return f"fold {fold + 1}"


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, RunState]]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                arrays = [archive[f"arr_{index}"] for index in range(len(archive.files) - 1)]
            if (version := header["format_version"]) == 1:
                plan = {name: header[name] for name in ("model", "noise_seed")}
                return header["settings"], plan, _runs_of_format_1(header, arrays)
            if version not in range(2, FORMAT_VERSION + 1):
                raise ValueError(f"its format version is {version}, and this release reads up to {FORMAT_VERSION}")
            runs, rest = {}, iter(arrays)
            for name, fields in header["runs"].items():
                weights, rates, *variables = (next(rest) for _ in range(2 + fields["variables"]))
                own = {"best_weights": weights, "rates": rates.tolist(), "variables": variables}
                runs[name] = RunState(**fields | own)
            return header["settings"], header["plan"], runs
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(f"{path} is not a readable checkpoint ({error}): delete it to train afresh") from error


def _runs_of_format_1(header: dict[str, Any], arrays: list[np.ndarray]) -> dict[str, RunState]:
    """Its arrays are some best weights, and then the variables of the run that was under way."""
    best, variables = arrays[: header["best_weights"]], arrays[header["best_weights"] :]
    step = int(next(each for each in variables if each.dtype.kind == "i"))  # The optimizer counts it.
    if "folds" not in header["settings"]:  # An experiment's are not flat, and end with the flag `adapted`.
        best = [np.concatenate([np.zeros(0), *map(np.ravel, best[:-1])])]
    main = {name: header[name] for name in ("seconds", "best_score", "best_step")} | {"rates": header.get("rates", [])}
    runs = {MAIN_RUN: RunState(len(main["rates"]), is_over=True, best_weights=best[0], **main)}
    runs |= {fold_run(fold): RunState(is_over=True, best_weights=each) for fold, each in enumerate(best[1:])}
    last = list(runs)[-1]
    return runs | {last: dataclasses.replace(runs[last], step=step, is_over=False, variables=variables)}
