"""Trains a set flow on ModelNet40 point clouds, then scores, exports and draws it.

    python -m experiments.modelnet --class=airplane --data_dir=DATA --output_dir=OUT

Without --data_dir or --download it trains briefly on built-in procedural shapes. Run the same command again to
resume an interrupted run.
"""

import json
import logging
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import app, flags

from tfp_setflow.data import download, modelnet, procedural, protocol
from tfp_setflow.data.shapes import Splits
from tfp_setflow.files import atomic_write
from tfp_setflow.training.budget import Budget

if TYPE_CHECKING:
    from tfp_setflow import SetFlow

_REAL_MINUTES, _PROCEDURAL_MINUTES = 15.0, 2.0
_DOWNLOAD_DIR = "~/.cache/tfp_setflow"
_PICTURE_SIZES, _PICTURE_COLUMNS = (256, 1000, 10_000), 6
_VALIDATION_SHAPES = 200

CLASS = flags.DEFINE_string("class", "airplane", "A ModelNet40 class, a comma-separated list of them, or 'all'.")
DATA_DIR = flags.DEFINE_string("data_dir", None, "Prepared .npz clouds, the official OFF tree or the HDF5 release.")
DOWNLOAD = flags.DEFINE_bool("download", False, f"Fetch the official archive into --data_dir, or {_DOWNLOAD_DIR}.")
DOWNLOAD_URL = flags.DEFINE_string("download_url", download.OFFICIAL_URL, "The archive's address, for a mirror.")
DOWNLOAD_SHA256 = flags.DEFINE_string("download_sha256", download.OFFICIAL_SHA256, "The archive's expected hash.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Where to write. Default: a folder under runs/.")
PRESET = flags.DEFINE_enum("preset", "default", ["default", "latent", "paper"], "The architecture.")
CONDITION = flags.DEFINE_bool("condition_on_class", False, "Give the model each shape's class.")
MAX_MINUTES = flags.DEFINE_float(
    "max_minutes", None, f"Training time. Default: {_REAL_MINUTES:g}, or {_PROCEDURAL_MINUTES:g} on procedural shapes."
)
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "Also stop after this many steps: a seed then repeats a run.", 1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "Adam's peak learning rate.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, the batches and the samples.", 0, 2**32 - 1)

for flag in (MAX_MINUTES, LEARNING_RATE):
    flags.register_validator(flag, lambda value: value is None or 0 < value < math.inf, "must be a positive number")


def read_shapes(classes: tuple[str, ...]) -> Splits:
    if DOWNLOAD.value:
        folder = download.download_modelnet(DATA_DIR.value or _DOWNLOAD_DIR, DOWNLOAD_URL.value, DOWNLOAD_SHA256.value)
        return modelnet.read(folder, classes)
    if DATA_DIR.value is not None:
        return modelnet.read(DATA_DIR.value, classes)
    print(
        "No data was given, so this run uses built-in procedural shapes. Its figures say nothing about ModelNet40.\n"
        "For the real shapes, add --download, or --data_dir=FOLDER if you have them."
    )
    return procedural.generate(classes)


def draw_samples(model: "SetFlow", splits: Splits, path: Path) -> None:
    from tfp_setflow.plots.clouds import plot_cloud_rows

    shown = np.linspace(0, len(splits.validation.points) - 1, _PICTURE_COLUMNS).astype(int)
    labels = splits.validation.labels[shown] if model.num_classes else None
    rows = {"procedural" if splits.source == "procedural" else "real": list(splits.validation.points[shown, :1000])}
    for size in _PICTURE_SIZES:
        rows[f"{size:,} sampled"] = list(model.sample(_PICTURE_COLUMNS, size, labels, seed=SEED.value).numpy())
    with atomic_write(path) as temporary:
        plot_cloud_rows(rows).savefig(temporary)


def run() -> None:
    classes = modelnet.parse_classes(CLASS.value)
    splits = read_shapes(classes)
    is_real = splits.source != "procedural"
    counts = {name: len(getattr(splits, name).points) for name in ("train", "validation", "test")}
    print("Shapes: " + ", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)
    subject = "-".join(classes) if len(classes) <= 4 else f"{len(classes)}-classes"
    name = f"{splits.source}-{subject}-{PRESET.value}{'-labelled' * CONDITION.value}"
    folder = Path(OUTPUT_DIR.value or f"runs/{name}").expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    budget = Budget(MAX_MINUTES.value or (_REAL_MINUTES if is_real else _PROCEDURAL_MINUTES), MAX_STEPS.value)
    settings: dict[str, Any] = {
        "classes": list(classes),
        "data": splits.source,
        "shapes": counts,
        "preset": PRESET.value,
        "condition_on_class": CONDITION.value,
        "seed": SEED.value,
    }

    # Imported only now, so that --help and a mistake in the flags or the data answer at once.
    import keras

    import tfp_setflow as sf
    from tfp_setflow.training import clouds
    from tfp_setflow.training.run import train

    keras.utils.set_random_seed(SEED.value)
    print(f"Training for up to {budget.minutes:g} minutes. Scores are nats a point; higher is better.", flush=True)
    model, state = train(
        lambda: sf.SetFlow(3, PRESET.value, num_classes=len(classes) * CONDITION.value),
        lambda step: clouds.training_batches(splits.train, CONDITION.value, SEED.value, step),
        lambda model: float(clouds.nats_per_point(model, splits.validation, _VALIDATION_SHAPES).mean()),
        folder,
        budget,
        LEARNING_RATE.value,
        settings,
    )

    print(f"Testing, exporting and sampling the weights of step {state.best_step}.", flush=True)
    scores = clouds.nats_per_point(model, splits.test)
    error = scores.std(ddof=1) / math.sqrt(len(scores)) if len(scores) > 1 else None
    metrics = {
        "test_nats_per_point": scores.mean(),
        "standard_error": error,
        "likelihood": model.likelihood,
        "set_size": protocol.TEST_SET_SIZE,
        "validation_nats_per_point": state.best_score,
        "training_minutes": state.seconds / 60,
        "steps": int(model.optimizer.iterations.numpy()),
        "best_step": state.best_step,
        **settings,
        "test_nats_per_point_by_shape": scores.tolist(),
    }
    with atomic_write(folder / "metrics.json") as temporary:
        temporary.write_text(json.dumps(metrics, indent=2) + "\n")
    sf.export(model, folder / "saved_model")
    draw_samples(model, splits, folder / "samples.png")

    margin = f" +- {2 * error:.3f} (two standard errors)" if error else ""
    print(
        f"Test: {scores.mean():.3f}{margin} nats a point, a lower bound{'' if is_real else ', on procedural shapes'}."
    )
    print(f"Wrote model.keras, saved_model/, metrics.json, samples.png, logs/ and checkpoint.npz in {folder}")


def main(argv: list[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}: options are flags, such as --class=airplane")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for library in ("tensorflow", "absl"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        run()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes from the last checkpoint.")


if __name__ == "__main__":
    app.run(main)
