"""Trains on the paper's circles for 8 minutes, and measures the distance to their true density.

    python -m experiments.circles --output_dir=OUT

The preset is "sorted" unless you choose another: it learns sets this small much sooner than the default.
"""

from typing import TYPE_CHECKING

import numpy as np
from absl import flags

from experiments.support import circles, training_flags
from experiments.support.command import run_command, write_json
from experiments.support.margins import standard_error, with_margin
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.training.schedule import Schedule

if TYPE_CHECKING:
    from tfp_setflow import SetFlow

_SCHEDULE, _BATCH_SIZE = Schedule(minutes=8), 256
_HISTOGRAM_SETS, _SHOWN_SETS = 50_000, 3

TEST_SETS = flags.DEFINE_integer("test_sets", 1000, "Sets of each size, for validation and again for the test.", 2)
flags.adopt_module_key_flags(training_flags)
flags.set_default(training_flags.PRESET, "sorted")


def draw_batch(step: int, rng: np.random.Generator) -> np.ndarray:
    return circles.generate(_BATCH_SIZE, circles.SET_SIZES[step % len(circles.SET_SIZES)], rng)


def nats_per_point(model: "SetFlow", sets: np.ndarray) -> np.ndarray:
    return model.log_prob(sets).numpy() / sets.shape[1]


def shown_samples(model: "SetFlow") -> list[np.ndarray]:
    sizes = np.repeat(circles.SET_SIZES, _SHOWN_SETS)
    return [each.numpy() for each in model.sample(len(sizes), sizes, seed=training_flags.SEED.value)]


def run() -> None:
    folder = training_flags.output_folder(f"circles-{training_flags.PRESET.value}")
    rng = np.random.default_rng(np.random.SeedSequence(0).spawn(1)[0])  # apart from every training batch's
    validation, test = ([circles.generate(TEST_SETS.value, size, rng) for size in circles.SET_SIZES] for _ in range(2))

    import tfp_setflow as sf
    from experiments.support.circle_plots import plot_circle_histograms, plot_circles

    def validate(model: "SetFlow") -> float:
        if not (folder / "early.keras").exists():
            model.save(folder / "early.keras")
        return float(np.mean([nats_per_point(model, sets) for sets in validation]))

    model, facts = training_flags.train(
        folder,
        _SCHEDULE,
        lambda step, rng: (draw_batch(step, rng), None),
        validate,
        {"data": "circles"},
        other_work=25,
        entity_size=2,
    )

    print(f"Test nats a point ({model.likelihood.replace('_', ' ')}), with two standard errors:", flush=True)
    sizes = {}
    for size, sets in zip(circles.SET_SIZES, test, strict=True):
        ours, truth = nats_per_point(model, sets), circles.log_prob(sets) / size
        gaps = truth - ours
        sizes[size] = {"truth": truth.mean(), "gap": gaps.mean(), "standard_error": standard_error(gaps)}
        print(f"  n = {size}: model {ours.mean():.3f}, truth {truth.mean():.3f}, gap {with_margin(gaps)}", flush=True)

    triples = {
        "data": circles.generate(_HISTOGRAM_SETS, 3, rng),
        "model": model.sample(_HISTOGRAM_SETS, 3, seed=training_flags.SEED.value).numpy(),
    }
    statistics = {name: circles.statistics(sets) for name, sets in triples.items()}
    for name, expected in statistics["data"].items():
        found = statistics["model"][name]
        print(f"  {name} at n = 3: model {found:.3f}, data {expected:.3f} ({found / expected - 1:+.1%})")
    write_json(folder / "metrics.json", {"sizes": sizes, "circles": statistics, **facts})

    panels = {
        "data": [each for sets in test for each in sets[:_SHOWN_SETS]],
        "early in training": shown_samples(sf.load(folder / "early.keras")),
        "after training": shown_samples(model),
    }
    with atomic_write(folder / "samples.png") as temporary:
        plot_circles(panels).savefig(temporary)
    with atomic_write(folder / "histograms.png") as temporary:
        plot_circle_histograms({name: circles.fit(sets) for name, sets in triples.items()}).savefig(temporary)
    print(f"Wrote model.keras, metrics.json, samples.png and histograms.png in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
