"""Fits whole tables of sets with the default settings, and measures their samples, likelihood and cost.

    python -m experiments.tables --data_dir=GROUPS --tasks=players,likelihood,size

GROUPS holds the tables that docs/results.md lists. The task `size` makes its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

import tfp_setflow as sf
from experiments.support.command import run_command, write_json

_SET_COLUMNS = {
    "ticks.csv": "BROOD", "liver.csv": "id", "musk1.parquet": "molecule", "musk2.parquet": "molecule", "aml": None,
    "yeast.parquet": "well", "flights.parquet": "date", "wages.parquet": "idcode", "baseball_train.parquet": "playerID",
}  # fmt: skip
_TASKS = ("players", "likelihood", "size")

DATA_DIR = flags.DEFINE_string("data_dir", None, "The folder of the tables.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/tables", "Where to write. A model that is there is used again.")
TASKS = flags.DEFINE_list("tasks", ",".join(_TASKS), "What to measure.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", 10, "The most time for each fit.", 0.001)
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "The most steps of each fit.", 1)
SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "Validation uses no test players.")
SETS = flags.DEFINE_integer("sets", 100_000, "The sets of the larger table in the task `size`.", 40)


def fitted(name: str, source: Any, set_column: str | None) -> "sf.SetDensity":
    if (path := Path(OUTPUT_DIR.value).expanduser() / f"{name}.keras").exists():
        return sf.SetDensity.load(path)
    model = sf.SetDensity(set_column=set_column, max_minutes=MAX_MINUTES.value, max_steps=MAX_STEPS.value, verbose=True)
    start = time.monotonic()
    model.fit(source).save(path)
    print(f"Fitted {name} in {(time.monotonic() - start) / 60:.1f} minutes.", flush=True)
    return model


def players(folder: Path) -> dict[str, Any]:
    from experiments.support import players

    training = pd.read_parquet(folder / "baseball_train.parquet")
    drawn = fitted("baseball_train", training, players.PLAYER).sample(training[players.PLAYER].nunique())
    real = pd.read_parquet(folder / "baseball_test.parquet") if SPLIT.value == "test" else training
    figures: dict[str, Any] = {"quality": players.quality(training, drawn), "detection": players.detection(real, drawn)}
    for name, table in {"synthetic": drawn, **({"test": real} if real is not training else {})}.items():
        found = players.distances(training, table)
        figures[f"1%, 5% and 50% of {name} distances"] = np.quantile(found, [0.01, 0.05, 0.5]).round(3).tolist()
    return figures | {"quality": figures["quality"] or "needs the extra [synthetic]"}


def likelihood(folder: Path) -> dict[str, Any]:
    figures = {}
    for name, set_column in (each for each in _SET_COLUMNS.items() if (folder / each[0]).exists()):
        report: Any = fitted(Path(name).stem, folder / name, set_column).report_
        (_, ours, *_), *baselines = report.scores.itertuples()
        leads = "".join(f"; leads {rival} by {lead:.3f} +- {margin:.3f}" for rival, _, lead, margin in baselines)
        figures[name] = f"{ours:.3f} nats a row{leads}; key {report.key}; falls back for {list(report.fallbacks)}"
    return figures


def size(unused: Path) -> dict[str, Any]:
    """Each command is a process of its own, so that its peak memory is."""
    from experiments.support import visits

    figures, limits = (
        {},
        [f"--max_minutes={MAX_MINUTES.value}", *[f"--max_steps={MAX_STEPS.value}"] * bool(MAX_STEPS.value)],
    )
    with tempfile.TemporaryDirectory() as folder:
        data, model, output = (f"{folder}/{name}" for name in ("visits.csv", "model.keras", "result.csv"))
        for count in (SETS.value // 4, SETS.value):
            (table := visits.generate(count, 0, shops=50)).to_csv(data, index=False)
            commands = [["fit", data, "--set_column=customer", f"--output={model}", *limits]]
            for words in [*commands, *([name, model, data, f"--output={output}"] for name in ("score", "fill"))]:
                start = time.monotonic()
                process = subprocess.Popen([sys.executable, "-m", "tfp_setflow.cli.setflow", *words], stdout=sys.stderr)
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    raise ValueError(f"setflow {words[0]} failed")
                cost = f"{time.monotonic() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
                figures[f"{words[0]}, {count:,} sets of {len(table):,} rows"] = cost
    return figures


def run() -> None:
    for name in set(TASKS.value) - set(_TASKS):
        raise ValueError(f"--tasks has {name!r}, but takes some of {', '.join(_TASKS)}")
    if set(TASKS.value) != {"size"} and not Path(DATA_DIR.value or "").expanduser().joinpath("wages.parquet").exists():
        raise ValueError("--data_dir must name the folder that holds wages.parquet and the other tables")
    tasks = dict(zip(_TASKS, (players, likelihood, size), strict=True))
    for name in TASKS.value:
        figures = tasks[name](Path(DATA_DIR.value or "").expanduser())
        write_json(path := Path(OUTPUT_DIR.value).expanduser() / f"{name}.json", figures)
        for key, value in figures.items():
            print(f"{name}: {key}: {value:.4f}" if isinstance(value, float) else f"{name}: {key}: {value}")
        print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    run_command(run)
