"""Finds the grid that a column lies on, and gives tied values a width, so that no density can spike on them."""

import dataclasses
import math

import numpy as np

LEAST_OWNERS = 3  # the sets, or rows in regression, that must have a value before a model may hold it
_WIDEST_TIE = 0.25  # of the column's spread
_LEAST_VALUES, _MOST_DECIMALS, _LARGEST_WHOLE, _MOST_STEPS = 8, 4, 2**50, 10_000


@dataclasses.dataclass(frozen=True)
class Grid:
    step: float
    least: float
    greatest: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Grid | None":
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
        for scaled, factor in ((distinct * 10**digits, 10**digits) for digits in range(_MOST_DECIMALS + 1)):
            slack = np.abs(scaled) * (1e-7 if is_float32 else 1e-15) * (factor > 1)
            if np.abs(scaled).max() < _LARGEST_WHOLE and (np.abs(scaled - scaled.round()) <= slack).all():
                whole = scaled.round().astype(np.int64)
                step = np.gcd.reduce(np.diff(whole)) if len(values) >= _LEAST_VALUES else 1
                if slack.max() < 0.05:
                    return cls(*(float(each / factor) for each in (max(step, 1), whole[0], whole[-1])))
        grid = cls.of(values)
        return grid if grid and np.ptp(distinct) < _MOST_STEPS * grid.step else None

    @property
    def is_whole(self) -> bool:
        return float(self.step).is_integer() and float(self.least).is_integer()


def grid_step(values: np.ndarray) -> float:
    """0 for values that lie on no grid."""
    return grid.step if (grid := Grid.of(values)) else 0.0


def tie_widths(values: np.ndarray, weights: np.ndarray, limits: np.ndarray, spread: float | None = None) -> np.ndarray:
    """The width over which to spread each of one column's values: 0 unless it is tied or on one of its `limits`.

    That is the grid's step, or without a grid the distance to the next value. A value that holds the share p of the
    rows gets at least p of the column's spread, so that it adds about as much density as the rest of the data has.
    """
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct)
    nearest = np.minimum(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)), np.median(gaps))
    share = np.minimum(np.bincount(index, weights) / weights.sum(), _WIDEST_TIE)
    widths = np.maximum(grid_step(values) or nearest, share * (spread or robust_spread(distinct)))
    return np.where((counts > 1) | np.isin(distinct, limits), widths, 0)[index]


def count_owners(values: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted different values, and how many different owners have each."""
    distinct, index = np.unique(values, return_inverse=True)
    base = int(owners.max(initial=0)) + 1
    return distinct, np.bincount(np.unique(index * base + owners) // base)


def round_step(most: float) -> float:
    """The greatest power of ten that is at most this."""
    return 10.0 ** math.floor(math.log10(most))


def robust_spread(values: np.ndarray) -> float:
    """A standard deviation that a long tail does not inflate."""
    return float(np.subtract(*np.percentile(values, [75, 25])) / 1.349) or float(values.std())
