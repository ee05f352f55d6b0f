"""The statistics by which a flow judges how odd a set is."""

import tensorflow as tf

from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics, statistics_of, wild_rows
from tfp_setflow.columns.segments import NAN, Segments
from tfp_setflow.sets.readings import SetQuery, read
from tfp_setflow.sets.set_flow import SetFlow

_REGION_WEIGHT = 1.5


def measure(model: SetFlow, spacing: SpacingScale, asked: SetQuery) -> AnomalyStatistics:
    sets, found = Segments(asked.sets.value_rowids()), read(model, asked)
    surprises, embedding, framed = -found.held_out, found.embedding, model.framing.apply(asked.sets).values
    is_aside = wild_rows(sets, surprises, model.entity_size)
    if not model.is_surface:  # There a stray point drags only its nearest neighbours.
        rows = tf.where(sets.each(is_dragged := sets.max(is_aside) > 0))

        def again() -> tuple[tf.Tensor, tf.Tensor]:
            rest = read(model, asked.take((dragged := tf.where(is_dragged))[:, 0]), tf.gather(is_aside, rows[:, 0]))
            return (
                tf.tensor_scatter_nd_update(-found.held_out, rows, -rest.held_out),
                tf.tensor_scatter_nd_update(found.embedding, dragged, rest.embedding),
            )

        surprises, embedding = tf.cond(tf.size(rows) > 0, again, lambda: (-found.held_out, found.embedding))
    spaced = spacing.measure(framed, sets, model.framing.centered(asked.sets)[1])
    statistics = statistics_of(sets, surprises, embedding, model.entity_size, spaced)
    oddities = AnomalyStatistics.of(sets, asked.sets.values, surprises, is_aside, statistics).changed(
        log_prob=found.log_evidence
    )
    if not model.is_surface:
        labels = tf.cast(asked.condition, tf.int32) if model.num_classes else oddities.sets.label
        return oddities.changed(values=framed, label=labels)
    # A surface's scores are measured from its usual point, so they hold at any density.
    scores, regions = surprises + _REGION_WEIGHT * found.regional_surprise, sets.sorted(found.regional_surprise)
    more = tf.stack([sets.quantile(regions, 0.995) - sets.quantile(regions, 0.5), found.lopsidedness], 1)
    return oddities.changed(
        statistics=tf.concat([statistics, tf.fill(tf.shape(more), NAN), more], 1),
        score=scores - sets.each(sets.median(scores)),
        values=framed[:, :0],
        is_known=oddities.rows.is_known[:, :0],
    )
