"""Trains the default model of surfaces for equal times: by `SetDensity`, and by a user's own `fit`.

    python -m benchmarks.own_fit --data_dir=DATA

All train on the same fixed draw of the training shapes, under the protocol, and are scored on the validation shapes.
The user's `fit` holds a tenth of the training shapes out to choose its weights, much as `SetDensity` does.
"""

import os
from collections.abc import Callable
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from absl import app, flags

import tfp_setflow as sf
from experiments.support import shape_flags
from experiments.support.margins import with_margin
from tfp_setflow.cli.process import pool_memory
from tfp_setflow.data import protocol
from tfp_setflow.training import deadline

CLASS = flags.DEFINE_string("class", "table", "A ModelNet40 class.")
MINUTES = flags.DEFINE_float("minutes", 1.2, "The time that each one trains for.", 0.01)
flags.adopt_module_key_flags(shape_flags)


def by_estimator(clouds: np.ndarray) -> tuple[sf.SetFlow, int]:
    with mock.patch.object(deadline, "allotted", return_value=MINUTES.value):  # All the minutes are for training.
        density = sf.SetDensity(folds=0, max_minutes=MINUTES.value, random_state=0).fit(clouds)
    if not (density.flow_ and density.report_ and density.report_.steps):
        raise RuntimeError("SetDensity trained no flow on these clouds")
    _, taken_steps, _ = density.report_.steps
    return density.flow_, taken_steps


def by_own_fit(clouds: np.ndarray, mix_sizes: bool = True) -> tuple[sf.SetFlow, int]:
    keras.utils.set_random_seed(0)
    held_out = len(clouds) // 10
    model = sf.SetFlow(3)
    model.compile("soap")
    callbacks = [
        sf.callbacks.RateSchedule(3e-3),
        sf.callbacks.TimeLimit(MINUTES.value),
        sf.callbacks.BestWeights(clouds[:held_out], validations=4),
    ]
    model.fit(clouds[held_out:], epochs=10**6, mix_sizes=mix_sizes, callbacks=callbacks, verbose=0)
    return model, int(model.optimizer.iterations.numpy())


def main(argv: list[str]) -> None:
    splits, _ = shape_flags.read_shapes((CLASS.value,))
    rng = np.random.default_rng(0)
    clouds = protocol.draw(rng.permutation(splits.train.points), protocol.TEST_SET_SIZE, rng)
    unseen, _ = protocol.fixed_sets(splits.validation)
    ways: dict[str, Callable[[], tuple[sf.SetFlow, int]]] = {
        "SetDensity": lambda: by_estimator(clouds),
        "own fit": lambda: by_own_fit(clouds),
        "own fit, whole sets": lambda: by_own_fit(clouds, mix_sizes=False),
    }
    first_scores = None
    for name, train in ways.items():
        model, steps = train()
        scores = model.log_prob(unseen).numpy() / protocol.TEST_SET_SIZE
        if first_scores is None:
            first_scores = scores
        lead = with_margin(scores - first_scores)
        print(f"{name:24} {steps:5} steps  {with_margin(scores)} nats a point; {lead} beside the first", flush=True)


if __name__ == "__main__":
    pool_memory()
    app.run(main)
