"""Trains one model of airplanes, chairs and lamps for 5 minutes, and draws paths from a chair to each of them.

python -m experiments.interpolate --data_dir=DATA --output_dir=OUT
"""

import numpy as np
from absl import flags

from tfp_setflow.cli import shapes, training
from tfp_setflow.cli.command import run_command, write_json
from tfp_setflow.data import protocol
from tfp_setflow.files import atomic_write
from tfp_setflow.metrics import chamfer
from tfp_setflow.training.budget import Budget

_CLASSES = ("chair", "lamp", "airplane")
_BUDGET, _STEPS = Budget(5, validations=2), 7

flags.adopt_module_key_flags(shapes)
flags.adopt_module_key_flags(training)


def run() -> None:
    splits, settings = shapes.read_shapes(_CLASSES)
    folder = training.output_folder(f"{splits.source}-interpolation-{training.PRESET.value}")

    import tfp_setflow as sf
    from tfp_setflow.plots.clouds import plot_cloud_rows
    from tfp_setflow.training import clouds

    feed = clouds.Feed.of(training.PRESET.value)
    model, state = training.train(
        folder,
        _BUDGET,
        lambda step: clouds.training_batches(splits.train, False, training.SEED.value, step, feed),
        lambda model: clouds.validation_score(model, splits.validation),
        {**settings, "condition_on_class": False},
        entity_size=3,
    )

    points, labels = protocol.fixed_sets(splits.test)
    start, paths, errors = points[0], {}, []
    for label, name in enumerate(_CLASSES):
        end = points[labels == label][-1]
        path = paths[f"chair to {name}"] = list(sf.interpolate(model, start, end, _STEPS).numpy())
        errors += [chamfer(path[0], start), chamfer(path[-1], end)]
    with atomic_write(folder / "interpolation.png") as temporary:
        plot_cloud_rows(paths).savefig(temporary)
    write_json(folder / "metrics.json", {"end_chamfer": np.max(errors), **training.describe_run(model, state)})
    print(f"The ends lie within a Chamfer distance of {np.max(errors):.1e} of the test shapes that they reproduce.")
    print(f"Wrote interpolation.png, model.keras and metrics.json in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
