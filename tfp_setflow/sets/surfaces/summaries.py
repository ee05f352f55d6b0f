"""What a `SurfacePosterior` tells anomaly scores, as a graph for serving. That has no k-d trees, so scans are small."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.checks import checked
from tfp_setflow.columns.segments import floats, interpolated, nearest_rows, put_back
from tfp_setflow.columns.shuffling import shuffled_sets
from tfp_setflow.sets.latent_model import finite
from tfp_setflow.sets.surfaces.mixture import FARTHEST, LEAST_KNOWN, MOST_SHARP, SKETCH_POINTS
from tfp_setflow.sets.surfaces.posterior import FOLDS, REGION_POINTS
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel


def read_scan(factors: SurfaceModel, rows: tf.Tensor, condition: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The embedding and then the lopsidedness; and [n, 2], each point's held-out score and regional surprise."""
    size, message = tf.shape(rows)[0], f"a scan has {{}} points, but must have from 2 to {MOST_SHARP:,}: send a sample"
    rows = checked(rows, (size > 1) & (size <= MOST_SHARP), message, size)
    with tf.init_scope():
        axes = factors.scaling()
    order = shuffled_sets(rows[None])[0]
    points = (tf.gather(rows, order) - axes.center) / axes.scale
    turn = tf.gather(factors.turned.turns, factors.heading(_within(factors, points[:SKETCH_POINTS], FARTHEST)))
    sketch = (points := tf.clip_by_value(points @ floats(turn), -1e9, 1e9))[:SKETCH_POINTS]

    out_of_fold = tf.function(lambda own: _out_of_fold(factors, own, condition), autograph=False)
    parts = out_of_fold(points)
    coarse, _, images = tf.unstack(tf.cond(size > SKETCH_POINTS, lambda: out_of_fold(sketch), lambda: parts), 3, 1)
    near = nearest_rows(points[:, :3], sketch[:, :3], tf.minimum(REGION_POINTS, size))[1]
    regional = -tf.reduce_mean(tf.gather(finite(tf.reduce_logsumexp([coarse, images], 0)), near), 1)
    held_out = finite(tf.reduce_logsumexp(parts, 1)) - np.log(axes.scale).sum()

    noise = factors.encode(_within(factors, sketch, FARTHEST), condition)[0][0]
    mirrored = factors.mirror(sketch := tf.cast(sketch, factors.dtype)).reflect(sketch[None, :, :3])[0]
    apart, count = tf.sort(nearest_rows(mirrored, sketch[:, :3], 1)[0][:, 0]) + 1e-3, tf.shape(sketch)[0]
    ratio = tf.reduce_mean(apart[-1 - count // 100 :]) / interpolated(apart, 0.8 * floats(count - 1)[None])
    return tf.concat([floats(noise), tf.math.log(ratio)], 0), put_back(tf.stack([held_out, regional], 1), order)


def _out_of_fold(factors: SurfaceModel, points: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """[n, 3], as `SurfaceMixture.log_parts` gives them."""
    size = tf.shape(points)[0]
    folds = tf.minimum(size, FOLDS)

    def add(fold: tf.Tensor, parts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start, stop = size * fold // folds, size * (fold + 1) // folds
        known = _within(factors, tf.concat([points[:start], points[stop:]], 0), FARTHEST)
        own = _log_parts(factors, known, tf.cast(points[start:stop], factors.dtype), condition)
        return fold + 1, tf.ensure_shape(tf.concat([parts[:start], floats(own), parts[stop:]], 0), [None, 3])

    return tf.while_loop(lambda fold, _: fold < folds, add, (0, tf.zeros([size, 3], tf.float64)))[1]


def _log_parts(factors: SurfaceModel, known: tf.Tensor, rows: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    (_, coarse, description), count = factors.encode(known[:SKETCH_POINTS], condition), tf.shape(known)[0]
    with tf.init_scope():
        most = factors.decoder.most_known()
    first = factors.all_terms(coarse, rows)[:, None]

    def alone() -> tf.Tensor:
        return tf.pad(first, [[0, 0], [0, 2]], constant_values=-np.inf) - tf.reduce_logsumexp(coarse.log_weight)

    def surrounded() -> tf.Tensor:
        mirror = factors.mirror(known[:SKETCH_POINTS])
        both = tf.concat([known, factors.decoder.columns.reflect(mirror, known[None])[0]], 0)
        places = nearest_rows(known[:, :3], both[:, :3], factors.decoder.neighbors + 1)[1][:, 1:]
        density = tf.cast([floats(tf.minimum(count, most)), tf.sqrt(tf.maximum(count / most, 1))], factors.dtype)
        local = factors.local(known, tf.gather(both, places), places >= count, coarse, description, mirror, density)
        peak = tf.reduce_max(terms := log_terms(local, rows[None])[0], 1, keepdims=True)
        halves = tf.reduce_logsumexp(tf.reshape(tf.maximum(terms - peak, -60), [-1, 2, count]), 2) + peak
        return tf.concat([first, halves], 1) - tf.reduce_logsumexp(tf.concat([coarse.log_weight, local.log_weight], 1))

    return tf.cond(count >= LEAST_KNOWN, surrounded, alone) if most else alone()


def _within(factors: SurfaceModel, points: Any, reach: float) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(points, -reach, reach), factors.dtype)
