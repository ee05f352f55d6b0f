"""Reads targets and their bounds, and gives each the interval that it stands for."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from tfp_setflow.columns.encoding import as_numbers
from tfp_setflow.columns.grids import robust_spread, tie_widths
from tfp_setflow.distributions.support import Range, Support
from tfp_setflow.models.regression.regression_flow import MAX_TARGETS


def read_targets(y: Any, rows: int, name: str = "y") -> tuple[np.ndarray, list[str], bool]:
    """Float64 [rows, D] with NaN in gaps, what messages call each column, and whether `y` was a vector."""
    if y is None:
        raise ValueError(f"FlowRegressor requires {name} to be passed, but the target {name} is None")
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name=name)
        y = pd.Series(y) if y.ndim == 1 else pd.DataFrame(y)
    table = y.to_frame(y.name or name) if y.ndim == 1 else y
    if len(table) != rows or not 0 < table.shape[1] <= MAX_TARGETS:
        raise ValueError(f"{name} has shape {y.shape}, but must have X's {rows} rows and 1 to {MAX_TARGETS} columns")
    labels = [f"target column {column!r}" for column in table.columns]
    columns = [as_numbers(values, label) for label, (_, values) in zip(labels, table.items(), strict=True)]
    return np.column_stack(columns), labels, y.ndim == 1


def read_bounds(bounds: Any, size: int) -> np.ndarray:
    """[D, 2], from one declaration for all targets or a list of one for each."""
    is_pair = (
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and any(isinstance(b, int | float | np.number) for b in bounds)
    )
    each = (
        bounds if isinstance(bounds, tuple | list) and not is_pair and list(bounds) != [None, None] else [bounds] * size
    )
    try:
        pairs = [(None, None) if one is None else (0, None) if one == "positive" else one for one in each]
        limits = np.array([[-np.inf if a is None else a, np.inf if b is None else b] for a, b in pairs], np.float64)
        if limits.shape == (size, 2) and (limits[:, 0] < limits[:, 1]).all():
            return limits
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"bounds is {bounds!r}, but must be None, 'positive', (low, high) with low < high, or a list of {size} of those"
    )


def require_within(targets: np.ndarray, limits: np.ndarray, labels: list[str]) -> None:
    for row, column in np.argwhere((targets < limits[:, 0]) | (targets > limits[:, 1]))[:1]:
        raise ValueError(
            f"{labels[column]} is {targets[row, column]:g} in row {row}, outside its bounds {limits[column].tolist()}"
        )


def require_present(targets: np.ndarray, labels: list[str], advice: str) -> None:
    for row, column in np.argwhere(np.isnan(targets))[:1]:
        raise ValueError(f"{labels[column]} is NaN in row {row}: {advice}")


def cells(targets: np.ndarray, weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The interval, within its bounds, that each target stands for: [rows, D, 2]."""
    widths = np.column_stack([tie_widths(column, weights, own) for column, own in zip(targets.T, limits, strict=True)])
    return np.clip(targets[..., None] + widths[..., None] * [-0.5, 0.5], limits[:, :1], limits[:, 1:])


def support_of(cells: np.ndarray, limits: np.ndarray) -> Support:
    ranges = []
    for middles, own in zip(cells.mean(-1).T, limits, strict=True):
        low, high = (float(limit) if np.isfinite(limit) else None for limit in own)
        if low is None and high is None:
            ranges.append(Range())
            continue
        distances = np.abs(middles[:, None] - own)
        # A value on a bound is scored where training put such values, or else very near the bound.
        touched = np.isin(own, cells[:, len(ranges)])
        margins = np.minimum(distances.min(0), np.where(touched, np.inf, 1e-3 * robust_spread(middles)))
        ranges.append(Range(low, high, float(distances.min(1).mean()), *map(float, margins)))
    return Support(ranges)
