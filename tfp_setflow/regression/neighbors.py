"""Learns which rows are near each other: the scales and the kernel under which neighbours predict a target best."""

import numpy as np
import scipy.optimize
import tensorflow as tf

from tfp_setflow.regression.kriging import Neighbors, hints_at, krige, nearest

_TRIED_ROWS, _TRIED_NEIGHBORS, _ROUNDS, _ITERATIONS, _FREEDOM = 700, 24, 3, 7, 4.0
_KERNEL, _KERNEL_LIMITS, _SCALE_LIMITS = [1.0, -4.0, 0.0], [(-2, 6), (-14, 3), (-8, 8)], (-7, 3)
_LEAD = 0.92  # the share of a rival's error that neighbours must get below


def fit_neighbors(
    rows: np.ndarray, values: np.ndarray, parts: np.ndarray, rival_error: float, rng: np.random.Generator
) -> tuple[Neighbors, np.ndarray] | None:
    """The neighbours, and each row's hints from the rows of other `parts`. None if they predict no better."""
    neighbors = Neighbors(*rows.shape)
    neighbors.adapt(rows, values)
    places, tried = neighbors.place(tf.constant(rows)).numpy(), rng.permutation(len(rows))[:_TRIED_ROWS]
    settings = np.append(_KERNEL, np.full(places.shape[1], -1.3))
    for needed in np.geomspace(1.1, _LEAD, _ROUNDS):  # The neighbours are chosen again as the scales change.
        points, chosen = places * np.exp(settings[3:]), np.zeros((len(tried), _TRIED_NEIGHBORS), int)
        for part in np.unique(parts[tried]):
            others, is_own = np.flatnonzero(parts != part), parts[tried] == part
            chosen[is_own] = others[nearest(points[tried[is_own]], points[others], _TRIED_NEIGHBORS)]
        given = places[chosen] - places[tried, None], values[chosen], values[tried]
        settings = scipy.optimize.minimize(
            lambda settings, *given: [each.numpy() for each in _loss(settings, *given)[:2]],
            settings,
            given,
            "L-BFGS-B",
            jac=True,
            bounds=_KERNEL_LIMITS + [_SCALE_LIMITS] * places.shape[1],
            options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS},
        ).x
        if not _loss(settings, *given)[2] < needed * rival_error:
            return None
    neighbors.kernel.assign(settings[:3])
    neighbors.axes.assign(neighbors.axes(tf.float64) * np.exp([0 * settings[3:], settings[3:]]))
    points, hints = places * np.exp(settings[3:]), {}
    for part in np.unique(parts):
        known, theirs = (tf.constant(each[parts != part]) for each in (points, values))
        hints[part] = hints_at(tf.constant(points[parts == part]), known, theirs, tf.constant(settings[:3]))
    return neighbors, np.concatenate(list(hints.values()))[np.argsort(np.argsort(parts, kind="stable"))]


@tf.function(input_signature=[tf.TensorSpec([None] * rank, tf.float64) for rank in (1, 3, 2, 1)], autograph=False)
def _loss(settings: tf.Tensor, offsets: tf.Tensor, values: tf.Tensor, truths: tf.Tensor) -> list[tf.Tensor]:
    """Minus the log-likelihood of errors with Student's tails, its gradient, and the mean absolute error."""
    with tf.GradientTape() as tape:
        tape.watch(settings)
        mean, variance, _ = krige(offsets * tf.exp(settings[3:]), values, settings[:3])
        surprise = (_FREEDOM + 1) * tf.math.log1p(tf.square(truths - mean) / (_FREEDOM * variance))
        loss = tf.reduce_mean(tf.math.log(variance) + surprise) / 2
    return [loss, tape.gradient(loss, settings), tf.reduce_mean(tf.abs(truths - mean))]
