"""Shares a large batch of sets among a CPU's cores.

TensorFlow spreads each operation over the cores, which gains little on a flow's narrow matrices, and it runs the blocks
of a loop one after another. Whole sets are independent, so several calls of one graph can run side by side.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import tensorflow as tf

_LEAST_ENTITIES = 4000  # of one call. Fewer would not repay its fixed cost.
_MOST_THREADS = 8  # Each holds a block in memory.


def in_threads(graph: Callable[..., tf.Tensor], entities_a_set: int, *of_sets: object) -> tf.Tensor:
    """`graph(*of_sets)`, eagerly. The arguments are nests of tensors. Their first axis is the sets, as is its own."""
    count = len(tf.nest.flatten(of_sets)[0])
    threads = min(count, count * entities_a_set // _LEAST_ENTITIES, _MOST_THREADS)
    if threads > 1:
        threads = 1 if tf.config.get_visible_devices("GPU") else min(threads, joblib.cpu_count())
    if threads <= 1:
        return graph(*of_sets)

    def of_part(sets: np.ndarray) -> tf.Tensor:
        return graph(*tf.nest.map_structure(lambda tensor: tf.gather(tensor, sets), of_sets))

    first, *others = np.array_split(np.arange(count), threads)
    with ThreadPoolExecutor(len(others)) as pool:
        results = pool.map(of_part, others)
        return tf.concat([of_part(first), *results], 0)
