"""Makes Table 1 of the Set Flow paper, and plots the likelihood of airplanes against minutes of training.

    python -m experiments.table1 --data_dir=DATA --output_dir=OUT

Each cell is one run of experiments.modelnet, in a folder of its own. Run the same command again to resume.
"""

import json
import math
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from experiments.support import likelihood_table, shape_flags
from experiments.support.command import run_command, write_json
from experiments.support.likelihood_table import Cell
from experiments.support.published import FLOWSCAN, TASKS
from tfp_setflow.data import modelnet
from tfp_setflow.io.atomic import atomic_write


class Training(NamedTuple):
    preset: str
    task: str
    minutes: float


PLAN = (
    Training("paper", "airplane", 10),
    Training("paper", "airplane", 60),
    Training("paper", "chair", 15),
    Training("paper", "all", 75),
    Training("paper", "labelled", 35),
    Training("default", "airplane", 10),
    Training("default", "chair", 10),
    Training("default", "all", 6),
    Training("default", "labelled", 6),
    Training("pilet_vae", "airplane", 10),
    Training("pilet", "airplane", 10),
    Training("bruno", "airplane", 10),
)
_PRESETS = list(dict.fromkeys(training.preset for training in PLAN))

OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/table1", "Where to write.")
PRESETS = flags.DEFINE_list("presets", _PRESETS, "The rows to make.")
COLUMNS = flags.DEFINE_list("tasks", list(TASKS), "The columns to make.")
TIME_FACTOR = flags.DEFINE_float("time_factor", 1, "Multiplies the minutes of every training.")
flags.register_validator(PRESETS, lambda names: set(names) <= set(_PRESETS), f"must be among {', '.join(_PRESETS)}")
flags.register_validator(COLUMNS, lambda names: set(names) <= set(TASKS), f"must be among {', '.join(TASKS)}")
flags.register_validator(TIME_FACTOR, lambda value: 0 < value < math.inf, "must be a positive number")
flags.adopt_module_key_flags(shape_flags)


def train(training: Training, folder: Path) -> None:
    """In a process of its own, since a process never frees the graphs that it has traced."""
    task = TASKS[training.task]
    options = [
        f"--preset={training.preset}",
        f"--class={task.classes}",
        f"--condition_on_class={task.is_labelled}",
        f"--training_minutes={training.minutes}",
        f"--output_dir={folder}",
        "--noexport",
        *(flag.serialize() for flag in flags.FLAGS.get_flags_for_module(shape_flags) if flag.present),
    ]
    if subprocess.run([sys.executable, "-m", "experiments.modelnet", *options], check=False).returncode:
        raise ValueError(f"the run in {folder} failed, as it says above. The same command resumes it")


def flowscan_scores(training: Training, folder: Path) -> np.ndarray:
    """Tests a finished run under FlowScan's protocol, once."""
    path = folder / "flowscan.json"
    if not path.exists():
        import tfp_setflow as sf
        from experiments.support.clouds import nats_per_point

        splits, _ = shape_flags.read_shapes(modelnet.parse_classes(TASKS[training.task].classes))
        scores = nats_per_point(sf.load(folder / "model.keras"), splits.test, under="flowscan")
        write_json(path, {"test_nats_per_point_by_shape": scores.tolist()})
    return np.array(json.loads(path.read_bytes())["test_nats_per_point_by_shape"])


def finished(training: Training, root: Path) -> Cell:
    folder = root / f"{training.preset}-{training.task}-{training.minutes:g}"
    if not (folder / "metrics.json").exists():
        print(f"Training {folder}", flush=True)
        train(training, folder)
    metrics = json.loads((folder / "metrics.json").read_bytes())
    if metrics["protocol"] != "default":
        raise ValueError(f"{folder} was last tested under {metrics['protocol']!r}: delete its metrics.json")
    if (metrics["data"] == "procedural") == shape_flags.are_real():
        raise ValueError(f"{folder} holds a run on {metrics['data']} shapes: choose another --output_dir")
    meets_flowscan = training.preset == "default" and training.task in FLOWSCAN.figures
    return Cell(
        training.preset,
        training.task,
        training.minutes,
        likelihood=metrics["likelihood"],
        scores=np.array(metrics["test_nats_per_point_by_shape"]),
        validation_curve=metrics["validation_curve"],
        flowscan_scores=flowscan_scores(training, folder) if meets_flowscan else None,
    )


def run() -> None:
    plan = [
        training._replace(minutes=TIME_FACTOR.value * training.minutes)
        for training in PLAN
        if training.preset in PRESETS.value and training.task in COLUMNS.value
    ]
    if not plan:
        raise ValueError("none of these --presets is trained on these --tasks: the rivals learn only airplanes")
    root = Path(OUTPUT_DIR.value).expanduser()
    print(f"{len(plan)} trainings take {sum(training.minutes for training in plan):g} minutes in all.", flush=True)
    cells = [finished(training, root) for training in plan]

    text = likelihood_table.as_markdown(cells, shape_flags.are_real())
    with atomic_write(root / "table.md") as temporary:
        temporary.write_text(text, encoding="utf-8")
    print(text)
    airplanes = [cell for cell in cells if cell.task == "airplane"]
    if airplanes:
        with atomic_write(root / "minutes.png") as temporary:
            likelihood_table.plot_minutes(airplanes, shape_flags.are_real()).savefig(temporary)
    print(f"Wrote table.md{' and minutes.png' * bool(airplanes)} in {root}")


if __name__ == "__main__":
    run_command(run)
