"""Times commands from their start to the end of their first training step, beside importing the libraries.

python -m benchmarks.start_up
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import app, flags

DATA_DIR = flags.DEFINE_string("data_dir", None, "ModelNet40. Without it, the time includes making procedural shapes.")

_IMPORTS = "import os, tensorflow, keras, tensorflow_probability as tfp; tfp.distributions.Normal; os._exit(0)"
# Runs a module as a command, and leaves when it first asks for something that follows a step.
_UNTIL_A_STEP = """
import os, runpy, sys
from tfp_setflow.training import loop, schedule
rates = schedule.Schedule.rates
schedule.Schedule.rates = lambda *given: rates(*given)[:1]
loop.Progress.update = lambda *_: os._exit(0)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
sys.exit("it took no step")
"""


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def time_imports() -> float:
    seconds = min(seconds_of(_IMPORTS) for _ in range(2))
    show("importing TensorFlow, Keras, TFP", seconds, seconds)
    return seconds


def show(title: str, seconds: float, importing: float) -> None:
    print(f"{title:32} {seconds:5.1f} s {seconds / importing:4.1f}x", flush=True)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        np.save(folder / "sets.npy", rng.normal(size=(100, 50, 3)))
        surfaces = rng.normal(size=(100, 1000, 3))
        np.save(folder / "scans.npy", surfaces / np.linalg.norm(surfaces, axis=-1, keepdims=True))
        np.savetxt(folder / "table.csv", rng.normal(size=(1000, 2)), delimiter=",", header="x,y", comments="")
        fit = ["tfp_setflow.cli.setflow", "fit", f"--output={folder}/model.keras"]
        modelnet = [
            "experiments.modelnet",
            f"--output_dir={folder}",
            *[f"--data_dir={DATA_DIR.value}"] * bool(DATA_DIR.value),
        ]
        commands = {
            "setflow fit, of arrays of sets": [*fit, f"{folder}/sets.npy"],
            "setflow fit, of scans": [*fit, f"{folder}/scans.npy", "--preset=default"],
            "setflow fit, of a regressor": [*fit, f"{folder}/table.csv", "--target=y"],
            **{f"modelnet, {preset}": [*modelnet, f"--preset={preset}"] for preset in ("default", "paper")},
        }
        importing = time_imports()
        for title, command in commands.items():
            show(title, seconds_of(_UNTIL_A_STEP, *command), importing)


if __name__ == "__main__":
    app.run(main)
