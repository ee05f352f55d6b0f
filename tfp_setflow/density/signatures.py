"""The answers about sets that a flow and the model of a table share. Each has the sets along its first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.reference import KINDS, Reference
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.density.classes import class_shares
from tfp_setflow.density.set_target import SetTarget


def anomaly_outputs(reference: Reference, oddities: AnomalyStatistics, length: tf.Tensor) -> dict[str, tf.Tensor]:
    scores, rows = reference.measure(oddities), oddities.rows.score
    return {
        "score": scores.overall,
        "p_value": reference.p_values(scores.overall),
        "reason": tf.gather(KINDS, scores.reasons),
        "row_score": padded(rows, oddities.sets.size, length, 0),
        "row_p_value": padded(reference.row_p_values(rows), oddities.sets.size, length, 1),
    }


def class_outputs(
    record: Any, names: Any, rows: Any, likelihoods: Callable[[tf.Tensor], tf.Tensor]
) -> dict[str, tf.Tensor]:
    """`likelihoods(place)` gives each set's log-likelihood under the class at that place among the `names`."""

    def under_each() -> tf.Tensor:
        score = tf.autograph.experimental.do_not_convert(lambda place: tf.cast(likelihoods(place), tf.float64))
        return tf.transpose(tf.map_fn(score, tf.range(len(names), dtype=tf.float64), parallel_iterations=1))

    shares = class_shares(record, lambda: rows, under_each)
    return {
        "probabilities": shares,
        "class": tf.gather(np.array(names)[np.argsort(record.classes)], tf.argmax(shares, 1)),
    }


def target_outputs(target: SetTarget, rows: Any) -> dict[str, tf.Tensor]:
    features = target.features(rows)
    distribution = target.regressor._fitted().distribution(features, tf.fill([tf.shape(features)[0], 0], ""))
    mean, variance = distribution.mean_and_variance()
    return {"mean": mean, "std": tf.sqrt(variance)}


def padded(rows: tf.Tensor, sizes: tf.Tensor, length: tf.Tensor, blank: Any) -> tf.Tensor:
    """[sets, length, ...] from the rows of one set after another."""
    shape = tf.stack([tf.size(sizes), length, *rows.shape[1:]])
    return tf.RaggedTensor.from_row_lengths(rows, sizes, validate=False).to_tensor(
        tf.constant(blank, rows.dtype), shape=shape
    )
