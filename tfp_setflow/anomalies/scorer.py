"""Makes a set's three scores, one for each reason for which it can be odd.

A sign is one of a set's statistics, or one of the four ways in which its profile departs from its peers. Each sign is
measured in deviations above what is usual at the set's size, by a `Trend`. A reason's score is the largest of its
signs. Only the signs of an odd group are joined, as the length of their vector, so that many mild ones count too.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_setflow.anomalies import statistics
from tfp_setflow.anomalies.aggregates import LEAST_SETS, size_range
from tfp_setflow.anomalies.comparison import Comparison
from tfp_setflow.anomalies.peers import Departures, Peers
from tfp_setflow.anomalies.profiler import MISFIT, Profiler
from tfp_setflow.anomalies.statistics import AnomalyStatistics, Array
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import INF, NAN, fill_nan, to_float64
from tfp_setflow.models.packing import packed, unpacked

TOO_REGULAR = "too regular"
ODD_GROUP = "odd group"
ODD_ROWS = "odd rows"
KINDS = (TOO_REGULAR, ODD_GROUP, ODD_ROWS)
CLEAR = 4.0  # deviations

SIZE = "size"
_ODDEST_TRAIT = "oddest trait"
_ODDEST_GIVEN_REST = "oddest trait given the rest"
_WORST_MISFIT = "worst misfit"
_DISTANCE = "distance"
_ROW_SIGNS = (statistics.ODDEST_ROW, statistics.ISOLATION, statistics.ODDEST_REGION)
_SURFACE_GROUP_SIGNS = (statistics.EMBEDDING, statistics.MEDIAN_ROW, statistics.LOPSIDEDNESS)
# With these weights, ordinary sets score about as high for an odd group as for odd rows.
_BROAD_WEIGHT = 1.2  # of a sign that judges all cells, or all traits, given each other
_NARROW_WEIGHT = 0.8
_GROUP_WEIGHTS = {
    statistics.MEDIAN_ROW: _BROAD_WEIGHT,
    _WORST_MISFIT: _BROAD_WEIGHT,
    _DISTANCE: _BROAD_WEIGHT,
    statistics.EMBEDDING: _NARROW_WEIGHT,
    statistics.OWN_COLUMNS: _NARROW_WEIGHT,
    _ODDEST_TRAIT: _NARROW_WEIGHT,
    _ODDEST_GIVEN_REST: _NARROW_WEIGHT,
}


@dataclasses.dataclass(frozen=True)
class Trend:
    """A sign's usual value and its spread, as robust lines in the logarithm of the set's size."""

    sign: str
    middle: float  # the median log size, from which the lines are measured
    ends: list[float]  # the least and the greatest log size, less the middle. The lines are flat beyond them.
    level: float
    slope: float
    scale: float
    scale_slope: float  # of the logarithm: from -1/2, where sampling noise is all, to 0

    @classmethod
    def of(cls, sign: str, sizes: np.ndarray, values: np.ndarray) -> "Trend":
        is_known = ~np.isnan(values)
        if is_known.sum() < LEAST_SETS:
            return cls(sign, 0, [0, 0], np.nan, 0, 1, 0)  # Nothing is usual, so nothing is scored.
        values = values[is_known]
        log_sizes = np.log(sizes[is_known])
        middle = float(np.median(log_sizes))
        ends = (np.log(size_range(sizes[is_known])) - middle).tolist()
        log_sizes -= middle
        slope = _robust_slope(log_sizes, values)
        level = float(np.median(values - slope * log_sizes))
        residuals = values - level - slope * log_sizes
        scale_slope = float(np.clip(_robust_slope(log_sizes, np.log(np.abs(residuals) + 1e-12)), -0.5, 0))
        residuals *= np.exp(-scale_slope * log_sizes)
        # Own columns may have few values, whose surprises all but tie.
        least_scale = 1.0 if sign == statistics.OWN_COLUMNS else 1e-3
        # From the upper side, so that a skewed sign raises no more false alarms than the others.
        scale = max(np.quantile(residuals, 0.9) / 1.28, np.median(np.abs(residuals)) / 0.675, least_scale)
        return cls(sign, middle, ends, level, slope, float(scale), scale_slope)

    def standardize(self, sizes: Array, values: Array) -> tf.Tensor:
        """In deviations above what is usual at each size, or -inf where that is unknown."""
        log_sizes = tf.math.log(to_float64(sizes)) - self.middle
        within = tf.clip_by_value(log_sizes, *np.array(self.ends, float))
        # A set smaller than any of the reference is taken to be as much noisier as it can be.
        scale = self.scale * tf.exp(within * self.scale_slope + 0.5 * tf.maximum(within - log_sizes, 0))
        return fill_nan((to_float64(values) - self.level - within * self.slope) / scale, -INF)


class Scores(NamedTuple):
    by_reason: Array  # [sets, `KINDS`]; -inf where a set cannot show a reason
    reasons: Array  # each set's, as an index into the `KINDS`
    signs: dict[str, Array]  # standardised
    departures: Departures | None

    @classmethod
    def of(
        cls,
        measured: AnomalyStatistics,
        signs: dict[str, Array],
        odd_group: tf.Tensor,
        clear_group: float = CLEAR,
        departures: Departures | None = None,
    ) -> "Scores":
        """The reason is the largest score, but clear copies explain all else, and so does a `clear_group` score."""
        too_regular = tf.maximum(signs[statistics.CROWDING], measured.sets.repetition)
        by_reason = tf.stack([too_regular, odd_group, _largest(signs, _ROW_SIGNS)], 1)
        reasons = tf.argmax(by_reason, 1, tf.int32)
        reasons = tf.where(odd_group >= np.float64(clear_group), KINDS.index(ODD_GROUP), reasons)
        reasons = tf.where(too_regular >= CLEAR, KINDS.index(TOO_REGULAR), reasons)
        return cls(by_reason, reasons, signs, departures)

    @property
    def overall(self) -> tf.Tensor:
        return tf.reduce_max(self.by_reason, 1)


@dataclasses.dataclass(frozen=True)
class Scorer:
    trends: list[Trend]
    comparison: Comparison | None = None  # Surfaces have neither of these, nor do the models of format 1.
    peers: Peers | None = None

    @classmethod
    def of(cls, ordinary: AnomalyStatistics, schema: Schema) -> "Scorer":
        """The sets come in a random order."""
        scorer = cls([])
        if ordinary.rows.values.size:
            comparison = Comparison.of(schema, ordinary)
            profiles = comparison.profiles(ordinary, ~ordinary.rows.is_wild)
            peers = Peers.of(comparison.profiler, profiles, ordinary.sets.label, len(comparison.usual))
            # Rounded as in a file, so that the ordinary sets get the same scores from a loaded model.
            scorer = cls.from_dict(unpacked(packed(cls([], comparison, peers))))
        signs, _ = scorer.raw_signs(ordinary)
        trends = [Trend.of(sign, ordinary.sets.size, np.asarray(values)) for sign, values in signs.items()]
        return dataclasses.replace(scorer, trends=trends)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Scorer":
        trends = [Trend(**each) for each in fields["trends"]]
        if not fields["comparison"]:
            return cls(trends)
        profiler = Profiler.from_dict(fields["comparison"]["profiler"])
        return cls(trends, Comparison.from_dict(fields["comparison"], profiler), Peers.from_dict(fields["peers"]))

    def measure(self, measured: AnomalyStatistics) -> Scores:
        raw_signs, departures = self.raw_signs(measured)
        signs = standardized(self.trends, measured.sets.size, raw_signs)
        if self.comparison is None:
            return Scores.of(measured, signs, _largest(signs, _SURFACE_GROUP_SIGNS))
        signs[SIZE] = self.comparison.size_scores(measured.sets.size)
        odd_group = tf.maximum(weighted_length(signs, _GROUP_WEIGHTS), signs[SIZE])
        return Scores.of(measured, signs, odd_group, clear_group=INF, departures=departures)

    def raw_signs(self, measured: AnomalyStatistics) -> tuple[dict[str, Array], Departures | None]:
        if self.comparison is None or self.peers is None:
            return measured.sets.statistics, None
        profiler = self.comparison.profiler
        profiles = self.comparison.profiles(measured, ~measured.rows.is_wild)
        departures = self.peers.departures(profiler, profiles, measured.sets.label)
        of_profiles = {
            _ODDEST_TRAIT: largest_known(tf.abs(departures.alone)),
            _ODDEST_GIVEN_REST: largest_known(tf.abs(departures.given_rest)),
            _WORST_MISFIT: largest_known(tf.where(profiler.are(MISFIT), positive_part(departures.alone), NAN)),
            _DISTANCE: tf.math.log(departures.distance + 0.1),
        }
        return measured.sets.statistics | of_profiles, departures


def standardized(trends: list[Trend], sizes: Array, signs: Mapping[str, Array]) -> dict[str, Array]:
    """Those of the `signs` that have a trend."""
    return {trend.sign: trend.standardize(sizes, signs[trend.sign]) for trend in trends if trend.sign in signs}


def weighted_length(signs: Mapping[str, Array], weights: Mapping[str, float]) -> tf.Tensor:
    """Of each set's vector of the signs that have a weight, as far as they lie above their usual level."""
    parts = [weight * tf.clip_by_value(signs[sign], 0, 1e150) for sign, weight in weights.items() if sign in signs]
    return tf.norm(tf.stack(parts, 1), axis=1)


def largest_known(values: tf.Tensor) -> tf.Tensor:
    """Of each row of `values`, none of which is negative. It is NaN where all are."""
    largest = tf.reduce_max(fill_nan(values, -1), 1)
    return tf.where(largest < 0, NAN, largest)


def positive_part(values: tf.Tensor) -> tf.Tensor:
    """NaN stays NaN."""
    return (values + tf.abs(values)) / 2


def _largest(signs: Mapping[str, Array], names: tuple[str, ...]) -> tf.Tensor:
    return tf.reduce_max([signs[name] for name in names if name in signs], 0)


def _robust_slope(log_sizes: np.ndarray, values: np.ndarray) -> float:
    """Theil and Sen's, or 0 where the sets are too few or their sizes differ too little to tell."""
    if len(log_sizes) < 20 or np.std(log_sizes) <= 0.1:
        return 0.0
    with np.errstate(invalid="ignore"):  # in its confidence interval, where values tie
        return float(scipy.stats.theilslopes(values, log_sizes).slope)
