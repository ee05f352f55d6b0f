"""Sets up TensorFlow for the tests, and holds the fixtures that several folders share."""

import functools
import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, on which idle threads would only spin.
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")

import keras
import numpy as np
import pytest
import tensorflow as tf
from quick_tracing import trace_quickly

import tfp_setflow as sf
from tfp_setflow.cli.process import pool_memory
from tfp_setflow.loading import load
from tfp_setflow.models.architecture import Architecture, Layer

pool_memory()
trace_quickly()
# Devices can be split only before TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Traced graphs pile up, and each full garbage collection would walk through all of them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def two_devices():
    """One for all tests: a second MirroredStrategy in a process reuses the keys of the first one's collectives."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@functools.lru_cache(4)
def _loaded(path, modified):
    return load(path)


@pytest.fixture
def load_once(monkeypatch):
    """Commands on one file then share a model, and its traced graphs."""
    monkeypatch.setattr(sf, "load", lambda path: _loaded(Path(path).resolve(), Path(path).stat().st_mtime_ns))


def real_data(name):
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the real data {name}/ is not beside the project")
    return folder


@pytest.fixture(scope="session")
def modelnet_dir():
    return real_data("modelnet40")


@pytest.fixture(scope="session")
def groups_dir():
    return real_data("groups")


@pytest.fixture(scope="session")
def tables_dir():
    return real_data("tables")


@pytest.fixture(scope="session")
def quick_regressor():
    """Builds regressors of one width, so that fits on as many columns share one compiled program."""
    return functools.partial(sf.FlowRegressor, width=32, n_members=2, max_steps=300, random_state=0)


def _with_noisy_weights(model, deviation, seed):
    rng = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        noise = rng.normal(0, deviation, weight.shape)
        weight.assign(weight.numpy() + noise.astype(weight.dtype))
    return model


@pytest.fixture(scope="session")
def random_flow():
    """Builds a regression flow with weights that are far from the identity."""

    def build(feature_size=2, target_size=1, flow="spline", seed=0, **options):
        keras.utils.set_random_seed(seed)
        model = sf.RegressionFlow(feature_size, target_size, flow, width=4, **options)
        return _with_noisy_weights(model, 0.25, seed)

    return build


@pytest.fixture(scope="session")
def tiny_model():
    """Builds a model that traces in a second, with weights that are far from the identity."""

    def build(entity_size=2, global_size=2, batch_norm=False, **options):
        keras.utils.set_random_seed(0)
        given = 10 if options.get("num_classes") else options.get("condition_size", 0)
        sizes = {"entity_size": entity_size, "global_size": global_size, "condition_size": given}
        moving = {"size": entity_size, "condition_size": global_size + given, "hidden": (8,)}
        layers = (
            Layer.of(sf.bijectors.GlobalUpdate, "set", **sizes, entity_hidden=(8,), set_hidden=(8,)),
            Layer.of(sf.bijectors.ConditionalAffine, "entities", **moving),
            Layer.of(sf.bijectors.BatchNorm if batch_norm else sf.bijectors.ActNorm, "entities", size=entity_size),
            Layer.of(sf.bijectors.Coupling, "entities", **moving),
        )
        model = sf.SetFlow(entity_size, Architecture(global_size, layers), **options)
        return _with_noisy_weights(model, 0.1, seed=0)

    return build


@pytest.fixture(scope="session")
def stored_scans():
    """Loads a small model of surfaces, once: "plain", or "posed", which also has normals and colours."""
    files = {"plain": "v6_benches.keras", "posed": "v6_posed_benches.keras"}

    @functools.cache
    def load_scans(name):
        return sf.SetDensity.load(Path(__file__).parent / "release" / "stored" / files[name])

    return load_scans


@pytest.fixture(scope="session")
def make_sets():
    """Sets whose entities scatter around a centre of their own."""

    def build(sizes, entity_size=2, seed=0):
        rng = np.random.default_rng(seed)
        return [rng.normal(0, 1, entity_size) + rng.normal(0, 0.5, (size, entity_size)) for size in sizes]

    return build
