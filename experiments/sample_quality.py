"""Scores the samples of finished runs against test shapes, beside what training shapes score.

python -m experiments.sample_quality --runs=OUT1,OUT2 --data_dir=DATA
"""

import numpy as np
from absl import flags

from experiments.support import run_folders, shape_flags
from experiments.support.command import run_command
from tfp_setflow.data import protocol
from tfp_setflow.metrics import sample_quality

MAX_SHAPES = flags.DEFINE_integer("max_shapes", 200, "Clouds on each side; time grows with its square.", 2)
SEEDS = flags.DEFINE_integer("seeds", 1, "How many times each model's samples are drawn.", 1)
DISTANCES = flags.DEFINE_multi_enum("distance", ["chamfer", "emd"], ["chamfer", "emd"], "May be repeated.")
flags.adopt_module_key_flags(run_folders)
flags.adopt_module_key_flags(shape_flags)


def report(name: str, samples: np.ndarray, references: np.ndarray) -> None:
    for distance in DISTANCES.value:
        quality = sample_quality(samples, references, distance)
        shares = f"coverage {quality.coverage:6.1%}  1-NNA {quality.nearest_neighbor_accuracy:6.1%}"
        print(f"{distance:8} MMD {quality.mmd:.5f}  {shares}  {name}", flush=True)


def run() -> None:
    runs = run_folders.read_runs()
    splits, data = shape_flags.read_shapes(tuple(runs[0].data["classes"]))
    run_folders.require_data(runs[0], data)
    references, labels = protocol.fixed_sets(splits.test, min(MAX_SHAPES.value, len(splits.train.points)))
    count, size, _ = references.shape
    print(f"{count} clouds of {size} points against as many test shapes.", flush=True)

    import tfp_setflow as sf

    models = [sf.load(each.folder / "model.keras") for each in runs]
    report("training shapes", protocol.fixed_sets(splits.train, count)[0], references)
    for each, model in zip(runs, models, strict=True):
        for seed in range(SEEDS.value):
            samples = model.sample(count, size, labels if model.num_classes else None, seed=seed).numpy()
            report(f"{each.folder}, seed {seed}", samples, references)


if __name__ == "__main__":
    run_command(run)
