"""Measures how far a set's profile departs from the profiles of ordinary sets, its peers, without storing those.

Each trait is first standardised on its own, by the `Margins`. With z for those standardised traits and P for their
`Precision`, the set's Mahalanobis distance is sqrt(z'Pz), and trait j departs by (Pz)_j / sqrt(P_jj) from what its
other traits suggest.

A peer must be judged as a new set would be, or p-values would be too small. So the peers are dealt into folds, and
each fold is judged by a precision that left it out. A peer is known again by a short hash of its profile, its bucket.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import LEAST_SETS, central_mean, known_quantile, without_peaks
from tfp_setflow.anomalies.profiler import MISFIT, VARIATION, Profiler, Profiles
from tfp_setflow.anomalies.statistics import Array
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.segments import NAN, as_arrays, fill_nan, to_float64

_FOLDS = 5
_MOST_PEERS = 1000
_CLIP = 3.0  # deviations, beyond which a peer counts no more, so that a few odd ones hardly matter
_LEAST_VARIANCE = 0.25  # over the number of rows: no trait is taken to be much steadier than sampling allows
_PRIOR_SETS_A_TRAIT = 0.1  # The covariance is shrunk toward the identity as if by so many further sets.
_BUCKETS_A_PEER = 32
_HASH_RESOLUTION = 1e-4  # far above rounding errors
_HASH_PRIME = 2**31 - 1


class Departures(NamedTuple):
    """The first two are [sets, traits], in deviations, and NaN where a set does not show a trait."""

    alone: Array  # from the usual value
    given_rest: Array  # from what the set's other traits suggest
    distance: Array  # [sets], in all traits together


@dataclasses.dataclass(frozen=True, eq=False)
class Margins:
    """Each trait's usual value, and its variance on either side of that, since many traits are skewed."""

    counts: np.ndarray  # [traits], of the peers that show each
    levels: np.ndarray  # [classes, traits]
    leverages: np.ndarray  # [classes, traits]: the weight of one peer in the level of its class
    variances_below: np.ndarray  # [traits]
    variances_above: np.ndarray
    noise: np.ndarray  # [traits]: the peers' mean of one over the number of rows

    @classmethod
    def of(cls, profiles: Profiles, labels: np.ndarray, classes: int) -> "Margins":
        """A class of fewer than five sets has the level of all sets."""
        is_shown = ~np.isnan(profiles.values)
        counts = is_shown.sum(0)
        level = central_mean(profiles.values)
        levels = np.tile(level, (classes, 1))
        leverages = np.tile(1 / np.maximum(counts, LEAST_SETS), (classes, 1))
        if classes > 1:
            for label in np.unique(labels):
                count = is_shown[labels == label].sum(0)
                levels[label] += central_mean(profiles.values[labels == label] - level) * count / (count + 2)
                leverages[label] = np.maximum(leverages[label], (count >= LEAST_SETS) / (count + 2))

        noise = without_peaks(is_shown / profiles.counts, LEAST_SETS).sum(0) / np.maximum(counts, 1)
        residuals = np.where(counts >= LEAST_SETS, profiles.values - levels[labels], np.nan)
        robust_deviation = known_quantile(np.abs(residuals), 0.9) / 1.645
        limit = _CLIP * np.maximum(robust_deviation, np.sqrt(_LEAST_VARIANCE * noise))
        squares = np.square(np.nan_to_num(residuals).clip(-limit, limit))
        variance = squares.sum(0) / np.maximum(counts, 1)

        def variance_among(is_on_side: np.ndarray) -> np.ndarray:
            """Shrunk toward that of both sides, which matters where a side has few sets."""
            return ((squares * is_on_side).sum(0) + LEAST_SETS * variance) / (is_on_side.sum(0) + LEAST_SETS)

        return cls(counts, levels, leverages, variance_among(residuals < 0), variance_among(residuals > 0), noise)

    def standardize(self, profiles: Profiles, labels: Array) -> tf.Tensor:
        """[sets, traits], in deviations. Half of a usual set's variance is taken to be sampling noise."""
        residuals = profiles.values - tf.gather(self.levels, labels)
        noise = 1 / to_float64(profiles.counts)
        variance = tf.where(residuals < 0, self.variances_below, self.variances_above)
        variance *= (1 + noise / np.maximum(self.noise, 1e-9)) / 2
        standard = residuals / tf.sqrt(tf.maximum(variance, _LEAST_VARIANCE * noise))
        return tf.where(self.counts >= LEAST_SETS, standard, NAN)

    def studentize(self, standard: tf.Tensor, labels: Array) -> tf.Tensor:
        """A peer's standardised traits, about as the other peers alone would have measured them."""
        kept = 1 - tf.gather(self.leverages, labels)
        count = np.maximum(self.counts, LEAST_SETS)
        remaining_variance = (count - tf.minimum(tf.square(standard), _CLIP**2) / kept) / (count - 1)
        return standard / (kept * tf.sqrt(tf.maximum(remaining_variance, 0.25)))


@dataclasses.dataclass(frozen=True, eq=False)
class Precision:
    """An inverse covariance that is `along` on some orthogonal `axes`, and `across` in all other directions."""

    axes: np.ndarray  # [axes, traits]
    along: np.ndarray
    across: float

    @classmethod
    def of(cls, vectors: np.ndarray, shrinkage: float, most_axes: int) -> "Precision":
        """Of `vectors` [sets, traits] around 0. The directions beyond `most_axes` share their mean variance."""
        count, size = vectors.shape
        _, singular_values, axes = np.linalg.svd(without_peaks(vectors, LEAST_OWNERS), full_matrices=False)
        variances = np.pad(singular_values**2 / count, (0, size - len(singular_values)))
        variances = (1 - shrinkage) * variances + shrinkage
        kept = min(most_axes, size - 1)
        return cls(axes[:kept], 1 / variances[:kept], float(1 / variances[kept:].mean()))

    def times(self, vectors: tf.Tensor) -> tf.Tensor:
        coordinates = vectors @ self.axes.T
        return (coordinates * (self.along - self.across)) @ self.axes + vectors * self.across

    @property
    def diagonal(self) -> np.ndarray:
        return (self.along - self.across) @ np.square(self.axes) + self.across


@dataclasses.dataclass(frozen=True, eq=False)
class Peers:
    """What is stored tells nothing finer than a fold, which has at least five sets.

    A bucket tells next to nothing. One in 32 of all other profiles falls into a used one too, and is then merely
    compared with fewer sets.
    """

    margins: Margins
    is_joint: np.ndarray  # which traits are judged given each other
    precisions: list[Precision]  # without each fold, and last with all
    buckets: np.ndarray  # those that are used, in rising order. They go to the folds in turn.
    bucket_count: int

    @classmethod
    def of(cls, profiler: Profiler, profiles: Profiles, labels: np.ndarray, classes: int) -> "Peers":
        """The sets come in a random order. With too few of them for folds, the traits count as independent."""
        labels = labels[:_MOST_PEERS]
        profiles = as_arrays(profiles.take(np.arange(len(labels))))
        margins = Margins.of(profiles, labels, classes)
        standard = np.nan_to_num(margins.standardize(profiles, labels)).clip(-2 * _CLIP, 2 * _CLIP)
        is_joint = ~profiler.are(VARIATION, MISFIT)  # Those have long tails, and mostly repeat the spreads.
        vectors = standard[:, is_joint]
        size = vectors.shape[1]

        bucket_count = _BUCKETS_A_PEER * len(labels)
        each_bucket = _buckets(profiler, profiles, bucket_count).numpy()
        buckets, counts = np.unique(each_bucket, return_counts=True)
        buckets = buckets[counts < LEAST_SETS]  # A profile that many sets share is no one's own.
        if len(buckets) < _FOLDS * LEAST_SETS:
            identity = Precision(np.zeros((1, size)), np.ones(1), 1.0)
            return cls(margins, is_joint, [identity, identity], buckets, bucket_count)

        folds = _folds(each_bucket, buckets, _FOLDS).numpy()
        samples = [*(vectors[folds != fold] for fold in range(_FOLDS)), vectors]
        # All share these two settings, or they would judge differently. The axes are too few to span the sets.
        count = min(map(len, samples))
        shrinkage = _PRIOR_SETS_A_TRAIT * size / (_PRIOR_SETS_A_TRAIT * size + count)
        precisions = [Precision.of(sample, max(shrinkage, 0.01), count // 2) for sample in samples]
        return cls(margins, is_joint, precisions, buckets, bucket_count)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Peers":
        precisions = [Precision(**each) for each in fields["precisions"]]
        buckets = fields["buckets"].astype(np.int64)
        return cls(Margins(**fields["margins"]), fields["is_joint"] > 0, precisions, buckets, fields["bucket_count"])

    def departures(self, profiler: Profiler, profiles: Profiles, labels: Array) -> Departures:
        fold_count = len(self.precisions) - 1
        folds = _folds(_buckets(profiler, profiles, self.bucket_count), self.buckets, fold_count)
        alone = self.margins.standardize(profiles, labels)
        alone = tf.where(folds[:, None] < fold_count, self.margins.studentize(alone, labels), alone)

        vectors = fill_nan(tf.gather(alone, np.flatnonzero(self.is_joint), axis=1))
        positions = tf.dynamic_partition(tf.range(tf.size(folds)), folds, len(self.precisions))
        parts = [each.times(tf.gather(vectors, own)) for each, own in zip(self.precisions, positions, strict=True)]
        weighted = tf.dynamic_stitch(positions, parts)
        diagonals = tf.gather(np.array([each.diagonal for each in self.precisions]), folds)
        given_rest = among_all_traits(weighted / tf.sqrt(diagonals), self.is_joint, alone)
        return Departures(alone, given_rest, tf.sqrt(tf.abs(tf.reduce_sum(weighted * vectors, 1))))


def among_all_traits(of_joint: tf.Tensor, is_joint: np.ndarray, alone: tf.Tensor) -> tf.Tensor:
    """[sets, traits] from [sets, joint traits]. It is NaN for the other traits, and wherever `alone` is."""
    spread_out = tf.gather(of_joint, np.maximum(np.cumsum(is_joint) - 1, 0), axis=1)
    return tf.where(~tf.math.is_nan(alone) & is_joint, spread_out, NAN)


def identifying_traits(profiler: Profiler, profiles: Profiles) -> tf.Tensor:
    """Those that are the same on any machine, which the network's misfits are not."""
    return fill_nan(tf.gather(profiles.values, np.flatnonzero(~profiler.are(MISFIT)), axis=1), -99)


def _buckets(profiler: Profiler, profiles: Profiles, count: int) -> tf.Tensor:
    """A fixed blend of the traits, rounded and then scrambled by squaring."""
    traits = identifying_traits(profiler, profiles)
    blend = tf.reduce_sum(traits * np.cos(np.arange(1, traits.shape[1] + 1) ** 2), 1)
    whole = (tf.cast(tf.round(blend / _HASH_RESOLUTION), tf.int64) + _HASH_PRIME // 3) % _HASH_PRIME
    return whole * whole % _HASH_PRIME % count


def _folds(each_bucket: Array, used: np.ndarray, fold_count: int) -> tf.Tensor:
    """Each set's fold, or `fold_count` for a set that is no peer."""
    used = np.append(used, _HASH_PRIME)
    ranks = tf.searchsorted(used, each_bucket)
    return tf.where(tf.gather(used, ranks) == each_bucket, ranks % fold_count, fold_count)
