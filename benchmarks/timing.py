"""Times rivals in turns, so that a busy moment costs all alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from absl import flags

from tfp_setflow.keras_hooks import fuse

Task: TypeAlias = Callable[[], Any]

REPEATS = flags.DEFINE_integer("repeats", 7, "Turns of each rival; the median counts.", 1)

_TURN_SECONDS = 0.2  # at least
_PAUSE_SECONDS = 0.05  # Idle threads spin for a moment, which would slow the next rival.


def race(title: str, tasks: Mapping[str, Task]) -> dict[str, float]:
    """Prints and returns each task's median seconds. The first call, which traces or compiles, is shown apart."""
    first, turns = {name: _seconds(task, 0) for name, task in tasks.items()}, {name: list[float]() for name in tasks}
    for _ in range(REPEATS.value):
        for name, task in tasks.items():
            turns[name].append(_seconds(task, _TURN_SECONDS))
    medians = {name: statistics.median(each) for name, each in turns.items()}
    ours = min(seconds for name, seconds in medians.items() if name.startswith("ours"))
    print(title)
    for name, seconds in medians.items():
        print(
            f"  {name:24} {1000 * seconds:9.2f} ms  {seconds / ours:6.2f}x  first call {first[name]:5.1f} s", flush=True
        )
    return medians


def compiled(function: Callable[..., Any], xla: bool, *arguments: Any) -> Task:
    """The arguments are passed at each call: as constants, the compiler could do the work beforehand."""
    graph = tf.function(function, jit_compile=xla, autograph=False)
    return lambda: graph(*arguments)


def training_step(loss: Callable[..., tf.Tensor], variables: Iterable[tf.Variable], xla: bool, *arguments: Any) -> Task:
    """A step of Adam at a rate of 0, so that the weights stay the same for every rival."""
    optimizer, trained = keras.optimizers.Adam(0.0), list(variables)
    optimizer.build(trained)
    fuse(optimizer)

    def step(*arguments: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = loss(*arguments)
        optimizer.apply(tape.gradient(value, trained, unconnected_gradients="zero"), trained)
        return value

    return compiled(step, xla, *arguments)


def _seconds(task: Task, least: float) -> float:
    time.sleep(_PAUSE_SECONDS)
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < least:
        task()
        calls += 1
    return (time.perf_counter() - start) / calls
