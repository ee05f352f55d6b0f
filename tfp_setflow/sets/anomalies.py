"""Measures the statistics by which a flow judges how odd a set is. The package `anomalies` makes scores of them."""

import tensorflow as tf

from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import (
    LOPSIDEDNESS,
    ODDEST_REGION,
    AnomalyStatistics,
    common_statistics,
    wild_rows,
)
from tfp_setflow.columns.segments import Segments, to_float64
from tfp_setflow.sets.batch_queries import SetQuery, summarize_posteriors
from tfp_setflow.sets.set_flow import SetFlow

_REGION_WEIGHT = 1.5  # in a point's score, since the points of a bulge vouch for each other


def measure(model: SetFlow, spacing: SpacingScale, query: SetQuery) -> AnomalyStatistics:
    """It also runs in a graph."""
    sets = Segments(query.sets.value_rowids())
    found = summarize_posteriors(model, query)
    surprises = -found.held_out
    embedding = found.embedding
    is_wild = wild_rows(sets, surprises, model.entity_size)
    if not model.is_surface:  # There a stray point drags only its nearest neighbours.
        surprises, embedding = _without_wild_rows(model, query, sets, is_wild, surprises, embedding)

    framed = model.normalization.apply(query.sets).values
    _, frame_scales = model.normalization.centered(query.sets)
    spaced = spacing.measure(framed, sets, frame_scales)
    statistics = common_statistics(sets, surprises, embedding, model.entity_size, spaced)
    if model.is_surface:
        regions = sets.sorted(found.regional_surprise)
        statistics[ODDEST_REGION] = sets.quantile(regions, 0.995) - sets.quantile(regions, 0.5)
        statistics[LOPSIDEDNESS] = found.lopsidedness
    measured = AnomalyStatistics.of(sets, query.sets.values, surprises, is_wild, statistics)
    measured = measured.changed(log_prob=found.log_evidence)

    if model.is_surface:
        # A point's score is measured from its scan's median, so that it holds at any density.
        scores = surprises + _REGION_WEIGHT * to_float64(found.regional_surprise)
        scores -= sets.each(sets.median(scores))
        return measured.changed(score=scores, values=framed[:, :0], is_known=measured.rows.is_known[:, :0])
    labels = tf.cast(query.condition, tf.int32) if model.num_classes else measured.sets.label
    return measured.changed(values=framed, label=labels)


def _without_wild_rows(
    model: SetFlow, query: SetQuery, sets: Segments, is_wild: tf.Tensor, surprises: tf.Tensor, embedding: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The surprises and the embeddings, after the sets that have wild rows are read again without seeing those."""
    has_wild_rows = sets.max(is_wild) > 0
    their_sets = tf.where(has_wild_rows)
    their_rows = tf.where(sets.each(has_wild_rows))

    def read_again() -> tuple[tf.Tensor, tf.Tensor]:
        again = summarize_posteriors(model, query.take(their_sets[:, 0]), tf.gather(is_wild, their_rows[:, 0]))
        return (
            tf.tensor_scatter_nd_update(surprises, their_rows, -again.held_out),
            tf.tensor_scatter_nd_update(embedding, their_sets, again.embedding),
        )

    return tf.cond(tf.size(their_rows) > 0, read_again, lambda: (surprises, embedding))
