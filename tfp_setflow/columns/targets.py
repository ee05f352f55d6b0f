"""Reads targets and their bounds, and gives each the interval that it stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from tfp_setflow.arguments import MAX_TARGETS
from tfp_setflow.columns.features import as_numbers
from tfp_setflow.columns.grids import Grid, robust_spread, tie_widths
from tfp_setflow.columns.schema import Bound, Column

_COARSE = 0.002  # of a column's spread: a grid with a step this wide, such as that of counts, is modelled step by step


def read_targets(y: Any, rows: int, name: str = "y") -> tuple[np.ndarray, list[str], bool]:
    """Float64 [rows, D] with NaN in gaps, each column's name, and whether `y` was a vector."""
    if y is None:
        raise ValueError(f"FlowRegressor requires {name} to be passed, but the target {name} is None")
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name=name)
        y = pd.Series(y) if y.ndim == 1 else pd.DataFrame(y)
    table = y.to_frame(y.name or name) if y.ndim == 1 else y
    if len(table) != rows or not 0 < table.shape[1] <= MAX_TARGETS:
        raise ValueError(f"{name} has shape {y.shape}, but must have X's {rows} rows and 1 to {MAX_TARGETS} columns")
    columns = [as_numbers(values, f"target column {column!r}") for column, values in table.items()]
    return np.column_stack(columns), list(map(str, table.columns)), y.ndim == 1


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


def require_within(targets: np.ndarray, limits: np.ndarray, names: Sequence[str]) -> None:
    for row, column in np.argwhere((targets < limits[:, 0]) | (targets > limits[:, 1]))[:1]:
        raise ValueError(
            f"target column {names[column]!r} is {targets[row, column]:g} in row {row}, "
            f"outside its bounds {limits[column].tolist()}"
        )


def require_present(targets: np.ndarray, names: Sequence[str], advice: str) -> None:
    for row, column in np.argwhere(np.isnan(targets))[:1]:
        raise ValueError(f"target column {names[column]!r} is NaN in row {row}: {advice}")


def describe_target(
    name: str, values: np.ndarray, weights: np.ndarray, limits: np.ndarray
) -> tuple[Column, np.ndarray]:
    """The column, and the interval [rows, 2] that each value stands for.

    The interval of a value on a bound reaches past it, so that it takes no room from the values beside it.
    """
    grid, widths = Grid.of(values), tie_widths(values, weights, limits)
    step = grid.step if grid else 0.0
    if is_counted := np.isfinite(limits).any() and step >= _COARSE * robust_spread(np.unique(values)):
        widths = np.full(len(values), step)
    is_atom, inward = np.isin(limits, values), np.array([1, -1])
    edges = limits + inward * is_atom * step / 2
    cells = np.clip(values[:, None] + widths[:, None] * [-0.5, 0.5], *edges)
    bounds: list[Bound | None] = [None, None]
    for side in np.flatnonzero(is_atom):
        width = float(widths[on_bound := values == limits[side]][0])
        cells[on_bound] = np.sort([edges[side], edges[side] - inward[side] * width])
        bounds[side] = Bound(float(limits[side]), (step - width) / 2, width - step / 2, is_atom=True)
    middles = cells.mean(1)
    distances = np.abs(middles[:, None] - limits + inward * [bound.reach if bound else 0 for bound in bounds])
    for side in np.flatnonzero(np.isfinite(limits) & ~is_atom):  # A later value on it is scored very near it.
        bounds[side] = Bound(float(limits[side]), float(min(distances[:, side].min(), 1e-3 * robust_spread(middles))))
    softness = float(distances.min(1).mean()) if any(bounds) else 1.0
    return Column(name, grid=grid if is_counted else None, low=bounds[0], high=bounds[1], softness=softness), cells
