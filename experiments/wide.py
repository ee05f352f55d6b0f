"""Trains on sets of images or of time series, and compares with independent entities. Each model gets a minute.

    python -m experiments.wide --data=digits --output_dir=OUT

The house sales come with plotnine: in a checkout, pip install ".[wide]".
"""

import numpy as np
from absl import flags

from experiments.support import training_flags, wide
from experiments.support.command import run_command, write_json
from experiments.support.margins import standard_error, with_margin
from tfp_setflow.training.schedule import Schedule

_SCHEDULE, _BATCH_SIZE = Schedule(minutes=1, validations=40), 16  # So little data overfits soon.
_READERS = {"digits": wide.digits, "house_sales": wide.house_sales}

DATA = flags.DEFINE_enum("data", "digits", list(_READERS), "Images of one digit, or years of one city's sales.")
flags.adopt_module_key_flags(training_flags)


def run() -> None:
    try:
        groups = _READERS[DATA.value]()
    except ModuleNotFoundError as error:
        raise ValueError(f"{DATA.value} needs {error.name}: install this package with its extra [wide]") from error
    folder = training_flags.output_folder(f"{DATA.value}-{training_flags.PRESET.value}")
    validation, test = groups.cut(groups.validation), groups.cut(groups.test)

    scores, runs = {}, {}
    for preset in dict.fromkeys([training_flags.PRESET.value, "independent"]):
        model, facts = training_flags.train(
            folder / preset,
            _SCHEDULE,
            lambda _, rng: (groups.draw(_BATCH_SIZE, rng), None),
            lambda model: float(np.mean(model.log_prob(validation))) / groups.set_size,
            {"data": DATA.value},
            entity_size=test.shape[-1],
            preset=preset,
            share=1 if preset == "independent" else 0.5,
        )
        scores[preset] = model.log_prob(test).numpy().astype(float) / groups.set_size
        runs[preset] = {"test_nats_per_point": scores[preset].mean(), **facts}

    gains = scores[training_flags.PRESET.value] - scores["independent"]
    write_json(folder / "metrics.json", {"gain": gains.mean(), "standard_error": standard_error(gains), **runs})
    print(f"Test nats an entity on {len(test)} sets, with two standard errors:")
    for preset, each in scores.items():
        print(f"  {preset}: {with_margin(each)} ({runs[preset]['likelihood'].replace('_', ' ')})")
    print(f"  paired gain: {with_margin(gains)}\nWrote metrics.json and a folder for each model in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
