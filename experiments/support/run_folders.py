"""The folders that `experiments.modelnet` leaves, as later commands read them."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

RUNS = flags.DEFINE_list("runs", None, "Output folders of experiments.modelnet, all on the same shapes.", required=True)


@dataclasses.dataclass(frozen=True, eq=False)
class FinishedRun:
    folder: Path
    likelihood: str
    minutes: float
    data: dict[str, Any]  # as `read_shapes` describes it
    protocol: str
    test_scores: np.ndarray  # nats a point of each shape


def read_runs() -> list[FinishedRun]:
    runs = [_read(Path(folder).expanduser()) for folder in RUNS.value]
    if not runs:
        raise ValueError("--runs is empty; list at least one folder")
    for run in runs:
        require_data(run, runs[0].data)
    return runs


def require_data(run: FinishedRun, data: dict[str, Any]) -> None:
    if run.data != data:
        raise ValueError(f"{run.folder} was trained on {run.data}, so it cannot be compared on {data}")


def _read(folder: Path) -> FinishedRun:
    path = folder / "metrics.json"
    try:
        metrics = json.loads(path.read_bytes())
        data = {name: metrics[name] for name in ("classes", "data", "shapes")}
        scores = np.array(metrics["test_nats_per_point_by_shape"], float)
        protocol = metrics.get("protocol", "default")
        return FinishedRun(folder, metrics["likelihood"], metrics["training_minutes"], data, protocol, scores)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is not what experiments.modelnet writes ({error!r}): run that again") from error
