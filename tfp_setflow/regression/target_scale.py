"""Other scales for a lone target, among which a start chooses by its likelihood.

A target's own scale makes its values about normal. A trend that goes on needs the scale on which the target is a sum of
its parts, which may be another: growth by a steady share is a line only in logarithms.
"""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.grids import round_step
from tfp_setflow.columns.schema import Column, Scale
from tfp_setflow.regression.target_cells import LOG_FACTOR, LOWER, UPPER, TargetCells

_LINEAR_WIDTH = 1e6  # times a usual value: an arcsinh this wide is a line


def other_scales(column: Column, values: np.ndarray) -> dict[str, Column]:
    """The column on a "linear" scale, a "logarithmic" one and one "between", if its only bound may be 0."""
    low, high = column.limits
    if values.min() <= 0 or low not in (0, -math.inf) or high < math.inf:
        return {}
    usual = round_step(float(np.median(values)))
    least = round_step(float(np.quantile(values, 0.02)))
    widths = {"linear": _LINEAR_WIDTH * usual, "between": 2 * usual, "logarithmic": least / 16}
    scales = {}
    for name, width in widths.items():
        if column.grid:
            step = column.grid.step
            rescaled = dataclasses.replace(column, scale=Scale(-column.grid.least / step, width / step, 0.0, 1.0))
        elif low < 0:
            rescaled = dataclasses.replace(column, scale=Scale(0.0, width, 0.0, 1.0))
        elif name == "logarithmic":  # The softplus is so soft that it is a logarithm.
            rescaled = dataclasses.replace(column, softness=1e7 * usual, scale=Scale(0.0, _LINEAR_WIDTH, 0.0, 1.0))
        else:  # Its steps count in units of the softness.
            rescaled = dataclasses.replace(column, softness=least, scale=Scale(0.0, width / least, 0.0, 1.0))
        scales[name] = _standardized(rescaled, values)
    return scales


def _standardized(column: Column, values: np.ndarray) -> Column:
    moved = TargetCells(column).position(tf.constant(values)).numpy()
    scale = dataclasses.replace(column.scale or Scale(), mean=float(moved.mean()), deviation=float(moved.std()))
    return dataclasses.replace(column, scale=scale)


def log_slopes(column: Column, values: np.ndarray) -> np.ndarray:
    """Of the position by the value, but for a constant. No value may lie on a bound."""
    observed = TargetCells(column).observe(tf.constant(values)).numpy()
    return np.log(observed[:, UPPER] - observed[:, LOWER]) if column.grid else observed[:, LOG_FACTOR]
