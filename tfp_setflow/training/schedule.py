"""How long a run lasts, and its learning rate over that time."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

_WARM_UP_STEPS = 60
_GRACE = 0.1  # the share of its time by which a run may fall behind before the clock takes over


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A linear warm-up, and a linear decay to zero at whichever limit comes first.

    The rate follows the steps unless time runs short, so a seed repeats a run that has time.
    """

    learning_rate: float = 3e-3
    steps: int | None = None
    minutes: float = math.inf  # without the first call of the steps, which traces or compiles them
    validations: int = 8  # evenly spaced; their time counts
    patience: float = math.inf  # steps without a better validation, after which the run ends

    def progress(self, step: int, seconds: float) -> float:
        """The share of the run that is done, from 0 to 1."""
        by_clock = seconds / (60 * self.minutes)
        if self.steps is None:
            return min(by_clock, 1.0)
        by_late_clock = (by_clock - _GRACE) / (1 - _GRACE)
        return min(max(step / self.steps, by_late_clock), 1.0)

    def rates(self, first: int, seconds: float, most: int) -> np.ndarray:
        """The learning rates of the next steps, which are at `most` so many."""
        stop = min(first + most, self.steps) if self.steps else first + most
        factors = []
        for step in range(first, stop):
            warm_up = min((step + 1) / _WARM_UP_STEPS, 1)
            factors.append(warm_up * (1 - self.progress(step, seconds)))
        return self.learning_rate * np.array(factors)

    def validates_between(self, earlier: float, later: float) -> bool:
        """Whether a validation falls between two values of `progress`. One always falls at the end."""
        return later >= 1 or int(later * self.validations + 1e-9) > int(earlier * self.validations + 1e-9)


@dataclasses.dataclass(frozen=True)
class Replay(Schedule):
    """The very rates that another run had, whatever the clock did to them."""

    recorded: Sequence[float] = ()

    def progress(self, step: int, seconds: float) -> float:
        return 1.0 if step >= len(self.recorded) else step / len(self.recorded)

    def rates(self, first: int, seconds: float, most: int) -> np.ndarray:
        return np.array(self.recorded[first : first + most])
