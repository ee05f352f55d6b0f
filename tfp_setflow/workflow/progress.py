"""How far `setflow fit` has come, kept in a checkpoint from which the same command goes on."""

import math
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.training import checkpoint, cluster

_SECONDS_BETWEEN = 15.0


class Progress:
    """`state.best_weights` are flat: those of each fit that has ended, and last the best of the one under way."""

    def __init__(self, path: Path | None, settings: dict[str, Any]) -> None:
        self._path, self._saved = path, -math.inf
        self.state, self.model = checkpoint.RunState(settings, best_weights=[np.zeros(0)]), None
        if path and path.exists():
            model, state = checkpoint.read(path, "adamw")
            if state.settings == settings:
                self.state, self.model = state, model
            elif cluster.is_chief():
                warnings.warn("an unfinished fit of other data or flags is given up", stacklevel=1)
        step = int(self.model.optimizer.iterations.numpy()) if self.model else 0
        cluster.require_same_step(step, path or Path())
        if self.model and cluster.is_chief():
            print(f"Resuming fit {len(self.state.best_weights)} from step {step}.", flush=True)

    def save_if_due(self, model: SetFlow) -> None:
        if self._path and cluster.is_chief() and time.monotonic() > self._saved + _SECONDS_BETWEEN:
            checkpoint.write(self._path, model, self.state)
            self._saved = time.monotonic()
