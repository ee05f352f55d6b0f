"""Chooses the data and draws the samples for the pictures that end the fit of a table. `plots.tables` plots them."""

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.schema import Column
from tfp_setflow.plots.tables import Ticks, plot_pairs, plot_table_fit
from tfp_setflow.tables.new_sets import sample_own, sample_rows
from tfp_setflow.tables.table_model import TableModel

_MOST_SETS = 2000
_MOST_SET_ROWS = 256
_MOST_CELLS = 300_000
_MOST_PAIRED_COLUMNS = 7
_TICK_DEVIATIONS = (-2.0, 0.0, 2.0)


def draw_report(model: TableModel, sets: TableSets) -> dict[str, Figure]:
    """The "report" of each column, and the "pairs" of the numbers if there are several."""
    columns = model.schema.columns
    data, samples = _data_and_samples(model, sets)
    figures = {"report": plot_table_fit(model.schema, model.size, data, samples)}

    is_measured = [column.kind == "number" and not column.values for column in columns]
    has_values = ~np.isnan(data.rows.values).all(0)
    paired = np.flatnonzero(is_measured & has_values)[:_MOST_PAIRED_COLUMNS]
    if len(paired) > 1:
        paired_columns = [columns[index] for index in paired]
        figures["pairs"] = _pairs(paired_columns, data.rows.values[:, paired], samples.rows.values[:, paired])
    return figures


def _data_and_samples(model: TableModel, sets: TableSets) -> tuple[TableSets, TableSets]:
    """Random sets, and as many new ones with the same labels. All have own columns, but only the first have rows."""
    chosen = np.random.default_rng(0).permutation(len(sets.rows.sizes))[:_MOST_SETS]
    own = sets.own.take(chosen)
    cells_so_far = np.cumsum(np.minimum(sets.rows.sizes[chosen], _MOST_SET_ROWS)) * len(model.schema.columns)
    with_rows = np.arange(np.searchsorted(cells_so_far, _MOST_CELLS))
    is_label = np.arange(own.values.shape[1]) < len(model.schema.features)
    given = own.showing(is_label)
    new_own = sample_own(model, given, 0)
    new_sets, _ = sample_rows(model, given.take(with_rows), new_own.take(with_rows), 0, _MOST_SET_ROWS)
    return TableSets(sets.rows.take(chosen[with_rows]), own), TableSets(new_sets.rows, new_own)


def _pairs(columns: list[Column], data: np.ndarray, samples: np.ndarray) -> Figure:
    scales = Scales(columns)
    return plot_pairs(columns, _scaled(scales, data), _scaled(scales, samples), _ticks(scales))


def _ticks(scales: Scales) -> list[Ticks]:
    """For each column, values of two significant digits near some deviations from its middle."""
    deviations = np.tile(_TICK_DEVIATIONS, (len(scales.columns), 1))
    exact = scales.values(tf.fill(deviations.shape, BODY), tf.constant(deviations)).numpy()
    rounded = np.array([[float(f"{value:.2g}") for value in of_column] for of_column in exact])
    ticks = []
    for positions, values in zip(_scaled(scales, rounded.T).T, rounded, strict=True):
        is_on_scale = ~np.isnan(positions)
        ticks.append(Ticks(positions[is_on_scale], [f"{value:g}" for value in values[is_on_scale]]))
    return ticks


def _scaled(scales: Scales, values: np.ndarray) -> np.ndarray:
    """Values [rows, columns] on their columns' scales, with NaN for any that has no point there."""
    cells = scales.cells(tf.constant(values.T), tf.ones(values.T.shape, tf.bool))
    return np.where(cells.is_number, cells.place, np.nan).T
