"""Fits scans as `setflow fit` does, and sets its answers beside those of plain geometry, on unseen shapes.

    python -m experiments.scans --data_dir=DATA --classes=chair,airplane --output_dir=OUT

Shapes lie in the unit sphere. Models that are already in OUT are used again.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.support import scan_faults, scan_tasks, shape_flags
from experiments.support.command import run_command
from tfp_setflow.data import procedural

_TASKS = ["answers", "pose", "size"]
_LARGE_SIZES, _UNSEEN, _NOISE = (1000, 10_000, 100_000), 4000, 0.002

CLASSES = flags.DEFINE_list("classes", "chair,airplane", "The classes, each of which gets its own models.")
TASKS = flags.DEFINE_list("tasks", _TASKS, "Some of answers, pose and size.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/scans", "Where to write.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", 10, "The most time for each fit.", 0.001)
SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "The shapes to measure on.")
MAX_SHAPES = flags.DEFINE_integer("max_shapes", 200, "The most shapes to measure on.", 2)
flags.register_validator(CLASSES, lambda names: set(names) <= {"chair", "airplane"}, "must be chair or airplane")
flags.register_validator(TASKS, lambda names: set(names) <= set(_TASKS), f"must be among {', '.join(_TASKS)}")
flags.adopt_module_key_flags(shape_flags)


def in_unit_sphere(clouds: np.ndarray) -> np.ndarray:
    return clouds.astype(float) / np.linalg.norm(clouds, axis=-1).max(-1)[:, None, None]


def fitted(scans: Any, path: Path, normalize: str | None = None) -> Any:
    import tfp_setflow as sf

    if not path.exists():
        model = sf.SetDensity(normalize=normalize, max_minutes=MAX_MINUTES.value, verbose=True)
        model.fit(scans).save(path)
    return sf.SetDensity.load(path)


def report_poses(model: Any, scans: np.ndarray, rng: np.random.Generator) -> None:
    """Damaged shapes show that the few alarms are not for want of power."""
    damaged = [scan_faults.with_bulge(scan, rng)[0] for scan in scans]
    for title, own in (("good shapes", scans), ("shapes with a bulge", damaged)):
        p_values = model.anomalies([scan_faults.in_any_pose(scan, rng) for scan in own]).sets.p_value
        print(f"In random poses, {np.mean(p_values <= 0.05):.1%} of {len(own)} {title} have p <= 0.05.", flush=True)


def report_size(model: Any, name: str, rng: np.random.Generator) -> None:
    """The stored shapes have too few points, so this scan is of a built-in one."""
    from tfp_setflow.queries import predictive_log_prob

    scan = in_unit_sphere(procedural.dense_shape(name, _LARGE_SIZES[-1] + _UNSEEN, rng)[None])[0]
    unseen, scan = np.split(scan + _NOISE * rng.normal(size=scan.shape), [_UNSEEN])
    for attempt in ("first", "second"):
        start = time.perf_counter()
        model.anomalies([scan])
        print(f"Scoring {len(scan):,} points a {attempt} time takes {time.perf_counter() - start:.1f} s.")
    for size in _LARGE_SIZES:
        nats = predictive_log_prob(model.flow_, scan[:size], unseen).mean()
        print(f"Given {size:,} of them, an unseen point has {nats:.2f} nats.", flush=True)


def run() -> None:
    folder = Path(OUTPUT_DIR.value).expanduser()
    for name in CLASSES.value:
        splits, _ = shape_flags.read_shapes((name,))
        training, rng = in_unit_sphere(splits.train.points), np.random.default_rng(0)
        scans = rng.permutation(in_unit_sphere(getattr(splits, SPLIT.value).points))[: MAX_SHAPES.value]
        print(f"{name}: {len(scans)} {SPLIT.value} shapes.", flush=True)
        if "size" in TASKS.value:
            report_size(fitted(training, folder / f"{name}.keras"), name, np.random.default_rng(1))
        if "answers" in TASKS.value:
            scan_tasks.report(fitted(training, folder / f"{name}.keras"), name, training, scans, folder / f"{name}.png")
        if "pose" in TASKS.value:
            posed = [scan_faults.in_any_pose(scan, rng) for scan in training]
            report_poses(fitted(posed, folder / f"{name}_pose.keras", "pose"), scans, rng)
    print(f"The models and pictures are in {folder}")


if __name__ == "__main__":
    run_command(run)
