"""The model of a table as a TFP distribution of one set's cells. It handles the batch axes, and the model answers.

The model draws cell after cell and rounds each, so many values of its noise give the same table. That makes it a
distribution, and no bijector. Its cells are rounded and its weights are frozen, so it has no gradients.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import TensorLike
from tfp_setflow.bijectors.batch_axes import flatten_batch, unflatten_batch, zero_per_row
from tfp_setflow.bijectors.tfp_hooks import without_gradients
from tfp_setflow.checks import checked, is_compiling
from tfp_setflow.columns.cells import cells_of
from tfp_setflow.columns.encoding import read_texts
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import NAN, Rows
from tfp_setflow.columns.values import read_values
from tfp_setflow.distributions.of_sets import DistributionOfSets, ModelReference, model_seed, refuse_vectorizing
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.tables.new_sets import draw_own_columns, draw_rows
from tfp_setflow.tables.requests import as_cells
from tfp_setflow.tables.table_model import TableModel

Cells = dict[str, tf.Tensor]

_BLOCK_ROWS = 16_384  # that the model gets at a time, unless one set has more
_ADVICE = "score_samples takes a DataFrame, with any columns and sizes"


class TableDistribution(DistributionOfSets):
    """Sets of `size` rows, given the index of a class. `SetDensity.distribution` describes it.

    A model without classes ignores the values of `label`, which then only give the batch shape.
    """

    def __init__(
        self,
        reference: ModelReference[TableModel],
        size: int,
        label: tf.Tensor,
        log_prob_dtype: str,
        name: str = "TableDistribution",
    ) -> None:
        parameters = dict(locals())
        schema = reference.model.schema
        columns = (*schema.columns, *schema.own_columns)
        dtype = {column.name: tf.float64 if column.kind == "number" else tf.string for column in columns}
        super().__init__(dtype, False, parameters, name)
        self._reference = reference
        self._size = size
        self._label = label
        self._log_prob_dtype = log_prob_dtype

    @property
    def label(self) -> tf.Tensor:
        return self._label

    @classmethod
    def _parameter_properties(
        cls, dtype: object, num_classes: int | None = None
    ) -> dict[str, tfp.util.ParameterProperties]:
        return {"label": tfp.util.ParameterProperties()}

    def _event_shape(self) -> dict[str, tf.TensorShape]:
        of_rows = self._reference.model.schema.names
        return {name: tf.TensorShape([self._size] if name in of_rows else []) for name in self.dtype}

    def _event_shape_tensor(self) -> Cells:
        return {name: tf.constant(shape.as_list(), tf.int32) for name, shape in self._event_shape().items()}

    def _log_prob(self, value: Mapping[str, TensorLike]) -> tf.Tensor:
        _require_plain_graph()
        model = self._reference.model
        row_columns, own_columns = self._read(value)
        batch = tf.zeros_like(self._label, tf.float64)
        for zeros in (*map(zero_per_row, row_columns), *map(tf.zeros_like, own_columns)):
            self._require_batch(zeros.shape)
            batch += zeros
        row_values = tf.stack([flatten_batch(values, batch, 1) for values in row_columns], -1)  # [sets, size, columns]

        def score(row_values: tf.Tensor, own_values: tf.Tensor) -> list[tf.Tensor]:
            sets = tf.range(tf.shape(own_values)[0])
            flat = tf.reshape(row_values, [-1, len(row_columns)])
            rows = Rows(flat, tf.ones_like(flat, tf.bool), tf.repeat(sets, self._size))
            return [model.log_likelihood(rows, Rows(own_values, tf.ones_like(own_values, tf.bool), sets))]

        (scores,) = self._in_blocks(score, row_values, self._own_values(own_columns, batch))
        return unflatten_batch(tf.cast(scores, self._log_prob_dtype), batch)

    def _sample_n(self, n: int | tf.Tensor, seed: TensorLike | None = None) -> Cells:
        _require_plain_graph()
        model = self._reference.model
        schema = model.schema
        batch = self._zeros_of_draws(n)
        require_few_values((batch.shape.num_elements() or 1) * self._size * len(schema.columns))
        own_seed = model_seed(seed)

        def draw(given: tf.Tensor, numbers: tf.Tensor) -> list[tf.Tensor]:
            own = draw_own_columns(model, given, numbers, own_seed)
            sets = draw_rows(model, given, own, tf.fill(tf.shape(numbers), self._size), numbers, own_seed)
            return [sets.own, tf.reshape(sets.checked_rows(), [-1, self._size, len(schema.columns)])]

        given = self._own_values([tf.constant(NAN)] * len(schema.own_columns), batch)
        own, rows = self._in_blocks(draw, given, tf.range(tf.size(batch, tf.int64)))
        drawn = [*tf.unstack(rows, axis=-1), *tf.unstack(own, axis=-1)[len(schema.features) : -1]]
        columns = (*schema.columns, *schema.own_columns)
        return {
            column.name: unflatten_batch(as_cells(column, values), batch)
            for column, values in zip(columns, drawn, strict=True)
        }

    def _own_values(self, own_columns: Sequence[tf.Tensor], batch: tf.Tensor) -> tf.Tensor:
        """[sets, columns], as the model has them: the label if there is one, the own columns, and the size."""
        label = [self._label] if self._reference.model.schema.features else []
        columns = [*label, *own_columns, self._size]
        return tf.stack([flatten_batch(tf.cast(column, tf.float64), batch, 0) for column in columns], -1)

    def _in_blocks(self, function: Callable[..., list[tf.Tensor]], *of_sets: tf.Tensor) -> list[tf.Tensor]:
        block = max(_BLOCK_ROWS // self._size, 1)
        return without_gradients(lambda: in_blocks(function, of_sets, 0, block))

    def _read(self, value: Mapping[str, TensorLike]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The float64 values of the rows' columns, each [..., size], and those of the own columns."""
        if not isinstance(value, Mapping) or set(value) != set(self.dtype):
            given = f"a dict of {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise ValueError(f"value is {given}, but must be a dict of {list(self.dtype)}; {_ADVICE}")
        schema = self._reference.model.schema
        row_columns = []
        for column in schema.columns:
            values = _values_of(column, value[column.name])
            if not values.shape[-1:].is_compatible_with([self._size]):
                raise ValueError(f"{column.name!r} has shape {values.shape}, but must end in {self._size}; {_ADVICE}")
            row_columns.append(tf.ensure_shape(values, [*values.shape[:-1], self._size]))
        return row_columns, [_values_of(column, value[column.name]) for column in schema.own_columns]


def _values_of(column: Column, cells: TensorLike) -> tf.Tensor:
    """Float64, in the shape of the cells. What is not a tensor is read as the cells of a DataFrame are."""
    if not tf.is_tensor(cells):
        flat = pd.Series([cell.decode() if isinstance(cell, bytes) else cell for cell in np.ravel(cells)])
        values = read_values(cells_of(flat.to_frame(column.name))[0], column)
        return tf.constant(values.reshape(np.shape(cells)), tf.float64)
    cells = tf.convert_to_tensor(cells)
    if column.kind == "number" and cells.dtype != tf.string:
        values = tf.cast(cells, tf.float64)
        return checked(values, ~tf.reduce_any(tf.math.is_inf(values)), "a column of numbers holds infinity")
    if column.kind == "number" or cells.dtype.is_floating:
        needed = "numbers" if column.kind == "number" else "strings"
        raise ValueError(f"{column.name!r} is a tensor of {cells.dtype.name}, but must hold {needed}, as samples do")
    texts = cells if cells.dtype == tf.string else tf.strings.as_string(cells)
    values = read_texts(column, tf.reshape(texts, [-1]))
    return tf.ensure_shape(tf.reshape(values, tf.shape(texts)), texts.shape)


def _require_plain_graph() -> None:
    if is_compiling():
        raise ValueError(
            "XLA cannot compile the model of a table, whose shapes depend on its cells: use a tf.function without "
            "jit_compile"
        )
    refuse_vectorizing("the model of a table")
