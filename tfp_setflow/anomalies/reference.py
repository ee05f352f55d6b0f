"""Turns a set's oddities into one score and a p-value, against sets that the model did not train on."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import size_range
from tfp_setflow.anomalies.comparison import Comparison
from tfp_setflow.anomalies.peers import IS_SIMPLE, TESTS, Findings
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import REASONS, USUAL_ROW, AnomalyStatistics
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import INF, floats, known_or
from tfp_setflow.models.packing import packed, unpacked

LEAST_SETS, MOST_SETS = 5, 2000
CLEAR = 4.0  # deviations
KINDS = tuple(dict.fromkeys(REASONS))
_HEAD_START = 1.5  # of an odd group, whose score stands for many more tests than the other two
_HANDICAP = 1.0  # of the clearest simple test, which must be able to raise an alarm alone
_IS_SIMPLE = np.append(IS_SIMPLE, [False, False])
_BROAD_WEIGHT = 2.5  # of a sign that covers all columns, beside one that looks at the oddest
_MOST_STRANGERS, _GAP, _GAP_RATIO, _STEEPEST_TAIL = 0.1, 2.0, 1.4, 5
_LEAST_TRAIT_SCALES = (*[0.6] * len(TESTS), 0.05, 0.05)
_TAIL, _TAIL_REACH = 0.97, 2.5  # This quantile of a test is at most that many deviations.
_ROW_LEVELS, _ROUNDING = 1000, 1e-4
_LEAST_SCALES = (*[1e-3] * 5, 1.0, *[1e-3] * 3)  # by statistic. Own columns may have few values, which all but tie.


@dataclasses.dataclass(frozen=True)
class Trend:
    """A statistic's usual value and its spread, as robust lines in log n."""

    middle: float  # of log n
    reach: list[float]  # the least and greatest log n, less the middle
    level: float
    slope: float
    scale: float
    scale_slope: float  # of the logarithm: from -1/2, where sampling noise is all, to 0

    @classmethod
    def of(cls, sizes: np.ndarray, values: np.ndarray, least_scale: float) -> "Trend":
        if (known := ~np.isnan(values)).sum() < LEAST_SETS:
            return cls(0, [0, 0], np.nan, 0, 1, 0)  # Nothing is usual, so nothing is scored.
        x, values = np.log(sizes[known]), values[known]
        middle = float(np.median(x))
        reach = (np.log(size_range(sizes[known])) - middle).tolist()
        x, slope = x - middle, _slope(x, values)
        level = float(np.median(values - slope * x))
        residuals = values - level - slope * x
        scale_slope = float(np.clip(_slope(x, np.log(np.abs(residuals) + 1e-12)), -0.5, 0))
        # From the upper side, so that a skewed statistic raises no more false alarms than the others.
        even = residuals * np.exp(-scale_slope * x)
        scale = max(np.quantile(even, 0.9) / 1.28, np.median(np.abs(even)) / 0.675, least_scale)
        return cls(middle, reach, level, slope, float(scale), scale_slope)


class Scores(NamedTuple):
    """Of some sets, in deviations above what is usual at each set's size; -inf where that is unknown."""

    by_reason: Any  # [sets, `KINDS`]
    standard: Any  # [sets, statistics] of their `AnomalyStatistics`
    size: Any = None  # The rest need a `Comparison`.
    traits: Any = None  # [sets, statistics] of the `findings`
    findings: Findings | None = None

    @property
    def overall(self) -> tf.Tensor:
        return tf.reduce_max(self.by_reason, 1)

    @property
    def reasons(self) -> tf.Tensor:
        """Places among the `KINDS`."""
        return tf.argmax(tf.minimum(self.by_reason, CLEAR), 1)

    @property
    def joined(self) -> tf.Tensor:
        """All signs of an odd group as one. Many mild ones count for as much as a clear one."""
        weights = (np.array(REASONS[: self.standard.shape[1]]) == "odd group") * 1.0
        weights[USUAL_ROW] = _BROAD_WEIGHT
        weights = np.concatenate([weights, np.ones(len(TESTS)), [_BROAD_WEIGHT] * 2])
        return tf.norm(tf.clip_by_value(tf.concat([self.standard, self.traits], 1), 0, 1e150) * weights, axis=1)


@dataclasses.dataclass(frozen=True)
class Reference:
    spacing: SpacingScale
    trends: list[Trend]
    scores: list[float]  # sorted
    row_surprises: list[float]  # some of the sorted ones, more of them toward the top
    row_shares: list[float]  # the p-value just above each of those
    comparison: Comparison | None = None  # Surfaces have none, nor do the models of format 1.
    trait_trends: list[Trend] = dataclasses.field(default_factory=list)
    joined_trend: Trend | None = None

    @classmethod
    def of(cls, spacing: SpacingScale, oddities: AnomalyStatistics, schema: Schema) -> "Reference":
        """The sets come in a random order."""
        sizes, statistics = oddities.sets.size, oddities.sets.statistics.T
        trends = [Trend.of(sizes, *pair) for pair in zip(statistics, _LEAST_SCALES, strict=False)]
        surprises = np.sort(oddities.rows.score)
        places = np.unique(len(surprises) - np.geomspace(1, len(surprises), _ROW_LEVELS).round().astype(int))
        shares = (len(surprises) - places) / (len(surprises) + 1)
        made = cls(spacing, trends, [], surprises[places].tolist(), shares.tolist())
        if oddities.rows.values.size:
            comparison = Comparison.of(schema, oddities)
            found = comparison.findings(oddities).statistics.numpy().T
            own = [
                Trend.of(sizes, *pair)
                for pair in zip(found, np.maximum(list(map(_tail, found)), _LEAST_TRAIT_SCALES), strict=True)
            ]
            made = dataclasses.replace(made, comparison=comparison, trait_trends=own)
            made = dataclasses.replace(made, joined_trend=Trend.of(sizes, made.measure(oddities).joined.numpy(), 0.5))
        return dataclasses.replace(made, scores=_without_strangers(np.sort(made.measure(oddities).overall)).tolist())

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Reference":
        fields = unpacked(fields)
        built: dict[str, Any] = {"spacing": SpacingScale(**fields["spacing"])}
        built |= {name: [Trend(**each) for each in fields.get(name, ())] for name in ("trends", "trait_trends")}
        if fields.get("comparison"):
            built |= {
                "comparison": Comparison.from_dict(fields["comparison"]),
                "joined_trend": Trend(**fields["joined_trend"]),
            }
        return cls(**fields | built)

    @property
    def sizes(self) -> np.ndarray:
        """The range of its sets' sizes, rounded outward."""
        every_set = self.trends[1]  # Each has an embedding.
        return np.round(np.exp(every_set.middle + np.array(every_set.reach)))

    def measure(self, oddities: AnomalyStatistics) -> Scores:
        standard = _standardized(self.trends, sizes := oddities.sets.size, oddities.sets.statistics)
        standard = tf.concat([tf.maximum(standard[:, :1], oddities.sets.repetition[:, None]), standard[:, 1:]], 1)
        reasons = np.array(REASONS[: standard.shape[1]])
        by_reason = {kind: _largest(standard, reasons == kind) for kind in KINDS}
        scores = Scores(None, standard)
        if self.comparison:
            findings, size = self.comparison.findings(oddities), self.comparison.size_oddity(sizes)
            scores = Scores(
                None, standard, size, _standardized(self.trait_trends, sizes, findings.statistics), findings
            )
        if self.joined_trend:
            joined = _standardized([self.joined_trend], sizes, scores.joined[:, None])[:, 0] + _HEAD_START
            by_reason["odd group"] = tf.reduce_max([joined, _largest(scores.traits, _IS_SIMPLE) - _HANDICAP, size], 0)
        return scores._replace(by_reason=tf.stack(list(by_reason.values()), 1))

    def p_values(self, scores: Any, is_new: Any = True) -> tf.Tensor:
        """The share of the reference and the set itself that scores at least as high."""
        higher = len(self.scores) - _count_below(self.scores, scores)
        return tf.maximum(floats(higher) + floats(is_new), 1) / (len(self.scores) + floats(is_new))

    def adjusted_p_values(self, scores: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """Benjamini and Hochberg's. Ranks alone could find nothing among more sets than the reference has.

        So from the reference's highest score on, the p-value falls as a power law that is fitted to its top tenth.
        """
        start, middle = np.maximum(np.quantile(self.scores, [0.9, 0.95]), 1)
        power = 1 / max(np.log2(middle / start), 1 / _STEEPEST_TAIL)
        tail = 0.1 * (np.maximum(scores, start) / start) ** -power
        is_beyond = (_count_below(self.scores, scores).numpy() >= len(self.scores) - 1) & (scores > start)
        return scipy.stats.false_discovery_control(np.where(is_beyond, np.minimum(tail, p_values), p_values))

    def row_p_values(self, surprises: Any) -> tf.Tensor:
        return tf.gather(np.array([1, *self.row_shares]), _count_below(self.row_surprises, surprises))


def stored_reference(spacing: SpacingScale, parts: list[AnomalyStatistics], schema: Schema) -> dict[str, Any] | None:
    """As a model's record holds it, if there are enough sets."""
    is_enough = sum(len(each.sets.size) for each in parts) >= LEAST_SETS
    return packed(Reference.of(spacing, AnomalyStatistics.joined(parts), schema)) if is_enough else None


def chosen_for_reference(count: int) -> np.ndarray:
    if count < LEAST_SETS:
        raise ValueError(f"the reference has {count} sets, but needs {LEAST_SETS}, and 99 for a p-value of 0.01")
    return np.random.default_rng(0).permutation(count)[:MOST_SETS]


def _without_strangers(scores: np.ndarray) -> np.ndarray:
    """Sorted scores, without a few that lie together far above the rest. They would hide later sets like them."""
    above = np.arange(len(scores) - 1, 0, -1)
    is_gap = scores[1:] > np.maximum(_GAP_RATIO * scores[:-1], np.maximum(scores[:-1] + _GAP, CLEAR))
    is_gap &= (above <= _MOST_STRANGERS * len(scores)) & ((above >= 3) | (above <= 0.005 * len(scores)))
    return scores[: np.append(is_gap, True).argmax() + 1]


def _tail(statistics: np.ndarray) -> float:
    """The least scale of a test, which is large for one that often runs high."""
    if not len(known := np.sort(statistics[~np.isnan(statistics)])):
        return 0
    return float(np.ptp(np.quantile(_without_strangers(known), [0.5, _TAIL]))) / _TAIL_REACH


def _standardized(trends: list[Trend], sizes: Any, statistics: Any) -> tf.Tensor:
    """[sets, trends]"""
    middle, reach, level, slope, scale, scale_slope = map(np.array, zip(*map(dataclasses.astuple, trends), strict=True))
    x = tf.math.log(floats(sizes))[:, None] - middle
    within = tf.minimum(tf.maximum(x, reach[:, 0] * 1.0), reach[:, 1] * 1.0)
    # A set smaller than any of the reference is taken to be as much noisier as it can be.
    scale = tf.exp(within * scale_slope + 0.5 * tf.maximum(within - x, 0)) * scale
    return known_or((floats(statistics) - level - within * slope) / scale, -INF)


def _largest(scores: tf.Tensor, among: np.ndarray) -> tf.Tensor:
    return tf.reduce_max(tf.where(among, scores, -INF), 1)


def _count_below(known: list[float], values: Any) -> tf.Tensor:
    """A value that is among the known ones ties with itself, however this machine rounds it."""
    values = tf.clip_by_value(floats(values), -1e300, 1e300)
    return tf.searchsorted(np.array(known), values - _ROUNDING * (1 + tf.abs(values)))


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """Theil and Sen's; 0 where sizes differ too little to tell."""
    with np.errstate(invalid="ignore"):  # in its confidence interval, where values tie
        return float(scipy.stats.theilslopes(y, x).slope) if len(x) >= 20 and np.std(x) > 0.1 else 0.0
