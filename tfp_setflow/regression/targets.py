"""Reads targets and their bounds, and gives each the interval that it stands for."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from tfp_setflow.arguments import MAX_TARGETS
from tfp_setflow.columns.grids import Grid, robust_spread, round_step, tie_widths
from tfp_setflow.columns.schema import Bound, Column
from tfp_setflow.regression.features import as_numbers

_COARSE = 0.002  # of a column's spread: a grid with a step this wide, such as that of counts, is modelled step by step


class Targets(NamedTuple):
    ends: np.ndarray  # float64 [rows, D, 2]: equal for an exact value, and NaN for a gap
    names: list[str]
    is_scalar: bool  # whether they came as a vector

    @property
    def is_present(self) -> np.ndarray:
        return ~np.isnan(self.ends).any((1, 2))

    @property
    def is_censored(self) -> np.ndarray:
        return np.asarray((self.ends[..., 0] < self.ends[..., 1]).any(1))


def read_targets(y: Any, rows: int, name: str = "y", y_upper: Any = None) -> Targets:
    """A censored target lies above `y`, and is at most `y_upper`. A column of pandas's intervals holds both."""
    if y is None:
        raise ValueError(f"FlowRegressor requires {name} to be passed, but the target {name} is None")
    if isinstance(getattr(y, "dtype", None), pd.IntervalDtype) and y_upper is None:
        y, y_upper = pd.Series(pd.IntervalIndex(y).left, name=getattr(y, "name", None)), pd.IntervalIndex(y).right
    values, names, is_scalar = _read_numbers(y, rows, name, y_upper is not None)
    if y_upper is None:
        return Targets(np.stack([values, values], -1), names, is_scalar)
    if len(names) > 1:
        raise ValueError(f"y_upper is for one target, but {name} has {len(names)}")
    if (uppers := _read_numbers(y_upper, rows, "y_upper", True)[0]).shape != values.shape:
        raise ValueError(f"y_upper has {uppers.shape[1]} columns, but {name} has one")
    uppers = np.where(np.isnan(uppers), values, uppers)
    for row in np.flatnonzero((uppers < values) | (values == np.inf) | (uppers == -np.inf))[:1]:
        raise ValueError(
            f"in row {row} no target lies between {name}, {values[row, 0]:g}, and y_upper, {uppers[row, 0]:g}"
        )
    return Targets(np.stack([values, uppers], -1), names, is_scalar)


def _read_numbers(y: Any, rows: int, name: str, allow_infinite: bool) -> tuple[np.ndarray, list[str], bool]:
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name=name)
        y = pd.Series(y) if y.ndim == 1 else pd.DataFrame(y)
    table = y.to_frame(y.name or name) if y.ndim == 1 else y
    if len(table) != rows or not 0 < table.shape[1] <= MAX_TARGETS:
        raise ValueError(f"{name} has shape {y.shape}, but must have X's {rows} rows and 1 to {MAX_TARGETS} columns")
    columns = [as_numbers(values, f"target column {column!r}", allow_infinite) for column, values in table.items()]
    return np.column_stack(columns), list(map(str, table.columns)), y.ndim == 1


def declared_bounds(bounds: Any, size: int) -> list[tuple[float, float] | None]:
    """Of each target, from one declaration for all or a list of one for each. None leaves them to be inferred."""
    is_listed = isinstance(bounds, tuple | list)
    is_pair = is_listed and len(bounds) == 2 and any(isinstance(b, int | float | np.number) for b in bounds)
    each = bounds if is_listed and not is_pair and list(bounds) != [None, None] else [bounds] * size
    try:
        pairs = [(None, None) if one is None else (0, None) if one == "positive" else one for one in each]
        limits = [(-np.inf if a is None else float(a), np.inf if b is None else float(b)) for a, b in pairs]
        if len(limits) == size and all(low < high for low, high in limits):
            return [None if one is None else own for one, own in zip(each, limits, strict=True)]
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"bounds is {bounds!r}, but must be None, 'positive', (low, high) with low < high, or a list of {size} of those"
    )


def read_bounds(bounds: Any, size: int) -> np.ndarray:
    """[D, 2], with infinities where nothing is declared."""
    return np.array([own or (-np.inf, np.inf) for own in declared_bounds(bounds, size)])


def require_within(given: Targets, limits: np.ndarray) -> None:
    ends = np.where(np.isinf(given.ends), np.nan, given.ends)
    for row, column, side in np.argwhere((ends < limits[:, :1]) | (ends > limits[:, 1:]))[:1]:
        raise ValueError(
            f"target column {given.names[column]!r} is {ends[row, column, side]:g} in row {row}, "
            f"outside its bounds {limits[column].tolist()}"
        )
    for row in np.flatnonzero(given.is_censored & (given.ends[:, 0, 0] >= limits[0, 1]))[:1]:
        raise ValueError(f"in row {row} the target lies above {limits[0, 1]:g}, which is its upper bound")


def require_present(given: Targets, advice: str) -> None:
    for row, column, _ in np.argwhere(np.isnan(given.ends))[:1]:
        raise ValueError(f"target column {given.names[column]!r} is NaN in row {row}: {advice}")


def describe_target(
    name: str, values: np.ndarray, weights: np.ndarray, limits: np.ndarray
) -> tuple[Column, np.ndarray]:
    """One of several targets, and the interval [rows, 2] that each of its values stands for.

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
        margin = min(round_step(distances[:, side].min()), 1e-3 * robust_spread(middles))
        bounds[side] = Bound(float(limits[side]), float(margin))
    softness = float(distances.min(1).mean()) if any(bounds) else 1.0
    return Column(name, grid=grid if is_counted else None, low=bounds[0], high=bounds[1], softness=softness), cells
