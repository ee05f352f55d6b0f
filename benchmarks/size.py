"""Times scoring and sampling from a thousand to a million points, with the peak of resident memory.

    python -m benchmarks.size

The points are one set, or sets of 1000. Each preset runs in a process of its own, with sizes rising. Needs Linux.
"""

import multiprocessing
import os
import resource
import time

from absl import app, flags

from tfp_setflow.arguments import PRESET_NAMES
from tfp_setflow.cli.process import pool_memory

PRESETS = flags.DEFINE_multi_enum("preset", ["default", "latent", "paper"], PRESET_NAMES, "May be repeated.")
MOST_POINTS = flags.DEFINE_integer("most_points", 1_000_000, "The largest size.", 1000)


def measure(preset: str, most_points: int) -> None:
    import numpy as np

    import tfp_setflow as sf

    model, rng = sf.SetFlow(3, preset), np.random.default_rng(0)
    model.log_prob(model.sample(1, 1000))  # traces both
    sizes = [10**power for power in range(3, 8) if 10**power <= most_points]
    for count, size in [*((1, size) for size in sizes), *((size // 1000, 1000) for size in sizes[2:])]:
        sets, start = rng.normal(size=(count, size, 3)), time.perf_counter()
        if not np.isfinite(model.log_prob(sets)).all():
            raise FloatingPointError(f"{preset} gave a score that is not finite")
        middle = time.perf_counter()
        model.sample(count, size)
        seconds, peak = (
            (middle - start, time.perf_counter() - middle),
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        figures = f"{seconds[0]:10.2f} {seconds[1]:10.2f} {peak * 1024 / 1e9:8.2f}"
        print(f"{preset:11} {count:5} x {size:9,} {figures}", flush=True)


def main(_: list[str]) -> None:
    pool_memory()
    print("preset       sets x    points  scoring s sampling s  peak GB")
    for preset in PRESETS.value:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(measure, (preset, MOST_POINTS.value))


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    app.run(main)
