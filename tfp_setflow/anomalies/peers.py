"""Compares a set's profile with what is usual among ordinary sets, and finds the traits in which it stands out."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies import summaries as kinds
from tfp_setflow.anomalies.aggregates import LEAST_SETS, central_mean, group_centers, without_peaks
from tfp_setflow.anomalies.margins import Margins, known_quantile
from tfp_setflow.anomalies.norms import (
    LEAST_LOCAL_SPREAD,
    Departures,
    Norms,
    Precision,
    are_joint,
    are_ordinary,
    local_residuals,
)
from tfp_setflow.anomalies.profiler import Profiler, Profiles
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.segments import NAN, as_arrays, known_or, take
from tfp_setflow.models.packing import packed, unpacked
from tfp_setflow.networks.blocks import in_blocks

# Each test takes the largest departure among some kinds of trait, alone or given the rest.
TESTS = (
    ((kinds.GAPS, kinds.GAP_RATE), False),
    ((kinds.MEAN, kinds.AVERAGE), False),
    ((kinds.SPREAD, kinds.DEVIATION), False),
    ((kinds.SHARE, kinds.RATE), False),
    ((kinds.CORRELATION,), False),
    ((kinds.SHAPE,), False),
    ((kinds.MEAN,), True),
    ((kinds.SPREAD,), True),
    ((kinds.CORRELATION,), True),
    ((kinds.MISFIT,), False),
)
IS_SIMPLE = np.array([not is_given and own[0] not in (kinds.SHAPE, kinds.MISFIT) for own, is_given in TESTS])
FOLDS, _NO_FOLD = 5, -1
_MOST_PEERS, _MOST_VALUES, _LEAST_PEERS, _BLOCK_SETS = 1000, 200_000, 200, 2048
_LEAST_REACH = 0.6
_NEIGHBORS = 2  # centres
_LEAST_SCREENED = 40  # peers, among which odd ones are set aside
_BUCKETS_A_PEER, _RESOLUTION, _PRIME = 32, 1e-4, 2**31 - 1


class Findings(NamedTuple):
    statistics: Any  # [sets, tests + 2], with the two distances of `Departures` last; NaN if unknown
    traits: Any  # [sets, tests]: the one that gave each statistic
    are_high: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Peers:
    """The norms of some ordinary sets, without the sets.

    One of those sets must be judged by norms that left it out. So the sets are dealt into folds by a short hash of
    their profiles, their bucket, and each fold has norms of its own. A bucket tells next to nothing: one in 32 of all
    other profiles falls into a used one too, and is then merely compared with fewer sets.

    Every centre is of at least three sets of one fold, and all norms share the centres and the margins. Comparing two
    norms therefore shows nothing finer than a fold, which has at least five sets.
    """

    profiler: Profiler
    norms: list[Norms]  # without each fold, and last with all
    buckets: np.ndarray  # those that are used, which go to the folds in turn
    bucket_count: int
    reaches: np.ndarray  # [2, traits], alone and given the rest: a trait with a long tail must depart farther to count
    usual: np.ndarray  # [classes, traits], of the plain values

    @classmethod
    def of(cls, profiler: Profiler, profiles: Profiles, plain: np.ndarray, labels: np.ndarray, classes: int) -> "Peers":
        """The sets come in a random order."""
        usual = np.array([_usual(plain, labels == label) for label in range(classes)])
        count = np.clip(_MOST_VALUES // plain.shape[1], _LEAST_PEERS, _MOST_PEERS)
        profiles = Profiles(*(each[:count] for each in as_arrays(profiles)))
        labels = labels[:count]

        # A profile that many sets share is no one's own, and stays in all norms.
        bucket_count = _BUCKETS_A_PEER * len(labels)
        each_bucket = _buckets_of(marks_of(profiler, profiles), bucket_count).numpy()
        buckets, counts = np.unique(each_bucket, return_counts=True)
        buckets = buckets[counts < LEAST_SETS]
        fold_count = FOLDS if len(buckets) >= FOLDS * LEAST_SETS else 1
        folds = _folds_of(each_bucket, buckets, fold_count).numpy()

        norms = _norms_by_fold(profiler, Margins.of(profiles, labels, classes), profiles, labels, folds, fold_count)
        peers = cls(profiler, norms, buckets, bucket_count, np.zeros(0), usual).with_reaches(profiles, labels)
        return cls.from_dict(unpacked(packed(peers)))  # rounded as in a file, so that scores there are the same

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Peers":
        parts = {
            "profiler": Profiler.from_dict(fields["profiler"]),
            "norms": [Norms.from_dict(each) for each in fields["norms"]],
            "buckets": fields["buckets"].astype(np.int64),
        }
        return cls(**fields | parts)

    def with_reaches(self, profiles: Profiles, labels: np.ndarray) -> "Peers":
        found = self._departures(profiles, labels)
        reaches = [known_quantile(np.abs(each), 0.95) / 1.96 for each in (found.alone, found.given_rest)]
        return dataclasses.replace(self, reaches=np.maximum(reaches, _LEAST_REACH))

    def findings(self, profiles: Profiles, labels: Any, is_shown: tf.Tensor) -> Findings:
        """`is_shown` [sets, traits] is false for the traits of columns that the data lacks."""

        def find(values: tf.Tensor, counts: tf.Tensor, labels: tf.Tensor, is_shown: tf.Tensor) -> list[tf.Tensor]:
            found, results = self._departures(Profiles(values, counts), labels), []
            for own, is_given in TESTS:
                signed = tf.where(
                    is_shown & self.profiler.are(*own), found[is_given] / self.reaches[int(is_given)], NAN
                )
                sizes = tf.where(signed < 0, signed * (0 if kinds.MISFIT in own else -1), signed)
                at = tf.argmax(known_or(sizes, -1), 1, tf.int32)[:, None]
                results.append((take(sizes, at), at, take(signed, at) > 0))
            sizes, traits, are_high = (tf.concat(each, 1) for each in zip(*results, strict=True))
            return [tf.concat([sizes, found.distances], 1), traits, are_high]

        return Findings(*in_blocks(find, [*profiles, tf.convert_to_tensor(labels), is_shown], 0, _BLOCK_SETS))

    def _departures(self, profiles: Profiles, labels: Any) -> Departures:
        folds = self._folds(marks_of(self.profiler, profiles))
        places = tf.dynamic_partition(tf.range(tf.size(folds)), folds, len(self.norms))
        parts = [
            norms.departures(self.profiler, profiles.take(own), tf.gather(labels, own))
            for norms, own in zip(self.norms, places, strict=True)
        ]
        return Departures(*(tf.dynamic_stitch(places, each) for each in zip(*parts, strict=True)))

    def _folds(self, marks: tf.Tensor) -> tf.Tensor:
        """The place of each set's norms."""
        return _folds_of(_buckets_of(marks, self.bucket_count), self.buckets, len(self.norms) - 1)


def marks_of(profiler: Profiler, profiles: Profiles) -> tf.Tensor:
    """What tells a set from others on any machine, which the network's figures would not."""
    return known_or(tf.gather(profiles.values, np.flatnonzero(~profiler.are(kinds.MISFIT)), axis=1), -99)


def _buckets_of(marks: tf.Tensor, count: int) -> tf.Tensor:
    """A blend of the marks, rounded and then scrambled by squaring."""
    blend = tf.reduce_sum(marks * np.cos(np.arange(1, marks.shape[1] + 1) ** 2), 1)
    whole = (tf.cast(tf.round(blend / _RESOLUTION), tf.int64) + _PRIME // 3) % _PRIME
    return whole * whole % _PRIME % count


def _folds_of(each_bucket: Any, used: np.ndarray, count: int) -> tf.Tensor:
    """`count` stands for no fold. The `used` buckets are sorted."""
    places = tf.searchsorted(np.append(used, _PRIME), each_bucket)
    return tf.where(tf.gather(np.append(used, _PRIME), places) == each_bucket, places % count, count)


def _usual(plain: np.ndarray, is_of_class: np.ndarray) -> np.ndarray:
    """Among the sets of a class, or among all where those are few."""
    is_enough = np.count_nonzero(~np.isnan(plain[is_of_class]), axis=0) >= LEAST_SETS
    return np.where(is_enough, central_mean(plain[is_of_class]), central_mean(plain))


def _norms_by_fold(
    profiler: Profiler, margins: Margins, profiles: Profiles, labels: np.ndarray, folds: np.ndarray, count: int
) -> list[Norms]:
    """Without each of `count` folds, and last with all. Sets too few for folds give nothing but the margins."""
    standard = np.nan_to_num(margins.standardize(profiles, labels))
    is_joint = are_joint(profiler)
    is_kept = _are_kept(standard[:, is_joint]) & (count > 1)
    standard = standard[is_kept]
    folds = folds[is_kept]
    groups = [group_centers(standard[folds == fold], LEAST_OWNERS) for fold in range(count + 1)]

    def centers_without(*left_out: int) -> np.ndarray:
        """The usual profile, which is zero, is a centre too."""
        return np.vstack([np.zeros(len(is_joint)), *(own for at, own in enumerate(groups) if at not in left_out)])

    def residuals_without(left_out: int) -> np.ndarray:
        """Each set is predicted by the centres of other folds."""
        parts = [np.zeros((0, is_joint.sum()))]
        for fold in sorted(set(folds) - {left_out}):
            others = centers_without(left_out, fold)[:, is_joint]
            parts.append(local_residuals(standard[folds == fold][:, is_joint], others, min(_NEIGHBORS, len(others))))
        return np.vstack(parts)

    left_out = [*range(count), _NO_FOLD]
    norms = []
    for fold, precision in zip(left_out, _precisions(list(map(residuals_without, left_out))), strict=True):
        centers = centers_without(fold)
        neighbors = min(_NEIGHBORS, len(centers))
        norms.append(Norms(margins, centers, neighbors, neighbors, precision, is_left_out=fold != _NO_FOLD))
    return norms


def _are_kept(joint: np.ndarray) -> np.ndarray:
    """The ordinary sets. One or two are never set aside alone, since the margins less the centres would show them."""
    if len(joint) < _LEAST_SCREENED:
        return np.ones(len(joint), bool)
    is_kept = are_ordinary(joint)
    if not is_kept.all():
        is_kept[np.argsort(-np.linalg.norm(joint, axis=1))[:LEAST_OWNERS]] = False
    return is_kept


def _precisions(residuals: list[np.ndarray]) -> list[Precision]:
    """Of each of several samples. They share the shrinkage and the number of axes, or they would judge differently.

    No set alone makes a trait's covariances, and the axes are too few to span the sets.
    """
    count = min(map(len, residuals))
    size = residuals[0].shape[1]
    if count < LEAST_SETS:
        return [Precision(np.ones(size), np.zeros((1, size)), np.ones(1), 1.0)] * len(residuals)
    precisions, shrinkage = [], None
    for own in residuals:
        spreads = np.maximum(own.std(0), LEAST_LOCAL_SPREAD)
        precision, _ = Precision.of(without_peaks(own / spreads, LEAST_OWNERS), spreads, shrinkage)
        precisions.append(precision.leading(count // 2))
        shrinkage = 1 / precision.across
    return precisions
