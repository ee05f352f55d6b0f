"""Turns a set's oddities into one score and a p-value, against sets that the model did not train on."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from tfp_setflow.queries.oddity import Oddity
from tfp_setflow.queries.spacing import SpacingScale

LEAST_SETS, MOST_SETS = 5, 2000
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
        x, slope = x - middle, _slope(x, values)
        level = float(np.median(values - slope * x))
        residuals = values - level - slope * x
        scale_slope = float(np.clip(_slope(x, np.log(np.abs(residuals) + 1e-12)), -0.5, 0))
        # From the upper side, so that a skewed statistic raises no more false alarms than the others.
        even = residuals * np.exp(-scale_slope * x)
        scale = max(np.quantile(even, 0.9) / 1.28, np.median(np.abs(even)) / 0.675, least_scale)
        return cls(middle, [float(x.min()), float(x.max())], level, slope, float(scale), scale_slope)

    def standardize(self, sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
        x = np.log(sizes) - self.middle
        within = np.clip(x, self.reach[0], self.reach[1])
        # A set smaller than any of the reference is taken to be as much noisier as it can be.
        scale = self.scale * np.exp(self.scale_slope * within + 0.5 * np.maximum(within - x, 0))
        return np.nan_to_num((values - self.level - self.slope * within) / scale, nan=-np.inf)


@dataclasses.dataclass(frozen=True)
class Reference:
    spacing: SpacingScale
    trends: list[Trend]
    scores: list[float]  # sorted
    row_surprises: list[float]  # some of the sorted ones, more of them toward the top
    row_shares: list[float]  # the p-value just above each of those

    @classmethod
    def of(cls, spacing: SpacingScale, oddities: Sequence[Oddity]) -> "Reference":
        sizes, statistics = _columns(oddities)
        trends = [Trend.of(sizes, *pair) for pair in zip(statistics, _LEAST_SCALES, strict=False)]
        surprises = np.sort(np.concatenate([each.row_scores for each in oddities]))
        places = np.unique(len(surprises) - np.geomspace(1, len(surprises), _ROW_LEVELS).round().astype(int))
        shares = (len(surprises) - places) / (len(surprises) + 1)
        blank = cls(spacing, trends, [], surprises[places].tolist(), shares.tolist())
        return dataclasses.replace(blank, scores=np.sort(blank.standardize(oddities).max(1)).tolist())

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Reference":
        return cls(
            **{
                **fields,
                "spacing": SpacingScale(**fields["spacing"]),
                "trends": [Trend(**each) for each in fields["trends"]],
            }
        )

    @property
    def sizes(self) -> np.ndarray:
        """Those of its smallest and its largest set. Only between them is a p-value calibrated."""
        every_set = self.trends[1]  # Each has an embedding.
        return np.round(np.exp(every_set.middle + np.array(every_set.reach)))

    def standardize(self, oddities: Sequence[Oddity]) -> np.ndarray:
        """[sets, statistics], in deviations above what is usual at each set's size; -inf where that is unknown."""
        sizes, statistics = _columns(oddities)
        standard = [trend.standardize(sizes, own) for trend, own in zip(self.trends, statistics, strict=True)]
        return np.transpose([np.maximum(standard[0], [each.repetition for each in oddities]), *standard[1:]])

    def p_values(self, scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """The share of the reference and the set itself that scores at least as high."""
        higher = len(self.scores) - _count_below(self.scores, scores)
        return np.maximum(higher + ~is_member, 1) / (len(self.scores) + ~is_member)

    def row_p_values(self, surprises: np.ndarray) -> np.ndarray:
        return np.array([1, *self.row_shares])[_count_below(self.row_surprises, surprises)]


def chosen_for_reference(count: int) -> np.ndarray:
    if count < LEAST_SETS:
        raise ValueError(f"the reference has {count} sets, but needs {LEAST_SETS}, and 99 for a p-value of 0.01")
    return np.random.default_rng(0).permutation(count)[:MOST_SETS]


def _count_below(known: list[float], values: np.ndarray) -> np.ndarray:
    """A value that is among the known ones ties with itself, however this machine rounds it."""
    return np.searchsorted(known, values - _ROUNDING * (1 + np.abs(values)))


def _columns(oddities: Sequence[Oddity]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([len(each.surprises) for each in oddities]), np.transpose([each.statistics for each in oddities])


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """Theil and Sen's; 0 where sizes differ too little to tell."""
    return float(scipy.stats.theilslopes(y, x).slope) if len(x) >= 20 and np.std(x) > 0.1 else 0.0
