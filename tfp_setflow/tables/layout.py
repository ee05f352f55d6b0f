"""Columns with about as many levels share one padded tensor, so that a graph does not grow with the columns."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class LevelRuns:
    """A `span` is a slice of the columns whose ends may be tensors, or None for all."""

    def __init__(self, levels: Sequence[int]) -> None:
        """`levels` has each column's number of them, and is sorted."""
        runs = [list(run) for _, run in itertools.groupby(levels, lambda size: np.ceil(np.log2(size) / 3))]
        self.columns, self.levels = [len(run) for run in runs], [int(max(run)) for run in runs]
        self._starts = (np.cumsum(self.columns) - self.columns).tolist()

    def one_hot(self, level: tf.Tensor) -> list[tf.Tensor]:
        return list(map(tf.one_hot, tf.split(level, self.columns), self.levels))

    def split(self, tensor: tf.Tensor, span: slice | None) -> list[tf.Tensor]:
        """One that has the columns of the span."""
        return tf.split(
            tensor, self.columns if span is None else [each.stop - each.start for each in self._parts(span)]
        )

    def cut(self, table: Any, span: slice | None) -> list[tf.Tensor]:
        """One that has all columns and the most levels, as [columns, 1, levels] for each run."""
        runs = zip(self._starts, self.columns, self.levels, strict=True)
        return self.within([table[start : start + count, None, :size] for start, count, size in runs], span)

    def within(self, runs: Sequence[tf.Tensor], span: slice | None) -> list[tf.Tensor]:
        return list(runs) if span is None else [run[part] for run, part in zip(runs, self._parts(span), strict=True)]

    def _parts(self, span: slice) -> list[slice]:
        return [
            slice(*(tf.clip_by_value(at - start, 0, count) for at in (span.start, span.stop)))
            for start, count in zip(self._starts, self.columns, strict=True)
        ]
