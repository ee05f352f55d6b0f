"""A table's cells in the requests and replies of a server.

They come in two tensors: `numbers`, and `categories`, which has all other cells as strings. Those of a set's own
columns are `set_numbers` and `set_categories`. A tensor that would have no column is absent.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.encoding import read_texts, write_texts
from tfp_setflow.columns.schema import Column
from tfp_setflow.serving.requests import Input

Tensors = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class CellTensors:
    """The tensors of some columns, whose names start with the `prefix`."""

    columns: Sequence[Column]
    prefix: str

    @property
    def places(self) -> dict[str, list[int]]:
        """By a tensor's name, the places of its columns."""
        numbers = [at for at, column in enumerate(self.columns) if column.kind == "number"]
        texts = [at for at, column in enumerate(self.columns) if column.kind != "number"]
        both = {f"{self.prefix}numbers": numbers, f"{self.prefix}categories": texts}
        return {name: places for name, places in both.items() if places}

    def inputs(self, *axes: str) -> dict[str, Input]:
        """Their examples are gaps."""
        inputs = {}
        for name, places in self.places.items():
            shape: tuple[str | int, ...] = (*axes, len(places))
            inputs[name] = Input(tf.float64, shape, np.nan) if name.endswith("numbers") else Input(tf.string, shape, "")
        return inputs

    def read(self, request: Tensors, sizes: tf.Tensor | None = None) -> tf.Tensor:
        """The values [rows, columns]. The `sizes` of sets follow as a last column, in which 0 is a gap."""
        values = {}
        for name, places in self.places.items():
            cells = request[name]
            if cells.dtype == tf.float64:
                cells = checked(cells, ~tf.reduce_any(tf.math.is_inf(cells)), f"{name} holds infinity")
            for at, column in zip(places, tf.unstack(cells, len(places), 1), strict=True):
                values[at] = column if column.dtype == tf.float64 else read_texts(self.columns[at], column)
        in_order = [values[at] for at in range(len(self.columns))]
        if sizes is not None:
            in_order.append(tf.where(sizes > 0, tf.cast(sizes, tf.float64), np.nan))
        return tf.stack(in_order, 1)

    def written(self, values: tf.Tensor) -> Tensors:
        """The inverse of `read`."""
        return {
            name: tf.stack([as_cells(self.columns[at], values[:, at]) for at in places], 1)
            for name, places in self.places.items()
        }


def as_cells(column: Column, values: tf.Tensor) -> tf.Tensor:
    return values if column.kind == "number" else write_texts(column, values)
