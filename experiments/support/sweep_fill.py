"""`SetDensity.fill` in the sweep."""

import pandas as pd

import tfp_setflow as sf
from experiments.support.sweep_cases import LEVELS, Case
from experiments.support.sweep_models import Answer, Settings


def fill(case: Case, fitted: pd.DataFrame, asked: dict[str, pd.DataFrame], settings: Settings) -> dict[str, Answer]:
    """It fills the target in a table of the asked rows and the fitted rows of their sets."""
    limits = {"max_minutes": settings.max_minutes, "max_steps": settings.max_steps}
    options = {name: value for name, value in {**limits, "time_column": case.time_column}.items() if value}
    is_yes_or_no = fitted[case.target].nunique() == 2
    schema = {case.target: "count"} if is_yes_or_no else None
    model = sf.SetDensity(set_column=case.set_column, schema=schema, folds=0, random_state=settings.seed, **options)
    model.fit(fitted)

    answers = {}
    for split, rows in asked.items():
        known = fitted[fitted[case.set_column].isin(rows[case.set_column])]
        filled = model.fill(pd.concat([known, rows]).sort_index(), quantiles=LEVELS)
        answers[split] = Answer(
            filled.loc[rows.index, [f"{case.target}_q{level:g}" for level in LEVELS]].to_numpy(float)
        )
    return answers
