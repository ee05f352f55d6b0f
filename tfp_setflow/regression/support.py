"""The map between targets that have bounds and the whole real line."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.columns.encoding import on_grids
from tfp_setflow.columns.schema import Bound, Column, Schema
from tfp_setflow.regression.target_tails import share_of_a_bound

tfb = tfp.bijectors
_INWARD = np.array([1, -1])
_FARTHEST = 1e9  # times the range between two bounds. Past that, a mirror image would round to the other bound.


class Support:
    """The range of each of D targets. Values are float64 [..., D], and each attribute is [D, 2], low and high.

    The flow spreads a value that lies on a bound over a small interval. Those `spread` values extend to `extent`, and
    the ones outside `edges` stand for the bound.

    Past an inferred bound lies a faint mirror image of the target's whole range. So the density is normalised there
    too, and a value past a bound leaves the other targets as they would be beside that bound.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns, self.limits = tuple(columns), np.array([column.limits for column in columns])
        margin, reach, is_atom = (
            np.array([[getattr(bound, name, 0) for bound in (column.low, column.high)] for column in columns], float)
            for name in ("margin", "reach", "is_atom")
        )
        self.extent, self._middles = self.limits - _INWARD * reach, self.limits + _INWARD * margin
        self.has_cells = bool(reach.any()) or any(column.grid for column in columns)
        self.steps = np.array([each.grid.step if each.grid and len(columns) > 1 else 0 for each in columns])
        self.atoms = np.zeros(0)  # Those on its bounds are spread.
        self.edges = self.limits + _INWARD * (2 * margin + reach)
        self.atom_edges = np.where(is_atom, self.edges, self.limits)

    def spread(self) -> "Support":
        """The support of the spread values, which have a density throughout."""

        def widened(bound: Bound | None, at: float) -> Bound | None:
            return bound and Bound(float(at), bound.margin + bound.reach)

        return Support(
            [
                dataclasses.replace(column, low=widened(column.low, low), high=widened(column.high, high), outside=0.0)
                for column, (low, high) in zip(self.columns, self.extent, strict=True)
            ]
        )

    def snap(self, values: Any, atoms_only: bool = False) -> tf.Tensor:
        """Puts the spread values that stand for a bound back on it, and several targets on their grids."""
        (low, high), (above_low, below_high) = self.limits.T, (self.atom_edges if atoms_only else self.edges).T
        values = tf.where(values <= above_low, low, tf.where(values >= below_high, high, values))
        if len(self.columns) == 1:
            return values
        return tf.clip_by_value(on_grids(Schema(self.columns), values), low, high)

    def before(self, values: tf.Tensor) -> tf.Tensor:
        """Values so little lower that only these lie between."""
        return just_below(values)

    def cell(self, target: tf.Tensor) -> tf.Tensor:
        """The ends [2, ...] of the interval that a lone target stands for. Off its grid and bounds they are equal."""
        (low, high), (first, last), (after_low, before_high) = self.limits[0], self.extent[0], self.atom_edges[0]
        half = tf.zeros_like(target)
        if grid := self.columns[0].grid:
            steps = (target - grid.least) / grid.step
            half = tf.where(tf.abs(steps - tf.round(steps)) < 1e-3, np.float64(grid.step / 2), half)
        start = tf.where(target == low, first, tf.where(target == high, before_high, target - half))
        return tf.stack([start, tf.where(target == low, after_low, tf.where(target == high, last, target + half))])

    def free(self, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The targets on the real line, and the logarithm of the factor on their density there.

        That is the log-determinant of the move, and the log-probability of each target's side of its bounds.
        """
        free, log_factor = [], np.float64(0)
        for at, bijector in enumerate(self._bijectors()):
            inside, log_share = self._inside(at, targets[..., at])
            free.append(bijector.inverse(inside))
            log_factor += log_share + tf.cast(bijector.inverse_log_det_jacobian(inside), tf.float64)
        is_infinite = tf.reduce_any(tf.math.is_inf(targets), -1)
        return tf.stack(free, -1), tf.where(is_infinite, np.float64(-np.inf), log_factor)

    def _inside(self, at: int, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One target's values as ones within its extent, and the logarithm of the factor on their density."""
        column = self.columns[at]
        low, high = self.limits[at]
        near_low, near_high = self._middles[at]
        inside = tf.where(values <= low, near_low, tf.where(values >= high, near_high, values))
        distance = tf.maximum(low - values, values - high)
        is_past = distance > 0
        if not column.outside:
            return inside, tf.where(is_past, np.float64(-np.inf), 0)

        first, last = self.extent[at]
        distance = tf.clip_by_value(distance, 0, _FARTHEST * (last - first))
        shrinking = 1 / (1 + distance / (last - first))  # so that the image of all distances fits between two bounds
        image = tf.where(values < low, first + shrinking * distance, last - shrinking * distance)
        log_share = math.log(share_of_a_bound(column)) + 2 * tf.math.log(shrinking)
        return tf.where(is_past, image, inside), tf.where(is_past, log_share, math.log1p(-column.outside))

    def bound(self, values: tf.Tensor) -> tf.Tensor:
        """From the real line to spread values."""
        return tf.stack([each.forward(values[..., i]) for i, each in enumerate(self._bijectors())], -1)

    def _bijectors(self) -> list[tfp.bijectors.Bijector]:
        return [
            _bijector(np.float64(column.softness), *ends)
            for column, ends in zip(self.columns, self.extent, strict=True)
        ]


def just_below(values: tf.Tensor) -> tf.Tensor:
    """TensorFlow takes the very next number below 0 for 0."""
    return tf.math.nextafter(values - 1e-300, np.float64(-np.inf))


def _bijector(softness: np.float64, low: np.float64, high: np.float64) -> tfp.bijectors.Bijector:
    """Increasing: a logit between two bounds, and beside one a logarithm that is linear past `softness`."""
    if np.isfinite(low):
        return tfb.Sigmoid(low, high) if np.isfinite(high) else tfb.Softplus(softness, low)
    flip = tfb.Scale(np.float64(-1))
    return tfb.Chain([flip, tfb.Softplus(softness, -high), flip]) if np.isfinite(high) else tfb.Identity()
