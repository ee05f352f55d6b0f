"""The flags of every command that trains. A command lists them with `flags.adopt_module_key_flags`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from experiments.support.command import leave_unless_chief
from tfp_setflow.arguments import PRESET_NAMES
from tfp_setflow.training import cluster
from tfp_setflow.training.schedule import Schedule

if TYPE_CHECKING:
    from tfp_setflow import SetFlow
    from tfp_setflow.training.graph_steps import Draw

OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Where to write. Default: a folder under runs/.")
PRESET = flags.DEFINE_enum("preset", "default", PRESET_NAMES, "The architecture.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", None, "Training time. Default: as the command's description says.")
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "Also stop after this many steps: a seed then repeats a run.", 1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "The peak learning rate.")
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
    default: Schedule,
    draw: "Draw",
    validate: Callable[["SetFlow"], float],
    settings: dict[str, Any],
    is_last: bool = True,
    soap: bool = False,
    **model_options: Any,
) -> tuple["SetFlow", dict[str, Any]]:
    """Trains `SetFlow(**model_options)` as the flags say, and gives the fields that every metrics.json has.

    `settings` describe the data. After a command's last training, only the chief goes on.
    """
    from experiments.support.runs import train_in
    from tfp_setflow import SetFlow

    model_options.setdefault("preset", PRESET.value)
    settings = {**settings, "preset": model_options["preset"], "seed": SEED.value}
    schedule = Schedule(LEARNING_RATE.value, MAX_STEPS.value, MAX_MINUTES.value or default.minutes, default.validations)
    print(
        f"Training the preset {settings['preset']} for up to {schedule.minutes:g} minutes. "
        "Scores are nats an entity; higher is better.",
        flush=True,
    )
    model, state, curve = train_in(folder, lambda: SetFlow(**model_options), draw, validate, schedule, settings, soap)
    if is_last:
        leave_unless_chief()
    return model, {
        "likelihood": model.likelihood,
        "validation_nats_per_point": state.best_score,
        "validation_curve": curve,
        "training_minutes": state.seconds / 60,
        "steps": state.step,
        "best_step": state.best_step,
        **settings,
    }
