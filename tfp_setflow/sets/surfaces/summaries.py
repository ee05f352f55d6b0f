"""What anomaly scores need of many scans: each one's embedding and lopsidedness, and each point's surprises.

Python asks a `SurfacePosterior` about each scan. An exported graph has no k-d trees, so the rest of this file computes
the same numbers by brute force, which limits a served scan to `MOST_UNBLURRED_POINTS`.
"""

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.checks import checked
from tfp_setflow.columns.segments import Segments, interpolated, nearest_rows, put_back, to_float64
from tfp_setflow.columns.shuffling import shuffled_sets
from tfp_setflow.sets.latent_model import NETWORK_INPUT_LIMIT, finite
from tfp_setflow.sets.posterior import PosteriorSummary
from tfp_setflow.sets.surfaces.mixture import LEAST_KNOWN_POINTS, MOST_UNBLURRED_POINTS, SKETCH_POINTS
from tfp_setflow.sets.surfaces.posterior import FOLDS, REGION_POINTS, SurfacePosterior
from tfp_setflow.sets.surfaces.surface_model import COORDINATE_LIMIT, LEAST_LOG_TERM, SurfaceModel
from tfp_setflow.tracing import traced


def summarize_scans(model: SurfaceModel, scans: tf.RaggedTensor, condition: tf.Tensor) -> PosteriorSummary:
    """The scans are checked but not yet normalised. In a graph, `log_evidence` is NaN."""
    if not tf.executing_eagerly():
        return _summarize_in_graph(model, scans, condition)
    fields: dict[str, list[np.ndarray]] = {name: [] for name in PosteriorSummary._fields}
    for index, points in enumerate(np.split(scans.values.numpy(), scans.row_splits[1:-1].numpy())):
        posterior = SurfacePosterior(model, points, condition[index : index + 1])
        for name, values in fields.items():
            values.append(getattr(posterior, name))
    return PosteriorSummary(
        log_evidence=to_float64(np.array(fields["log_evidence"])),
        embedding=to_float64(np.array(fields["embedding"])),
        held_out=to_float64(np.hstack(fields["held_out"])),
        lopsidedness=to_float64(np.array(fields["lopsidedness"])),
        regional_surprise=to_float64(np.hstack(fields["regional_surprise"])),
    )


def _summarize_in_graph(model: SurfaceModel, scans: tf.RaggedTensor, condition: tf.Tensor) -> PosteriorSummary:
    values = model.flow.normalization.apply(scans).values

    def summarize_one(sets: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        of_set, of_rows = _summarize_scan(model, tf.gather(values, rows[0]), tf.gather(condition, sets[0])[None])
        return of_set[None], of_rows[None]

    of_sets, of_rows = Segments(scans.value_rowids()).by_size(summarize_one, lambda _: 1, (model.code_size + 1, 2))
    return PosteriorSummary(
        log_evidence=of_sets[:, 0] * np.nan,
        embedding=of_sets[:, :-1],
        held_out=of_rows[:, 0],
        lopsidedness=of_sets[:, -1],
        regional_surprise=of_rows[:, 1],
    )


def _summarize_scan(model: SurfaceModel, rows: tf.Tensor, condition: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The embedding followed by the lopsidedness; and [n, 2], each point's held-out score and regional surprise."""
    size = tf.shape(rows)[0]
    message = f"a scan has {{}} points, but must have from 2 to {MOST_UNBLURRED_POINTS:,}: send a sample"
    rows = checked(rows, (size > 1) & (size <= MOST_UNBLURRED_POINTS), message, size)
    with tf.init_scope():
        standardization = model.standardization()
    order = shuffled_sets(rows[None])[0]
    points = (tf.gather(rows, order) - standardization.center) / standardization.scale
    turn = tf.gather(model.turned.turns, model.heading(_as_network_input(model, points[:SKETCH_POINTS])))
    points = tf.clip_by_value(points @ to_float64(turn), -COORDINATE_LIMIT, COORDINATE_LIMIT)
    sketch = points[:SKETCH_POINTS]

    out_of_fold = traced(lambda scan: _out_of_fold(model, scan, condition))
    parts = out_of_fold(points)
    held_out = finite(tf.reduce_logsumexp(parts, 1)) - np.log(standardization.scale).sum()

    sketch_parts = tf.cond(size > SKETCH_POINTS, lambda: out_of_fold(sketch), lambda: parts)
    coarse, _, images = tf.unstack(sketch_parts, 3, 1)
    surprises = -finite(tf.reduce_logsumexp([coarse, images], 0))
    _, regions = nearest_rows(points[:, :3], sketch[:, :3], tf.minimum(REGION_POINTS, size))
    regional_surprise = tf.reduce_mean(tf.gather(surprises, regions), 1)

    noise, _, _ = model.encode(_as_network_input(model, sketch), condition)
    of_set = tf.concat([to_float64(noise[0]), _lopsidedness(model, tf.cast(sketch, model.dtype))], 0)
    return of_set, put_back(tf.stack([held_out, regional_surprise], 1), order)


def _lopsidedness(model: SurfaceModel, sketch: tf.Tensor) -> tf.Tensor:
    """`SurfacePosterior.lopsidedness`, with the shape [1]."""
    images = model.mirror(sketch).reflect(sketch[None, :, :3])[0]
    distances, _ = nearest_rows(images, sketch[:, :3], 1)
    distances = tf.sort(distances[:, 0]) + 1e-3
    count = tf.shape(sketch)[0]
    loneliest = distances[-1 - count // 100 :]
    return tf.math.log(tf.reduce_mean(loneliest) / interpolated(distances, 0.8 * to_float64(count - 1)[None]))


def _out_of_fold(model: SurfaceModel, points: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """The `_log_parts` [n, 3] of each fold, given the other folds."""
    size = tf.shape(points)[0]
    folds = tf.minimum(size, FOLDS)

    def score_fold(fold: tf.Tensor, parts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start = size * fold // folds
        stop = size * (fold + 1) // folds
        known = _as_network_input(model, tf.concat([points[:start], points[stop:]], 0))
        fold_parts = _log_parts(model, known, tf.cast(points[start:stop], model.dtype), condition)
        parts = tf.concat([parts[:start], to_float64(fold_parts), parts[stop:]], 0)
        return fold + 1, tf.ensure_shape(parts, [None, 3])

    _, parts = tf.while_loop(lambda fold, _: fold < folds, score_fold, (0, tf.zeros([size, 3], tf.float64)))
    return parts


def _log_parts(model: SurfaceModel, known: tf.Tensor, points: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """[points, 3]: the transpose of `SurfaceMixture.log_parts`, for the mixture around the `known` points."""
    _, coarse, description = model.encode(known[:SKETCH_POINTS], condition)
    coarse_part = model.log_sum(coarse, points)[:, None]
    count = tf.shape(known)[0]
    with tf.init_scope():
        most_trained = model.decoder.most_known()

    def coarse_alone() -> tf.Tensor:
        parts = tf.pad(coarse_part, [[0, 0], [0, 2]], constant_values=-np.inf)
        return parts - tf.reduce_logsumexp(coarse.log_weight)

    def with_local_gaussians() -> tf.Tensor:
        mirror = model.mirror(known[:SKETCH_POINTS])
        centers = tf.concat([known, model.decoder.columns.reflect(mirror, known[None])[0]], 0)
        _, nearest = nearest_rows(known[:, :3], centers[:, :3], model.decoder.neighbors + 1)
        neighbors = nearest[:, 1:]  # The nearest is the point itself.
        zoom = tf.sqrt(tf.maximum(count / most_trained, 1))
        density = tf.cast([to_float64(tf.minimum(count, most_trained)), zoom], model.dtype)
        local = model.local_gaussians(
            known, tf.gather(centers, neighbors), neighbors >= count, coarse, description, mirror, density
        )
        terms = log_terms(local, points[None])[0]
        peak = tf.reduce_max(terms, 1, keepdims=True)
        by_kind = tf.reshape(tf.maximum(terms - peak, LEAST_LOG_TERM), [-1, 2, count])
        parts = tf.concat([coarse_part, tf.reduce_logsumexp(by_kind, 2) + peak], 1)
        return parts - tf.reduce_logsumexp(tf.concat([coarse.log_weight, local.log_weight], 1))

    if not most_trained:
        return coarse_alone()
    return tf.cond(count >= LEAST_KNOWN_POINTS, with_local_gaussians, coarse_alone)


def _as_network_input(model: SurfaceModel, points: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(points, -NETWORK_INPUT_LIMIT, NETWORK_INPUT_LIMIT), model.dtype)
