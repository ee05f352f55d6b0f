"""The distribution of a lone target that may lie on a grid, within bounds and on atoms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result
from tfp_setflow.bijectors.normal_mixture import log_survival, upper_quantile
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression import quadrature
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.target_cells import TargetCells, anchored, log_likelihood
from tfp_setflow.regression.target_tails import Tails

_SUMMED_CELLS, _COARSE_CELLS, _DRAWS = 24, 2000, 512


class CellPredictive(Predictive):
    """An even mixture of the laws of `target_cells`, whose `TargetCells` are its support.

    Each member's condition ends with the logarithms of its levels' probabilities, and the origin of its places.
    The `Tails` past inferred bounds count in every probability and quantile. Draws and moments leave them out.
    """

    _support: TargetCells

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return Predictive._parameter_properties(dtype)

    def spread(self) -> "CellPredictive":
        return self

    def normal_score(self, value: Any) -> tf.Tensor:
        value = self._targets(value)[..., 0]
        score = self._score_within(value)
        if not self._support.column.outside:
            return score
        tails = Tails(self._support.column)
        below, above = tails.below(value), tails.above(value)
        log_below = self._with_outside(log_survival(-score), below + (tails.high_share - above))
        log_above = self._with_outside(log_survival(score), above + (tails.low_share - below))
        return _score_of(log_below, log_above)

    def at_normal_score(self, score: Any) -> tf.Tensor:
        score = tf.convert_to_tensor(score, tf.float64)
        if not self._support.column.outside:
            return self._event(self._quantile_within(score)[..., None])
        tails = Tails(self._support.column)
        log_below, log_above = log_survival(-score), log_survival(score)
        within = _score_of(
            self._without_outside(log_below, tails.low_share), self._without_outside(log_above, tails.high_share)
        )
        values = tails.quantile(tf.exp(log_below), tf.exp(log_above), self._quantile_within(within))
        return self._event(values[..., None])

    def _with_outside(self, log_within: tf.Tensor, outside: tf.Tensor) -> tf.Tensor:
        """The log-probability of an event, from that given the bounds and from its probability past them."""
        log_inside = log_within + math.log1p(-self._support.column.outside)
        return tf.where(outside > 0, tfp.math.log_add_exp(log_inside, tf.math.log(outside)), log_inside)

    def _without_outside(self, log_prob: tf.Tensor, outside: float) -> tf.Tensor:
        """The inverse of `_with_outside`."""
        if outside:
            log_prob = tf.math.log(tf.maximum(tf.exp(log_prob) - outside, 0))
        return log_prob - math.log1p(-self._support.column.outside)

    def _score_within(self, value: tf.Tensor) -> tf.Tensor:
        """The normal score, given that the target is within its bounds."""
        place = self._support.place_after(value)
        is_inside = tf.math.is_finite(place)
        score = tf.where(is_inside, self._free_score(tf.where(is_inside, place, 0))[0], place)
        if not len(self._support.atoms):
            return score
        log_shares, is_below = self._log_shares(), self._support.has_reached(value)

        def log_tail(side: float) -> tf.Tensor:
            body = log_shares[..., 0] + log_survival(side * score)
            atoms = tf.reduce_logsumexp(tf.where(is_below == (side < 0), log_shares[..., 1:], -np.inf), -1)
            return tf.reduce_logsumexp([body, atoms], 0)

        return _score_of(log_tail(-1), log_tail(1))

    def _quantile_within(self, score: tf.Tensor) -> tf.Tensor:
        """The inverse of `_score_within`."""
        atoms = self._support.atoms
        if not len(atoms):
            return self._support.values(self._free_quantile(score))
        # Each atom spans the scores from that before it to its own. Between atoms, the body takes what is left.
        values = tf.constant(atoms)[:, *[None] * self.batch_shape.rank]
        edges = self._score_within(tf.concat([self._support.before(values), values], 0))
        starts, stops = tf.split(tf.experimental.numpy.moveaxis(edges, 0, -1), 2, -1)
        is_past, shares = score[..., None] > stops, tf.exp(self._log_shares())
        is_on = ~is_past & ((score[..., None] > starts) | (starts == -np.inf))
        tails = (
            tf.exp(log_survival(side * score)) - tf.reduce_sum(tf.where(is_past == (side < 0), shares[..., 1:], 0), -1)
            for side in (-1.0, 1.0)
        )
        body = _score_of(*(tf.math.log(tf.clip_by_value(tail / shares[..., 0], 0, 1)) for tail in tails))
        is_atom = tf.reduce_any(is_on, -1)
        found = self._support.values(self._free_quantile(tf.where(is_atom, np.float64(0), body)))
        return tf.where(is_atom, tf.reduce_min(tf.where(is_on, atoms, np.inf), -1), found)

    def draws(self) -> tf.Tensor:
        nodes = tf.math.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)[:, *[None] * self.batch_shape.rank]
        return self._quantile_within(nodes)[..., None]

    def log_prob_between(self, low: Any, high: Any) -> tf.Tensor:
        low, high = (self._targets(end)[..., 0] for end in (low, high))
        within = self._log_likelihood(self._support.observe(low, high), True)
        if not self._support.column.outside:
            return within
        tails = Tails(self._support.column)
        between = (tails.below(high) - tails.below(low)) + (tails.above(low) - tails.above(high))
        return tf.where(high > low, self._with_outside(within, between), self._of_exact(low, within))

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        value = self._targets(value)[..., 0]
        within = self._log_likelihood(self._support.observe(value), bool(self._support.step))
        return tf.where(tf.math.is_nan(value), value, self._of_exact(value, within))

    def _of_exact(self, value: tf.Tensor, log_within: tf.Tensor) -> tf.Tensor:
        column = self._support.column
        if not column.outside:
            return log_within
        return tf.where(log_within > -np.inf, log_within + math.log1p(-column.outside), Tails(column).log_prob(value))

    def _log_likelihood(self, observed: tf.Tensor, has_intervals: bool) -> tf.Tensor:
        def of(member: int) -> tf.Tensor:
            condition, log_levels, origin = self._parts(self._conditions[..., member, :])

            def to_noise(ends: tf.Tensor) -> Result:
                return self._flows[member]._pass(False, ends, Context(condition, tf.ones_like(ends[..., 0])))

            return log_likelihood(to_noise, log_levels, anchored(observed, origin), has_intervals)

        found = tf.reduce_logsumexp([of(member) for member in range(len(self._flows))], 0) - math.log(len(self._flows))
        return tf.where(found < IMPOSSIBLE / 2, np.float64(-np.inf), found)

    def _sample_n(self, n: Any, seed: Any = None, reverse_sde: bool = False) -> tf.Tensor:
        body_seed, level_seed = tfp.random.split_seed(seed)
        body = self._targets(super()._sample_n(n, body_seed, reverse_sde))[..., 0]
        level = tfp.distributions.Categorical(self._log_shares()).sample(n, seed=level_seed)
        return self._event(tf.where(level == 0, body, tf.gather(np.append(0.0, self._support.atoms), level))[..., None])

    def _draw_members(self, shape: tf.Tensor, seed: Any) -> tf.Tensor:
        return tfp.distributions.Categorical(tf.stack(self._log_weights(), -1)).sample(shape[0], seed=seed)

    def _expect(self, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """Nodes would misjudge the steps of a coarse grid, so its first cells are summed by their probabilities."""

        def at(values: Any) -> tf.Tensor:
            return function(tf.constant(values)[:, *[None] * (self.batch_shape.rank + 1)] + zeros)

        def shared(function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
            nodes = self._at_nodes(quadrature.evenly_spaced)
            return sum(shares[..., member, :1] * tf.tensordot(weights, function(y), 1) for member, y, weights in nodes)

        shares, zeros = tf.exp(self._parts(self._conditions)[1]), tf.zeros_like(self._conditions[..., 0, :1])
        atoms = tf.experimental.numpy.moveaxis(tf.reduce_mean(shares, -2)[..., 1:], -1, 0)[..., None]
        total, grid = tf.reduce_sum(atoms * at(self._support.atoms), 0), self._support.column.grid
        if not grid or grid.greatest - grid.least > _COARSE_CELLS * grid.step:
            return total + shared(function)
        cells = grid.least + grid.step * np.arange(_SUMMED_CELLS + 1)
        places = self._support.place_after(tf.constant(cells[:-1]))[:, *[None] * self.batch_shape.rank]
        score = tf.where(places < np.inf, self._free_score(tf.where(places < np.inf, places, 0))[0], np.inf)
        below, values = tf.exp(log_survival(-score) + self._log_shares()[..., 0])[..., None], at(cells)
        outside = shared(lambda y: function(tf.minimum(y, cells[0])) + function(tf.maximum(y, cells[-1])) - values[0])
        return total + outside + tf.reduce_sum(below * (values[:-1] - values[1:]), 0)

    def _pass(self, member: int, forward: bool, values: tf.Tensor, seed: Any = None) -> Result:
        condition, _, origin = self._parts(self._conditions[..., member, :])
        values -= origin[..., None] * float(not forward)
        context = Context(condition, tf.ones_like(values[..., 0]), drawing=forward, seed=seed)
        moved, log_det = self._flows[member]._pass(forward, values, context)
        return moved + origin[..., None] * float(forward), log_det

    def _log_weights(self) -> list[tf.Tensor]:
        return tf.unstack(tf.nn.log_softmax(self._parts(self._conditions)[1][..., 0]), len(self._flows), -1)

    def _log_shares(self) -> tf.Tensor:
        """Of the body and of each atom, in the mixture."""
        return tf.reduce_logsumexp(self._parts(self._conditions)[1], -2) - math.log(len(self._flows))

    def _values(self, free: tf.Tensor) -> tf.Tensor:
        return self._support.values(free)

    def _parts(self, conditions: tf.Tensor) -> tuple[tf.Tensor, ...]:
        first = -2 - len(self._support.atoms)
        return conditions[..., :first], conditions[..., first:-1], conditions[..., -1]


def _score_of(log_below: tf.Tensor, log_above: tf.Tensor) -> tf.Tensor:
    """The normal score with those two tails, from the smaller one."""
    smaller = tf.minimum(log_below, log_above)
    size = tf.where(smaller == -np.inf, np.float64(np.inf), upper_quantile(tf.clip_by_value(smaller, -1e300, -0.5)))
    return tf.where(log_below < log_above, -size, size)
