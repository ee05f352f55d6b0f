"""The law of a lone target: a column law whose body is a flow.

P(atom)             = its level's probability, plus on a grid the body's share of its cell
P(number on a grid) = P(body) (F(upper) - F(lower)), with open cells at its bounds
p(other number)     = P(body) F'(place) d place / d value
P(interval)         = the probabilities of the atoms in it, plus P(body) (F(upper) - F(lower))
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Result, normal_log_prob
from tfp_setflow.bijectors.normal_mixture import logsumexp
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, OPEN, Scales
from tfp_setflow.columns.schema import Column
from tfp_setflow.distributions.column_laws import IMPOSSIBLE, log_normal_mass
from tfp_setflow.regression.support import just_below

_NARROW = 1e-5  # a cell's width in noise, below which its ends cancel and the density is the better guide


class TargetCells:
    """Maps a lone target's values to places on its column's scale, and back. Tensors are float64, of any shape.

    An observation is [..., 3 + atoms]: the ends of its places, which are equal for a point; the logarithm of the
    factor on the body's share; and for each atom 0 if it has a share, and otherwise `IMPOSSIBLE`.
    """

    def __init__(self, column: Column) -> None:
        self.column, self._scales, self.limits = column, Scales([column]), np.array([column.limits])
        self.atoms, self.step = np.array(column.atoms, float), column.grid.step if column.grid else 0.0
        self.columns, self.steps = (column,), np.array([self.step])

    def observe(self, values: tf.Tensor, uppers: tf.Tensor | None = None) -> tf.Tensor:
        """Of exact values; and where `uppers` are greater, of a target above the value and at most that."""
        (low, high), inward = self.limits[0], 0 if self.step else 1e-3 * min(self.column.softness, np.ptp(self.limits))
        is_new_bound = ((values == low) | (values == high)) & ~tf.reduce_any(values[..., None] == self.atoms, -1)
        values_inside = tf.where(is_new_bound, tf.clip_by_value(values, low + inward, high - inward), values)
        level, lower, upper, log_slope, in_body = self._cells(values_inside)
        factor = tf.where(level >= FIRST_LISTED, np.float64(0), -math.log(self.step)) if self.step else log_slope
        factor = tf.where(in_body & tf.math.is_finite(values), factor, IMPOSSIBLE)
        has_share = level[..., None] == FIRST_LISTED + np.arange(len(self.atoms), dtype=np.int32)
        if uppers is not None:
            is_exact, start, stop = ~(uppers > values), self.place_after(values), self.place_after(uppers)
            lower, upper = tf.where(is_exact, lower, start), tf.where(is_exact, upper, stop)
            factor = tf.where(is_exact, factor, tf.where(start < stop, np.float64(0), IMPOSSIBLE))
            has_share = tf.where(is_exact[..., None], has_share, self.has_reached(uppers) & ~self.has_reached(values))
        return tf.concat([tf.stack([lower, upper, factor], -1), tf.where(has_share, np.float64(0), IMPOSSIBLE)], -1)

    def place_after(self, values: tf.Tensor) -> tf.Tensor:
        """The place below which the body gives values that are at most these. It is infinite past the bounds."""
        if grid := self.column.grid:
            values = grid.least + grid.step * tf.floor((values + self._slack(values) - grid.least) / grid.step)
        (low, high), place = self.limits[0], self._cells(values)[2]
        is_below = values + self._slack(values) < low if self.step else values <= low
        place = tf.where(values >= high, np.float64(np.inf), place)
        place = tf.where(is_below | (values == -np.inf), np.float64(-np.inf), place)
        return tf.where(tf.math.is_nan(values), values, place)

    def has_reached(self, values: tf.Tensor) -> tf.Tensor:
        """[..., atoms]: which atoms are at most each value."""
        return (values + self._slack(values))[..., None] >= self.atoms

    def before(self, values: tf.Tensor) -> tf.Tensor:
        """Values so little lower that only these lie between."""
        return just_below(values - 2 * self._slack(values))

    def values(self, places: tf.Tensor) -> tf.Tensor:
        """Of the body: on its grid and within its bounds."""
        flat = tf.reshape(places, [1, -1])
        return _like(places, self._scales.values(tf.fill(tf.shape(flat), BODY), flat))

    def snap(self, values: Any) -> tf.Tensor:
        """The nearest values that the target can have."""
        values = tf.clip_by_value(tf.convert_to_tensor(values, tf.float64), *self.limits[0])
        return self.values(self.place(values)) if self.step else values

    def place(self, values: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(values, [1, -1])
        return _like(values, self._scales.cells(flat, tf.ones_like(flat, tf.bool)).place)

    def _cells(self, values: tf.Tensor) -> list[tf.Tensor]:
        flat = tf.reshape(tf.where(tf.math.is_finite(values), values, np.nan), [1, -1])
        cells = self._scales.cells(flat, tf.ones_like(flat, tf.bool))
        interval = self._scales.interval(cells)
        ends = (tf.where(tf.abs(end) < OPEN, end, end * np.inf) for end in interval[:2])
        return [_like(values, each) for each in (cells.level, *ends, interval.log_width, interval.in_body)]

    def _slack(self, values: tf.Tensor) -> tf.Tensor:
        """How far rounding may have moved a value of the grid, even through float32."""
        return tf.minimum(1e-3 * self.step + 1.2e-7 * tf.abs(values), 0.05 * self.step)


def anchored(observed: tf.Tensor, origin: Any) -> tf.Tensor:
    """Observations for a flow of place - origin."""
    return observed - tf.convert_to_tensor(origin, tf.float64)[..., None] * (np.arange(observed.shape[-1]) < 2)


def log_likelihood(
    to_noise: Callable[[tf.Tensor], Result], log_levels: tf.Tensor, observed: tf.Tensor, has_intervals: bool
) -> tf.Tensor:
    """`to_noise` is the body's flow, of [ends, ..., 1]. `log_levels` are the body's and then each atom's."""
    ends = tf.stack(tf.unstack(observed[..., :2], 2, -1)[: 1 + has_intervals])
    is_open = tf.math.is_inf(ends)
    noise, log_det = to_noise((closed := tf.where(is_open, tf.zeros_like(ends), ends))[..., None])
    body = tf.reduce_mean(normal_log_prob(noise) + log_det, 0)
    if has_intervals:
        start, stop = tf.unstack(tf.where(is_open, tf.sign(ends) * OPEN, noise[..., 0]), 2)
        width = tf.where(is_open[0] | is_open[1], tf.ones_like(body), closed[1] - closed[0])
        narrow = body + tf.math.log(tf.where(width > 0, width, 1))
        is_narrow = (stop - start < _NARROW) & ~(is_open[0] | is_open[1])
        body = tf.where(is_narrow | (width <= 0), narrow, log_normal_mass(start, stop, _NARROW / 2))
    body = tf.where(observed[..., 2] > IMPOSSIBLE / 2, body, 0)
    return logsumexp(log_levels + observed[..., 2:] + body[..., None] * np.eye(log_levels.shape[-1])[0])


def _like(model: tf.Tensor, flat: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(flat, tf.shape(model)), model.shape)
