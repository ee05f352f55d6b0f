"""Chooses the scales of a table's numbers again, once its order column is known.

A column's first scale takes a trend that all sets share for spread within each. That scale bends to hide the trend,
and so cannot continue it. Here the choice is made on what a curve in time leaves, and the logarithm is a candidate.
"""

import dataclasses

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.schema import Column, Scale, Schema

_MOST_ROWS = 5000
_TIME_BINS = 30
_LEAST_GAIN = 0.1  # the nats a value that a scale must gain over the logarithm and the straight line
_LINEAR_WIDTH = 1e6  # in deviations
_WIDTHS = (0, 0.1, 0.3, 1)  # in typical values: a scale is straight near 0, and logarithmic past that
_CHANGES_WEIGHT = 0.8  # of the later rows of a set. The rest count as first rows do, as is right for a new set.


def with_scales_in_time(schema: Schema, rows: Records, order_column: int) -> Schema:
    """The schema of a table that has these rows, with a new scale for each of their numbers but the order column."""
    rows = rows.take(np.arange(np.searchsorted(np.cumsum(rows.sizes), _MOST_ROWS) + 1)[: len(rows.sizes)])
    cells = Scales(schema.columns).cells(tf.constant(rows.values.T), tf.constant(rows.is_known.T))
    places = np.where(cells.level == BODY, cells.place, np.nan)
    columns = [
        column if index == order_column else _rescaled(column, places[index], rows.owner, rows.values[:, order_column])
        for index, column in enumerate(schema.columns)
    ]
    return dataclasses.replace(schema, columns=tuple(columns))


def _rescaled(column: Column, places: np.ndarray, owner: np.ndarray, times: np.ndarray) -> Column:
    """`places` are on the column's present scale, with NaN where there is no ordinary number."""
    rows = np.flatnonzero(~np.isnan(places) & ~np.isnan(times))[:_MOST_ROWS]
    rows = rows[np.lexsort([times[rows], owner[rows]])]
    has_earlier = np.diff(owner[rows], prepend=-1) == 0
    if column.kind != "number" or column.values or not column.scale or has_earlier.sum() < _TIME_BINS:
        return column
    first = column.scale
    steps = first.center + first.width * np.sinh(first.mean + first.deviation * places[rows])
    cell = 1.0 if column.grid else 0.0
    steps += cell * np.random.default_rng(0).uniform(-0.5, 0.5, len(steps))
    bins = pd.Series(times[rows]).rank(pct=True).mul(min(_TIME_BINS, len(rows) // 10)).round().to_numpy()

    def log_likelihood(candidate: tuple[float, float]) -> float:
        """A set's first row is scored by the spread of all rows, and each later one by that of the changes."""
        center, width = candidate
        arcsinh = pd.Series(np.arcsinh((steps - center) / width))
        residuals = arcsinh - arcsinh.groupby(bins).transform("mean")
        spreads = np.array([residuals.std(), residuals.diff()[has_earlier].std()])
        share = _CHANGES_WEIGHT * has_earlier.mean()
        return -np.array([1 - share, share]) @ np.log(spreads + 1e-300) - np.log(np.hypot(steps - center, width)).mean()

    plain = [(first.center, _LINEAR_WIDTH * steps.std() + 1)]
    others = [(first.center, first.width)]
    if column.limits[0] >= 0 and (column.grid or column.limits == (0, np.inf)):
        zero = -column.grid.least / column.grid.step if column.grid else 0.0
        typical = float(f"{abs(np.median(steps) - zero):.1g}")
        plain += [(zero, max(share * typical, 1)) for share in _WIDTHS]
    scores = [*map(log_likelihood, plain), *(log_likelihood(each) - _LEAST_GAIN for each in others)]
    center, width = [*plain, *others][int(np.argmax(scores))]
    arcsinh = np.arcsinh((steps - center) / width)
    return dataclasses.replace(column, scale=Scale(center, width, float(arcsinh.mean()), float(arcsinh.std() or 1)))
