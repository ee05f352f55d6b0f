"""The flags of every command that trains. A command lists them with `flags.adopt_module_key_flags`."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from experiments.support.command import leave_unless_chief
from tfp_setflow.arguments import PRESET_NAMES
from tfp_setflow.training import cluster, deadline
from tfp_setflow.training.schedule import Schedule

if TYPE_CHECKING:
    from tfp_setflow import SetFlow
    from tfp_setflow.training.graph_steps import Draw

_BEGAN = time.monotonic()  # A command imports this file before TensorFlow, and before it reads any data.

OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Where to write. Default: a folder under runs/.")
PRESET = flags.DEFINE_enum("preset", "default", PRESET_NAMES, "The architecture.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", None, "The time for the whole command, most of which trains.")
TRAINING_MINUTES = flags.DEFINE_float("training_minutes", None, "The time for training alone. Default: see above.")
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "Also stop after this many steps: a seed then repeats a run.", 1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "The peak learning rate.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, the batches and the samples.", 0, 2**32 - 1)

for _flag in (MAX_MINUTES, TRAINING_MINUTES, LEARNING_RATE):
    flags.register_validator(_flag, lambda value: value is None or 0 < value < math.inf, "must be a positive number")
flags.mark_flags_as_mutual_exclusive([MAX_MINUTES, TRAINING_MINUTES])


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
    other_work: float = 6,
    share: float = 1,
    soap: bool = False,
    **model_options: Any,
) -> tuple["SetFlow", dict[str, Any]]:
    """Trains `SetFlow(**model_options)` as the flags say, and gives the fields that every metrics.json has.

    `settings` describe the data. `other_work` is about the seconds of tracing before the training, and of testing and
    drawing after it. All that is to end within this `share` of `--max_minutes`. The command's last training has a share
    of 1, and after it only the chief goes on.
    """
    from experiments.support.runs import train_in
    from tfp_setflow import SetFlow

    model_options.setdefault("preset", PRESET.value)
    settings = {**settings, "preset": model_options["preset"], "seed": SEED.value}
    limit = share * (MAX_MINUTES.value or math.inf)
    minutes = limit if MAX_MINUTES.value else TRAINING_MINUTES.value or default.minutes
    schedule = Schedule(LEARNING_RATE.value, MAX_STEPS.value, minutes, default.validations)
    print(
        f"Training the preset {settings['preset']} for up to {schedule.minutes:g} minutes. "
        "Scores are nats an entity; higher is better.",
        flush=True,
    )
    with deadline.ending_within(limit, _BEGAN):
        model, state, curve = train_in(
            folder, lambda: SetFlow(**model_options), draw, validate, schedule, settings, soap, other_work
        )
    if share == 1:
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
