"""Each target's own quantiles: exact for one target, and read from evenly spread draws for several.

Probabilities are given as normal scores, which keep their precision in both tails. Both functions work on the
values as the flow spreads them, so a quantile may lie past a bound until it is snapped.
"""

from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.regression.predictive import Predictive

_KNOTS = np.array([-2.5, *np.linspace(-2, 2, 17), 2.5])  # Few draws lie further out, so the tails are extrapolated.


def quantiles(distribution: Predictive, scores: Any) -> tf.Tensor:
    """[count, rows, D], at scores [count, 1] or [count, D]; or at each row's own, [count, rows, 1]."""
    distribution, scores = distribution.spread(), tf.convert_to_tensor(scores, tf.float64)
    scores = scores if scores.shape.rank == 3 else scores[:, None]
    if distribution.size == 1:
        values = distribution.at_normal_score(scores[..., 0])
        return values if distribution.event_shape.rank else values[..., None]
    return distribution.support.bound(_interpolate(scores, tf.constant(_KNOTS), _at_knots(distribution)))


def normal_scores(distribution: Predictive, targets: np.ndarray) -> np.ndarray:
    """The inverse of `quantiles`, for targets [rows, D]."""
    if (distribution := distribution.spread()).size == 1:
        return distribution.normal_score(targets.reshape(-1, *distribution.event_shape)).numpy()[:, None]
    free, _ = distribution.support.free(tf.constant(targets))
    return _interpolate(free, _at_knots(distribution), tf.constant(_KNOTS)).numpy()


def _at_knots(distribution: Predictive) -> tf.Tensor:
    """Quantiles [rows, D, knots] on the real line, where extrapolation cannot cross a bound."""
    draws = tf.transpose(distribution.free_draws(), [1, 2, 0])
    places = (1 - scipy.special.ndtr(_KNOTS)) * (draws.shape[-1] - 1)
    falling = tf.math.top_k(draws, draws.shape[-1]).values
    upper, lower = (tf.gather(falling, places.astype(np.int32) + step, axis=-1) for step in (0, 1))
    return upper + places % 1 * (lower - upper)


def _interpolate(x: tf.Tensor, xs: tf.Tensor, ys: tf.Tensor) -> tf.Tensor:
    """Piecewise linear through the knots on the last axis, and straight on beyond them."""
    piece = tf.reduce_sum(tf.cast(x[..., None] >= xs[..., 1:-1], tf.int32), -1)
    chosen = tf.one_hot(piece, len(_KNOTS) - 1, dtype=tf.float64)
    left, right, bottom, top = (
        tf.reduce_sum(chosen * ends, -1) for ends in (xs[..., :-1], xs[..., 1:], ys[..., :-1], ys[..., 1:])
    )
    return bottom + (x - left) * (top - bottom) / (right - left)
