"""Analysts' tables, each with a target that is hard in its own way, and every model's loss on their test rows."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import tfp_setflow as sf
from experiments.support.sweep_tables import read_r_table
from experiments.support.target_rivals import LEVELS, OF_DURATIONS, OF_QUANTILES

TARGETS = {
    "pupils": "math",
    "births": "births",
    "births+noise": "births",
    "ratings": "rating",
    "spending": "med",
    "visits": "visits",
    "houses": "Sale_Price",
    "relapse": "rfstime",
    "birthdays": "births",
}
_NOISE_COLUMNS = 50
_BIRTHDAYS_ROWS = 266_667  # so that 200,000 are for training


def rivals_of(task: str) -> list[str]:
    if task == "birthdays":  # CatBoost takes half an hour on far fewer rows.
        return ["forest"]
    return list(OF_DURATIONS if task == "relapse" else OF_QUANTILES)


def measure_of(task: str) -> str:
    return "log-loss" if task == "relapse" else "CRPS"


def losses(data_dir: Path, task: str, model: str, seed: int, steps: int | None) -> dict[str, Any]:
    """On a quarter of the rows. CRPS is twice the mean pinball loss. `seconds` are of fitting and predicting."""
    table = _read(data_dir, task)
    target = table.pop(TARGETS[task])
    X, new, y, observed = train_test_split(table, target, test_size=0.25, random_state=seed)
    flow = sf.FlowRegressor(max_steps=steps, random_state=seed) if model == "flow" else None

    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "feature column")  # Some ids are only among the test rows.
        if task == "relapse":
            ends = _ends(y, X.pop("status"))
            new_ends = _ends(observed, new.pop("status"))
            if flow is None:
                found = -OF_DURATIONS[model](X, ends, new, new_ends)
            else:
                found = -flow.fit(X, y, y_upper=ends[:, 1]).log_prob(new, observed, y_upper=new_ends[:, 1])
        else:
            if flow is None:
                quantiles = OF_QUANTILES[model](X, y, new, seed, steps)
            else:
                quantiles = flow.fit(X, y).predict_quantiles(new, LEVELS)
            errors = observed.to_numpy()[:, None] - quantiles
            found = 2 * np.mean(errors * (LEVELS - (errors < 0)), 1)
    return {"losses": found.tolist(), "seconds": time.perf_counter() - start}


def _read(data_dir: Path, task: str) -> pd.DataFrame:
    if task == "birthdays":
        return read_r_table("mosaicData/Birthdays").sample(_BIRTHDAYS_ROWS, random_state=0)
    table = pd.read_parquet(data_dir / f"{task.removesuffix('+noise')}.parquet")
    if task.endswith("+noise"):
        noise = np.random.default_rng(0).normal(size=(len(table), _NOISE_COLUMNS))
        table = table.join(pd.DataFrame(noise).add_prefix("n"))
    return table


def _ends(times: pd.Series, is_observed: pd.Series) -> np.ndarray:
    """[rows, 2]. A time that was not observed has no upper end."""
    return np.column_stack([times, np.where(is_observed, times, np.inf)])
