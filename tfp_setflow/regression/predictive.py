"""The distribution of the targets given each row's features, under one flow or an even mixture of several."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result, normal_log_prob
from tfp_setflow.bijectors.normal_mixture import log_survival, upper_quantile
from tfp_setflow.bijectors.roots import newton_root
from tfp_setflow.bijectors.target_map import TargetMap
from tfp_setflow.distributions.column_laws import log_normal_mass
from tfp_setflow.regression import quadrature

tfd = tfp.distributions

_BLOCK_VALUES = 2**16  # nodes times rows times targets, at a time


class Predictive(tfp.distributions.Distribution):
    """A float64 distribution with one batch member a row. Its event is a scalar if `is_scalar`, else [D].

    `log_prob`, `sample`, and for one target `cdf` and `quantile`, are exact. Moments are by quadrature.
    A bound on which training saw values is an atom. There, and on the grid of a bounded target, `log_prob` is a value's
    mass over the width that it stands for; for several targets, the density in the middle of that width.
    """

    row_index: Any = None  # pandas's, of the rows that it was predicted for. The metrics pair a Series with it.

    def __init__(
        self,
        flows: Sequence[TargetMap],
        conditions: tf.Tensor,
        support: Any,
        is_scalar: bool,
        validate_args: bool = False,
        name: str = "Predictive",
    ) -> None:
        """`conditions` is float64 [..., len(flows), C]: what each flow is given."""
        parameters = dict(locals())
        self._flows, self._conditions, self._is_scalar = tuple(flows), conditions, is_scalar
        self._support, self._size = self._no_dependency(support), flows[0].size
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, validate_args, True, parameters, name=name)

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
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

    def normal_score(self, value: Any) -> tf.Tensor:
        """The standard normal's quantile at `cdf(value)`, for one target. It keeps its precision in both tails."""
        self._require_one_target()
        targets, (low, high) = self._targets(value)[..., 0], self._support.limits[0]
        # A bound that is an atom has the mass of all that stands for it.
        spread, (first, last) = tf.clip_by_value(targets, *self._support.atom_edges[0]), self._support.extent[0]
        score, _ = self._free_score(self._support.spread().free(spread[..., None])[0][..., 0])
        is_below, is_above = (targets < low) | (spread <= first), (targets >= high) | (spread >= last)
        return tf.where(is_below, np.float64(-np.inf), tf.where(is_above, np.float64(np.inf), score))

    def at_normal_score(self, score: Any) -> tf.Tensor:
        """The inverse of `normal_score`."""
        self._require_one_target()
        return self._event(self._values(self._free_quantile(tf.convert_to_tensor(score, tf.float64))[..., None]))

    def normal_score_below(self, value: Any) -> tf.Tensor:
        """That of the probability of a lower value, which is less than `normal_score` where the value has a mass."""
        return self.normal_score(self._support.before(tf.convert_to_tensor(value, tf.float64)))

    def log_prob_between(self, low: Any, high: Any) -> tf.Tensor:
        """The log-probability that one target is above `low` and at most `high`; where they are equal, `log_prob`."""
        low, high = (tf.convert_to_tensor(end, tf.float64) for end in (low, high))
        is_exact = (self._targets(high) <= self._targets(low))[..., 0]
        mass = log_normal_mass(self.normal_score(low), self.normal_score(high), 0)
        return tf.where(is_exact, self.log_prob(tf.where(tf.math.is_inf(low), high, low)), mass)

    def draws(self) -> tf.Tensor:
        """Fixed, evenly spread and equally likely targets: [count, ..., D]."""
        return self._values(self.free_draws())

    def free_draws(self) -> tf.Tensor:
        """The `draws` on the real line."""
        nodes = self._nodes(quadrature.shared_sequence)
        return tf.concat([self._flows[at].sketch(noise, self._conditions[..., at, :]) for at, noise, _ in nodes], 0)

    def _batch_shape(self) -> tf.TensorShape:
        return self._conditions.shape[:-2]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._conditions)[:-2]

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([] if self._is_scalar else [self._size])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._event_shape().as_list(), tf.int32)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        free, support_log_det = self._support.free(self._targets(value))
        terms = [normal_log_prob(noise) + log_det for noise, log_det in self._passes(False, free)]
        log_prob = tf.reduce_logsumexp(terms, 0) - math.log(len(terms)) + support_log_det
        if self._size == 1 and self._support.has_cells:
            log_prob = self._over_cells(self._targets(value)[..., 0] + tf.zeros_like(log_prob), log_prob)
        return tf.where(support_log_det == -np.inf, support_log_det, log_prob)

    def _over_cells(self, target: tf.Tensor, log_density: tf.Tensor) -> tf.Tensor:
        """For a value that stands for an interval, the logarithm of that interval's mass over its width."""
        ends = self._support.cell(target)
        low, high = tf.unstack(self.spread().normal_score(self._event(ends[..., None])), 2)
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

    def _sample_n(self, n: Any, seed: Any = None, reverse_sde: bool = False) -> tf.Tensor:
        if reverse_sde and not getattr(self._flows[0], "has_sde", False):
            raise ValueError("reverse_sde needs a model of the family 'sde'")
        member_seed, noise_seed = tfp.random.split_seed(seed)
        shape = tf.concat([[n], self.batch_shape_tensor()], 0)
        noise = tf.random.stateless_normal(tf.concat([shape, [self._size]], 0), noise_seed, dtype=tf.float64)
        member = self._draw_members(shape, member_seed)[..., None]
        free, path_seed = noise, tf.random.split(noise_seed)[0] if reverse_sde else None
        for index, (values, _) in enumerate(self._passes(True, noise, path_seed)):
            free = tf.where(member == index, values, free)
        return self._event(self._values(free))

    def _draw_members(self, shape: tf.Tensor, seed: Any) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, seed, 0, len(self._flows), tf.int32)

    def _mean(self) -> tf.Tensor:
        return self._event(self._expect(lambda targets: targets))

    def _variance(self) -> tf.Tensor:
        return self.mean_and_variance()[1]

    def mean_and_variance(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Both from one quadrature."""
        center = self._values(self._pass(0, True, tf.zeros([self._size], tf.float64))[0])
        first, second = tf.split(self._expect(lambda y: tf.concat([y - center, tf.square(y - center)], -1)), 2, -1)
        return self._event(center + first), self._event(second - tf.square(first))

    def _covariance(self) -> tf.Tensor:
        if self._is_scalar:
            raise NotImplementedError("a scalar target has a variance, not a covariance")
        mean = self._mean()
        return self._expect(lambda y: (y - mean)[..., None] * (y - mean)[..., None, :])

    def _expect(self, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        rule = quadrature.evenly_spaced if self._size == 1 else quadrature.quasi_random
        return sum(tf.tensordot(weights, function(targets), 1) for _, targets, weights in self._at_nodes(rule))

    def _at_nodes(self, rule: quadrature.Rule) -> Iterator[tuple[int, tf.Tensor, np.ndarray]]:
        for member, noise, weights in self._nodes(rule):
            yield member, self._values(self._pass(member, True, noise)[0]), weights

    def _nodes(self, rule: quadrature.Rule) -> Iterator[tuple[int, tf.Tensor, np.ndarray]]:
        """Each member with blocks of its nodes, and their weights in the mixture."""
        block = max(_BLOCK_VALUES // ((self.batch_shape.num_elements() or 1) * self._size), 1)
        for member in range(len(self._flows)):
            nodes, weights = rule(self._size, member, len(self._flows))
            for part in (slice(start, start + block) for start in range(0, len(nodes), block)):
                yield member, tf.constant(nodes[part][:, *[None] * self.batch_shape.rank]), weights[part]

    def _passes(self, forward: bool, values: tf.Tensor, seed: Any = None) -> list[Result]:
        return [self._pass(member, forward, values, seed) for member in range(len(self._flows))]

    def _pass(self, member: int, forward: bool, values: tf.Tensor, seed: Any = None) -> Result:
        condition = self._conditions[..., member, :]
        values += tf.zeros_like(condition[..., :1])
        context = Context(condition, tf.ones_like(values[..., 0]), drawing=forward, seed=seed)
        return self._flows[member]._pass(forward, values, context)

    def _log_weights(self) -> list[Any]:
        """Of the members' flows in the mixture."""
        return [-math.log(len(self._flows))] * len(self._flows)

    def _free_score(self, free: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The normal score of a lone target on the real line, and its slope."""
        passes = list(zip(self._log_weights(), self._passes(False, free[..., None]), strict=True))
        is_upper = sum(tf.exp(np.float64(0) + share) * tf.sign(noise[..., 0]) for share, (noise, _) in passes) >= 0
        side = tf.where(is_upper, np.float64(1), -1)  # toward the smaller tail
        tails = [share + log_survival(side * noise[..., 0]) for share, (noise, _) in passes]
        score = side * upper_quantile(tf.minimum(tf.reduce_logsumexp(tails, 0), -1e-9))
        heights = (share + log_det + (score**2 - noise[..., 0] ** 2) / 2 for share, (noise, log_det) in passes)
        return score, sum(map(tf.exp, heights))

    def _free_quantile(self, score: tf.Tensor) -> tf.Tensor:
        """The inverse of `_free_score`. A mixture's quantile lies between its members'."""
        finite = tf.where(tf.math.is_finite(score), score, 0)
        own = tf.stack([values[..., 0] for values, _ in self._passes(True, finite[..., None])])

        def excess(free: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            reached, slope = self._free_score(free)
            return reached - finite, slope

        free, close = own[0], max(self._flows[0].tolerance ** 0.4, 3e-6)
        if len(self._flows) > 1:
            free = newton_root(excess, tf.reduce_min(own, 0), tf.reduce_max(own, 0), tf.reduce_mean(own, 0), close)
        return tf.where(tf.math.is_finite(score), free, score)

    def _values(self, free: tf.Tensor) -> tf.Tensor:
        return self._support.snap(self._support.bound(free), atoms_only=True)

    def _targets(self, value: Any) -> tf.Tensor:
        value = tf.convert_to_tensor(value, tf.float64)
        if not self._is_scalar and not value.shape[-1:].is_compatible_with([self._size]):
            raise ValueError(f"the targets have shape {value.shape}, but their last axis must have size {self._size}")
        return value[..., None] if self._is_scalar else value

    def _require_one_target(self) -> None:
        if self._size > 1:
            raise NotImplementedError(f"cdf and quantile need one target, but there are {self._size}")

    def _event(self, targets: tf.Tensor) -> tf.Tensor:
        return targets[..., 0] if self._is_scalar else targets
