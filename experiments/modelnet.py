"""Trains a set flow on ModelNet40 point clouds for 10 minutes, then scores, exports and draws it.

    python -m experiments.modelnet --class=airplane --data_dir=DATA --output_dir=OUT

Without --data_dir or --download it trains for 2 minutes on built-in procedural shapes. Run the same command again
to resume an interrupted run.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from absl import flags

from experiments.support import protocol_flag, shape_flags, training_flags
from experiments.support.command import run_command, write_json
from experiments.support.margins import standard_error, with_margin
from tfp_setflow.data import modelnet, protocol
from tfp_setflow.data.shapes import Splits
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.training.schedule import Schedule

if TYPE_CHECKING:
    from tfp_setflow import SetFlow

_REAL_SCHEDULE, _PROCEDURAL_SCHEDULE = Schedule(minutes=10, validations=5), Schedule(minutes=2, validations=2)
_DENSE_SIZE, _PICTURE_COLUMNS = 10_000, 6
_OTHER_WORK = 15  # seconds of tracing, exporting and drawing

CLASS = flags.DEFINE_string("class", "airplane", "A ModelNet40 class, a comma-separated list of them, or 'all'.")
CONDITION = flags.DEFINE_bool("condition_on_class", False, "Give the model each shape's class.")
EXPORT = flags.DEFINE_bool("export", True, "Also write the model for TF Serving.")
flags.adopt_module_key_flags(protocol_flag)
flags.adopt_module_key_flags(shape_flags)
flags.adopt_module_key_flags(training_flags)


def draw_samples(model: "SetFlow", splits: Splits, path: Path) -> None:
    """Six real shapes, the first twelve samples, and the same twelve with many more points."""
    from tfp_setflow.plots.clouds import plot_cloud_rows

    points, labels = protocol.fixed_sets(splits.validation, _PICTURE_COLUMNS)

    def draw(size: int) -> list[np.ndarray]:
        count = 2 * _PICTURE_COLUMNS
        condition = np.resize(labels, count) if model.num_classes else None
        return list(model.sample(count, size, condition, seed=training_flags.SEED.value).numpy())

    usual = draw(protocol.TEST_SET_SIZE)
    dense = draw(_DENSE_SIZE)
    rows = {
        "procedural" if splits.source == "procedural" else "real": list(points),
        "samples 1-6": usual[:_PICTURE_COLUMNS],
        "samples 7-12": usual[_PICTURE_COLUMNS:],
        f"1-6, {_DENSE_SIZE:,} points": dense[:_PICTURE_COLUMNS],
        f"7-12, {_DENSE_SIZE:,} points": dense[_PICTURE_COLUMNS:],
    }
    with atomic_write(path) as temporary:
        plot_cloud_rows(rows).savefig(temporary)


def run() -> None:
    classes = modelnet.parse_classes(CLASS.value)
    splits, settings = shape_flags.read_shapes(classes)
    is_real = splits.source != "procedural"
    subject = "-".join(classes) if len(classes) <= 4 else f"{len(classes)}-classes"
    folder = training_flags.output_folder(
        f"{splits.source}-{subject}-{training_flags.PRESET.value}{'-labelled' * CONDITION.value}"
    )

    # Imported only now, so that --help and a mistake in the flags or the data answer at once.
    import tfp_setflow as sf
    from experiments.support import clouds

    recipe = clouds.Recipe.of(training_flags.PRESET.value)
    model, facts = training_flags.train(
        folder,
        _REAL_SCHEDULE if is_real else _PROCEDURAL_SCHEDULE,
        functools.partial(recipe.draw, splits.train, CONDITION.value),
        lambda model: clouds.validation_score(model, splits.validation),
        {**settings, "condition_on_class": CONDITION.value},
        other_work=_OTHER_WORK + clouds.scoring_seconds(training_flags.PRESET.value) * len(splits.test.points),
        soap=recipe.soap,
        entity_size=3,
        num_classes=len(classes) * CONDITION.value,
    )

    print(f"Testing and sampling the weights of step {facts['best_step']}.", flush=True)
    tested_under = protocol_flag.PROTOCOL.value
    scores = clouds.nats_per_point(model, splits.test, under=tested_under)
    metrics = {
        "test_nats_per_point": scores.mean(),
        "standard_error": standard_error(scores),
        "protocol": tested_under,
        "set_size": protocol.TEST_SET_SIZES[tested_under],
        **facts,
        "test_nats_per_point_by_shape": scores.tolist(),
    }
    write_json(folder / "metrics.json", metrics)
    if EXPORT.value:
        sf.export(model, folder / "saved_model")
    draw_samples(model, splits, folder / "samples.png")

    kind = model.likelihood.replace("_", " ") + ("" if is_real else ", on procedural shapes")
    if tested_under == "flowscan":
        kind += ", under FlowScan's protocol"
    print(f"Test: {with_margin(scores)} nats a point (two standard errors; {kind}).")
    exported = "saved_model/, " if EXPORT.value else ""
    print(f"Wrote model.keras, {exported}metrics.json, samples.png, logs/ and checkpoint.npz in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
