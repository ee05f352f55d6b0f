"""Gives the models of formats 1 and 6 the anomaly scores and the profiles that they had when they were released.

No new fit comes here, so a reader can skip this file. Its arithmetic is frozen: stored scores were made by it.

A reference of format 1, or of a surface, has only the model's statistics, and today's `Scorer` reads it. Any other
lists the profile of each of its sets, the peers. A set is compared with those by twelve signs. A peer is recognised by
its profile, and compared with the four fifths of the peers that it is not in.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies import statistics
from tfp_setflow.anomalies.aggregates import known_quantile
from tfp_setflow.anomalies.comparison import Comparison
from tfp_setflow.anomalies.peers import Departures, Precision, among_all_traits, identifying_traits
from tfp_setflow.anomalies.profiler import (
    CORRELATION,
    GAPS,
    MEAN,
    MISFIT,
    SHARE,
    SPREAD,
    VARIATION,
    Profiler,
    Profiles,
    Summaries,
    Trait,
    by_kind,
)
from tfp_setflow.anomalies.scorer import (
    SIZE,
    Scorer,
    Scores,
    Trend,
    largest_known,
    positive_part,
    standardized,
    weighted_length,
)
from tfp_setflow.anomalies.statistics import AnomalyStatistics, Array
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import (
    NAN,
    Rows,
    Segments,
    as_arrays,
    fill_nan,
    interpolated,
    nearest_rows,
    to_float64,
)
from tfp_setflow.networks.blocks import in_blocks

SHIFT = "shift"  # a table's statistic: its largest shift of one column, under the random effects
_STORED_STATISTICS = (
    statistics.CROWDING,
    statistics.EMBEDDING,
    statistics.MEDIAN_ROW,
    statistics.ODDEST_ROW,
    statistics.ISOLATION,
    statistics.OWN_COLUMNS,
    SHIFT,
    statistics.ODDEST_REGION,
    statistics.LOPSIDEDNESS,
)
# Traits that were not transformed, and the kind of today that a verdict words each as.
_PLAIN_KINDS = {"average": MEAN, "deviation": VARIATION, "rate": SHARE, "gap rate": GAPS}
_SHAPE = "shape"  # a standardised quantile
# Each of these signs is the largest departure among some kinds of trait: alone, or given the other traits.
_SIGNS_ALONE = {
    "gaps": (GAPS, "gap rate"),
    "mean": (MEAN, "average"),
    "spread": (SPREAD, "deviation"),
    "share": (SHARE, "rate"),
    "correlation": (CORRELATION,),
    "shape": (_SHAPE,),
}
_SIGNS_GIVEN_REST = {"mean given": (MEAN,), "spread given": (SPREAD,), "correlation given": (CORRELATION,)}
_STORED_SIGNS = (*_SIGNS_ALONE, *_SIGNS_GIVEN_REST, "misfit", "joint distance", "plain distance")
_SIMPLE_SIGNS = _STORED_SIGNS[:5]  # which can raise an alarm alone
_WEIGHTS = dict.fromkeys((*_STORED_SIGNS, statistics.EMBEDDING, statistics.OWN_COLUMNS, SHIFT), 1.0)
_WEIGHTS |= dict.fromkeys((statistics.MEDIAN_ROW, "joint distance", "plain distance"), 2.5)
_FOLDS = 5
_NEIGHBORS = 5
_LEAST_SPREAD = 0.02
_LEAST_VARIANCE = 0.25  # over the number of rows
_SHRINKAGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95])
_BLOCK_SETS = 2048


def read_scorer(fields: dict[str, Any]) -> Scorer:
    """From the unpacked fields of a whole reference."""
    trends = list(map(_read_trend, _STORED_STATISTICS, fields["trends"]))
    if not fields.get("comparison"):
        return Scorer(trends)
    trends += map(_read_trend, _STORED_SIGNS, fields["trait_trends"])
    trends.append(_read_trend("joined", fields["joined_trend"]))
    stored = fields["comparison"]["peers"]
    profiler = ReleasedProfiler.from_dict(stored["profiler"])
    comparison = Comparison.from_dict(fields["comparison"] | {"usual": stored["usual"]}, profiler)
    with tf.init_scope():  # They are worked out at once, also while a graph is traced.
        peers = _ListedPeers(
            profiler, Profiles(*stored["profiles"]), stored["labels"].astype(int), len(stored["usual"])
        )
    return _ReleasedScorer(trends, comparison, listed_peers=peers)


def usual_rows(sets: Segments, surprises: Array, is_wild: Array) -> tf.Tensor:
    """The rows that make a set's profile and a table's embedding: all but the wild ones and the single oddest."""
    is_oddest = surprises == sets.each(sets.max(surprises))
    keeps_oddest = (sets.sum(is_oddest) > 1) | (sets.sizes <= 4)
    return (~is_oddest | sets.each(keeps_oddest)) & ~is_wild


@dataclasses.dataclass(frozen=True)
class ReleasedProfiler(Profiler):
    """Its `traits` are the nearest of today, for verdicts. Its profiles are of the `stored_traits`."""

    stored_traits: tuple[Trait, ...]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "ReleasedProfiler":
        stored = tuple(Trait(*each) for each in fields["traits"])
        nearest_kinds = _PLAIN_KINDS | {_SHAPE: MEAN}
        traits = tuple(trait._replace(kind=nearest_kinds.get(trait.kind, trait.kind)) for trait in stored)
        return cls(tuple(map(Column.from_dict, fields["columns"])), traits, (), (), stored)

    def were(self, *kinds: str) -> np.ndarray:
        return np.array([trait.kind in kinds for trait in self.stored_traits])

    def profiles(self, rows: Rows | Records, surprises: Array | None = None) -> Profiles:
        _, _, mean, deviation = self.scales
        scaled = Summaries(rows, self.scaled(rows), surprises)
        unit = (np.sinh(mean + deviation) - np.sinh(mean - deviation)) / 2
        linear = Summaries(rows, (tf.sinh(scaled.numbers * deviation + mean) - np.sinh(mean)) / unit)

        def transformed(kind: str, columns: np.ndarray, details: np.ndarray) -> Profiles:
            if kind == _SHAPE:
                return _shapes(scaled, columns, details)
            summaries = linear if kind in _PLAIN_KINDS else scaled
            values, counts = summaries.of(_PLAIN_KINDS.get(kind, kind), columns, details)
            if kind == "deviation":
                return Profiles(values, counts - 1)
            if kind == SPREAD:
                return Profiles(tf.math.log(values + _LEAST_SPREAD), counts - 1)
            if kind == CORRELATION:
                return Profiles(tf.atanh(0.999 * values), counts - 3)
            if kind in (SHARE, GAPS):
                return Profiles(2 * tf.asin(tf.sqrt(values)), counts)
            return Profiles(values, counts)

        return by_kind(self.stored_traits, transformed, rows)


class _Margins:
    """Each trait's usual value and its variance, as robust lines in one over a set's number of rows."""

    def __init__(self, profiles: Profiles, labels: np.ndarray, classes: int) -> None:
        usual = known_quantile(profiles.values, 0.5)
        self.shifts = np.zeros((classes, len(usual)))
        if classes > 1:
            for label in np.unique(labels):
                of_class = profiles.values[labels == label]
                self.shifts[label] = known_quantile(of_class - usual, 0.5) * len(of_class) / (len(of_class) + 2)
        values = profiles.values - self.shifts[labels]
        is_shown = ~np.isnan(values)
        self.is_judged = is_shown.sum(0) >= min(5, len(labels))
        count = np.maximum(is_shown.sum(0), 1)
        noise = 1 / profiles.counts
        self.noise = (noise * is_shown).sum(0) / count
        excess = (noise - self.noise) * is_shown
        variances = np.square(known_quantile(np.abs(values - usual), 0.9) / 1.645)
        values = np.nan_to_num(values)
        for _ in range(4):
            deviation = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * noise))
            clipped = usual + np.clip(values - usual, -2.5 * deviation, 2.5 * deviation)
            self.level = (clipped * is_shown).sum(0) / count
            self.slope = ((clipped - self.level) * excess).sum(0) / (np.square(excess).sum(0) + 0.3)
            usual = self.level + self.slope * excess
            squares = np.square(np.minimum(np.abs(values - usual), 3 * deviation)) * is_shown
            self.variance = squares.sum(0) / count
            growth = ((squares - self.variance) * excess).sum(0) / (np.square(excess).sum(0) + 1e-12)
            self.growth = np.clip(growth, 0, self.variance / np.maximum(self.noise, 1e-9))
            variances = self.variance + self.growth * excess

    def standardize(self, profiles: Profiles, labels: Array) -> tf.Tensor:
        noise = 1 / to_float64(profiles.counts)
        excess = noise - self.noise
        deviation = tf.sqrt(tf.maximum(excess * self.growth + self.variance, _LEAST_VARIANCE * noise))
        usual = tf.gather(self.shifts, labels) + self.level + excess * self.slope
        return tf.where(self.is_judged, _compressed((profiles.values - usual) / deviation), NAN)


class _Norms:
    """Of some peers. A set's traits are predicted by its nearest peers, and a precision judges what that leaves."""

    def __init__(self, profiler: ReleasedProfiler, profiles: Profiles, labels: np.ndarray, classes: int) -> None:
        self.is_plain = profiler.were(*_PLAIN_KINDS)
        self.is_joint = ~profiler.were(*_PLAIN_KINDS, MISFIT)
        self.margins = _Margins(profiles, labels, classes)
        standard = np.nan_to_num(self.margins.standardize(profiles, labels))
        _, lengths = _robust_precision(standard[:, self.is_joint])
        self.peers = standard[lengths <= max(1.8 * np.quantile(lengths, 0.75), np.quantile(lengths, 0.92))]
        count = len(self.peers)
        self.neighbors = min(_NEIGHBORS, max(count - 1, 1))
        self.plain_neighbors = min(max(_NEIGHBORS, round(0.05 * count)), count)
        joint = self.peers[:, self.is_joint]
        _, nearest = nearest_rows(joint, joint, min(self.neighbors + 1, count))
        residuals = joint - joint[nearest.numpy()[:, -self.neighbors :]].mean(1)
        self.spreads = np.maximum(residuals.std(0), 0.2)
        self.precision, _ = _robust_precision(residuals / self.spreads)

    def departures(self, profiles: Profiles, labels: Array) -> Departures:
        """Their `distance` is [sets, 2]: the logarithms of the joint one, and of that to like plain traits."""
        alone = self.margins.standardize(profiles, labels)
        joint = tf.gather(alone, np.flatnonzero(self.is_joint), axis=1)
        peers = to_float64(self.peers[:, self.is_joint])
        _, nearest = nearest_rows(fill_nan(joint), peers, self.neighbors)
        residuals = fill_nan(joint - tf.reduce_mean(tf.gather(peers, nearest), 1)) / self.spreads
        weighted = self.precision.times(residuals)
        given_rest = among_all_traits(_compressed(weighted / np.sqrt(self.precision.diagonal)), self.is_joint, alone)
        joint_distance = tf.sqrt(tf.abs(tf.reduce_sum(weighted * residuals, 1)))
        plain = fill_nan(tf.gather(alone, np.flatnonzero(self.is_plain), axis=1))
        plain_distances, _ = nearest_rows(plain, self.peers[:, self.is_plain], self.plain_neighbors)
        distances = tf.stack([joint_distance, tf.reduce_mean(plain_distances, 1)], 1)
        return Departures(alone, given_rest, tf.math.log(distances + 0.1))


class _ListedPeers:
    def __init__(self, profiler: ReleasedProfiler, profiles: Profiles, labels: np.ndarray, classes: int) -> None:
        self.profiler = profiler
        self.identities = identifying_traits(profiler, profiles).numpy()
        self.norms = []  # without each fold, and last with all
        for fold in range(_FOLDS + 1):
            kept = np.flatnonzero(np.arange(len(labels)) % _FOLDS != fold)
            self.norms.append(_Norms(profiler, as_arrays(profiles.take(kept)), labels[kept], classes))
        # A trait with a long tail among the peers must depart farther to count.
        own = self._unscaled_departures(*profiles, labels)
        self.tails = [np.maximum(known_quantile(np.abs(each), 0.95) / 1.96, 0.6) for each in own[:2]]

    def departures(self, profiles: Profiles, labels: Array) -> Departures:
        tensors = [*profiles, tf.convert_to_tensor(labels)]
        alone, given_rest, distances = in_blocks(self._unscaled_departures, tensors, 0, _BLOCK_SETS)
        return Departures(alone / self.tails[0], given_rest / self.tails[1], distances)

    def _unscaled_departures(self, values: Array, counts: Array, labels: Array) -> list[tf.Tensor]:
        profiles = Profiles(values, counts)
        identities = identifying_traits(self.profiler, profiles)
        nearest = nearest_rows(identities, self.identities, 1)[1][:, 0]
        is_peer = tf.reduce_all(tf.abs(identities - tf.gather(self.identities, nearest)) < 1e-4, 1)
        folds = tf.where(is_peer, nearest % _FOLDS, _FOLDS)
        positions = tf.dynamic_partition(tf.range(tf.size(folds)), folds, len(self.norms))
        parts = [
            norms.departures(profiles.take(own), tf.gather(labels, own))
            for norms, own in zip(self.norms, positions, strict=True)
        ]
        return [tf.dynamic_stitch(positions, each) for each in zip(*parts, strict=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ReleasedScorer(Scorer):
    listed_peers: _ListedPeers

    def measure(self, measured: AnomalyStatistics) -> Scores:
        assert self.comparison
        sizes = measured.sets.size
        profiler = self.listed_peers.profiler
        is_usual = usual_rows(Segments.of_sizes(sizes), measured.rows.surprise, measured.rows.is_wild)
        departures = self.listed_peers.departures(self.comparison.profiles(measured, is_usual), measured.sets.label)

        raw_signs = dict(measured.sets.statistics)
        for kinds_by_sign, values in ((_SIGNS_ALONE, departures.alone), (_SIGNS_GIVEN_REST, departures.given_rest)):
            for sign, kinds in kinds_by_sign.items():
                raw_signs[sign] = largest_known(tf.where(profiler.were(*kinds), tf.abs(values), NAN))
        raw_signs["misfit"] = largest_known(tf.where(profiler.were(MISFIT), positive_part(departures.alone), NAN))
        raw_signs["joint distance"] = departures.distance[:, 0]
        raw_signs["plain distance"] = departures.distance[:, 1]

        signs = standardized(self.trends, sizes, raw_signs)
        signs[SIZE] = self.comparison.size_scores(sizes)
        joined = self.trends[-1].standardize(sizes, weighted_length(signs, _WEIGHTS))
        clearest_simple = tf.reduce_max([signs[sign] for sign in _SIMPLE_SIGNS], 0)
        odd_group = tf.reduce_max([joined + 1.5, clearest_simple - 1, signs[SIZE]], 0)
        without_shapes = departures._replace(alone=tf.where(profiler.were(_SHAPE), NAN, departures.alone))
        return Scores.of(measured, signs, odd_group, departures=without_shapes)


def _read_trend(sign: str, fields: dict[str, Any]) -> Trend:
    others = {name: value for name, value in fields.items() if name != "reach"}
    return Trend(sign, ends=fields["reach"], **others)


def _shapes(scaled: Summaries, columns: np.ndarray, levels: np.ndarray) -> Profiles:
    """The mean of each set's values near a quantile, standardised within the set."""
    count, mean, deviation = scaled.moments(columns)
    distinct, back = np.unique(columns, return_inverse=True)
    ordered = tf.gather(scaled.sets.sorted(tf.transpose(tf.gather(scaled.numbers, distinct, axis=1))), back)
    sums = tf.pad(tf.cumsum(fill_nan(ordered), 1), [[0, 0], [1, 0]])
    tail = np.minimum(levels, 1 - levels)
    width = np.minimum(tail, 0.25)

    def sum_up_to(level: np.ndarray) -> tf.Tensor:
        return tf.transpose(interpolated(sums, to_float64(scaled.sets.starts) + tf.transpose(count * level)))

    near_quantile = (sum_up_to(levels + width / 2) - sum_up_to(levels - width / 2)) / (count * width)
    standard = (near_quantile - mean) / (deviation + _LEAST_SPREAD)
    return Profiles(tf.where(count * tail >= 1, standard, NAN), count)


def _robust_precision(vectors: np.ndarray) -> tuple[Precision, np.ndarray]:
    """And each vector's length by the precision of the others. Long vectors count as shorter ones.

    The covariance is shrunk toward the identity by as much as best predicts each vector that is left out.
    """
    count, size = vectors.shape
    weights = np.ones(count)
    for _ in range(3):
        left, singular, axes = np.linalg.svd(vectors * weights[:, None], full_matrices=False)
        variances = np.outer(singular**2 / count, 1 - _SHRINKAGES) + _SHRINKAGES
        inside = np.square(left * singular) @ (1 / variances)
        remaining = np.maximum(1 - (1 - _SHRINKAGES) * inside / count, 1e-6)
        log_dets = np.log(variances).sum(0) + (size - len(singular)) * np.log(_SHRINKAGES)
        log_dets += np.log(remaining).mean(0)
        best = np.argmin(log_dets + size * np.log(inside / remaining + 1e-2).mean(0))
        lengths = np.sqrt(inside / remaining + 1e-2)[:, best] / weights
        weights = np.minimum(np.quantile(lengths, 0.75) / lengths, 1)
    return Precision(axes, 1 / variances[:, best], float(1 / _SHRINKAGES[best])), lengths


def _compressed(deviations: tf.Tensor) -> tf.Tensor:
    return 3 * tf.asinh(deviations / 3)
