"""The flags of every command that trains. A command lists them with `flags.adopt_module_key_flags`."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from tfp_setflow.cli.command import PRESET_NAMES
from tfp_setflow.training import cluster
from tfp_setflow.training.schedule import Budget

if TYPE_CHECKING:
    import tensorflow as tf

    from tfp_setflow import SetFlow
    from tfp_setflow.training.checkpoint import RunState

OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Where to write. Default: a folder under runs/.")
PRESET = flags.DEFINE_enum("preset", "default", PRESET_NAMES, "The architecture.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", None, "Training time. Default: as the command's description says.")
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "Also stop after this many steps: a seed then repeats a run.", 1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "Adam's peak learning rate.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, the batches and the samples.", 0, 2**32 - 1)

for _flag in (MAX_MINUTES, LEARNING_RATE):
    flags.register_validator(_flag, lambda value: value is None or 0 < value < math.inf, "must be a positive number")


def output_folder(name: str) -> Path:
    folder = Path(OUTPUT_DIR.value or f"runs/{name}").expanduser()
    if cluster.is_chief():
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def train(
    folder: Path,
    default: Budget,
    batches: Callable[[int], "tf.data.Dataset"],
    validate: Callable[["SetFlow"], float],
    settings: dict[str, Any],
    is_last: bool = True,
    **model_options: Any,
) -> tuple["SetFlow", "RunState"]:
    """Trains `SetFlow(**model_options)` as the flags say. `settings` describe the data; see `training.run.train`.

    After a command's last training, only the chief goes on.
    """
    import keras

    from tfp_setflow import SetFlow
    from tfp_setflow.training import loop

    model_options.setdefault("preset", PRESET.value)
    settings = {**settings, "preset": model_options["preset"], "seed": SEED.value}
    budget = dataclasses.replace(default, minutes=MAX_MINUTES.value or default.minutes, steps=MAX_STEPS.value)
    cluster.strategy()  # It must come before TensorFlow's first operation.
    keras.utils.set_random_seed(SEED.value)
    print(
        f"Training the preset {settings['preset']} for up to {budget.minutes:g} minutes. "
        "Scores are nats an entity; higher is better.",
        flush=True,
    )
    result = loop.train(
        lambda: SetFlow(**model_options), batches, validate, folder, budget, LEARNING_RATE.value, settings
    )
    if is_last:
        cluster.leave_unless_chief()
    return result


def describe_run(model: "SetFlow", state: "RunState") -> dict[str, Any]:
    """The fields that every metrics.json has."""
    return {
        "likelihood": model.likelihood,
        "validation_nats_per_point": state.best_score,
        "training_minutes": state.seconds / 60,
        "steps": int(model.optimizer.iterations.numpy()),
        "best_step": state.best_step,
        **state.settings,
    }
