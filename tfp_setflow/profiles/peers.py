"""Compares a set's profile with those of ordinary sets, and finds the traits in which it stands out."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tfp_setflow.profiles import profiler as kinds
from tfp_setflow.profiles.norms import Departures, Norms, known_quantile
from tfp_setflow.profiles.profiler import Profiler, Profiles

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
_FOLDS, _MOST_PEERS, _MOST_VALUES, _LEAST_PEERS, _BLOCK_SETS = 5, 1000, 200_000, 200, 2048
_SAME, _LEAST_REACH = 1e-4, 0.6


class Findings(NamedTuple):
    statistics: np.ndarray  # [sets, tests + 2], with the two distances of `Departures` last; NaN if unknown
    traits: np.ndarray  # [sets, tests]: the one that gave each statistic
    are_high: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Peers:
    """A set that is one of them is compared with the four fifths that it is not in."""

    profiler: Profiler
    profiles: Profiles
    labels: np.ndarray
    usual: np.ndarray  # [classes, traits]: medians of the plain values

    @classmethod
    def of(cls, profiler: Profiler, profiles: Profiles, plain: np.ndarray, labels: np.ndarray, classes: int) -> "Peers":
        """The sets come in a random order."""
        kept = np.arange(len(labels))[: np.clip(_MOST_VALUES // plain.shape[1], _LEAST_PEERS, _MOST_PEERS)]
        usual = [known_quantile(plain[(labels == at) | (at not in labels)], 0.5) for at in range(classes)]
        stored = Profiles(*(each[kept].astype(np.float32).astype(float) for each in profiles))
        return cls(profiler, stored, labels[kept], np.array(usual))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Peers":
        profiler, profiles = Profiler.from_dict(fields["profiler"]), Profiles(*fields["profiles"])
        return cls(profiler, profiles, fields["labels"].astype(int), fields["usual"])

    def findings(self, profiles: Profiles, labels: np.ndarray, is_shown: np.ndarray) -> Findings:
        """`is_shown` [sets, traits] is false for the traits of columns that the data lacks."""
        blocks = [slice(start, start + _BLOCK_SETS) for start in range(0, len(labels), _BLOCK_SETS)]
        found = [self._findings(profiles.take(block), labels[block], is_shown[block]) for block in blocks]
        return Findings(*map(np.concatenate, zip(*found, strict=True)))

    def _findings(self, profiles: Profiles, labels: np.ndarray, is_shown: np.ndarray) -> Findings:
        found, results = self._departures(profiles, labels), []
        for own, is_given in TESTS:
            signed = np.where(is_shown & self.profiler.are(*own), found[is_given] / self._reaches[is_given], np.nan)
            sizes = np.maximum(signed, 0) if kinds.MISFIT in own else np.abs(signed)
            at = np.arange(len(sizes)), np.nan_to_num(sizes, nan=-1).argmax(1)
            results.append((sizes[at], at[1], signed[at] > 0))
        sizes, traits, are_high = map(np.column_stack, zip(*results, strict=True))
        return Findings(np.hstack([sizes, found.distances]), traits, are_high)

    def _departures(self, profiles: Profiles, labels: np.ndarray) -> Departures:
        distances, peers = self._tree.query(self._marks(profiles), p=np.inf, distance_upper_bound=_SAME)
        folds = np.where(np.isfinite(distances), peers % _FOLDS, _FOLDS)
        parts = [
            self._norms(fold).departures(profiles.take(folds == fold), labels[folds == fold])
            for fold in np.unique(folds)
        ]
        back = np.argsort(np.argsort(folds, kind="stable"))
        return Departures(*(np.concatenate(each)[back] for each in zip(*parts, strict=True)))

    @functools.cached_property
    def _norms(self) -> Any:
        @functools.cache
        def without(fold: int) -> Norms:
            kept = np.arange(len(self.labels)) % _FOLDS != fold
            return Norms(self.profiler, self.profiles.take(kept), self.labels[kept], len(self.usual))

        return without

    @functools.cached_property
    def _reaches(self) -> list[np.ndarray]:
        """A trait with a long tail must depart farther to count."""
        found = self._departures(self.profiles, self.labels)
        return [np.maximum(known_quantile(np.abs(each), 0.95) / 1.96, _LEAST_REACH) for each in found[:2]]

    @functools.cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._marks(self.profiles))

    def _marks(self, profiles: Profiles) -> np.ndarray:
        """What tells a set from others on any machine, which the network's figures would not."""
        return np.nan_to_num(profiles.values[:, ~self.profiler.are(kinds.MISFIT)], nan=-99)
