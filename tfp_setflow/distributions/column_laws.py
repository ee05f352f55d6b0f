"""The law of one cell of a table: a softmax over its levels, and for a number a mixture of normals on its scale.

A level is a category, a gap, an atom (a number that occurs very often) or BODY, which stands for all other numbers.
A number's place is where it lies on its column's scale, and F is the mixture's distribution function of places.

P(category, gap or atom) = its level's probability
P(number on a grid)      = P(BODY) (F(upper) - F(lower)), with open cells at its bounds; plus its atom's, if any
p(other number)          = P(BODY) F'(place) d place / d value
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.bijectors.normal_mixture import log_survival, logsumexp
from tfp_setflow.columns.scales import BODY, Interval

IMPOSSIBLE = -1e30  # a logit
_NARROW = 0.1  # deviations: the width below which an interval takes the midpoint rule
_FARTHEST = 1e9  # deviations, whose square still fits float32
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class ColumnLaws(NamedTuple):
    """Of the cells [columns, rows]. A place on a scale is `origin + unit * y`, and the mixture is that of y."""

    log_levels: list[tf.Tensor]  # [columns, rows, levels], for each run of columns that have about as many
    origin: tf.Tensor  # float64
    unit: tf.Tensor  # float64
    log_weights: tf.Tensor  # [columns, rows, components]
    means: tf.Tensor
    log_deviations: tf.Tensor

    def log_prob(self, level: tf.Tensor, interval: Interval) -> tf.Tensor:
        runs = zip(self.log_levels, self._split_into_runs(level), strict=True)
        of_level = tf.concat([tf.gather(log_levels, index, batch_dims=2) for log_levels, index in runs], 0)
        of_body = tf.concat([log_levels[..., BODY] for log_levels in self.log_levels], 0) + self._log_mass(interval)
        terms = [tf.where(level == BODY, IMPOSSIBLE, of_level), tf.where(interval.in_body, of_body, IMPOSSIBLE)]
        return logsumexp(tf.stack(terms, -1)) - tf.cast(interval.log_unit, tf.float32)

    def sample(self, uniform: tf.Tensor, allowed: list[tf.Tensor], ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An `allowed` level, and a place between the two `ends`, from float64 [columns, rows, 3] in (0, 1)."""
        runs = zip(self.log_levels, allowed, self._split_into_runs(uniform[..., 0]), strict=True)
        levels = [_choose(tf.where(is_allowed, logits, IMPOSSIBLE), draw) for logits, is_allowed, draw in runs]
        return tf.concat(levels, 0), self._sample_place(uniform[..., 1], uniform[..., 2], ends)

    def log_mass_between(self, ends: tf.Tensor) -> tf.Tensor:
        """The mixture's, between two places [2, columns, rows]."""
        lower, upper = tf.unstack(ends, 2)
        log_width = tf.math.log(tf.maximum(upper - lower, 1e-300))
        return self._log_mass(Interval(lower, upper, log_width, in_body=True, log_unit=0))

    def _sample_place(self, component_draw: tf.Tensor, quantile_draw: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """From the mixture, truncated to the `ends`."""
        means = self.origin[..., None] + self.unit[..., None] * tf.cast(self.means, tf.float64)
        deviations = self.unit[..., None] * tf.exp(tf.cast(self.log_deviations, tf.float64))
        # A component that lies below both ends is mirrored, since only the lower tail is precise.
        deviations = tf.where(means < ends[0, ..., None], -deviations, deviations)
        cdf_at_ends = tf.math.erfc((means - ends[..., None]) / deviations / math.sqrt(2)) / 2
        lower, upper = tf.unstack(cdf_at_ends, 2)
        masses = upper - lower
        log_masses = tf.math.log(tf.abs(masses) + 1e-300)
        component = _choose(tf.cast(self.log_weights, tf.float64) + log_masses, component_draw)

        def chosen(of_components: tf.Tensor) -> tf.Tensor:
            return tf.gather(of_components, component, batch_dims=2)

        quantile = tf.maximum(chosen(lower) + chosen(masses) * quantile_draw, 1e-300)
        place = chosen(means) + chosen(deviations) * tf.math.ndtri(quantile)
        margin = 1e-12 * (ends[1] - ends[0])  # The end of a cell could round to the next.
        return tf.minimum(tf.maximum(place, ends[0] + margin), ends[1] - margin)

    def _log_mass(self, interval: Interval) -> tf.Tensor:
        """The mixture's mass in an interval of places, or for a point its density times the interval's width."""
        lower = tf.cast((interval.lower - self.origin) / self.unit, tf.float32)[..., None]
        upper = tf.cast((interval.upper - self.origin) / self.unit, tf.float32)[..., None]
        log_width = tf.cast(interval.log_width - tf.math.log(self.unit), tf.float32)[..., None]
        inverse_deviations = tf.exp(-self.log_deviations)
        start = (lower - self.means) * inverse_deviations
        stop = (upper - self.means) * inverse_deviations
        width = (upper - lower) * inverse_deviations

        # The ends of a narrow interval cancel, so it takes the midpoint rule with its first correction.
        middle_squared = tf.square(tf.clip_by_value(start + stop, -_FARTHEST, _FARTHEST) / 2)
        correction = tf.square(tf.minimum(width, _NARROW)) * (tf.minimum(middle_squared, 1e4) - 1) / 24
        if_narrow = log_width - self.log_deviations - middle_squared / 2 - _HALF_LOG_2PI + tf.math.log1p(correction)
        if_wide = log_normal_mass(start, stop, 1e-3)
        return logsumexp(self.log_weights + tf.where(width < _NARROW, if_narrow, if_wide))

    def _split_into_runs(self, cells: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(cells, [tf.shape(log_levels)[0] for log_levels in self.log_levels])


def log_normal_mass(start: tf.Tensor, stop: tf.Tensor, least: float) -> tf.Tensor:
    """log(Phi(stop) - Phi(start)), precise in both tails. It is at least the share `least` of the nearer tail."""
    ends = tf.stack([tf.maximum(start, -stop), tf.maximum(stop, -start)])  # mirrored into the upper tail
    near, far = tf.unstack(log_survival(tf.clip_by_value(ends, -_FARTHEST, _FARTHEST)), 2)
    return near + tf.math.log(-tf.math.expm1(tf.minimum(far - near, -least)))


def _choose(logits: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """The index along the last axis in whose share of the softmax a uniform number lies."""
    weights = tf.exp(tf.cast(logits - tf.reduce_max(logits, -1, keepdims=True), tf.float64))
    totals = tf.cumsum(weights, -1)
    is_passed = totals < uniform[..., None] * totals[..., -1:]
    return tf.reduce_sum(tf.cast(is_passed, tf.int32), -1)
