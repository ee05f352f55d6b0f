"""Finds the grid that a column's numbers were rounded to, and gives tied values a width.

A density can grow without limit on values that repeat. A model therefore spreads each such value over an interval.
"""

import dataclasses
import math

import numpy as np

LEAST_OWNERS = 3  # the sets, or rows in regression, that must have a value before a model may hold it
_WIDEST_TIE = 0.25  # of the column's spread
_LEAST_VALUES = 8  # Fewer may be evenly spaced by chance.
_MOST_DECIMALS = 4
_LARGEST_WHOLE = 2**50  # Past this, every float is nearly a whole number.
_MOST_STEPS = 10_000  # of a grid whose step has more decimals


@dataclasses.dataclass(frozen=True)
class Grid:
    """The values `least + k * step`, of which those up to `greatest` were seen."""

    step: float
    least: float
    greatest: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Grid | None":
        """The grid whose step is the least distance between two values, if all lie on it."""
        gaps = np.diff(np.unique(values))
        if not len(gaps) or len(values) < _LEAST_VALUES:
            return None
        multiples = gaps / gaps.min()
        if not np.allclose(multiples, multiples.round(), rtol=1e-5, atol=0):
            return None
        return cls(float(f"{gaps.min():.6g}"), float(values.min()), float(values.max()))

    @classmethod
    def as_written(cls, values: np.ndarray) -> "Grid | None":
        """Also where no two values are neighbours on it: whole numbers, or those of a few decimals."""
        distinct = np.unique(values)
        is_float32 = np.abs(distinct).max() < 1e30 and (distinct.astype(np.float32) == distinct).all()
        precision = 1e-7 if is_float32 else 1e-15
        for decimals in range(_MOST_DECIMALS + 1):
            factor = 10**decimals
            scaled = distinct * factor
            slack = np.abs(scaled) * (precision if decimals else 0)
            is_telling = np.abs(scaled).max() < _LARGEST_WHOLE and slack.max() < 0.05
            if is_telling and (np.abs(scaled - scaled.round()) <= slack).all():
                whole = scaled.round().astype(np.int64)
                step = np.gcd.reduce(np.diff(whole)) if len(values) >= _LEAST_VALUES else 1
                return cls(float(max(step, 1) / factor), float(whole[0] / factor), float(whole[-1] / factor))
        grid = cls.of(values)
        return grid if grid and np.ptp(distinct) < _MOST_STEPS * grid.step else None

    @property
    def is_whole(self) -> bool:
        return float(self.step).is_integer() and float(self.least).is_integer()


def grid_step(values: np.ndarray) -> float:
    """0 for values that lie on no grid."""
    grid = Grid.of(values)
    return grid.step if grid else 0.0


def tie_widths(values: np.ndarray, weights: np.ndarray, limits: np.ndarray, spread: float | None = None) -> np.ndarray:
    """The width over which to spread each of one column's values: 0 unless it is tied or on one of its `limits`.

    That is the grid's step, or without a grid the distance to the next value. A value that holds the share p of the
    rows gets at least p of the column's spread, so that it adds about as much density as the rest of the data has.
    """
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct)
    to_neighbor = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    nearest = np.minimum(to_neighbor, np.median(gaps))
    share = np.minimum(np.bincount(index, weights) / weights.sum(), _WIDEST_TIE)
    widths = np.maximum(grid_step(values) or nearest, share * (spread or robust_spread(distinct)))
    needs_width = (counts > 1) | np.isin(distinct, limits)
    return np.where(needs_width, widths, 0)[index]


def count_owners(values: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted different values, and how many different owners have each."""
    distinct, index = np.unique(values, return_inverse=True)
    base = int(owners.max(initial=0)) + 1
    # Each value with each of its owners, once. Without the counts NumPy would hash them, which is 20 times slower.
    pairs, _ = np.unique(index * base + owners, return_counts=True)
    return distinct, np.bincount(pairs // base)


def round_step(most: float) -> float:
    """The greatest power of ten that is at most this."""
    return 10.0 ** math.floor(math.log10(most))


def robust_spread(values: np.ndarray) -> float:
    """A standard deviation that a long tail does not inflate."""
    lower, upper = np.percentile(values, [25, 75])  # They lie 1.349 deviations apart in a normal law.
    return float((upper - lower) / 1.349) or float(values.std())
