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
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.training import cluster, loop
from tfp_setflow.training.graph_steps import endless
from tfp_setflow.training.schedule import Budget

LAYERS = (
    Layer.of(sf.bijectors.GlobalUpdate, "set", entity_size=1, global_size=1, entity_hidden=(4,), set_hidden=()),
    Layer.of(sf.bijectors.BatchNorm, "entities", size=1),
    Layer.of(sf.bijectors.ConditionalAffine, "entities", size=1, condition_size=1, hidden=()),
)


def build():
    keras.utils.set_random_seed(0)
    return sf.SetFlow(1, Architecture(1, LAYERS))


def draw(step, rng):
    count = 5 if step % 7 else 1  # Shards are uneven, and at times one is empty.
    return rng.normal(size=(count, 1, 1)) + 0.3 * rng.normal(size=(count, 4, 1))


def train(folder):
    def by_step(model):
        return float(model.optimizer.iterations.numpy())

    return loop.train(build, lambda step: endless(draw, 0, step), by_step, folder, Budget(10, 150), 0.01, {})[0]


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


def die_at(last_step):
    begin = loop._Supervisor.on_train_batch_begin

    def or_die(supervisor, *arguments, **options):
        if supervisor.step == last_step:
            os.kill(os.getpid(), signal.SIGKILL)
        begin(supervisor, *arguments, **options)

    loop._Supervisor.on_train_batch_begin = or_die


if __name__ == "__main__":
    cluster.strategy()
    if not sys.argv[2:]:
        print(json.dumps(shards_of_one_epoch()))
    elif not cluster.is_chief():
        die_at(int(sys.argv[2]))
    sys.addaudithook(lambda event, given: event == "os.rename" and print("wrote", Path(given[1]).name, flush=True))
    train(Path(sys.argv[1]))
