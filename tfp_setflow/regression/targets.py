"""Reads and checks a regressor's targets, and describes each as a `Column`. It does not import TensorFlow.

A target's value is held as two ends. They are equal for an exact value. A censored target is greater than its lower end
and at most its upper one.

A lone target is described as a table's column of numbers is, with a grid, bounds and atoms, but with more caution. A
bound makes later values past it very unlikely, and an atom takes its rows away from the flow, so both must be plain to
see. Each of several targets only gets bounds, and each of its values a cell: the interval over which training spreads
it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.stats
from sklearn.utils import check_array

from tfp_setflow.arguments import MAX_TARGETS
from tfp_setflow.columns.declarations import Declaration, Limits, declared_bounds, read_bounds
from tfp_setflow.columns.grids import LEAST_OWNERS, Grid, robust_spread, round_step, tie_widths
from tfp_setflow.columns.numbers import describe_numbers, far_codes
from tfp_setflow.columns.schema import Bound, Column, Scale
from tfp_setflow.regression.features import as_numbers

_LEAST_ATOM_SHARE = 0.02  # of the rows
_LEAST_TIES = 5  # the rows on one value that make it an atom or a bound
_FEW_VALUES = 16  # If a target has no more, and all stand out, all are atoms.
_LEAST_ROWS_EXPECTED_PAST = 3  # An end is a bound if a normal distribution would have put this many rows past it.
_COARSE_STEP = 0.002  # of a column's spread: a grid with a step this wide, as that of counts, is modelled step by step


class Targets(NamedTuple):
    ends: np.ndarray  # float64 [rows, D, 2], with NaN for a gap
    names: list[str]
    is_scalar: bool  # whether they came as a vector

    @property
    def is_present(self) -> np.ndarray:
        return ~np.isnan(self.ends).any((1, 2))

    @property
    def is_censored(self) -> np.ndarray:
        return np.asarray((self.ends[..., 0] < self.ends[..., 1]).any(1))


def read_targets(y: npt.ArrayLike | None, rows: int, name: str = "y", y_upper: npt.ArrayLike | None = None) -> Targets:
    """The argument called `name`, with its upper ends. A column of pandas's intervals holds both ends."""
    if y is None:
        raise ValueError(f"FlowRegressor requires {name} to be passed, but the target {name} is None")
    if holds_intervals(y) and y_upper is None:
        intervals = pd.IntervalIndex(y)
        return read_targets(pd.Series(intervals.left, name=getattr(y, "name", None)), rows, name, intervals.right)
    values, names, is_scalar = _read_numbers(y, rows, name, allow_infinite=y_upper is not None)
    if y_upper is None:
        return Targets(np.stack([values, values], -1), names, is_scalar)

    if len(names) > 1:
        raise ValueError(f"y_upper is for one target, but {name} has {len(names)}")
    uppers, _, _ = _read_numbers(y_upper, rows, "y_upper", allow_infinite=True)
    if uppers.shape != values.shape:
        raise ValueError(f"y_upper has {uppers.shape[1]} columns, but {name} has one")
    uppers = np.where(np.isnan(uppers), values, uppers)
    is_empty = (uppers < values) | (values == np.inf) | (uppers == -np.inf)
    if is_empty.any():
        row = np.argmax(is_empty)
        raise ValueError(
            f"in row {row} no target lies between {name}, {values[row, 0]:g}, and y_upper, {uppers[row, 0]:g}"
        )
    return Targets(np.stack([values, uppers], -1), names, is_scalar)


def holds_intervals(y: object) -> bool:
    return isinstance(getattr(y, "dtype", None), pd.IntervalDtype)


def _read_numbers(y: npt.ArrayLike, rows: int, name: str, allow_infinite: bool) -> tuple[np.ndarray, list[str], bool]:
    """The values [rows, D], their columns' names, and whether they came as a vector."""
    if isinstance(y, pd.Series | pd.DataFrame):
        given = y
    else:
        array = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name=name)
        given = pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)
    table = given.to_frame(given.name or name) if given.ndim == 1 else given
    if len(table) != rows or not 0 < table.shape[1] <= MAX_TARGETS:
        raise ValueError(
            f"{name} has shape {given.shape}, but must have X's {rows} rows and 1 to {MAX_TARGETS} columns"
        )
    columns = [as_numbers(values, f"target column {column!r}", allow_infinite) for column, values in table.items()]
    return np.column_stack(columns), list(map(str, table.columns)), given.ndim == 1


def read_later_targets(
    y: npt.ArrayLike | None,
    y_upper: npt.ArrayLike | None,
    rows: int,
    names: Sequence[str],
    name: str = "y",
    allow_missing: bool = False,
) -> Targets:
    """Targets that must be those of a fit, which had these `names`."""
    given = read_targets(y, rows, name, y_upper)
    is_mixed_up = isinstance(y, pd.DataFrame) and given.names != list(names) and set(given.names) & set(names)
    if len(given.names) != len(names) or is_mixed_up:
        raise ValueError(f"{name} has {listed(given.names)}, but fitting had {listed(names)}")
    if not allow_missing:
        require_present(given, "leave such rows out")
    if not given.is_present.any():
        raise ValueError(f"{name} has no row with a value")
    return given


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"target column {name!r}" for name in names)


def with_codes_as_gaps(
    given: Targets, bounds: object, declarations: Mapping[str, Declaration], drop_missing: bool
) -> Targets:
    """A far code such as -999 is a missing target, unless the user declared bounds, which then say what can occur."""
    ends = given.ends.copy()
    for index, limits in enumerate(declared_bounds(bounds, len(given.names))):
        name = given.names[index]
        if limits or declarations.get(name, Declaration()).bounds:
            continue
        exact = np.where(given.is_censored, np.nan, ends[:, index, 0])
        is_code = np.isin(exact, far_codes(exact))
        if is_code.any() and not drop_missing:
            raise ValueError(
                f"target column {name!r} is {exact[is_code][0]:g} in {is_code.sum():,} rows, so far from its other "
                "values that it looks like a code for a missing one: leave those rows out, or declare `bounds` that "
                "hold it"
            )
        ends[is_code, index] = np.nan
    return given._replace(ends=ends)


def require_within(given: Targets, bounds: object) -> None:
    """`bounds` is the estimator's argument."""
    limits = read_bounds(bounds, len(given.names))
    ends = np.where(np.isinf(given.ends), np.nan, given.ends)
    is_outside = (ends < limits[:, :1]) | (ends > limits[:, 1:])
    if is_outside.any():
        row, column, side = np.argwhere(is_outside)[0]
        raise ValueError(
            f"target column {given.names[column]!r} is {ends[row, column, side]:g} in row {row}, "
            f"outside its bounds {limits[column].tolist()}"
        )
    high = limits[0, 1]
    is_above = given.is_censored & (given.ends[:, 0, 0] >= high)
    if is_above.any():
        raise ValueError(f"in row {np.argmax(is_above)} the target lies above {high:g}, which is its upper bound")


def require_present(given: Targets, advice: str) -> None:
    if not given.is_present.all():
        row, column, _ = np.argwhere(np.isnan(given.ends))[0]
        raise ValueError(f"target column {given.names[column]!r} is NaN in row {row}: {advice}")


def require_as_declared(name: str, ends: np.ndarray, declaration: Declaration) -> None:
    if declaration.kind not in (None, "number", "real", "count"):
        raise ValueError(f"the target {name!r} is declared a {declaration.kind}, but must be a number, real or count")
    is_count = declaration.kind == "count"
    low, high = declaration.bounds or (0 if is_count else -np.inf, np.inf)
    values = ends[np.isfinite(ends)]
    is_wrong = (values < low) | (values > high)
    if is_count:
        is_wrong |= values % 1 > 0
    if is_wrong.any():
        raise ValueError(f"target column {name!r} holds {values[is_wrong][0]:g}, which is not as `schema` declares it")


def describe_lone_target(
    name: str, ends: np.ndarray, weights: np.ndarray, limits: Limits | None, kind: str | None, unweighted: np.ndarray
) -> Column:
    """From the `ends` [rows, 2] and their weights.

    `limits` and `kind` are what the user declared. `unweighted` has the value of each row as it was given.
    """
    copies = np.maximum(np.round(weights / weights.mean()), 1).astype(int)
    ends = np.repeat(ends, copies, 0)
    is_exact = ends[:, 0] == ends[:, 1]
    exact = ends[is_exact, 0]
    censored = ends[~is_exact]
    values = np.append(exact, censored[np.isfinite(censored)])

    grid = None
    if kind == "count":
        grid = Grid(1.0, float(values.min()), float(values.max()))
        limits = limits or (0, math.inf)
    elif kind != "real" and len(exact):
        grid = _grid_of(values)
    if limits is None and len(censored):  # Where a study stopped is no bound.
        is_positive = values.min() >= 0 and censored[:, 1].min() > 0
        limits = (0 if is_positive else -math.inf, math.inf)
    if limits is None:
        limits = _evident_limits(values, grid)
        if any(_is_rare_value(end, unweighted) for end in limits):  # A heavy weight does not make one row a bound.
            limits = _evident_limits(unweighted, grid)

    column = describe_numbers(name, values, np.arange(len(values)), limits, grid or False)
    atoms = _evident_atoms(column, exact, len(ends))
    column = dataclasses.replace(column, atoms=atoms, seen=(), is_censored=len(censored) > 0)
    is_duration = column.limits == (0, math.inf) and np.isinf(censored[:, 1]).any()
    return _on_log_scale(column, values[values > 0]) if is_duration else column


def _grid_of(values: np.ndarray) -> Grid | None:
    """Its step divides its span exactly. The rounding of a step such as a sixtieth would otherwise add up."""
    grid = Grid.as_written(values)
    if grid is None:
        return None
    span = grid.greatest - grid.least
    steps = round(span / grid.step)
    if steps and not math.isclose(steps * grid.step, span):
        return dataclasses.replace(grid, step=span / steps)
    return grid


def _evident_limits(values: np.ndarray, grid: Grid | None) -> Limits:
    """The ends that many values lie on, or past which a normal would have some; and 0 for counts."""
    low, high = describe_numbers("", values, np.arange(len(values)), None, grid or False).limits

    def is_evident(end: float) -> bool:
        expected_past = len(values) * scipy.stats.norm.sf(abs(end - values.mean()) / values.std())
        is_zero_of_counts = end == 0 and grid is not None and grid.is_whole
        is_piled_on = (values == end).sum() >= _LEAST_TIES
        return bool(is_zero_of_counts or is_piled_on or expected_past >= _LEAST_ROWS_EXPECTED_PAST)

    return low if is_evident(low) else -math.inf, high if is_evident(high) else math.inf


def _is_rare_value(end: float, values: np.ndarray) -> bool:
    return end not in (0, 1) and 0 < (values == end).sum() < LEAST_OWNERS


def _evident_atoms(column: Column, exact: np.ndarray, rows: int) -> tuple[float, ...]:
    """Those of the column's atoms that lie on a bound or hold many rows, or all of them if they are all its values."""
    keeps_all = len(exact) == rows and len(np.unique(exact)) <= min(len(column.atoms), _FEW_VALUES)
    atoms = []
    for atom in column.atoms:
        needed = 1 if keeps_all or atom in column.limits else max(_LEAST_ATOM_SHARE * rows, _LEAST_TIES)
        if (exact == atom).sum() >= needed:
            atoms.append(atom)
    return tuple(sorted(atoms))


def _on_log_scale(column: Column, values: np.ndarray) -> Column:
    """The data cannot choose the scale of a tail that it never saw. On this one, a normal is a log-normal duration."""
    if column.grid:  # An arcsinh of the steps from 0 is all but their logarithm.
        center = -column.grid.least / column.grid.step
        width = 0.5
        softness = 1.0
        moved = np.arcsinh(values / column.grid.step / width)
    else:  # The softplus is so soft that it is a logarithm, and the arcsinh so wide that it is a line.
        center = 0.0
        width = 1e6
        softness = 1e7 * round_step(values.max())
        moved = np.arcsinh(np.log(values / softness) / width)
    scale = Scale(center, width, float(moved.mean()), float(moved.std()) or 1 / width)
    return dataclasses.replace(column, softness=softness, scale=scale)


def describe_one_of_several(
    name: str, values: np.ndarray, weights: np.ndarray, limits: Limits | None, kind: str | None, later: np.ndarray
) -> tuple[Column, np.ndarray]:
    """One of several targets, and the cell [rows, 2] of each of its values.

    `limits` and `kind` are what the user declared. Bounds that are inferred also hold the `later` values.
    """
    if limits is None:
        all_values = np.append(values, later)
        limits = _evident_limits(all_values, None if kind == "real" else Grid.as_written(all_values))
    column, cells = _with_cells(name, values, weights, np.array(limits))
    if kind == "real":
        column = dataclasses.replace(column, grid=None)
    return column, cells


def _with_cells(name: str, values: np.ndarray, weights: np.ndarray, limits: np.ndarray) -> tuple[Column, np.ndarray]:
    """The cell of a value on a bound reaches past it, so that it takes no room from the values beside it."""
    grid = Grid.of(values)
    step = grid.step if grid else 0.0
    is_counted = np.isfinite(limits).any() and step >= _COARSE_STEP * robust_spread(np.unique(values))
    widths = np.full(len(values), step) if is_counted else tie_widths(values, weights, limits)
    is_atom = np.isin(limits, values)
    inward = np.array([1, -1])
    edges = limits + inward * is_atom * step / 2
    cells = np.clip(values[:, None] + widths[:, None] * [-0.5, 0.5], *edges)

    bounds: list[Bound | None] = [None, None]
    for side in np.flatnonzero(is_atom):
        is_on_bound = values == limits[side]
        width = float(widths[is_on_bound][0])
        cells[is_on_bound] = np.sort([edges[side], edges[side] - inward[side] * width])
        bounds[side] = Bound(float(limits[side]), (step - width) / 2, width - step / 2, is_atom=True)

    middles = cells.mean(1)
    overhangs = [bound.reach if bound else 0 for bound in bounds]
    distances = np.abs(middles[:, None] - limits + inward * overhangs)  # [rows, 2]
    for side in np.flatnonzero(np.isfinite(limits) & ~is_atom):  # A later value on it is scored very near it.
        margin = min(round_step(distances[:, side].min()), 1e-3 * robust_spread(middles))
        bounds[side] = Bound(float(limits[side]), float(margin))
    softness = float(distances.min(1).mean()) if any(bounds) else 1.0
    return Column(name, grid=grid if is_counted else None, low=bounds[0], high=bounds[1], softness=softness), cells
