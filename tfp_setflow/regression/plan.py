"""How an ensemble is built and trained, by the number of rows."""

import dataclasses
import math
from typing import Any

import numpy as np

from tfp_setflow.arguments import FAMILY_NAMES, MAX_WIDTH, one_of, positive_number, whole_number

_FEW_ROWS, _WIDE_FROM_ROWS = 500, 6000
_LARGEST = {"n_members": 100, "width": MAX_WIDTH, "max_steps": 10_000_000}


@dataclasses.dataclass(frozen=True)
class EnsemblePlan:
    flow: str
    n_members: int = 5
    width: int = 64
    max_steps: int = 2500
    learning_rate: float = 0.012
    weight_decay: float = 0.1
    batch_size: int = 64
    steps_per_call: int = 25  # Each call ends with a validation.
    max_minutes: float = math.inf
    neighbors: bool = False
    trees: bool = True  # whether they may stand in for neighbours

    @property
    def conceals(self) -> bool:
        """Whether what tells of single rows is kept out of the model. One that may keep its rows has no such need."""
        return not self.neighbors

    @property
    def patience(self) -> float:
        """The steps without a better validation after which a member stops. Gains come late, as the rate falls."""
        return min(0.4 * self.max_steps, max(1000, 0.2 * self.max_steps))

    @classmethod
    def of(cls, rows: int, parameters: dict[str, Any]) -> "EnsemblePlan":
        """The estimator's `parameters`, and for those that are None what suits this many rows."""
        plan = cls(one_of(parameters["flow"], "flow", FAMILY_NAMES))
        if rows <= _FEW_ROWS:
            plan = cls(plan.flow, 10, max_steps=5000)
        if rows > _WIDE_FROM_ROWS:
            plan = cls(plan.flow, 2, 128, min(max(rows // 5, 6000), 30_000), 0.006, 0.02, 256, 100)
        chosen: dict[str, Any] = {
            name: whole_number(parameters[name], name, 1, most)
            for name, most in _LARGEST.items()
            if parameters[name] is not None
        }
        for name in ("learning_rate", "max_minutes"):
            if (value := parameters[name]) is not None:
                chosen[name] = positive_number(value, name)
        if not isinstance(neighbors := parameters["neighbors"], bool | np.bool_):
            raise ValueError(f"neighbors is {neighbors!r}, but must be True or False")
        return dataclasses.replace(plan, **chosen, neighbors=bool(neighbors))
