"""One worker of a small job: python worker.py FOLDER [STEP AT WHICH THE SECOND WORKER IS KILLED]."""

import json
import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfp_setflow as sf
from experiments.support.runs import train_in
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.training import checkpoint, cluster
from tfp_setflow.training.graph_steps import GraphSteps
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.weights import flat_weights

LAYERS = (
    Layer.of(sf.bijectors.GlobalUpdate, "set", entity_size=1, global_size=1, entity_hidden=(4,), set_hidden=()),
    Layer.of(sf.bijectors.BatchNorm, "entities", size=1),
    Layer.of(sf.bijectors.ConditionalAffine, "entities", size=1, condition_size=1, hidden=()),
)


def build():
    return sf.SetFlow(1, Architecture(1, LAYERS))


def draw(step, rng):
    count = 5 if step % 7 else 1  # Shards are uneven, and at times one is empty.
    return rng.normal(size=(count, 1, 1)) + 0.3 * rng.normal(size=(count, 4, 1)), None


def train(folder):
    def by_step(model):
        return float(model.optimizer.iterations.numpy())

    return train_in(folder, build, draw, by_step, Schedule(0.01, 150), {"seed": 0})[0]


def shards_of_one_epoch():
    """Which of 23 sets of mixed sizes this worker trains on, though the workers' seeds differ."""
    seen = []
    with cluster.strategy().scope():
        model = sf.SetFlow(1, Architecture(0, (Layer.of(sf.bijectors.ActNorm, "entities", size=1),)))
        model.compile("sgd")

    def train_step(batch):
        tf.numpy_function(lambda names: seen.extend(names.tolist()), [batch.values[:, 0, 0]], [])
        return sf.SetFlow.train_step(model, batch)

    model.train_step = train_step
    loss = model.fit([np.full((1 + name % 3, 1), name) for name in range(23)], batch_size=4, verbose=0).history["loss"]
    return {"seen": seen, "loss": loss}


def with_callbacks():
    """A user's own fit, on sets so large that it takes subsets of them."""
    keras.utils.set_random_seed(int(not cluster.is_chief()))  # The workers' seeds differ, and the chief's decides.
    with cluster.strategy().scope():
        model = sf.SetFlow(1, Architecture(1, (LAYERS[0], LAYERS[2])))
        model.compile("adam")
    rng = np.random.default_rng(0)
    sets = rng.normal(size=(24, 1, 1)) + 0.3 * rng.normal(size=(24, 500, 1))
    best = sf.callbacks.BestWeights(sets[20:], validations=2)
    callbacks = [sf.callbacks.RateSchedule(0.03), sf.callbacks.TimeLimit(10), sf.callbacks.Resume("own.npz"), best]
    model.fit(sets[:20], epochs=50, callbacks=callbacks, verbose=0)
    return {"best_step": best.best_step, "best_score": best.best_score, "weights": flat_weights(model).tolist()}


def die_at(last_step):
    use_rates = GraphSteps.use_rates

    def or_die(steps, first, rates):
        if first == last_step:
            os.kill(os.getpid(), signal.SIGKILL)
        use_rates(steps, first, rates)

    GraphSteps.use_rates = or_die


if __name__ == "__main__":
    cluster.strategy()
    checkpoint._SECONDS_BETWEEN = 0
    if not sys.argv[2:]:
        print(json.dumps(shards_of_one_epoch() | with_callbacks()))
    elif not cluster.is_chief():
        die_at(int(sys.argv[2]))
    sys.addaudithook(lambda event, given: event == "os.rename" and print("wrote", Path(given[1]).name, flush=True))
    train(Path(sys.argv[1]))
