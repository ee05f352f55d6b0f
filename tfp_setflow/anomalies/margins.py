"""Each trait's usual value and spread among some sets, estimated so that a few odd sets hardly move them."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import LEAST_SETS, central_mean, without_peaks
from tfp_setflow.anomalies.profiler import Profiles
from tfp_setflow.columns.segments import NAN, floats

_LEAST_NOISE = 0.25  # a variance times the count
_CLIP, _SOFT = 2.5, 3.0  # deviations
_LEAST_REMAINING = 0.25  # of a variance, once one set is taken out of it


@dataclasses.dataclass(frozen=True, eq=False)
class Margins:
    """The usual value and the variance are lines in a set's noise, which is one over its count of rows.

    Each field has one entry for each trait.
    """

    counts: np.ndarray  # of the sets that show the trait; 0 if they are too few to say what is usual
    noise: np.ndarray  # their mean noise, at which the lines have their `level` and their `variance`
    level: np.ndarray
    slope: np.ndarray
    variance: np.ndarray
    growth: np.ndarray
    shifts: np.ndarray  # [classes, traits], of the level
    leverages: np.ndarray  # [classes, traits]: the weight of one set in the usual value of its class

    @classmethod
    def of(cls, profiles: Profiles, labels: np.ndarray, classes: int) -> "Margins":
        """A class of a few sets gets no shift, and the few smallest sets do not set the slopes alone."""
        is_known = ~np.isnan(profiles.values)
        middle = central_mean(profiles.values)
        shifts = np.zeros((classes, len(middle)))
        leverages = shifts + 1 / np.maximum(is_known.sum(0), LEAST_SETS)
        for label in np.unique(labels) if classes > 1 else ():
            count = is_known[labels == label].sum(0)
            shifts[label] = central_mean(profiles.values[labels == label] - middle) * count / (count + 2)
            leverages[label] = np.maximum(leverages[label], (count >= LEAST_SETS) / (count + 2))
        noise = without_peaks(is_known / profiles.counts, LEAST_SETS)
        values = np.where(is_known.sum(0) >= LEAST_SETS, profiles.values - shifts[labels], np.nan)
        return cls(**robust_lines(values, noise, middle), shifts=shifts, leverages=leverages)

    def standardize(self, profiles: Profiles, labels: Any, is_left_out: bool = False) -> tf.Tensor:
        """[sets, traits], in deviations.

        `is_left_out` is for sets that the margins were fitted to. Each is then measured about as the others alone would
        have measured it, by the formula of a studentised residual.
        """
        noise = 1 / floats(profiles.counts)
        excess = noise - self.noise
        deviation = tf.sqrt(tf.maximum(excess * self.growth + self.variance, _LEAST_NOISE * noise))
        usual = tf.gather(self.shifts, labels) + self.level + excess * self.slope
        standard = (profiles.values - usual) / deviation
        if is_left_out:
            kept = 1 - tf.gather(self.leverages, labels)
            count = np.maximum(self.counts, LEAST_SETS)
            remaining = (count - tf.minimum(tf.square(standard), _SOFT**2) / kept) / (count - 1)
            standard /= kept * tf.sqrt(tf.maximum(remaining, _LEAST_REMAINING))
        return tf.where(self.counts > 0, drawn_in(standard), NAN)


def robust_lines(values: np.ndarray, noise: np.ndarray, start: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of `Margins` that do not depend on the class, by least squares on clipped `values` [sets, traits]."""
    is_known = ~np.isnan(values)
    count = np.maximum(is_known.sum(0), 1)
    mean_noise = (noise * is_known).sum(0) / count
    excess = (noise - mean_noise) * is_known
    usual = start
    variances = np.square(known_quantile(np.abs(values - usual), 0.9) / 1.645)
    values = np.nan_to_num(values)
    for _ in range(4):
        deviation = np.sqrt(np.maximum(variances, _LEAST_NOISE * noise))
        clipped = usual + np.clip(values - usual, -_CLIP * deviation, _CLIP * deviation)
        level = (clipped * is_known).sum(0) / count
        slope = ((clipped - level) * excess).sum(0) / (np.square(excess).sum(0) + 0.3)
        usual = level + slope * excess
        squares = np.square(np.minimum(np.abs(values - usual), _SOFT * deviation)) * is_known
        variance = squares.sum(0) / count
        growth = ((squares - variance) * excess).sum(0) / (np.square(excess).sum(0) + 1e-12)
        growth = np.clip(growth, 0, variance / np.maximum(mean_noise, 1e-9))
        variances = variance + growth * excess
    return {
        "counts": is_known.sum(0).astype(float),
        "noise": mean_noise,
        "level": level,
        "slope": slope,
        "variance": variance,
        "growth": growth,
    }


def known_quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Along the first axis, and 0 where all are NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num(np.nanquantile(values, level, 0))


def drawn_in(deviations: tf.Tensor) -> tf.Tensor:
    """Real sets have long tails."""
    return _SOFT * tf.asinh(deviations / _SOFT)
