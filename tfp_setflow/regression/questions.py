"""Asks a regressor's predictive distribution a question, eagerly or through a graph.

A question takes thousands of small operations for each member, however few the rows are. For many rows their dispatch
from Python hardly counts, but for a few it takes some thirty times as long as a graph does. Tracing costs about ten
such calls. So a graph answers one row from the first call on, and a few rows once they have been asked for that often.
It runs the same operations unoptimised, so the numbers differ by rounding at most.
"""

import collections
import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.tracing import traced
from tfp_setflow.training.graph_options import may_stay_unlowered, unoptimized

Question: TypeAlias = Callable[..., Any]  # from a `Predictive` and arrays, to a tensor or several of one shape

_FEW_ROWS = 64
_EAGER_CALLS = 10


class Questions:
    """The graphs of one model. `distribution_of` takes rows as `read_features` returns them."""

    def __init__(self, distribution_of: Callable[[tf.Tensor, tf.Tensor], Predictive]) -> None:
        self._distribution_of = distribution_of
        self._graphs: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._calls: collections.Counter[Hashable] = collections.Counter()

    def ask(self, question: Question, numbers: np.ndarray, texts: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        """`question(distribution, *arguments)`. One graph serves every length of the arguments' first axes."""
        specs = tuple(map(_spec_of, (numbers, texts, *arguments)))
        key = (question, specs)
        if len(texts) <= _FEW_ROWS:
            self._calls[key] += 1
            if len(texts) == 1 or self._calls[key] > _EAGER_CALLS:
                with contextlib.suppress(tf.errors.InvalidArgumentError):  # A failed check is worded eagerly, below.
                    return self._by_graph(question, specs, numbers, texts, *arguments)
        return np.asarray(question(self._distribution_of(numbers, texts), *arguments))

    def _by_graph(self, question: Question, specs: tuple[tf.TensorSpec, ...], *arrays: np.ndarray) -> np.ndarray:
        def answer(numbers: tf.Tensor, texts: tf.Tensor, *arguments: tf.Tensor) -> Any:
            return question(self._distribution_of(numbers, texts), *arguments)

        tensors = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs, strict=True)]
        with unoptimized(is_lowered=not may_stay_unlowered(tf.distribute.get_strategy())):
            if (question, specs) not in self._graphs:
                self._graphs[question, specs] = traced(answer).get_concrete_function(*specs)
            return np.asarray(self._graphs[question, specs](*tensors))


def _spec_of(array: np.ndarray) -> tf.TensorSpec:
    dtype = tf.string if array.dtype.kind in "OU" else tf.as_dtype(array.dtype)
    return tf.TensorSpec([None, *array.shape[1:]] if array.ndim else [], dtype)
