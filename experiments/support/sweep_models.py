"""What the sweep asks of our models, and how the regressor answers. `sweep_fill.py` has the other one.

Each is fitted once, and then answers for one or more tables of asked rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import tfp_setflow as sf
from experiments.support.sweep_cases import LATER_ROWS, LEVELS, NEW_SETS, RANDOM_ROWS, Case
from tfp_setflow.training import report

_SPLITS = {report.RANDOM_ROWS: RANDOM_ROWS, report.LATER_ROWS: LATER_ROWS, report.NEW_GROUPS: NEW_SETS}


class Settings(NamedTuple):
    max_minutes: float | None
    max_steps: int | None
    report: bool
    seed: int


class Answer(NamedTuple):
    quantiles: np.ndarray  # [asked, LEVELS]
    reported: float | None = None  # the coverage that the model's own report gave for such rows


def regressor(
    case: Case, fitted: pd.DataFrame, asked: dict[str, pd.DataFrame], settings: Settings
) -> dict[str, Answer]:
    """It is told neither the set column nor the time. `asked` has rows without the target, by their split."""
    model = sf.FlowRegressor(max_minutes=settings.max_minutes, max_steps=settings.max_steps, random_state=settings.seed)
    model.fit(fitted.drop(columns=case.target), fitted[case.target], report=settings.report)
    reported = {}
    if model.report_ and model.report_.splits is not None:
        reported = {_SPLITS[name]: share for name, share in model.report_.splits["coverage"].items()}
    return {split: Answer(model.predict_quantiles(rows, LEVELS), reported.get(split)) for split, rows in asked.items()}
