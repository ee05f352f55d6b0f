"""Sets the samples of a table's model beside the data that it was fitted on."""

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.plots.tables import plot_pairs, plot_table_fit
from tfp_setflow.tables.table_model import TableModel

_SETS, _ROWS, _CELLS, _PAIRED_COLUMNS = 2000, 256, 300_000, 7
_TICKS = (-2.0, 0.0, 2.0)  # deviations


def draw_report(model: TableModel, sets: TableSets) -> dict[str, Figure]:
    schema = model.schema
    own = sets.own.take(order := np.random.default_rng(0).permutation(len(sets.rows.sizes))[:_SETS])
    cells = np.cumsum(np.minimum(own.values[:, -1], _ROWS)) * len(schema.columns)
    shown = np.arange(np.searchsorted(cells, _CELLS))  # Only these get rows.
    new = model.sample_own(own.showing(np.arange(own.values.shape[1]) < len(schema.features)), 0)
    real, drawn = sets.rows.take(order[shown]), model.sample_rows(new.take(shown), 0, _ROWS).rows
    figures = {"report": plot_table_fit(schema, model.size, TableSets(real, own), TableSets(drawn, new))}

    is_number = [column.kind == "number" and not column.values for column in schema.columns]
    if len(paired := np.flatnonzero(is_number & ~np.isnan(real.values).all(0))[:_PAIRED_COLUMNS]) > 1:
        scales = Scales(columns := [schema.columns[at] for at in paired])
        marks = np.tile(_TICKS, (len(paired), 1))
        marks = np.vectorize(lambda value: float(f"{value:.2g}"))(
            scales.values(tf.fill(marks.shape, BODY), tf.constant(marks))
        )
        places = zip(_places(scales, marks.T).T, marks, strict=True)
        ticks = [(at[~np.isnan(at)], [f"{value:g}" for value in values[~np.isnan(at)]]) for at, values in places]
        data, samples = (_places(scales, each.values[:, paired]) for each in (real, drawn))
        figures["pairs"] = plot_pairs(columns, data, samples, ticks)
    return figures


def _places(scales: Scales, values: np.ndarray) -> np.ndarray:
    cells = scales.cells(tf.constant(values.T), tf.ones(values.T.shape, tf.bool))
    return np.where(cells.is_number, cells.place, np.nan).T
