"""Trains on negatively correlated Gaussian sets for a minute, and measures the distance to their true density.

    python -m experiments.correlated --output_dir=OUT

No model of entities that are independent given a latent variable can fit them: compare --preset=bruno.
"""

import numpy as np
from absl import flags

from experiments.support import correlated, training_flags
from experiments.support.command import run_command, write_json
from experiments.support.margins import standard_error, with_margin
from tfp_setflow.training.schedule import Schedule

_SCHEDULE, _BATCH_SIZE, _HELD_OUT_SETS = Schedule(minutes=1, validations=2), 128, 5000

SET_SIZE = flags.DEFINE_integer("set_size", 5, "Entities in a set.", 2, 100)
flags.adopt_module_key_flags(training_flags)


def run() -> None:
    size, folder = SET_SIZE.value, training_flags.output_folder(f"correlated-{training_flags.PRESET.value}")
    rng = np.random.default_rng(np.random.SeedSequence(0).spawn(1)[0])  # apart from every training batch's
    validation, test = (correlated.generate(_HELD_OUT_SETS, size, rng) for _ in range(2))

    model, facts = training_flags.train(
        folder,
        _SCHEDULE,
        lambda _, rng: (correlated.generate(_BATCH_SIZE, size, rng), None),
        lambda model: float(np.mean(model.log_prob(validation))) / size,
        {"data": "correlated", "set_size": size},
        entity_size=correlated.ENTITY_SIZE,
    )

    truth = correlated.log_prob(test) / size
    gaps = truth - model.log_prob(test).numpy() / size
    metrics = {"truth": truth.mean(), "gap": gaps.mean(), "standard_error": standard_error(gaps)}
    write_json(folder / "metrics.json", {**metrics, **facts})
    kind = model.likelihood.replace("_", " ")
    print(f"Test: {with_margin(gaps)} nats a point (two standard errors; {kind}) below the true {truth.mean():.3f}.")
    print(f"Wrote model.keras and metrics.json in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
