"""Lines that say how far training has come. They suit a terminal and a log file alike."""

import sys
import time
from collections.abc import Callable

from tfp_setflow.training.checkpoint import RunState

_SECONDS_BETWEEN = 10.0


class Progress:
    def __init__(self, say: Callable[[str], None] | None = None) -> None:
        """Without `say` it is silent."""
        self.say, self._said = say or (lambda line: None), time.monotonic()

    @classmethod
    def if_asked(cls, verbose: bool) -> "Progress":
        return cls((lambda line: print(line + "\n", end="", file=sys.stderr, flush=True)) if verbose else None)

    def update(self, name: str, state: RunState, done: float, training: float, validation: float | None) -> None:
        """After each call of the steps, with their score and any new one on validation data."""
        if done >= 1 or time.monotonic() > self._said + _SECONDS_BETWEEN:
            self._said = time.monotonic()
            best = f"  best validation {state.best_score:7.3f}" * (state.best_score > float("-inf"))
            self.say(
                f"{name}: {done:4.0%} {state.seconds / 60:5.1f} min  step {state.step:6d}  train {training:7.3f}{best}"
            )
