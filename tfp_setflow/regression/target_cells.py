"""The likelihood of a lone target, which may lie on a grid, pile up on atoms or be censored.

The target has a level: it is either one of its atoms, which are values with a probability of their own, or it comes
from the body, which is a flow. That flow models the target's position, which is its value on the column's scale,
where it is about standard normal. A number on a grid stands for a cell of positions, and a censored one for an
interval. With F the body's cdf:

    P(atom)             = its level's probability, plus on a grid the body's share of its cell
    P(number on a grid) = P(body) (F(upper) - F(lower)), with open cells at the bounds
    p(other number)     = P(body) F'(position) d position / d value
    P(interval)         = the probabilities of the atoms in it, plus P(body) (F(upper) - F(lower))

All four take one form, an observation [..., 3 + atoms], whose entries are:

    LOWER, UPPER      the ends of its positions, which are equal for a point
    LOG_FACTOR        the logarithm of the factor on the body's share, or `IMPOSSIBLE` if the body has none
    from FIRST_ATOM   for each atom, 0 if it has a share and otherwise `IMPOSSIBLE`
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Result, normal_log_prob
from tfp_setflow.bijectors.normal_mixture import logsumexp
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, OPEN, Scales
from tfp_setflow.columns.schema import Column
from tfp_setflow.distributions.column_laws import IMPOSSIBLE, log_normal_mass
from tfp_setflow.regression.support import just_below

LOWER = 0
UPPER = 1
LOG_FACTOR = 2
FIRST_ATOM = 3

_NARROW_NOISE = 1e-5  # a cell's width in noise, below which its ends cancel and the density is the better guide
_FLOAT32_EPSILON = 1.2e-7


class _Cells(NamedTuple):
    """Each part has the shape of the values."""

    level: tf.Tensor
    lower: tf.Tensor  # position, infinite for an open cell
    upper: tf.Tensor
    log_slope: tf.Tensor  # of the position by the value
    in_body: tf.Tensor  # whether the body can give the value


class TargetCells:
    """Maps a lone target's values to positions and observations, and back. Tensors are float64, of any shape.

    It is the support of a `CellPredictive`, so it also has the `columns`, `limits`, `steps` and `atoms` of a `Support`.
    """

    def __init__(self, column: Column) -> None:
        self.column = column
        self.step = column.grid.step if column.grid else 0.0
        self.columns = (column,)
        self.limits = np.array([column.limits])
        self.steps = np.array([self.step])
        self.atoms = np.array(column.atoms, float)
        self._scales = Scales([column])

    def observe(self, values: tf.Tensor, uppers: tf.Tensor | None = None) -> tf.Tensor:
        """The observations of exact values, or where `uppers` are greater, of a target above the value up to that."""
        cells = self._cells(self._off_bare_bounds(values))
        lower = cells.lower
        upper = cells.upper
        log_factor = cells.log_slope
        if self.step:  # An atom is scored by its mass, and any other number by its mass over the step.
            log_factor = tf.where(cells.level >= FIRST_LISTED, np.float64(0), -math.log(self.step))
        log_factor = tf.where(cells.in_body & tf.math.is_finite(values), log_factor, IMPOSSIBLE)
        has_share = cells.level[..., None] == FIRST_LISTED + np.arange(len(self.atoms), dtype=np.int32)

        if uppers is not None:
            is_exact = ~(uppers > values)
            start = self.position_after(values)
            stop = self.position_after(uppers)
            lower = tf.where(is_exact, lower, start)
            upper = tf.where(is_exact, upper, stop)
            log_factor = tf.where(is_exact, log_factor, tf.where(start < stop, np.float64(0), IMPOSSIBLE))
            is_atom_between = self.atoms_up_to(uppers) & ~self.atoms_up_to(values)
            has_share = tf.where(is_exact[..., None], has_share, is_atom_between)
        of_body = tf.stack([lower, upper, log_factor], -1)
        return tf.concat([of_body, tf.where(has_share, np.float64(0), IMPOSSIBLE)], -1)

    def position(self, values: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(values, [1, -1])
        return _shaped_like(values, self._scales.cells(flat, tf.ones_like(flat, tf.bool)).place)

    def position_after(self, values: tf.Tensor) -> tf.Tensor:
        """The position below which the body gives values that are at most these. It is infinite past the bounds."""
        grid = self.column.grid
        if grid:
            values = grid.least + grid.step * tf.floor((values + self._slack(values) - grid.least) / grid.step)
        low, high = self.limits[0]
        is_below = values + self._slack(values) < low if self.step else values <= low
        position = tf.where(values >= high, np.float64(np.inf), self._cells(values).upper)
        position = tf.where(is_below | (values == -np.inf), np.float64(-np.inf), position)
        return tf.where(tf.math.is_nan(values), values, position)

    def values(self, positions: tf.Tensor) -> tf.Tensor:
        """The body's values at these positions: on its grid and within its bounds."""
        flat = tf.reshape(positions, [1, -1])
        return _shaped_like(positions, self._scales.values(tf.fill(tf.shape(flat), BODY), flat))

    def snap(self, values: tf.Tensor | np.ndarray) -> tf.Tensor:
        """The nearest values that the target can have."""
        values = tf.clip_by_value(tf.convert_to_tensor(values, tf.float64), *self.limits[0])
        return self.values(self.position(values)) if self.step else values

    def atoms_up_to(self, values: tf.Tensor) -> tf.Tensor:
        """[..., atoms]: which atoms are at most each value."""
        return (values + self._slack(values))[..., None] >= self.atoms

    def before(self, values: tf.Tensor) -> tf.Tensor:
        """Values so little lower that only the given ones lie between."""
        return just_below(values - 2 * self._slack(values))

    def _off_bare_bounds(self, values: tf.Tensor) -> tf.Tensor:
        """A value on a bound that is no atom would have an infinite position, so it moves a little inward."""
        low, high = self.limits[0]
        inward = 0 if self.step else 1e-3 * min(self.column.softness, np.ptp(self.limits))
        is_on_bound = (values == low) | (values == high)
        is_atom = tf.reduce_any(values[..., None] == self.atoms, -1)
        return tf.where(is_on_bound & ~is_atom, tf.clip_by_value(values, low + inward, high - inward), values)

    def _cells(self, values: tf.Tensor) -> _Cells:
        flat = tf.reshape(tf.where(tf.math.is_finite(values), values, np.nan), [1, -1])
        cells = self._scales.cells(flat, tf.ones_like(flat, tf.bool))
        interval = self._scales.interval(cells)
        lower, upper = (tf.where(tf.abs(end) < OPEN, end, end * np.inf) for end in interval[:2])
        parts = (cells.level, lower, upper, interval.log_width, interval.in_body)
        return _Cells(*(_shaped_like(values, part) for part in parts))

    def _slack(self, values: tf.Tensor) -> tf.Tensor:
        """How far rounding may have moved a value of the grid, even through float32."""
        return tf.minimum(1e-3 * self.step + _FLOAT32_EPSILON * tf.abs(values), 0.05 * self.step)


def relative_to(observed: tf.Tensor, origin: tf.Tensor | np.ndarray | float) -> tf.Tensor:
    """The observations for a flow that models position - origin."""
    is_position = np.arange(observed.shape[-1]) <= UPPER
    return observed - tf.convert_to_tensor(origin, tf.float64)[..., None] * is_position


def log_likelihood(
    to_noise: Callable[[tf.Tensor], Result], log_levels: tf.Tensor, observed: tf.Tensor, has_intervals: bool
) -> tf.Tensor:
    """The log-likelihood of observations.

    Args:
        to_noise: The body's flow, from positions [ends, ..., 1] to noise and log-determinants.
        log_levels: The log-probabilities of the body and then of each atom.
        observed: The observations.
        has_intervals: Whether any has two different ends. If none has, only one end passes through the flow.
    """
    lower, upper = tf.unstack(observed[..., : UPPER + 1], 2, -1)
    ends = tf.stack([lower, upper] if has_intervals else [lower])
    is_open = tf.math.is_inf(ends)
    closed = tf.where(is_open, tf.zeros_like(ends), ends)
    noise, log_det = to_noise(closed[..., None])
    body = tf.reduce_mean(normal_log_prob(noise) + log_det, 0)

    if has_intervals:
        start, stop = tf.unstack(tf.where(is_open, tf.sign(ends) * OPEN, noise[..., 0]), 2)
        has_open_end = is_open[0] | is_open[1]
        width = tf.where(has_open_end, tf.ones_like(body), closed[1] - closed[0])
        by_density = body + tf.math.log(tf.where(width > 0, width, 1))
        is_narrow = (stop - start < _NARROW_NOISE) & ~has_open_end
        body = tf.where(is_narrow | (width <= 0), by_density, log_normal_mass(start, stop, _NARROW_NOISE / 2))

    body = tf.where(observed[..., LOG_FACTOR] > IMPOSSIBLE / 2, body, 0)
    is_body = np.eye(log_levels.shape[-1])[0]
    return logsumexp(log_levels + observed[..., LOG_FACTOR:] + body[..., None] * is_body)


def _shaped_like(values: tf.Tensor, flat: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(flat, tf.shape(values)), values.shape)
