"""Gives tied values a width, so that no density can spike on them."""

import numpy as np

_WIDEST_TIE = 0.25  # of the column's spread
_FEW_LEVELS = 10


def tie_widths(values: np.ndarray, weights: np.ndarray, limits: np.ndarray, spread: float | None = None) -> np.ndarray:
    """The width over which to spread each of one column's values: 0 unless it is tied or on one of its `limits`.

    On a grid that is the step. A value that holds the share p of the rows gets at least p of the column's spread,
    so that it adds about as much density as the rest of the data has.
    """
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct)
    step = np.minimum(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)), np.median(gaps))
    share = np.bincount(index, weights) / weights.sum()
    widths = np.maximum(step, np.minimum(share, _WIDEST_TIE) * (spread or robust_spread(distinct)))
    return np.where((counts > 1) | np.isin(distinct, limits), widths, 0)[index]


def robust_spread(values: np.ndarray) -> float:
    """A standard deviation that a long tail does not inflate."""
    return float(np.subtract(*np.percentile(values, [75, 25])) / 1.349) or float(values.std())


def grid_step(values: np.ndarray) -> float:
    """The step of the grid that one column's values lie on, or 0."""
    gaps = np.diff(np.unique(values))
    if not len(gaps) or len(values) < 8:
        return 0.0
    multiples = gaps / gaps.min()
    return float(f"{gaps.min():.6g}") if np.allclose(multiples, multiples.round(), rtol=1e-5, atol=0) else 0.0


def grid_of(values: np.ndarray) -> list[float]:
    """One column's step, least value and greatest value."""
    return [grid_step(values), float(values.min()), float(values.max())]


def snapped(values: np.ndarray, grid: list[float]) -> np.ndarray:
    """On the `grid_of` a column. One with few levels, such as yes and no, gets no new ones."""
    step, least, greatest = grid
    if not step:
        return values
    values = values.clip(least, greatest) if greatest - least < _FEW_LEVELS * step else values
    return np.round(least + step * np.round((values - least) / step), 5 - int(np.floor(np.log10(step)))) + 0.0
