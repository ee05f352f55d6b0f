"""Endless training data that a resumed run repeats."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.models.sets.datasets import untuned


def endless(draw: Callable[[int, np.random.Generator], Any], seed: int, first_step: int) -> tf.data.Dataset:
    """`draw(step, rng)` for each step, decided by the seed and that step alone. It gives sets or (sets, labels)."""

    def generate() -> Iterator[Any]:
        return (draw(step, np.random.default_rng([seed, step])) for step in itertools.count(first_step))

    def spec(array: np.ndarray) -> tf.TensorSpec:
        return tf.TensorSpec([None, None, array.shape[-1]] if array.ndim == 3 else [None], array.dtype)

    signature = tf.nest.map_structure(spec, next(generate()))
    return untuned(tf.data.Dataset.from_generator(generate, output_signature=signature))
