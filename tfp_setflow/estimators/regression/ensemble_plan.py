"""How an ensemble is built and trained, by the number of rows."""

import dataclasses
import math
import numbers
from typing import Any

from tfp_setflow.checks import whole_number
from tfp_setflow.estimators.regression.folds import MANY_ROWS
from tfp_setflow.models.regression.families import require_family
from tfp_setflow.models.regression.regression_flow import MAX_WIDTH

_LARGEST = {"n_members": 100, "width": MAX_WIDTH, "max_steps": 10_000_000}


@dataclasses.dataclass(frozen=True)
class Recipe:
    flow: str
    n_members: int = 5
    width: int = 64
    max_steps: int = 2500
    learning_rate: float = 0.012
    weight_decay: float = 0.1
    batch_size: int = 64
    steps_between_validations: int = 25
    max_minutes: float = math.inf

    @classmethod
    def of(cls, rows: int, parameters: dict[str, Any]) -> "Recipe":
        """The estimator's `parameters`, and for those that are None what suits this many rows."""
        recipe = cls(require_family(parameters["flow"]))
        if rows > MANY_ROWS:
            recipe = cls(recipe.flow, 2, 128, min(max(rows // 5, 6000), 30_000), 0.006, 0.02, 256, 100)
        chosen: dict[str, Any] = {
            name: whole_number(parameters[name], name, 1, most)
            for name, most in _LARGEST.items()
            if parameters[name] is not None
        }
        for name in ("learning_rate", "max_minutes"):
            if (value := parameters[name]) is not None:
                if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
                    raise ValueError(f"{name} is {value!r}, but must be a positive number")
                chosen[name] = float(value)
        return dataclasses.replace(recipe, **chosen)
