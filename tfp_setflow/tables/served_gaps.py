"""Fills the gaps of a request in a graph, as `filling` does in Python."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import Scales
from tfp_setflow.columns.schema import RARE, Column
from tfp_setflow.columns.segments import Rows, fill_nan
from tfp_setflow.tables.agreement import Proposal
from tfp_setflow.tables.cell_laws import CellLaws
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.requests import CellTensors, Tensors, as_cells
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.row_scoring import UnknownCells

_LawsOf = Callable[[int], tuple[tf.Tensor, CellLaws]]  # gives a column's rows that have gaps, and the laws there


def proposal(part: RowModel, rows: Rows, condition: Condition, count: int) -> Proposal:
    """The typical value of each gap in the first `count` columns. A set's size, which follows those, is no gap."""
    laws_of = _laws_of_gaps(part, rows, condition, range(count))
    columns = [_typical_values(part, rows, laws_of, at) for at in range(count)]
    rankings = {at: ranking for at, (_, ranking) in enumerate(columns) if part.is_ranked(at)}
    values = tf.concat([*(values[:, None] for values, _ in columns), rows.values[:, count:]], 1)
    return Proposal(rows._replace(values=values), rankings)


def _typical_values(part: RowModel, rows: Rows, laws_of: _LawsOf, at: int) -> tuple[tf.Tensor, tf.Tensor]:
    """One column's values [rows], and if it is ranked, its `CellLaws.ranking` in each gap."""
    column = part.columns[at]
    given = rows.values[:, at]
    no_ranking = tf.zeros([tf.size(given), len(column.categories) * part.is_ranked(at)], tf.float64)

    def with_typical_values() -> tuple[tf.Tensor, tf.Tensor]:
        asked, laws = laws_of(at)
        is_named = _rows_that_name(rows, at, len(column.categories), asked) >= 0 if column.hidden else False
        values = tf.tensor_scatter_nd_update(given, asked[:, None], laws.typical("mean", is_named))
        if not part.is_ranked(at):
            return values, no_ranking
        return values, tf.tensor_scatter_nd_update(no_ranking, asked[:, None], laws.ranking(is_named))

    return tf.cond(tf.reduce_all(rows.is_known[:, at]), lambda: (given, no_ranking), with_typical_values)


def filled_reply(rows: Rows, values: tf.Tensor, tensors: CellTensors, given: Tensors) -> Tensors:
    """The `given` cells, with the `values` in their gaps."""
    reply = {}
    for name, places in tensors.places.items():
        columns = [
            _filled_cells(tensors.columns[at], rows, at, values[:, at], given[name][:, index])
            for index, at in enumerate(places)
        ]
        reply[name] = tf.stack(columns, 1)
    return reply


def _filled_cells(column: Column, rows: Rows, at: int, values: tf.Tensor, given: tf.Tensor) -> tf.Tensor:
    is_known = rows.is_known[:, at]
    cells = as_cells(column, values)
    if column.hidden:  # The model does not hold such a text, but another row of the set does.
        gaps = tf.where(~is_known)
        categories = tf.cast(fill_nan(tf.gather(values, gaps[:, 0])), tf.int32)
        sources = tf.gather(_rows_that_name(rows, at, len(column.categories), gaps[:, 0]), categories, batch_dims=1)
        is_hidden = (tf.gather(cells, gaps[:, 0]) == RARE) & (sources >= 0)
        cells = tf.tensor_scatter_nd_update(cells, gaps[is_hidden], tf.gather(given, sources[is_hidden]))
    return tf.where(is_known, given, cells)


def gap_quantiles(part: RowModel, rows: Rows, condition: Condition, places: list[int], levels: tf.Tensor) -> tf.Tensor:
    """[rows, places, levels], for `levels` [sets, levels]. A cell that is no gap has its own value at every level."""
    laws_of = _laws_of_gaps(part, rows, condition, places)

    def of_column(at: int) -> tf.Tensor:
        given = rows.values[:, at, None] + tf.zeros_like(levels[0])

        def with_quantiles() -> tf.Tensor:
            asked, laws = laws_of(at)
            quantiles = laws.quantiles(tf.gather(levels, tf.gather(rows.owner, asked)))
            return tf.tensor_scatter_nd_update(given, asked[:, None], quantiles)

        return tf.cond(tf.reduce_all(rows.is_known[:, at]), lambda: given, with_quantiles)

    return tf.stack([of_column(at) for at in places], 1)


def _rows_that_name(rows: Rows, at: int, categories: int, asked: tf.Tensor) -> tf.Tensor:
    """[asked, categories]: a row of the same set whose column `at` has that category, or a negative number."""
    sets, set_of_asked = tf.unique(tf.gather(rows.owner, asked))
    set_of_row = tf.unique(tf.concat([sets, rows.owner], 0)).idx[tf.size(sets) :]
    names_one = rows.is_known[:, at] & (rows.values[:, at] < categories) & (set_of_row < tf.size(sets))
    category_of_row = tf.cast(tf.where(names_one, rows.values[:, at], 0), tf.int32)
    pairs = tf.where(names_one, set_of_row * categories + category_of_row, -1)
    last_rows = tf.math.unsorted_segment_max(tf.range(tf.size(pairs)), pairs, tf.size(sets) * categories)
    return tf.gather(tf.reshape(last_rows, [-1, categories]), set_of_asked)


def _laws_of_gaps(part: RowModel, rows: Rows, condition: Condition, places: Sequence[int]) -> _LawsOf:
    """Of the columns at those `places` that have gaps.

    They share one loop, since a server optimises a copy of the whole network for each place that calls it.
    """
    is_wanted = np.isin(np.arange(len(part.columns)), places) & ~tf.reduce_all(rows.is_known, 0)
    columns = tf.cast(tf.where(is_wanted)[:, 0], tf.int32)
    empty = [
        tf.TensorArray(spec.dtype, len(part.columns), infer_shape=False, element_shape=spec.shape)
        for spec in UnknownCells.spec()
    ]

    def add_column(index: tf.Tensor, found: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        cells = part.graphs.law(rows, condition, columns[index])
        return index + 1, [array.write(columns[index], field) for array, field in zip(found, cells, strict=True)]

    _, found = tf.while_loop(lambda index, _: index < tf.size(columns), add_column, (0, empty), parallel_iterations=1)

    def laws_of(at: int) -> tuple[tf.Tensor, CellLaws]:
        asked, *parameters = (array.read(at) for array in found)
        return asked, CellLaws(Scales([part.columns[at]]), *parameters)

    return laws_of
