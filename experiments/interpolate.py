"""Trains one model of airplanes, chairs and lamps for 5 minutes, and draws paths from a chair to each of them.

python -m experiments.interpolate --data_dir=DATA --output_dir=OUT
"""

import functools

import numpy as np
from absl import flags

from experiments.support import shape_flags, training_flags
from experiments.support.command import run_command, write_json
from tfp_setflow.data import protocol
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.metrics import chamfer
from tfp_setflow.training.schedule import Schedule

_CLASSES = ("chair", "lamp", "airplane")
_SCHEDULE, _STEPS = Schedule(minutes=5, validations=2), 7

flags.adopt_module_key_flags(shape_flags)
flags.adopt_module_key_flags(training_flags)


def run() -> None:
    splits, settings = shape_flags.read_shapes(_CLASSES)
    folder = training_flags.output_folder(f"{splits.source}-interpolation-{training_flags.PRESET.value}")

    import tfp_setflow as sf
    from experiments.support import clouds
    from tfp_setflow.plots.clouds import plot_cloud_rows

    recipe = clouds.Recipe.of(training_flags.PRESET.value)
    model, facts = training_flags.train(
        folder,
        _SCHEDULE,
        functools.partial(recipe.draw, splits.train, False),
        lambda model: clouds.validation_score(model, splits.validation),
        {**settings, "condition_on_class": False},
        other_work=28,
        soap=recipe.soap,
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
    write_json(folder / "metrics.json", {"end_chamfer": np.max(errors), **facts})
    print(f"The ends lie within a Chamfer distance of {np.max(errors):.1e} of the test shapes that they reproduce.")
    print(f"Wrote interpolation.png, model.keras and metrics.json in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
