"""`SetDensity.fill` in the sweep."""

import pandas as pd

import tfp_setflow as sf
from experiments.support.sweep_cases import LEVELS, Case
from experiments.support.sweep_models import Answer, Settings


def fill(case: Case, fitted: pd.DataFrame, asked: dict[str, pd.DataFrame], settings: Settings) -> dict[str, Answer]:
    """It fills the target in a table of the asked rows and the fitted rows of their sets."""
    is_yes_or_no = fitted[case.target].nunique() == 2
    schema = {case.target: "count"} if is_yes_or_no else None
    model = sf.SetDensity(
        set_column=case.set_column,
        time_column=case.time_column,
        schema=schema,
        folds=0,  # Folds leave the main fit as it is, and `fill` asks only that.
        max_steps=settings.max_steps,
        random_state=settings.seed,
    )
    if settings.max_minutes:
        model.set_params(max_minutes=settings.max_minutes)
    model.fit(fitted)

    answers = {}
    for split, rows in asked.items():
        known = fitted[fitted[case.set_column].isin(rows[case.set_column])]
        filled = model.fill(pd.concat([known, rows]).sort_index(), quantiles=LEVELS.tolist())
        answers[split] = Answer(
            filled.loc[rows.index, [f"{case.target}_q{level:g}" for level in LEVELS]].to_numpy(float)
        )
    return answers
