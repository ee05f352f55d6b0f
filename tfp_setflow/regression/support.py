"""The bounds of targets: the map from a bounded range to the real line, and the probability kept past the bounds.

A flow lives on the whole real line. `Support` moves several targets there, as it does the lone target of a model of
format 1. Any other lone target has the `TargetCells` of `target_cells.py` instead.

A bound that was inferred may be wrong, so a target keeps the small probability `Column.outside` for values past such
bounds, in even shares. `Tails` says how a share is distributed.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.columns.encoding import on_grids
from tfp_setflow.columns.schema import Bound, Column, Schema

tfb = tfp.bijectors

INWARD = np.array([1, -1])  # the direction into a range, from its low bound and from its high one
_FARTHEST = 1e9  # times the range between two bounds. Past that, a mirror image would round to the other bound.
_TAIL_WIDTHS_IN_RANGE = 10
_GRID_SLACK = 1e-3  # of a step: how far rounding may have moved a value of the grid


class Support:
    """The range of each of D targets. Values are float64 [..., D].

    A density cannot hold a mass, so the flow spreads a value that lies on a bound over a small interval, which may
    reach past that bound. These are called spread values.

    Past an inferred bound lies a faint mirror image of the target's whole range. So the density is normalised there
    too, and a value past a bound leaves the other targets as they would be beside that bound.

    Attributes:
        limits: The bounds [D, 2], low and high. An open side is infinite.
        extent: The range [D, 2] of the spread values.
        edges: Spread values that are outside these [D, 2] stand for the bound.
        atom_edges: The `edges` of the bounds on which training saw values, and otherwise the `limits`.
        steps: The step [D] of the grid that each target is rounded to, or 0.
        has_cells: Whether some value stands for an interval.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        margin = _field_of_bounds(columns, "margin")
        overhang = _field_of_bounds(columns, "reach")
        self.columns = tuple(columns)
        self.limits = np.array([column.limits for column in columns])
        self.extent = self.limits - INWARD * overhang
        self.edges = self.limits + INWARD * (2 * margin + overhang)
        self.atom_edges = np.where(_field_of_bounds(columns, "is_atom"), self.edges, self.limits)
        self.steps = np.array([column.grid.step if column.grid and len(columns) > 1 else 0 for column in columns])
        self.has_cells = bool(overhang.any()) or any(column.grid for column in columns)
        self.atoms = np.zeros(0)  # Those on its bounds are spread.
        self._middles = self.limits + INWARD * margin  # where a value on a bound is scored

    def spread(self) -> "Support":
        """The support of the spread values, which have a density throughout."""
        columns = [
            dataclasses.replace(column, low=_widened(column.low, low), high=_widened(column.high, high), outside=0.0)
            for column, (low, high) in zip(self.columns, self.extent, strict=True)
        ]
        return Support(columns)

    def snap(self, values: tf.Tensor | np.ndarray, atoms_only: bool = False) -> tf.Tensor:
        """Puts the spread values that stand for a bound back on it, and several targets on their grids."""
        low, high = self.limits.T
        low_edge, high_edge = (self.atom_edges if atoms_only else self.edges).T
        values = tf.where(values <= low_edge, low, tf.where(values >= high_edge, high, values))
        if len(self.columns) == 1:
            return values
        return tf.clip_by_value(on_grids(Schema(self.columns), values), low, high)

    def before(self, values: tf.Tensor) -> tf.Tensor:
        """Values so little lower that only the given ones lie between."""
        return just_below(values)

    def cell(self, target: tf.Tensor) -> tf.Tensor:
        """The ends [2, ...] of the interval that a lone target stands for. Off its grid and bounds they are equal."""
        low, high = self.limits[0]
        first, last = self.extent[0]
        low_edge, high_edge = self.atom_edges[0]
        grid = self.columns[0].grid
        half_step = tf.zeros_like(target)
        if grid:
            steps = (target - grid.least) / grid.step
            is_on_grid = tf.abs(steps - tf.round(steps)) < _GRID_SLACK
            half_step = tf.where(is_on_grid, np.float64(grid.step / 2), half_step)
        start = tf.where(target == low, first, tf.where(target == high, high_edge, target - half_step))
        stop = tf.where(target == low, low_edge, tf.where(target == high, last, target + half_step))
        return tf.stack([start, stop])

    def to_real_line(self, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The targets on the real line, and the logarithm of the factor on their density there.

        That is the log-determinant of the move, plus the log-probability of each target's side of its bounds.
        """
        unbounded = []
        log_factor = np.float64(0)
        for index, bijector in enumerate(self._bijectors()):
            inside, log_share = self._inside(index, targets[..., index])
            unbounded.append(bijector.inverse(inside))
            log_factor += log_share + tf.cast(bijector.inverse_log_det_jacobian(inside), tf.float64)
        is_infinite = tf.reduce_any(tf.math.is_inf(targets), -1)
        return tf.stack(unbounded, -1), tf.where(is_infinite, np.float64(-np.inf), log_factor)

    def from_real_line(self, values: tf.Tensor) -> tf.Tensor:
        """From the real line to spread values."""
        return tf.stack([bijector.forward(values[..., index]) for index, bijector in enumerate(self._bijectors())], -1)

    def _inside(self, index: int, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One target's values as ones within its extent, and the logarithm of the factor on their density."""
        column = self.columns[index]
        low, high = self.limits[index]
        near_low, near_high = self._middles[index]
        inside = tf.where(values <= low, near_low, tf.where(values >= high, near_high, values))
        distance = tf.maximum(low - values, values - high)
        is_past = distance > 0
        if not column.outside:
            return inside, tf.where(is_past, np.float64(-np.inf), 0)

        first, last = self.extent[index]
        distance = tf.clip_by_value(distance, 0, _FARTHEST * (last - first))
        shrinking = 1 / (1 + distance / (last - first))  # so that the image of all distances fits between two bounds
        image = tf.where(values < low, first + shrinking * distance, last - shrinking * distance)
        log_share = math.log(_share_of_a_bound(column)) + 2 * tf.math.log(shrinking)
        return tf.where(is_past, image, inside), tf.where(is_past, log_share, math.log1p(-column.outside))

    def _bijectors(self) -> list[tfp.bijectors.Bijector]:
        return [
            _onto_range(np.float64(column.softness), low, high)
            for column, (low, high) in zip(self.columns, self.extent, strict=True)
        ]


class Tails:
    """The distribution of one target past its inferred bounds. Values are float64 tensors of any shape.

    Of a bound's share, the part w / (w + d) lies more than the distance d past it. This tail is so long that the width
    w matters little. A lone target's tails go on along its grid.
    """

    def __init__(self, column: Column) -> None:
        low, high = column.limits
        self.low_share = _share_of_a_bound(column) if math.isfinite(low) else 0.0
        self.high_share = _share_of_a_bound(column) if math.isfinite(high) else 0.0
        self._step = 0.0
        if column.grid and column.scale:
            self._step = column.grid.step
            least = column.grid.least
            low = least + self._step * np.ceil((low - least) / self._step - _GRID_SLACK)
            high = least + self._step * np.floor((high - least) / self._step + _GRID_SLACK)
        if high - low < math.inf:
            self._width = max((high - low) / _TAIL_WIDTHS_IN_RANGE, self._step)
        else:
            self._width = self._step or column.softness
        self._low = low if self.low_share else 0.0
        self._high = high if self.high_share else 0.0

    def below(self, values: tf.Tensor) -> tf.Tensor:
        """The probability of a value that is under the lower bound, and at most each of these."""
        distance = self._low - values
        if self._step:
            distance = self._step * (tf.math.ceil(distance / self._step - _GRID_SLACK) - 1)
        return self.low_share * self._part_farther_than(distance)

    def above(self, values: tf.Tensor) -> tf.Tensor:
        """The probability of a value that is over the upper bound, and greater than each of these."""
        distance = values - self._high
        if self._step:
            distance = self._step * tf.floor(distance / self._step + _GRID_SLACK)
        return self.high_share * self._part_farther_than(distance)

    def log_prob(self, values: tf.Tensor) -> tf.Tensor:
        """A density, or on a grid the mass of the nearest step over that step. It is -inf within the bounds."""
        log_prob = tf.fill(tf.shape(values), np.float64(-np.inf))
        for share, distance in ((self.low_share, self._low - values), (self.high_share, values - self._high)):
            if not share:
                continue
            far_end = self._step * tf.maximum(tf.round(distance / self._step), 1) if self._step else distance
            log_ends = tf.math.log(self._width + far_end - self._step) + tf.math.log(self._width + far_end)
            log_prob = tf.where(distance > 0, math.log(share * self._width) - log_ends, log_prob)
        return log_prob

    def quantile(self, below: tf.Tensor, above: tf.Tensor, inside: tf.Tensor | np.ndarray) -> tf.Tensor:
        """The values with these probabilities on either side of them, where those are past a bound; else `inside`."""
        lowest = self._low - self._distance_at(below / (self.low_share or 1))
        highest = self._high + self._distance_at(above / (self.high_share or 1))
        return tf.where(below < self.low_share, lowest, tf.where(above < self.high_share, highest, inside))

    def _part_farther_than(self, distance: tf.Tensor) -> tf.Tensor:
        return self._width / (self._width + tf.maximum(distance, 0))

    def _distance_at(self, part: tf.Tensor) -> tf.Tensor:
        distance = self._width * (1 / part - 1)
        return self._step * (tf.floor(distance / self._step) + 1) if self._step else distance


def just_below(values: tf.Tensor | npt.ArrayLike) -> tf.Tensor:
    """The next lower numbers. They are moved off 0 first, since TensorFlow takes the very next one below 0 for 0."""
    return tf.math.nextafter(tf.convert_to_tensor(values, tf.float64) - 1e-300, np.float64(-np.inf))


def _share_of_a_bound(column: Column) -> float:
    """The probability past each of its bounds."""
    return column.outside / max(int(np.isfinite(column.limits).sum()), 1)


def _field_of_bounds(columns: Sequence[Column], name: str) -> np.ndarray:
    """[D, 2]: that field of each column's low and high `Bound`, and 0 for an open side."""
    return np.array([[getattr(column.low, name, 0), getattr(column.high, name, 0)] for column in columns], float)


def _widened(bound: Bound | None, end: float) -> Bound | None:
    return None if bound is None else Bound(float(end), bound.margin + bound.reach)


def _onto_range(softness: np.float64, low: np.float64, high: np.float64) -> tfp.bijectors.Bijector:
    """An increasing map: a sigmoid between two bounds, and beside one a softplus that is linear past `softness`."""
    if np.isfinite(low) and np.isfinite(high):
        return tfb.Sigmoid(low, high)
    if np.isfinite(low):
        return tfb.Softplus(softness, low)
    if np.isfinite(high):
        flip = tfb.Scale(np.float64(-1))
        return tfb.Chain([flip, tfb.Softplus(softness, -high), flip])
    return tfb.Identity()
