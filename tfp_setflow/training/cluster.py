"""The machines and devices that a job runs on.

The standard variable TF_CONFIG describes a cluster. Each of its processes is a worker, and the first is the chief,
which alone validates, reports and writes. Each device of a worker holds a replica of the model. Without TF_CONFIG
there is one worker, which is its own chief.

A command asks `is_chief` before it imports TensorFlow, so each function here that needs TensorFlow imports it itself.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt
    import tensorflow as tf

_EVALUATOR_RANK = -1
_EXAMPLE_CONFIG = {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}


class _Role(NamedTuple):
    rank: int  # among the workers
    workers: int


def _role() -> _Role:
    """What TF_CONFIG says of this process."""
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = json.loads(text)
        jobs = config.get("cluster")
        if not jobs:
            return _Role(rank=0, workers=1)
        workers = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
        own_job = config["task"]["type"]
        own_index = int(config["task"]["index"])
        unknown = [job for job in jobs if job not in ("chief", "worker", "evaluator") and jobs[job]]
        if not unknown:
            rank = _EVALUATOR_RANK if own_job == "evaluator" else workers.index((own_job, own_index))
            return _Role(rank, len(workers))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        example = json.dumps(_EXAMPLE_CONFIG)
        raise ValueError(f"TF_CONFIG is {text}, but must name a chief or a worker, as {example} does") from error
    raise ValueError(f"TF_CONFIG has the job {unknown[0]!r}, but the known jobs are chief, worker and evaluator")


def is_chief() -> bool:
    """Whether this process is the one that validates, reports and writes."""
    return _role().rank == 0


def is_evaluator() -> bool:
    """Whether this process is an evaluator, which has nothing to do here, since the chief validates."""
    return _role().rank == _EVALUATOR_RANK


def strategy() -> tf.distribute.Strategy:
    """The strategy whose scope the caller is in, or else this process's own."""
    import tensorflow as tf

    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else _own_strategy()


@functools.cache
def _own_strategy() -> tf.distribute.Strategy:
    """Over every worker, else every visible GPU, else the CPU. Call it before any other work with TensorFlow.

    There is one for the process: a second would reuse the keys of the first one's collectives.
    """
    import tensorflow as tf

    if _role().workers > 1 and not is_evaluator():
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def has_several_workers(strategy: tf.distribute.Strategy) -> bool:
    return strategy.num_replicas_in_sync > local_replicas(strategy)


def local_replicas(strategy: tf.distribute.Strategy) -> int:
    """Those of this worker. The default strategy has one, and cannot list its devices."""
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1


def from_chief(strategy: tf.distribute.Strategy, values: npt.ArrayLike) -> np.ndarray:
    """The chief's values, as float64. Every worker must call this, at the same point of its program."""
    import numpy as np

    values = np.asarray(values, np.float64)
    if not has_several_workers(strategy):
        return values
    broadcast = _traced_broadcast(strategy)
    return broadcast(values.ravel()).numpy().reshape(values.shape)


@functools.cache
def _traced_broadcast(strategy: tf.distribute.Strategy) -> Callable[[np.ndarray], tf.Tensor]:
    import tensorflow as tf

    def on_replica(values: tf.Tensor) -> tf.Tensor:
        replicas = tf.distribute.get_replica_context()
        is_first = replicas.replica_id_in_sync_group == 0
        return replicas.all_reduce("sum", tf.where(is_first, values, 0))

    def broadcast(values: tf.Tensor) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(on_replica, [values]))[0]

    return tf.function(broadcast, input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)


@contextlib.contextmanager
def noticing_losses() -> Iterator[None]:
    """Says plainly what it means when an exchange between workers fails."""
    import tensorflow as tf

    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if _role().workers == 1:
            raise
        raise ConnectionError("this job lost a worker. Start all workers again, and it resumes") from error


def describe_devices(strategy: tf.distribute.Strategy | None) -> str:
    """A sentence on what a fit runs on. It also warns of a GPU that TensorFlow cannot use."""
    import tensorflow as tf

    is_hidden_on_purpose = "CUDA_VISIBLE_DEVICES" in os.environ
    if not tf.config.list_physical_devices("GPU") and not is_hidden_on_purpose and _installed_gpu():
        warnings.warn(
            f"this machine has a GPU ({_installed_gpu()}), but TensorFlow cannot use it, so training runs on the CPU. "
            "On Linux, install this package with its extra [gpu]; if that is done, update the NVIDIA driver",
            stacklevel=2,
        )

    replicas = strategy.num_replicas_in_sync if strategy else 1
    local = local_replicas(strategy) if strategy else 1
    gpus = tf.config.get_visible_devices("GPU")[:local]
    gpu_names = [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]
    names = ", ".join(gpu_names) or "the CPU"
    if replicas == 1:
        return f"Training on {names}."
    if replicas == local:
        return f"Training on {local} device(s) here ({names})."
    return f"Training on {local} device(s) here ({names}), and on {replicas - local} device(s) of other workers."


@functools.cache
def _installed_gpu() -> str:
    """The name of the first GPU that the driver's own program lists, or nothing."""
    program = shutil.which("nvidia-smi")
    if not program:
        return ""
    try:
        listing = subprocess.check_output([program, "--query-gpu=name", "--format=csv,noheader"], text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""
    return listing.partition("\n")[0]
