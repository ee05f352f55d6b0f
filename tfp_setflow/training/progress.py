"""Lines that say how far training has come."""

import math
import sys
import time
from collections.abc import Callable

from tfp_setflow.training.checkpoint import RunState

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Says how far training has come, in whole lines that suit a terminal and a log file. Without `say` it is quiet."""

    def __init__(self, say: Callable[[str], None] | None = None) -> None:
        self.say = say or (lambda line: None)
        self._said_at = time.monotonic()

    @classmethod
    def if_asked(cls, verbose: bool) -> "Progress":
        def say(line: str) -> None:
            print(line + "\n", end="", file=sys.stderr, flush=True)  # One write keeps the lines of threads apart.

        return cls(say if verbose else None)

    def update(self, name: str, state: RunState, done: float, training: float, validation: float | None) -> None:
        """Is called after each call of the steps, with their score and any new score on validation data."""
        if done < 1 and time.monotonic() <= self._said_at + _SECONDS_BETWEEN_LINES:
            return
        self._said_at = time.monotonic()
        line = f"{name}: {done:4.0%} {state.seconds / 60:5.1f} min  step {state.step:6d}  train {training:7.3f}"
        if state.best_score > -math.inf:
            line += f"  best validation {state.best_score:7.3f}"
        self.say(line)
