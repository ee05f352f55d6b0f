"""What the sweep asks of our models, and how the regressor answers. `sweep_fill.py` has the other one.

Each is fitted once, and then answers for one or more tables of asked rows.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tfp_setflow as sf
from experiments.support.sweep_cases import LATER_ROWS, LEVELS, NEW_SETS, RANDOM_ROWS, Case
from tfp_setflow.regression.assessment import FitTrial, Split, assess, figures_of
from tfp_setflow.regression.training_rows import Examples
from tfp_setflow.training import report

_SPLITS = {report.LATER_ROWS: LATER_ROWS, report.NEW_GROUPS: NEW_SETS}


class Settings(NamedTuple):
    max_minutes: float | None
    max_steps: int | None
    report: bool
    seed: int


class Answer(NamedTuple):
    quantiles: np.ndarray  # [asked, LEVELS]
    reported: float | None = None  # the coverage that the model's own report gave for such rows


class _Regressor(sf.FlowRegressor):
    """Of its report's fits, it makes only those that speak of the `split`. No other fit depends on them."""

    split: str
    reported: float | None = None

    def _assess(self, fit: FitTrial, examples: Examples, splits: list[Split], seed: int) -> tuple[dict[str, Any], None]:
        if self.split == (RANDOM_ROWS if examples.groups is None else NEW_SETS):
            self.reported = assess(fit, examples, [], seed)[0]["coverage"]
        for split in splits:
            if _SPLITS[split.name] == self.split:
                self.reported = figures_of(split, fit, examples, seed).coverage
        return {}, None


def regressor(
    case: Case, fitted: pd.DataFrame, asked: dict[str, pd.DataFrame], settings: Settings
) -> dict[str, Answer]:
    """It is told neither the set column nor the time. `asked` has rows without the target, by their split."""
    model = _Regressor(max_minutes=settings.max_minutes, max_steps=settings.max_steps, random_state=settings.seed)
    model.split = next(iter(asked))  # No report speaks of new gaps, which come second.
    model.fit(fitted.drop(columns=case.target), fitted[case.target], report=settings.report)
    reported = {model.split: model.reported}
    return {split: Answer(model.predict_quantiles(rows, LEVELS), reported.get(split)) for split, rows in asked.items()}
