"""Trains a preset on airplanes with one idea taken out at a time, and compares on validation shapes.

    python -m experiments.ablate --data_dir=DATA --preset=default

Every variant takes the same number of steps on the same shapes. Test shapes are not used.
"""

from absl import flags

from experiments.support import shape_flags
from experiments.support.command import run_command
from experiments.support.margins import with_margin

PRESET = flags.DEFINE_enum("preset", "default", ["default", "latent"], "The model to take apart.")
ONLY = flags.DEFINE_list("only", None, "The ablations to run. Default: all of the preset's.")
MAX_STEPS = flags.DEFINE_integer("max_steps", 1000, "Training steps of each variant.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and the batches.", 0, 2**32 - 1)
flags.adopt_module_key_flags(shape_flags)


def run() -> None:
    splits, _ = shape_flags.read_shapes(("airplane",))

    from experiments.support import ablations
    from tfp_setflow.training import cluster

    cluster.strategy()  # It must come before TensorFlow's first operation.
    variants = ablations.variants(PRESET.value)
    names = list(variants) if ONLY.value is None else list(dict.fromkeys(["whole", *ONLY.value]))
    variants["no_mean_deviation"] = variants["whole"]  # The name is released, but neither preset has that layer.
    if unknown := [name for name in names if name not in variants]:
        raise ValueError(f"--only names {unknown[0]!r}, but {PRESET.value} has {', '.join(variants)}")
    print("Validation nats a point (lower bounds), and the paired change with two standard errors.")
    scores = {}
    for name in names:
        try:
            scores[name] = ablations.validation_scores(
                PRESET.value, variants[name], splits, MAX_STEPS.value, SEED.value
            )
            print(f"{name:18} {scores[name].mean():7.3f}  {with_margin(scores[name] - scores['whole'])}", flush=True)
        except FloatingPointError:
            if name == "whole":
                raise
            print(f"{name:18} diverged", flush=True)


if __name__ == "__main__":
    run_command(run, distributed=True)
