"""Measures how a fit's time and memory grow with its rows, and whether `max_minutes` holds on a million of them.

    python -m benchmarks.scale

Each fit has a process of its own, so that its peak memory is its own. The data is made up. It needs Linux.
"""

import functools
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from absl import app, flags

import tfp_setflow as sf
from experiments.support import visits

_ROWS_A_CUSTOMER = 10
_MANY_SHOPS = 5000
_WIDE_COLUMNS = 300
_SMALL_SETS = 200


def customers(rows: int) -> pd.DataFrame:
    return visits.generate(rows // _ROWS_A_CUSTOMER, seed=0, shops=_MANY_SHOPS)


def wide_table(rows: int) -> pd.DataFrame:
    """Columns that share five factors."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, _WIDE_COLUMNS))
    table = pd.DataFrame(shared + rng.normal(size=shared.shape)).add_prefix("x")
    return table.assign(customer=np.arange(rows) // _ROWS_A_CUSTOMER)


def one_huge_set(rows: int) -> pd.DataFrame:
    """All rows belong to one customer, but for those of some small ones."""
    table = visits.generate(rows // _ROWS_A_CUSTOMER, seed=0).drop(columns=["member", "age"])
    return table.assign(customer=table["customer"].clip(upper=_SMALL_SETS + 1))


def fit_density(table: pd.DataFrame, **limits: Any) -> None:
    sf.SetDensity(set_column="customer", random_state=0, **limits).fit(table)


def fit_regressor(table: pd.DataFrame, report: bool = False, **limits: Any) -> None:
    features = table.drop(columns=["customer", "minutes"])
    sf.FlowRegressor(random_state=0, **limits).fit(features, table["minutes"], report=report)


class Job(NamedTuple):
    make: Callable[[int], pd.DataFrame]
    fit: Callable[..., None]
    rows: int  # of the larger of its two sizes


JOBS = {
    "table": Job(customers, fit_density, 1_000_000),
    "regression": Job(customers, fit_regressor, 1_000_000),
    "report": Job(customers, functools.partial(fit_regressor, report=True), 1_000_000),
    "wide": Job(wide_table, fit_density, 100_000),
    "huge_set": Job(one_huge_set, fit_density, 1_000_000),
}

GROWTH = flags.DEFINE_list("growth", "table,regression,wide,huge_set", "The jobs to fit at a size and at ten times it.")
STEPS = flags.DEFINE_integer("steps", 200, "The steps of each training at both sizes.", 1)
LIMITED = flags.DEFINE_list("limited", ["table", "regression"], "The jobs to fit within --minutes.")
MINUTES = flags.DEFINE_float("minutes", 3, "The `max_minutes` of those.", 0.001)
for jobs in (GROWTH, LIMITED):
    flags.register_validator(jobs, lambda names: set(names) <= set(JOBS), f"must be among {', '.join(JOBS)}")


class Cost(NamedTuple):
    seconds: float
    training_seconds: float
    gigabytes: float


def measure(job: Job, rows: int, limits: dict[str, Any]) -> Cost:
    from tfp_setflow.training.checkpoint import RunState
    from tfp_setflow.training.loop import Progress

    table = job.make(rows)
    seconds_by_run: dict[str, range] = {}

    def note_time(_: Progress, name: str, state: RunState, *scores: float) -> None:
        now = time.monotonic()
        seconds_by_run[name] = range(round(now - state.seconds), round(now))

    start = time.monotonic()
    with mock.patch.object(Progress, "update", note_time):
        job.fit(table, **limits)
    training = set().union(*seconds_by_run.values())  # A regressor's members train side by side.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return Cost(time.monotonic() - start, len(training), peak)


def measure_apart(job: Job, rows: int, **limits: Any) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, job, rows, limits).result()


def main(_: list[str]) -> None:
    for name in GROWTH.value:
        job = JOBS[name]
        small, large = (measure_apart(job, rows, max_steps=STEPS.value) for rows in (job.rows // 10, job.rows))
        print(
            f"{name}, from {job.rows // 10:,} to {job.rows:,} rows: "
            f"{small.seconds:.0f} to {large.seconds:.0f} s ({large.seconds / small.seconds:.1f}x), "
            f"{small.gigabytes:.1f} to {large.gigabytes:.1f} GB ({large.gigabytes / small.gigabytes:.1f}x)",
            flush=True,
        )
    for name in LIMITED.value:
        job = JOBS[name]
        cost = measure_apart(job, job.rows, max_minutes=MINUTES.value)
        print(
            f"{name}, {job.rows:,} rows within {MINUTES.value:g} minutes: "
            f"{cost.seconds / 60 / MINUTES.value:.2f} times the limit, "
            f"{cost.training_seconds / cost.seconds:.0%} of it training, {cost.gigabytes:.1f} GB",
            flush=True,
        )


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    app.run(main)
