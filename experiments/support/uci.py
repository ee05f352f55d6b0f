"""The UCI regression benchmark, on the splits of Hernández-Lobato and Adams."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np

NAMES = ("boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht")
_GRID_STEPS = {"wine": 1.0, "naval": 0.001}


@dataclasses.dataclass(frozen=True)
class Benchmark:
    features: np.ndarray  # [rows, F]
    target: np.ndarray
    is_test: np.ndarray  # [splits, rows]


def read(folder: str | Path, name: str) -> Benchmark:
    """Reads <name>.npz. A target on a coarse grid gets uniform noise of one step, so that spikes gain nothing."""
    path = Path(folder).expanduser() / f"{name}.npz"
    try:
        with np.load(path) as arrays:
            features, target, is_test = (arrays[key] for key in ("features", "target", "is_test"))
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must hold the arrays features, target and is_test: {error}") from error
    if not (features.ndim == 2 and target.shape == features.shape[:1] == is_test.shape[1:] and is_test.dtype == bool):
        raise ValueError(f"{path} must hold features [rows, F], target [rows] and a boolean is_test [splits, rows]")
    noise = _GRID_STEPS.get(name, 0) * np.random.default_rng(0).uniform(-0.5, 0.5, len(target))
    return Benchmark(features.astype(np.float64), target + noise, is_test)
