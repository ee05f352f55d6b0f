"""Turns scores into p-values, by their rank among the scores of ordinary sets that the model did not train on.

Those sets are the reference. A fit makes one from its held-out sets, and stores it in the model's record.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_setflow.anomalies import format_6
from tfp_setflow.anomalies.aggregates import LEAST_SETS
from tfp_setflow.anomalies.scorer import CLEAR, KINDS, Scorer, Scores
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import EMBEDDING, AnomalyStatistics, Array
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import to_float64
from tfp_setflow.models.packing import packed, unpacked

__all__ = ["KINDS", "LEAST_SETS", "MOST_SETS", "Reference", "chosen_for_reference", "stored_reference"]

MOST_SETS = 2000
_STORED_ROW_SCORES = 1000
_TIE_TOLERANCE = 1e-4  # relative, within which machines may round a score differently
_STEEPEST_TAIL = 5  # the power by which an extrapolated p-value falls at most
_MOST_OUTLYING_SHARE = 0.1  # of a reference's sets
_OUTLYING_GAP = 2.0  # deviations between such sets and the rest
_OUTLYING_RATIO = 1.4  # and the ratio of their scores


@dataclasses.dataclass(frozen=True)
class Reference:
    spacing: SpacingScale
    scorer: Scorer
    scores: list[float]  # sorted
    row_surprises: list[float]  # some of the sorted scores of rows, more of them toward the top
    row_shares: list[float]  # the p-value just above each of those

    @classmethod
    def of(cls, spacing: SpacingScale, ordinary: AnomalyStatistics, schema: Schema) -> "Reference":
        """The sets come in a random order."""
        scorer = Scorer.of(ordinary, schema)
        scores = _without_outliers(np.sort(scorer.measure(ordinary).overall))
        row_scores = np.sort(ordinary.rows.score)
        count = len(row_scores)
        ranks = np.unique(count - np.geomspace(1, count, _STORED_ROW_SCORES).round().astype(int))
        row_shares = (count - ranks) / (count + 1)
        return cls(spacing, scorer, scores.tolist(), row_scores[ranks].tolist(), row_shares.tolist())

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Reference":
        fields = unpacked(fields)
        scorer = Scorer.from_dict(fields["scorer"]) if "scorer" in fields else format_6.read_scorer(fields)
        spacing = SpacingScale(**fields["spacing"])
        return cls(spacing, scorer, fields["scores"], fields["row_surprises"], fields["row_shares"])

    @property
    def sizes(self) -> np.ndarray:
        """The range of its sets' sizes, rounded outward."""
        of_every_set = next(trend for trend in self.scorer.trends if trend.sign == EMBEDDING)
        return np.round(np.exp(of_every_set.middle + np.array(of_every_set.ends)))

    def measure(self, measured: AnomalyStatistics) -> Scores:
        return self.scorer.measure(measured)

    def p_values(self, scores: Array, is_new: bool | Sequence[bool] = True) -> tf.Tensor:
        """The share of the reference and the set itself that scores at least as high."""
        higher = len(self.scores) - _count_below(self.scores, scores)
        return tf.maximum(to_float64(higher) + to_float64(is_new), 1) / (len(self.scores) + to_float64(is_new))

    def adjusted_p_values(self, scores: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """Benjamini and Hochberg's. Ranks alone could find nothing among more sets than the reference has.

        So from the reference's highest score on, the p-value falls as a power law that is fitted to its top tenth.
        """
        top_tenth, top_twentieth = np.maximum(np.quantile(self.scores, [0.9, 0.95]), 1)
        power = 1 / max(np.log2(top_twentieth / top_tenth), 1 / _STEEPEST_TAIL)
        extrapolated = 0.1 * (np.maximum(scores, top_tenth) / top_tenth) ** -power
        is_beyond = (_count_below(self.scores, scores).numpy() >= len(self.scores) - 1) & (scores > top_tenth)
        return scipy.stats.false_discovery_control(np.where(is_beyond, np.minimum(extrapolated, p_values), p_values))

    def row_p_values(self, scores: Array) -> tf.Tensor:
        return tf.gather(np.array([1, *self.row_shares]), _count_below(self.row_surprises, scores))


def stored_reference(spacing: SpacingScale, parts: list[AnomalyStatistics], schema: Schema) -> dict[str, Any] | None:
    """As a model's record holds it, if there are enough sets."""
    if sum(len(each.sets.size) for each in parts) < LEAST_SETS:
        return None
    return packed(Reference.of(spacing, AnomalyStatistics.joined(parts), schema))


def chosen_for_reference(count: int) -> np.ndarray:
    """Which of a user's ordinary sets to measure, in a random order."""
    if count < LEAST_SETS:
        raise ValueError(f"the reference has {count} sets, but needs {LEAST_SETS}, and 99 for a p-value of 0.01")
    return np.random.default_rng(0).permutation(count)[:MOST_SETS]


def _without_outliers(scores: np.ndarray) -> np.ndarray:
    """Sorted scores, without a few that lie together far above the rest. They would hide later sets like them."""
    lower = scores[:-1]
    is_gap = scores[1:] > np.maximum(np.maximum(_OUTLYING_RATIO * lower, lower + _OUTLYING_GAP), CLEAR)
    count_above = np.arange(len(scores) - 1, 0, -1)
    is_gap &= count_above <= _MOST_OUTLYING_SHARE * len(scores)
    # One or two far scores are the ordinary tail of a small reference.
    is_gap &= (count_above >= 3) | (count_above <= 0.005 * len(scores))
    return scores[: np.append(is_gap, True).argmax() + 1]


def _count_below(known: list[float], values: Array) -> tf.Tensor:
    """A value that is among the known ones ties with itself, however this machine rounds it."""
    values = tf.clip_by_value(to_float64(values), -1e300, 1e300)
    return tf.searchsorted(np.array(known), values - _TIE_TOLERANCE * (1 + tf.abs(values)))
