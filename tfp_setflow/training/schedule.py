"""How long a run may last, and the learning rate over that time."""

import dataclasses
import time

_WARM_UP_STEPS = 60


@dataclasses.dataclass(frozen=True)
class Budget:
    """A run ends at whichever limit comes first.

    The learning rate follows the steps where they are limited, so that a seed repeats a run; otherwise the clock.
    """

    minutes: float
    steps: int | None = None
    validations: int = 8  # evenly spaced; their time counts

    def is_spent(self, step: int, seconds: float) -> bool:
        return seconds >= 60 * self.minutes or (self.steps is not None and step >= self.steps)

    def progress(self, step: int, seconds: float) -> float:
        return min(seconds / (60 * self.minutes) if self.steps is None else step / self.steps, 1.0)

    def rate_factor(self, step: int, seconds: float) -> float:
        """A linear warm-up, and a linear decay to zero at the end."""
        return min((step + 1) / _WARM_UP_STEPS, 1.0) * (1 - self.progress(step, seconds))


class Pace:
    """A number of steps, which is cut only if they would outlast the time. So a seed repeats a run that has time."""

    def __init__(self, steps: int, seconds: float, first_step: int = 0) -> None:
        self._steps, self._seconds, self._first_step = steps, seconds, first_step
        self._first: tuple[int, float] | None = None

    def last_step(self, step: int) -> int:
        """The step at which to end, as it looks after `step`. The clock starts after the first, which compiles."""
        if self._first is None:
            self._first = (step, time.monotonic()) if step > self._first_step else None
        elif (elapsed := time.monotonic() - self._first[1]) > 0.1 * self._seconds:
            return min(self._steps, self._first[0] + int((step - self._first[0]) * self._seconds / elapsed))
        return self._steps
