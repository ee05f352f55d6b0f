"""The distribution of the targets given each row's features, under one flow or an even mixture of several.

The flows of a mixture are called its members. Each maps standard normal noise to unbounded values, which the support
then moves within the targets' bounds. A probability p is passed around as its normal score, the standard normal's
quantile at p, which keeps its precision in both tails.

Moments are sums over fixed nodes of noise. The rules at the end of this file choose those nodes.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result, normal_log_prob
from tfp_setflow.bijectors.normal_mixture import log_survival, upper_quantile
from tfp_setflow.bijectors.solvers import newton_root
from tfp_setflow.bijectors.target_map import TargetMap
from tfp_setflow.distributions.column_laws import log_normal_mass
from tfp_setflow.regression.placed_flow import PlacedFlow

tfd = tfp.distributions

Values: TypeAlias = tf.Tensor | npt.ArrayLike
Seed: TypeAlias = tf.Tensor | npt.ArrayLike | None
# From D, a member and the number of members, to that member's nodes [count, D] and their weights in the whole mixture.
QuadratureRule: TypeAlias = Callable[[int, int, int], tuple[np.ndarray, np.ndarray]]

_BLOCK_VALUES = 2**16  # nodes times rows times targets, at a time
_FARTHEST_NODE = 6.0


class Predictive(tfp.distributions.Distribution):
    """A float64 distribution with one batch member a row. Its event is a scalar if `is_scalar`, else [D].

    `log_prob`, `sample`, and for one target `cdf` and `quantile`, are exact. Moments are by quadrature.
    A bound on which training saw values is an atom. There, and on the grid of a bounded target, `log_prob` is a value's
    mass over the width that it stands for; for several targets, the density in the middle of that width.
    """

    row_index: pd.Index | None = None  # of the rows that it was predicted for. The metrics pair a Series with it.

    def __init__(
        self,
        flows: Sequence[TargetMap | PlacedFlow],
        conditions: tf.Tensor,
        support: Any,
        is_scalar: bool,
        validate_args: bool = False,
        name: str = "Predictive",
    ) -> None:
        """`conditions` is float64 [..., len(flows), C]: what each flow is given."""
        parameters = dict(locals())
        self._flows = tuple(flows)
        self._conditions = conditions
        self._is_scalar = is_scalar
        self._support = self._no_dependency(support)
        self._size = flows[0].size
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, validate_args, True, parameters, name=name)

    @classmethod
    def _parameter_properties(
        cls, dtype: tf.DType, num_classes: int | None = None
    ) -> dict[str, tfp.util.ParameterProperties]:
        return {"conditions": tfp.util.ParameterProperties(event_ndims=2)}

    @property
    def conditions(self) -> tf.Tensor:
        return self._conditions

    @property
    def support(self) -> Any:
        """A `Support`, or for a lone target its `TargetCells`."""
        return self._support

    @property
    def size(self) -> int:
        """The number of targets."""
        return self._size

    def spread(self) -> "Predictive":
        """The flow's own distribution, in which a value on a bound is still spread over its interval."""
        return Predictive(self._flows, self._conditions, self._support.spread(), self._is_scalar)

    def normal_score(self, value: Values) -> tf.Tensor:
        """The standard normal's quantile at `cdf(value)`, for one target. It keeps its precision in both tails."""
        self._require_one_target()
        targets = self._with_target_axis(value)[..., 0]
        low, high = self._support.limits[0]
        first, last = self._support.extent[0]
        # A bound that is an atom has the mass of all that stands for it.
        spread = tf.clip_by_value(targets, *self._support.atom_edges[0])
        unbounded, _ = self._support.spread().to_real_line(spread[..., None])
        score, _ = self._unbounded_score(unbounded[..., 0])
        is_below = (targets < low) | (spread <= first)
        is_above = (targets >= high) | (spread >= last)
        return tf.where(is_below, np.float64(-np.inf), tf.where(is_above, np.float64(np.inf), score))

    def at_normal_score(self, score: Values) -> tf.Tensor:
        """The inverse of `normal_score`."""
        self._require_one_target()
        unbounded = self._unbounded_quantile(tf.convert_to_tensor(score, tf.float64))
        return self._as_event(self._bounded(unbounded[..., None]))

    def normal_score_below(self, value: Values) -> tf.Tensor:
        """That of the probability of a lower value, which is less than `normal_score` where the value has a mass."""
        return self.normal_score(self._support.before(tf.convert_to_tensor(value, tf.float64)))

    def log_prob_between(self, low: Values, high: Values) -> tf.Tensor:
        """The log-probability that one target is above `low` and at most `high`; where they are equal, `log_prob`."""
        low = tf.convert_to_tensor(low, tf.float64)
        high = tf.convert_to_tensor(high, tf.float64)
        is_exact = (self._with_target_axis(high) <= self._with_target_axis(low))[..., 0]
        log_mass = log_normal_mass(self.normal_score(low), self.normal_score(high), 0)
        finite_end = tf.where(tf.math.is_inf(low), high, low)
        return tf.where(is_exact, self.log_prob(finite_end), log_mass)

    def mean_and_variance(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Both from one quadrature."""
        # Moments about a typical value do not cancel, however far that is from 0.
        typical, _ = self._pass(0, True, tf.zeros([self._size], tf.float64))
        center = self._bounded(typical)
        moments = self._expect(lambda targets: tf.concat([targets - center, tf.square(targets - center)], -1))
        first, second = tf.split(moments, 2, -1)
        return self._as_event(center + first), self._as_event(second - tf.square(first))

    def draws(self) -> tf.Tensor:
        """Fixed, evenly spread and equally likely targets: [count, ..., D]."""
        return self._bounded(self.unbounded_draws())

    def unbounded_draws(self) -> tf.Tensor:
        """The `draws` on the real line."""
        blocks = [
            self._flows[member].sketch(noise, self._conditions[..., member, :])
            for member, noise, _ in self._nodes(_shared_sequence)
        ]
        return tf.concat(blocks, 0)

    def _batch_shape(self) -> tf.TensorShape:
        return self._conditions.shape[:-2]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._conditions)[:-2]

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([] if self._is_scalar else [self._size])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._event_shape().as_list(), tf.int32)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        targets = self._with_target_axis(value)
        unbounded, log_factor = self._support.to_real_line(targets)
        by_member = [normal_log_prob(noise) + log_det for noise, log_det in self._passes(False, unbounded)]
        log_prob = tf.reduce_logsumexp(by_member, 0) - math.log(len(by_member)) + log_factor
        if self._size == 1 and self._support.has_cells:
            log_prob = self._averaged_over_cells(targets[..., 0] + tf.zeros_like(log_prob), log_prob)
        return tf.where(log_factor == -np.inf, log_factor, log_prob)

    def _averaged_over_cells(self, target: tf.Tensor, log_density: tf.Tensor) -> tf.Tensor:
        """For a value that stands for an interval, the logarithm of that interval's mass over its width."""
        ends = self._support.cell(target)
        low, high = tf.unstack(self.spread().normal_score(self._as_event(ends[..., None])), 2)
        on_average = log_normal_mass(low, high, 0) - tf.math.log(ends[1] - ends[0])
        return tf.where(tf.math.is_finite(on_average), on_average, log_density)

    def _log_cdf(self, value: tf.Tensor) -> tf.Tensor:
        return log_survival(-self.normal_score(value))

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        return 0.5 * tf.math.erfc(-math.sqrt(0.5) * self.normal_score(value))

    def _survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return 0.5 * tf.math.erfc(math.sqrt(0.5) * self.normal_score(value))

    def _log_survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return log_survival(self.normal_score(value))

    def _quantile(self, value: tf.Tensor) -> tf.Tensor:
        return self.at_normal_score(tf.math.ndtri(value))

    def _sample_n(self, n: tf.Tensor | int, seed: Seed = None, reverse_sde: bool = False) -> tf.Tensor:
        if reverse_sde and not self._flows[0].has_sde:
            raise ValueError("reverse_sde needs a model of the family 'sde'")
        member_seed, noise_seed = tfp.random.split_seed(seed)
        path_seed = tf.random.split(noise_seed)[0] if reverse_sde else None
        shape = tf.concat([[n], self.batch_shape_tensor()], 0)
        noise = tf.random.stateless_normal(tf.concat([shape, [self._size]], 0), noise_seed, dtype=tf.float64)
        chosen = self._draw_members(shape, member_seed)[..., None]
        unbounded = noise
        for member, (values, _) in enumerate(self._passes(True, noise, path_seed)):
            unbounded = tf.where(chosen == member, values, unbounded)
        return self._as_event(self._bounded(unbounded))

    def _draw_members(self, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, seed, 0, len(self._flows), tf.int32)

    def _mean(self) -> tf.Tensor:
        return self._as_event(self._expect(lambda targets: targets))

    def _variance(self) -> tf.Tensor:
        return self.mean_and_variance()[1]

    def _covariance(self) -> tf.Tensor:
        if self._is_scalar:
            raise NotImplementedError("a scalar target has a variance, not a covariance")
        mean = self._mean()
        return self._expect(lambda targets: (targets - mean)[..., None] * (targets - mean)[..., None, :])

    def _expect(self, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """The expectation of a function of the targets [count, ..., D]."""
        rule = evenly_spaced if self._size == 1 else _quasi_random
        return sum(tf.tensordot(weights, function(targets), 1) for _, targets, weights in self._targets_at_nodes(rule))

    def _targets_at_nodes(self, rule: QuadratureRule) -> Iterator[tuple[int, tf.Tensor, np.ndarray]]:
        for member, noise, weights in self._nodes(rule):
            unbounded, _ = self._pass(member, True, noise)
            yield member, self._bounded(unbounded), weights

    def _nodes(self, rule: QuadratureRule) -> Iterator[tuple[int, tf.Tensor, np.ndarray]]:
        """Each member with blocks of its nodes, and their weights in the mixture."""
        rows = self.batch_shape.num_elements() or 1
        block_size = max(_BLOCK_VALUES // (rows * self._size), 1)
        for member in range(len(self._flows)):
            nodes, weights = rule(self._size, member, len(self._flows))
            for start in range(0, len(nodes), block_size):
                block = slice(start, start + block_size)
                yield member, tf.constant(self._before_batch(nodes[block])), weights[block]

    def _passes(self, forward: bool, values: tf.Tensor, seed: tf.Tensor | None = None) -> list[Result]:
        return [self._pass(member, forward, values, seed) for member in range(len(self._flows))]

    def _pass(self, member: int, forward: bool, values: tf.Tensor, seed: tf.Tensor | None = None) -> Result:
        """Through one member's flow: forward from noise to unbounded values, or back."""
        condition = self._conditions[..., member, :]
        values += tf.zeros_like(condition[..., :1])
        context = Context(condition, tf.ones_like(values[..., 0]), drawing=forward, seed=seed)
        return self._flows[member]._pass(forward, values, context)

    def _log_weights(self) -> list[tf.Tensor | float]:
        """Of the members' flows in the mixture."""
        return [-math.log(len(self._flows))] * len(self._flows)

    def _unbounded_score(self, unbounded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The normal score of a lone target on the real line, and its slope."""
        passes = self._passes(False, unbounded[..., None])
        members = [
            (log_weight, noise[..., 0], log_det)
            for log_weight, (noise, log_det) in zip(self._log_weights(), passes, strict=True)
        ]
        votes = [tf.exp(np.float64(0) + log_weight) * tf.sign(noise) for log_weight, noise, _ in members]
        side = tf.where(sum(votes) >= 0, np.float64(1), -1)  # toward the smaller tail, which is the more precise
        log_tails = [log_weight + log_survival(side * noise) for log_weight, noise, _ in members]
        score = side * upper_quantile(tf.minimum(tf.reduce_logsumexp(log_tails, 0), -1e-9))
        slopes = [tf.exp(log_weight + log_det + (score**2 - noise**2) / 2) for log_weight, noise, log_det in members]
        return score, sum(slopes)

    def _unbounded_quantile(self, score: tf.Tensor) -> tf.Tensor:
        """The inverse of `_unbounded_score`. A mixture's quantile lies between its members'."""
        finite_score = tf.where(tf.math.is_finite(score), score, 0)
        by_member = tf.stack([values[..., 0] for values, _ in self._passes(True, finite_score[..., None])])

        def excess(unbounded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            reached, slope = self._unbounded_score(unbounded)
            return reached - finite_score, slope

        quantile = by_member[0]
        if len(self._flows) > 1:
            least = tf.reduce_min(by_member, 0)
            greatest = tf.reduce_max(by_member, 0)
            tolerance = max(self._flows[0].tolerance ** 0.4, 3e-6)
            quantile = newton_root(excess, least, greatest, tf.reduce_mean(by_member, 0), tolerance)
        return tf.where(tf.math.is_finite(score), quantile, score)

    def _bounded(self, unbounded: tf.Tensor) -> tf.Tensor:
        """The targets that values of the flows stand for."""
        return self._support.snap(self._support.from_real_line(unbounded), atoms_only=True)

    def _with_target_axis(self, value: Values) -> tf.Tensor:
        """Events as float64 [..., D]."""
        events = tf.convert_to_tensor(value, tf.float64)
        if self._is_scalar:
            return events[..., None]
        if not events.shape[-1:].is_compatible_with([self._size]):
            raise ValueError(f"the targets have shape {events.shape}, but their last axis must have size {self._size}")
        return events

    def _as_event(self, targets: tf.Tensor) -> tf.Tensor:
        return targets[..., 0] if self._is_scalar else targets

    def _before_batch(self, values: tf.Tensor | np.ndarray) -> tf.Tensor | np.ndarray:
        """Gives [count, ...] an axis of size 1 for each of the batch's, after the first."""
        return values[:, *[None] * self.batch_shape.rank]

    def _require_one_target(self) -> None:
        if self._size > 1:
            raise NotImplementedError(f"cdf and quantile need one target, but there are {self._size}")


# Members are alike, so under each rule one takes fewer nodes than a lone flow would, and other ones than its fellows.


def evenly_spaced(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """For one target. Gauss-Hermite nodes would be too far apart in the middle, where a map jumps between modes."""
    count = max(320 // members, 64)
    offset = (member + 0.5) / members
    nodes = _FARTHEST_NODE * (2 * (np.arange(count) + offset) / count - 1)
    return nodes[:, None], scipy.special.softmax(-0.5 * nodes**2) / members


@functools.lru_cache(256)
def _quasi_random(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Equally likely points whose mean and covariance are exact, so that those of a linear map are too."""
    power = _log2_above(max(256 / members, 64, 4 * size))
    half = scipy.stats.norm.ppf(scipy.stats.qmc.Sobol(size, rng=member).random_base2(power))
    nodes = np.concatenate([half, -half])
    covariance = nodes.T @ nodes / len(nodes)
    nodes = nodes @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    return nodes, np.full(len(nodes), 1 / (members * len(nodes)))


@functools.lru_cache(256)
def _shared_sequence(size: int, member: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Equally likely points for quantiles. Members take runs of one Sobol sequence, which fill each other's gaps."""
    count = 2 ** _log2_above(max(256 / members, 32, 4 * size))
    points = scipy.stats.qmc.Sobol(size, rng=0).random_base2(_log2_above(count * members))
    own_points = points[member * count : (member + 1) * count]
    return scipy.stats.norm.ppf(own_points), np.full(count, 1 / (members * count))


def _log2_above(count: float) -> int:
    return int(np.ceil(np.log2(count)))
