"""The predictive distribution of a lone target that may lie on a grid, within bounds and on atoms.

`target_cells.py` gives one member's likelihood, and its terms. This file mixes the members, and adds the cdf, the
quantiles, the moments and the draws. It builds them in three layers: the mixture of the members' bodies, which
`Predictive` handles; then the atoms, which give the distribution within the bounds; and last the `Tails` past
inferred bounds.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result
from tfp_setflow.bijectors.normal_mixture import log_survival, upper_quantile
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression.predictive import Predictive, Seed, Values, evenly_spaced
from tfp_setflow.regression.support import Tails
from tfp_setflow.regression.target_cells import TargetCells, log_likelihood

_COARSE_GRID_CELLS = 2000  # the most cells of a grid whose steps matter to its moments
_SUMMED_CELLS = 24
_DRAWS = 512


class _Condition(NamedTuple):
    """The parts of a member's condition, which lie side by side on its last axis."""

    encoded: tf.Tensor  # what the flow reads
    log_levels: tf.Tensor  # the log-probabilities of the body and of each atom


class CellPredictive(Predictive):
    """An even mixture of the laws of `target_cells`, whose `TargetCells` are its support.

    The tails past inferred bounds count in every probability and quantile. Draws and moments leave them out.
    """

    _support: TargetCells

    @classmethod
    def _parameter_properties(
        cls, dtype: tf.DType, num_classes: int | None = None
    ) -> dict[str, tfp.util.ParameterProperties]:
        return Predictive._parameter_properties(dtype)  # TFP does not let a subclass inherit them.

    def spread(self) -> "CellPredictive":
        return self

    def normal_score(self, value: Values) -> tf.Tensor:
        target = self._with_target_axis(value)[..., 0]
        score = self._score_within(target)
        if not self._support.column.outside:
            return score
        tails = Tails(self._support.column)
        below = tails.below(target)
        above = tails.above(target)
        log_below = self._with_outside(log_survival(-score), below + (tails.high_share - above))
        log_above = self._with_outside(log_survival(score), above + (tails.low_share - below))
        return _score_of(log_below, log_above)

    def at_normal_score(self, score: Values) -> tf.Tensor:
        scores = tf.convert_to_tensor(score, tf.float64)
        if not self._support.column.outside:
            return self._as_event(self._quantile_within(scores)[..., None])
        tails = Tails(self._support.column)
        log_below = log_survival(-scores)
        log_above = log_survival(scores)
        scores_within = _score_of(
            self._without_outside(log_below, tails.low_share), self._without_outside(log_above, tails.high_share)
        )
        values = tails.quantile(tf.exp(log_below), tf.exp(log_above), self._quantile_within(scores_within))
        return self._as_event(values[..., None])

    def log_prob_between(self, low: Values, high: Values) -> tf.Tensor:
        lower = self._with_target_axis(low)[..., 0]
        upper = self._with_target_axis(high)[..., 0]
        log_within = self._log_likelihood(self._support.observe(lower, upper), has_intervals=True)
        if not self._support.column.outside:
            return log_within
        tails = Tails(self._support.column)
        outside = (tails.below(upper) - tails.below(lower)) + (tails.above(lower) - tails.above(upper))
        return tf.where(upper > lower, self._with_outside(log_within, outside), self._with_tails(lower, log_within))

    def draws(self) -> tf.Tensor:
        scores = tf.math.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
        return self._quantile_within(self._before_batch(scores))[..., None]

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        target = self._with_target_axis(value)[..., 0]
        log_within = self._log_likelihood(self._support.observe(target), has_intervals=bool(self._support.step))
        return tf.where(tf.math.is_nan(target), target, self._with_tails(target, log_within))

    def _with_tails(self, target: tf.Tensor, log_within: tf.Tensor) -> tf.Tensor:
        """The `log_prob` of exact values, from that given the bounds."""
        column = self._support.column
        if not column.outside:
            return log_within
        return tf.where(log_within > -np.inf, log_within + math.log1p(-column.outside), Tails(column).log_prob(target))

    def _with_outside(self, log_within: tf.Tensor, outside: tf.Tensor) -> tf.Tensor:
        """The log-probability of an event, from that given the bounds and from its probability past them."""
        log_inside = log_within + math.log1p(-self._support.column.outside)
        return tf.where(outside > 0, tfp.math.log_add_exp(log_inside, tf.math.log(outside)), log_inside)

    def _without_outside(self, log_prob: tf.Tensor, outside: float) -> tf.Tensor:
        """The inverse of `_with_outside`."""
        if outside:
            log_prob = tf.math.log(tf.maximum(tf.exp(log_prob) - outside, 0))
        return log_prob - math.log1p(-self._support.column.outside)

    def _log_likelihood(self, observed: tf.Tensor, has_intervals: bool) -> tf.Tensor:
        """Of observations, given that the target is within its bounds."""

        def to_noise(member: int, encoded: tf.Tensor, ends: tf.Tensor) -> Result:
            return self._flows[member]._pass(False, ends, Context(encoded, tf.ones_like(ends[..., 0])))

        observed += tf.zeros_like(self._conditions[..., 0, :1])
        by_member = []
        for member in range(len(self._flows)):
            encoded, log_levels = self._split(self._conditions[..., member, :])
            body = functools.partial(to_noise, member, encoded)
            by_member.append(log_likelihood(body, log_levels, observed, has_intervals))
        mixed = tf.reduce_logsumexp(by_member, 0) - math.log(len(self._flows))
        return tf.where(mixed < IMPOSSIBLE / 2, np.float64(-np.inf), mixed)

    def _score_within(self, target: tf.Tensor) -> tf.Tensor:
        """The normal score, given that the target is within its bounds."""
        position = self._support.position_after(target)
        is_inside = tf.math.is_finite(position)
        body_score, _ = self._unbounded_score(tf.where(is_inside, position, 0))
        body_score = tf.where(is_inside, body_score, position)
        if not len(self._support.atoms):
            return body_score
        log_shares = self._log_shares()

        def log_tail(log_body_tail: tf.Tensor, is_atom_in_tail: tf.Tensor) -> tf.Tensor:
            of_body = log_shares[..., 0] + log_body_tail
            of_atoms = tf.reduce_logsumexp(tf.where(is_atom_in_tail, log_shares[..., 1:], -np.inf), -1)
            return tf.reduce_logsumexp([of_body, of_atoms], 0)

        is_atom_below = self._support.atoms_up_to(target)
        log_below = log_tail(log_survival(-body_score), is_atom_below)
        log_above = log_tail(log_survival(body_score), ~is_atom_below)
        return _score_of(log_below, log_above)

    def _quantile_within(self, score: tf.Tensor) -> tf.Tensor:
        """The inverse of `_score_within`."""
        atoms = self._support.atoms
        if not len(atoms):
            return self._support.values(self._unbounded_quantile(score))

        # Each atom spans the scores from that just before it to its own.
        values = self._before_batch(tf.constant(atoms))
        edges = self._score_within(tf.concat([self._support.before(values), values], 0))
        starts, stops = tf.split(tf.experimental.numpy.moveaxis(edges, 0, -1), 2, -1)  # each [..., atoms]
        is_past = score[..., None] > stops
        is_on = ~is_past & ((score[..., None] > starts) | (starts == -np.inf))
        is_atom = tf.reduce_any(is_on, -1)

        # Between atoms, the body takes what they leave of each tail.
        shares = tf.exp(self._log_shares())

        def log_body_tail(log_tail: tf.Tensor, is_atom_in_tail: tf.Tensor) -> tf.Tensor:
            left = tf.exp(log_tail) - tf.reduce_sum(tf.where(is_atom_in_tail, shares[..., 1:], 0), -1)
            return tf.math.log(tf.clip_by_value(left / shares[..., 0], 0, 1))

        log_below = log_body_tail(log_survival(-score), is_past)
        log_above = log_body_tail(log_survival(score), ~is_past)
        body_score = tf.where(is_atom, np.float64(0), _score_of(log_below, log_above))
        of_body = self._support.values(self._unbounded_quantile(body_score))
        return tf.where(is_atom, tf.reduce_min(tf.where(is_on, atoms, np.inf), -1), of_body)

    def _sample_n(self, n: tf.Tensor | int, seed: Seed = None, reverse_sde: bool = False) -> tf.Tensor:
        body_seed, level_seed = tfp.random.split_seed(seed)
        of_body = self._with_target_axis(super()._sample_n(n, body_seed, reverse_sde))[..., 0]
        level = tfp.distributions.Categorical(self._log_shares()).sample(n, seed=level_seed)
        of_atoms = tf.gather(np.append(0.0, self._support.atoms), level)
        return self._as_event(tf.where(level == 0, of_body, of_atoms)[..., None])

    def _draw_members(self, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tfp.distributions.Categorical(tf.stack(self._log_weights(), -1)).sample(shape[0], seed=seed)

    def _expect(self, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """Nodes would misjudge the steps of a coarse grid, so its first cells are summed by their probabilities."""
        shares = tf.exp(self._split(self._conditions).log_levels)  # [..., members, levels]
        zeros = tf.zeros_like(self._conditions[..., 0, :1])

        def at(values: np.ndarray) -> tf.Tensor:
            return function(self._before_batch(tf.constant(values))[..., None] + zeros)

        def over_body(integrand: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
            return sum(
                shares[..., member, :1] * tf.tensordot(weights, integrand(targets), 1)
                for member, targets, weights in self._targets_at_nodes(evenly_spaced)
            )

        atom_shares = tf.experimental.numpy.moveaxis(tf.reduce_mean(shares, -2)[..., 1:], -1, 0)[..., None]
        of_atoms = tf.reduce_sum(atom_shares * at(self._support.atoms), 0)
        grid = self._support.column.grid
        if not grid or grid.greatest - grid.least > _COARSE_GRID_CELLS * grid.step:
            return of_atoms + over_body(function)

        # Summing by parts needs only the body's probability up to each cell. Nodes cover what lies beyond the cells.
        cells = grid.least + grid.step * np.arange(_SUMMED_CELLS + 1)
        positions = self._before_batch(self._support.position_after(tf.constant(cells[:-1])))
        scores, _ = self._unbounded_score(tf.where(positions < np.inf, positions, 0))
        scores = tf.where(positions < np.inf, scores, np.inf)
        up_to_cells = tf.exp(log_survival(-scores) + self._log_shares()[..., 0])[..., None]
        at_cells = at(cells)

        def beyond_cells(targets: tf.Tensor) -> tf.Tensor:
            return function(tf.minimum(targets, cells[0])) + function(tf.maximum(targets, cells[-1])) - at_cells[0]

        return of_atoms + over_body(beyond_cells) + tf.reduce_sum(up_to_cells * (at_cells[:-1] - at_cells[1:]), 0)

    def _pass(self, member: int, forward: bool, values: tf.Tensor, seed: tf.Tensor | None = None) -> Result:
        encoded = self._split(self._conditions[..., member, :]).encoded
        values += tf.zeros_like(encoded[..., :1])
        context = Context(encoded, tf.ones_like(values[..., 0]), drawing=forward, seed=seed)
        return self._flows[member]._pass(forward, values, context)

    def _log_weights(self) -> list[tf.Tensor | float]:
        """Of the members' bodies in the mixture of those."""
        log_body_shares = self._split(self._conditions).log_levels[..., 0]
        return tf.unstack(tf.nn.log_softmax(log_body_shares), len(self._flows), -1)

    def _log_shares(self) -> tf.Tensor:
        """Of the body and of each atom, in the mixture."""
        return tf.reduce_logsumexp(self._split(self._conditions).log_levels, -2) - math.log(len(self._flows))

    def _bounded(self, unbounded: tf.Tensor) -> tf.Tensor:
        return self._support.values(unbounded)

    def _split(self, conditions: tf.Tensor) -> _Condition:
        first_level = -1 - len(self._support.atoms)
        return _Condition(conditions[..., :first_level], conditions[..., first_level:])


def _score_of(log_below: tf.Tensor, log_above: tf.Tensor) -> tf.Tensor:
    """The normal score with those two tails, from the smaller one."""
    smaller = tf.minimum(log_below, log_above)
    size = tf.where(smaller == -np.inf, np.float64(np.inf), upper_quantile(tf.clip_by_value(smaller, -1e300, -0.5)))
    return tf.where(log_below < log_above, -size, size)
