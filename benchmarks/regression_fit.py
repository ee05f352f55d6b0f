"""Times default fits of a regressor in one process, and watches its memory.

    python -m benchmarks.regression_fit

Beside them, one member is trained for as many steps by Keras's own `fit`, and CatBoost's `MultiQuantile` is fitted
to the same rows. Needs the extra [rivals], and Linux for the resident size.
"""

import gc
import mmap
import os
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.datasets import make_friedman1

import tfp_setflow as sf
from experiments.support.target_rivals import LEVELS, catboost
from tfp_setflow.regression.plan import EnsemblePlan

ROWS = flags.DEFINE_integer("rows", 1000, "Rows of the first fit; each later one has one more.", 100)
FITS = flags.DEFINE_integer("fits", 12, "Fits in a row.", 2)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main(_: list[str]) -> None:
    regressor, seconds, predicting = sf.FlowRegressor(), [], []
    print("fit  seconds  resident MB")
    for index in range(FITS.value):
        X, y = make_friedman1(ROWS.value + index, noise=1, random_state=index)
        start = time.perf_counter()
        regressor.set_params(random_state=index).fit(X, y)
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        regressor.predict_quantiles(X, LEVELS)
        predicting.append(time.perf_counter() - start)
        print(f"{index + 1:3}  {seconds[-1]:7.1f}  {resident_megabytes():11.0f}", flush=True)
    start, ours = time.perf_counter(), seconds[0] + predicting[0]
    catboost(pd.DataFrame(X), pd.Series(y), pd.DataFrame(X), 0, None)
    theirs = time.perf_counter() - start
    print(f"First fit and {len(LEVELS)} quantiles a row: {ours:.1f} s; CatBoost {theirs:.1f} s; {ours / theirs:.2f}x")

    plan = EnsemblePlan.of(len(X), regressor.get_params())
    model = sf.RegressionFlow(X.shape[1], width=plan.width)
    model.compile(keras.optimizers.AdamW(plan.learning_rate, plan.weight_decay, global_clipnorm=1.0))
    start = time.perf_counter()
    model.fit(X, y, plan.batch_size, plan.max_steps * plan.batch_size // len(X), verbose=0)
    plain = time.perf_counter() - start
    print(f"One member by Keras's fit: {plain:.1f} s, or {plain / np.median(seconds[1:]):.1f} times a whole later fit")


if __name__ == "__main__":
    app.run(main)
