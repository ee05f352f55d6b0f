"""The monotone map between a mixture of normals on the line and the standard normal, accurate in far tails.

    u = Phi^-1(F(y))        du/dy = f(y) / phi(u)

F and f are the mixture's distribution function and density, and Phi and phi the standard normal's. Probabilities are
taken in the smaller tail, where they keep their precision, and as logarithms only where they would underflow.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.solvers import find_root

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_LARGEST_LOG_INVERSE_SLOPE = 30  # keeps the gradient finite between far components


class NormalMixture(NamedTuple):
    """One mixture a row: component j has the standard normal residual slope_j * y + intercept_j."""

    log_weight: tf.Tensor  # [sets, rows, m], normalised
    slope: tf.Tensor  # [sets, 1, m]
    intercept: tf.Tensor  # [sets, rows, m]

    def residuals(self, values: tf.Tensor) -> tf.Tensor:
        return self.slope * values[..., None] + self.intercept

    def log_terms(self, values: tf.Tensor) -> tf.Tensor:
        """log(weight * density) of each component; its logsumexp is the log-density."""
        return self.log_weight - 0.5 * tf.square(self.residuals(values)) + (tf.math.log(self.slope) - _HALF_LOG_2PI)

    def to_noise(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """u = Phi^-1(F(y)) and log du/dy."""
        return _with_linear_tails(self._to_noise, values)

    def to_data(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """y = F^-1(Phi(u)) and log dy/du, with implicit gradients."""
        return _with_linear_tails(self._to_data, noise)

    def _to_noise(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        residuals = self.residuals(values)
        weight = tf.exp(self.log_weight)
        side = _sign(tf.reduce_sum(weight * tf.sign(residuals), -1))  # 1 where the upper tail is the smaller
        outward = side[..., None] * residuals
        tail = _tail(weight, outward)
        log_tail = tf.cond(
            tf.reduce_any(tail < math.exp(_log_least_probability(values))),
            lambda: _log_tail(self.log_weight, outward),
            lambda: tf.math.log(tail),
        )
        noise = side * upper_quantile(log_tail)
        return noise, self._log_slope(values, noise)

    def _to_data(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        constant = NormalMixture(*map(tf.stop_gradient, self))
        root = constant._solve(tf.stop_gradient(noise))
        reached, log_slope = self._to_noise(root)
        # A Newton step whose value is taken away again leaves only its gradient, which is the root's.
        inverse_slope = tf.exp(tf.minimum(-log_slope, _LARGEST_LOG_INVERSE_SLOPE))
        step = (noise - reached) * tf.stop_gradient(inverse_slope)
        values = root + (step - tf.stop_gradient(step))
        return values, -self._log_slope(values, noise)

    def _log_slope(self, values: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """log du/dy = log f(y) - log phi(u), at a y and the u that it maps to."""

        def near() -> tf.Tensor:
            return logsumexp(self.log_terms(values)) + 0.5 * tf.square(noise) + _HALF_LOG_2PI

        def far() -> tf.Tensor:
            # Those two logarithms are huge and cancel. The tails are equal, so the ratio is also one of hazards.
            side = _sign(noise)
            outward = side[..., None] * self.residuals(values)
            share = tf.nn.log_softmax(self.log_weight + log_survival(outward))
            return logsumexp(share + tf.math.log(self.slope) + _log_hazard(outward)) - _log_hazard(side * noise)

        return tf.cond(tf.reduce_any(tf.abs(noise) > _far_threshold(noise)), far, near)

    def _solve(self, noise: tf.Tensor) -> tf.Tensor:
        """The y whose smaller tail is as probable as that of u."""
        side = _sign(noise)
        weight = tf.exp(self.log_weight)
        outward = NormalMixture(self.log_weight, side[..., None] * self.slope, side[..., None] * self.intercept)
        target = log_survival(tf.abs(noise))
        is_far = tf.reduce_any(target < _log_least_probability(noise))

        def excess(values: tf.Tensor) -> tf.Tensor:
            residuals = outward.residuals(values)
            log_tail = tf.cond(
                is_far,
                lambda: _log_tail(self.log_weight, residuals),
                lambda: tf.math.log(_tail(weight, residuals) + np.finfo(noise.dtype.as_numpy_dtype).tiny),
            )
            return log_tail - target

        # A mixture's quantile lies between those of its components.
        quantiles = (noise[..., None] - self.intercept) / self.slope
        return find_root(excess, tf.reduce_min(quantiles, -1), tf.reduce_max(quantiles, -1))


def logsumexp(terms: tf.Tensor) -> tf.Tensor:
    """Over the last axis, for terms of which one is finite; fewer passes than `tf.reduce_logsumexp`."""
    peak = tf.stop_gradient(tf.reduce_max(terms, -1))
    return peak + tf.math.log(tf.reduce_sum(tf.exp(terms - peak[..., None]), -1))


def clip_to_safe_range(values: tf.Tensor) -> tf.Tensor:
    """Clipped to where the squares of residuals cannot overflow: 4e9 in float32."""
    limit = float(np.finfo(values.dtype.as_numpy_dtype).max) ** 0.25
    return tf.clip_by_value(values, -limit, limit)


def _with_linear_tails(
    move: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]], values: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Beyond the safe range the widest component rules, and the map is a straight line to within rounding."""
    inside = clip_to_safe_range(values)
    moved, log_slope = move(inside)
    outer_slope = tf.exp(tf.where(values == inside, tf.zeros_like(values), log_slope))
    return moved + (values - inside) * outer_slope, log_slope


def _sign(values: tf.Tensor) -> tf.Tensor:
    """1 or -1, also at zero."""
    return tf.where(values >= 0, tf.ones_like(values), -1)


def _log_least_probability(like: tf.Tensor) -> float:
    """Below this log-probability, sums of plain probabilities are too near to underflow."""
    return 0.7 * math.log(np.finfo(like.dtype.as_numpy_dtype).tiny)


def _far_threshold(like: tf.Tensor) -> float:
    """The distance at which a standard normal's tail is that small."""
    return math.sqrt(-2 * _log_least_probability(like))


def _tail(weight: tf.Tensor, residuals: tf.Tensor) -> tf.Tensor:
    """The mixture's probability beyond each component's residual."""
    return 0.5 * tf.reduce_sum(weight * tf.math.erfc(math.sqrt(0.5) * residuals), -1)


def _log_tail(log_weight: tf.Tensor, residuals: tf.Tensor) -> tf.Tensor:
    return logsumexp(log_weight + log_survival(residuals))


def _log_mills_ratio(squares: tf.Tensor) -> tf.Tensor:
    """log((1 - Phi(u)) / phi(u)) from u^2, by its asymptotic series."""
    inverse = 1 / squares
    series = -inverse * (1 - 3 * inverse * (1 - 5 * inverse * (1 - 7 * inverse)))
    return tf.math.log1p(series) - 0.5 * tf.math.log(squares)


def log_survival(values: tf.Tensor) -> tf.Tensor:
    """log(1 - Phi(u))."""
    threshold = _far_threshold(values)
    near = tf.minimum(values, threshold)
    squares = tf.square(tf.maximum(values, threshold))
    far = _log_mills_ratio(squares) - 0.5 * squares - _HALF_LOG_2PI
    direct = tf.math.log(0.5 * tf.math.erfc(math.sqrt(0.5) * near))
    return tf.where(values < threshold, direct, far)


def _log_hazard(values: tf.Tensor) -> tf.Tensor:
    """log(phi(u) / (1 - Phi(u)))."""
    threshold = _far_threshold(values)
    near = tf.minimum(values, threshold)
    squares = tf.square(tf.maximum(values, threshold))
    direct = -0.5 * tf.square(near) - _HALF_LOG_2PI - tf.math.log(0.5 * tf.math.erfc(math.sqrt(0.5) * near))
    return tf.where(values < threshold, direct, -_log_mills_ratio(squares))


def upper_quantile(log_tail: tf.Tensor) -> tf.Tensor:
    """The u with log(1 - Phi(u)) = log_tail. XLA's own quantile is infinite below a tail of 3e-8 in float32."""
    t = tf.sqrt(-2 * log_tail)
    # Newton's method, from Hastings's approximation. The last step alone carries the gradient.
    u = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    for _ in range(3 if log_tail.dtype == tf.float64 else 2):
        u = tf.stop_gradient(u)
        log_hazard = _log_hazard(u)
        u -= (log_tail + 0.5 * tf.square(u) + _HALF_LOG_2PI + log_hazard) * tf.exp(-log_hazard)
    return u
