"""What is usual among the profiles of some sets: each trait alone, and all of them together."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.margins import Margins, drawn_in
from tfp_setflow.anomalies.profiler import Profiler, Profiles
from tfp_setflow.anomalies.summaries import MISFIT, PLAIN
from tfp_setflow.columns.segments import NAN, floats, known_or, nearest_rows

LEAST_LOCAL_SPREAD = 0.2
_SHRINKAGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95])
_FAR = 1.8  # times the upper quartile of the lengths


class Departures(NamedTuple):
    """Of some sets. The first two are [sets, traits], in deviations, and NaN where a set does not show a trait."""

    alone: tf.Tensor  # from the usual value
    given_rest: tf.Tensor  # from what the nearest centres and the set's other traits suggest
    distances: tf.Tensor  # [sets, 2]: logarithms of that in all traits together, and of the way to like averages


@dataclasses.dataclass(frozen=True, eq=False)
class Precision:
    """An inverse covariance, in units of `spreads`: it is `along` on some orthogonal `axes`, and `across` elsewhere."""

    spreads: np.ndarray
    axes: np.ndarray  # [axes, traits]
    along: np.ndarray
    across: float

    @classmethod
    def of(
        cls, vectors: np.ndarray, spreads: np.ndarray, shrinkage: float | None = None
    ) -> tuple["Precision", np.ndarray]:
        """Of `vectors` in units of the `spreads`; and each vector's length by the precision of the others.

        Long vectors count as shorter ones. The covariance is shrunk toward the identity: by the `shrinkage`, or by as
        much as best predicts the direction of each vector that is left out.
        """
        shrinkages = _SHRINKAGES if shrinkage is None else np.array([shrinkage])
        count, size = vectors.shape
        weights = np.ones(count)
        for _ in range(3):
            left, singular, axes = np.linalg.svd(vectors * weights[:, None], full_matrices=False)
            variances = np.outer(singular**2 / count, 1 - shrinkages) + shrinkages
            inside = np.square(left * singular) @ (1 / variances)
            remaining = np.maximum(1 - (1 - shrinkages) * inside / count, 1e-6)
            log_dets = np.log(variances).sum(0) + (size - len(singular)) * np.log(shrinkages)
            log_dets += np.log(remaining).mean(0)
            best = np.argmin(log_dets + size * np.log(inside / remaining + 1e-2).mean(0))
            lengths = np.sqrt(inside / remaining + 1e-2)[:, best] / weights
            weights = np.minimum(np.quantile(lengths, 0.75) / lengths, 1)
        return cls(spreads, axes, 1 / variances[:, best], float(1 / shrinkages[best])), lengths

    def leading(self, count: int) -> "Precision":
        """With at most `count` axes. The other directions share their mean variance."""
        size = len(self.spreads)
        if count >= len(self.axes):
            return self
        variance = (1 / self.along[count:]).sum() + (size - len(self.axes)) / self.across
        return Precision(self.spreads, self.axes[:count], self.along[:count], float((size - count) / variance))

    def times(self, vectors: tf.Tensor) -> tf.Tensor:
        standard = vectors / self.spreads
        return (
            (standard @ self.axes.T * (self.along - self.across)) @ self.axes + standard * self.across
        ) / self.spreads

    @property
    def diagonal(self) -> np.ndarray:
        return ((self.along - self.across) @ np.square(self.axes) + self.across) / np.square(self.spreads)


@dataclasses.dataclass(frozen=True, eq=False)
class Norms:
    margins: Margins
    centers: np.ndarray  # [centres, traits], standardised: each is the mean of several like sets
    neighbors: int  # how many of the nearest centres predict a set's joint traits
    plain_neighbors: int  # and how many its plain traits are compared with
    precision: Precision  # of what that prediction leaves
    is_left_out: bool = False  # whether these judge sets that the margins were fitted to

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Norms":
        parts: dict[str, Any] = {"margins": Margins(**fields["margins"]), "precision": Precision(**fields["precision"])}
        return cls(**fields | parts)

    def departures(self, profiler: Profiler, profiles: Profiles, labels: Any) -> Departures:
        alone = self.margins.standardize(profiles, labels, self.is_left_out)
        is_joint = are_joint(profiler)
        joint = tf.gather(alone, np.flatnonzero(is_joint), axis=1)
        residuals = local_residuals(joint, self.centers[:, is_joint], self.neighbors)
        pulls = self.precision.times(residuals)
        standard = tf.pad(drawn_in(pulls / np.sqrt(self.precision.diagonal)), [[0, 0], [1, 0]])
        given_rest = tf.gather(standard, np.cumsum(is_joint), axis=1)

        is_plain = profiler.are(*PLAIN)
        plain = known_or(tf.gather(alone, np.flatnonzero(is_plain), axis=1))
        distances = [
            tf.sqrt(tf.abs(tf.reduce_sum(pulls * residuals, 1))),
            tf.reduce_mean(nearest_rows(plain, self.centers[:, is_plain], self.plain_neighbors)[0], 1),
        ]
        is_shown = ~tf.math.is_nan(alone) & is_joint
        return Departures(alone, tf.where(is_shown, given_rest, NAN), tf.math.log(tf.stack(distances, 1) + 0.1))


def are_joint(profiler: Profiler) -> np.ndarray:
    """Which traits are judged given each other."""
    return ~profiler.are(*PLAIN, MISFIT)


def local_residuals(joint: Any, centers: np.ndarray, neighbors: int) -> tf.Tensor:
    """What the mean of the nearest centres leaves of each set's traits, or 0 for a trait that it does not show."""
    nearest = nearest_rows(known_or(joint), centers, neighbors)[1]
    return known_or(joint - tf.reduce_mean(tf.gather(floats(centers), nearest), 1))


def are_ordinary(joint: np.ndarray) -> np.ndarray:
    """False for the few sets whose standardised traits lie far out. As neighbours they would vouch for each other."""
    lengths = Precision.of(joint, np.ones(joint.shape[1]))[1]
    return (lengths <= _FAR * np.quantile(lengths, 0.75)) | (lengths <= np.quantile(lengths, 0.92))
