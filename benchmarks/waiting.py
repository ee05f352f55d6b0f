"""Times what a user of small data waits for: a fit and a gradient beside the imports, an answer beside the export's.

python -m benchmarks.waiting
"""

import os
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pandas as pd
import tensorflow as tf
from absl import app, flags, logging

import tfp_setflow as sf
from benchmarks import timing
from benchmarks.start_up import seconds_of, show, time_imports

flags.adopt_module_key_flags(timing)

_SETFLOW = "import runpy; runpy.run_module('tfp_setflow.cli.setflow', run_name='__main__')"
_SETS = 40
_SET_ROWS = 8
_LEVELS = [0.05, 0.5, 0.95]


def small_table() -> pd.DataFrame:
    """Two numbers that depend on each other and on their set."""
    rng = np.random.default_rng(0)
    owner = np.repeat(np.arange(_SETS), _SET_ROWS)
    x = rng.normal(size=_SETS)[owner] + rng.normal(size=len(owner))
    return pd.DataFrame({"batch": owner, "x": x, "y": np.sin(x) + rng.normal(0, 0.3, len(owner))})


def time_fits(folder: Path, importing: float) -> None:
    for name, options in {"table": ["--set_column=batch"], "regressor": ["--target=y", "--columns=x"]}.items():
        seconds = seconds_of(_SETFLOW, "fit", f"{folder}/rows.csv", f"--output={folder}/{name}.keras", *options)
        show(f"setflow fit, of a {name}", seconds, importing)


def time_first_gradient(importing: float) -> None:
    """Of the default model of surfaces, which is the largest."""
    model = sf.SetFlow(3)
    clouds = tf.random.stateless_normal([2, 1000, 3], [0, 0])
    start = time.perf_counter()
    with tf.GradientTape() as tape:
        scores = model.log_prob(clouds)
    tape.gradient(scores, model.trainable_variables)
    show("a first eager gradient", time.perf_counter() - start, importing)


def time_one_row(folder: Path, table: pd.DataFrame) -> None:
    model = sf.load(folder / "regressor.keras")
    sf.export(model, folder / "regressor")
    served = tf.saved_model.load(folder / "regressor")
    row = table[["x"]][:1]
    request = {"numbers": tf.constant(row.to_numpy()), "levels": tf.constant(_LEVELS, tf.float64)}
    tasks = {
        "ours, exported": lambda: served.signatures["quantiles"](**request),
        "in Python": lambda: model.predict_quantiles(row, _LEVELS),
    }
    timing.race("The quantiles of one row", tasks)


def time_one_set(folder: Path, table: pd.DataFrame) -> None:
    model = sf.SetDensity.load(folder / "table.keras")
    sf.export(model, folder / "table")
    served = tf.saved_model.load(folder / "table")
    rows = table[:_SET_ROWS] * [1, 0.9, 0.9]  # A set of the training would be answered by its fold.
    request = {"numbers": tf.constant(rows[["x", "y"]].to_numpy()[None]), "sizes": tf.constant([_SET_ROWS])}
    tasks = {
        "ours, exported": lambda: served.signatures["table_score"](**request),
        "in Python": lambda: model.score_samples(rows),
    }
    timing.race("The log-likelihood of one set", tasks)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    table = small_table()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.to_csv(folder / "rows.csv", index=False)
        importing = time_imports()
        time_fits(folder, importing)
        time_first_gradient(importing)
        time_one_row(folder, table)
        time_one_set(folder, table)


if __name__ == "__main__":
    app.run(main)
