"""The settings with which an ensemble is built and trained, which follow the number of rows.

Three sets of settings were tuned, for small, medium and large tables. Few rows leave each member noisy, so a small
table gets many members. A large one gets two wide members that train for long. Between two of those sizes, each
setting moves smoothly from one value to the other.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.arguments import FAMILY_NAMES, MAX_WIDTH, one_of, positive_number, whole_number
from tfp_setflow.training.sizing import by_size


class SizedSettings(NamedTuple):
    """The settings that depend on the number of rows."""

    n_members: int
    width: int
    max_steps: int
    learning_rate: float
    weight_decay: float
    batch_size: int
    steps_per_call: int  # Each call of the compiled steps ends with a validation.


_SMALL = SizedSettings(
    n_members=10, width=64, max_steps=5000, learning_rate=0.012, weight_decay=0.1, batch_size=64, steps_per_call=25
)
_MEDIUM = _SMALL._replace(n_members=5, max_steps=2500)
_LARGE = SizedSettings(
    n_members=2, width=128, max_steps=6000, learning_rate=0.006, weight_decay=0.02, batch_size=256, steps_per_call=100
)
_ANCHORS = {350: _SMALL, 700: _MEDIUM, 4000: _MEDIUM, 8000: _LARGE}  # by the number of rows

# Whole settings are multiples of these, so that tables of about one size share what XLA has compiled.
ROUNDING = {"n_members": 1, "width": 16, "max_steps": 100, "batch_size": 16, "steps_per_call": 25}

_ROWS_PER_STEP = 5  # A very large table gets a step for this many rows, up to `_MOST_DEFAULT_STEPS`.
_MOST_DEFAULT_STEPS = 30_000
_FURTHER_MEMBERS = 2
_FURTHER_TIME = 0.5
_LARGEST_ARGUMENTS = {"n_members": 100, "width": MAX_WIDTH, "max_steps": 10_000_000}


def settings_for(rows: int) -> SizedSettings:
    """The defaults for this many rows."""
    values: dict[str, Any] = {}
    for name in SizedSettings._fields:
        value = by_size(rows, {size: getattr(settings, name) for size, settings in _ANCHORS.items()})
        if name in ROUNDING:
            value = ROUNDING[name] * round(value / ROUNDING[name])
        values[name] = value
    return _with_enough_steps(SizedSettings(**values), rows)


def settings_of_format_4(rows: int) -> SizedSettings:
    """The defaults with which a checkpoint of format 4 began. That format does not store them."""
    if rows <= 500:
        return _SMALL
    if rows <= 6000:
        return _MEDIUM
    return _with_enough_steps(_LARGE, rows)


def _with_enough_steps(settings: SizedSettings, rows: int) -> SizedSettings:
    needed = min(rows // _ROWS_PER_STEP, _MOST_DEFAULT_STEPS)
    return settings._replace(max_steps=max(settings.max_steps, needed))


@dataclasses.dataclass(frozen=True)
class EnsemblePlan:
    """All the settings of one fit: the user's arguments, and defaults in the place of those that are None."""

    flow: str
    n_members: int
    width: int
    max_steps: int
    learning_rate: float
    weight_decay: float
    batch_size: int
    steps_per_call: int
    max_minutes: float = math.inf
    neighbors: bool = False
    trees: bool = True  # whether boosted trees are tried where neighbours are not allowed
    classical: bool = True  # whether the model has a classical part

    @property
    def conceals(self) -> bool:
        """Whether what tells of single rows is kept out of the model. One that may keep its rows has no such need."""
        return not self.neighbors

    @property
    def patience(self) -> float:
        """The steps without a better validation after which a member stops. Gains come late, as the rate falls."""
        return min(0.4 * self.max_steps, max(1000, 0.2 * self.max_steps))

    def beside_report(self, further_trials: int) -> "EnsemblePlan":
        """For the fit and for its report's, which share the time with so many further ones."""
        return dataclasses.replace(self, max_minutes=self.max_minutes / (2 + _FURTHER_TIME * further_trials))

    def for_further_trial(self) -> "EnsemblePlan":
        """For a report's fit that leaves out later rows or whole groups. It has few members, to save time."""
        members = min(self.n_members, _FURTHER_MEMBERS)
        return dataclasses.replace(self, n_members=members, max_minutes=_FURTHER_TIME * self.max_minutes)

    @classmethod
    def of(cls, rows: int, parameters: Mapping[str, Any]) -> "EnsemblePlan":
        """The plan for this many rows and the estimator's `parameters`."""
        return cls(**(settings_for(rows)._asdict() | chosen_settings(parameters)))


def chosen_settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the estimator's parameters, and returns the fields of a plan that they set."""
    chosen: dict[str, Any] = {"flow": one_of(parameters["flow"], "flow", FAMILY_NAMES)}
    for name, largest in _LARGEST_ARGUMENTS.items():
        if parameters[name] is not None:
            chosen[name] = whole_number(parameters[name], name, 1, largest)
    for name in ("learning_rate", "max_minutes"):
        if parameters[name] is not None:
            chosen[name] = positive_number(parameters[name], name)
    neighbors = parameters["neighbors"]
    if not isinstance(neighbors, bool | np.bool_):
        raise ValueError(f"neighbors is {neighbors!r}, but must be True or False")
    chosen["neighbors"] = bool(neighbors)
    return chosen
