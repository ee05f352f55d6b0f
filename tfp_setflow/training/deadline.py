"""A job's limit on its whole time, to which the trainings within it are cut.

`max_minutes` also covers reading, tracing and scoring, and for a command its start and its plots. So each training gets
its share of the time that is left, less a reserve for the work that is still to come.

The reserve is the caller's estimate of that work, plus the time that the job took to start and to read its data.
A slow or busy machine is slow at both, and so keeps more time back. Reading many files is slow on any machine, so
that second part is at most twice the estimate.
"""

import contextlib
import contextvars
import dataclasses
import math
import time
from collections.abc import Iterator

_LEAST_SHARE = 0.1  # of its minutes, which a training keeps however late it starts


@dataclasses.dataclass
class _Deadline:
    ends_at: float
    start_up_seconds: float
    unallotted_minutes: float


_deadline: contextvars.ContextVar[_Deadline | None] = contextvars.ContextVar("deadline", default=None)


@contextlib.contextmanager
def ending_within(minutes: float, began: float) -> Iterator[None]:
    """Sets the deadline `minutes` after `began`, which is when the job started, by `time.monotonic`.

    The trainings inside must ask for that many minutes in all. A job within another keeps to that one's deadline.
    """
    if is_set() or math.isinf(minutes):
        yield
        return
    deadline = _Deadline(began + 60 * minutes, time.monotonic() - began, minutes)
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_set() -> bool:
    return _deadline.get() is not None


def allotted(minutes: float, other_work: float) -> float:
    """The minutes that a training gets, of those that it asks for. `other_work` is seconds of work still to come."""
    deadline = _deadline.get()
    if deadline is None:
        return minutes
    reserve = other_work + min(deadline.start_up_seconds, 2 * other_work)
    minutes_left = (deadline.ends_at - time.monotonic() - reserve) / 60
    share = minutes_left / max(deadline.unallotted_minutes, minutes)
    deadline.unallotted_minutes -= minutes
    return minutes * min(max(share, _LEAST_SHARE), 1)
