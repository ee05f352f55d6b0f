"""How a set's rows are spaced. This uses no model, which could explain copies as a very narrow set."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.special
from scipy.spatial import KDTree

from tfp_setflow.columns.grids import grid_step
from tfp_setflow.models.sets.framing import Frame, Framing
from tfp_setflow.models.sets.posterior import shuffled

_NEIGHBOR, _CLOSEST, _MOST_SPACED_ROWS = 3, 1e-3, 1024
_LEAST_DENSE_ROWS, _STRAYS = 256, 3
_LEAST_REPETITION = 3.0  # deviations


@dataclasses.dataclass(frozen=True)
class SpacingScale:
    """The units in which a reference measures the distances between rows."""

    steps: list[float]  # of each column's grid
    units: list[float]
    most_rows: int  # Crowding drifts with the size on a surface, so a larger set is measured on a subset.

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], framing: Framing) -> "SpacingScale":
        spreads = np.mean([framing.of(rows).inward(rows).std(0) for rows in sets], 0)
        steps = [grid_step(column) for column in np.concatenate(sets).T]
        return cls(steps, np.where(spreads > 0, spreads, 1).tolist(), min(max(map(len, sets)), _MOST_SPACED_ROWS))

    def measure(self, rows: np.ndarray, frame: Frame | None = None) -> tuple[float, float]:
        """Crowding, which is minus Kozachenko and Leonenko's estimate of the entropy a column, and isolation.

        That is how much farther from any neighbour the loneliest rows are than most. Only a dense set shows it.
        """
        rows, scale = (frame.inward(rows), frame.scale) if frame else (rows, np.ones(1))
        kept = rows[shuffled(rows)[: self.most_rows]]
        if (size := len(kept)) == 1:
            return np.nan, np.nan
        kept = kept + np.random.default_rng(0).uniform(-0.5, 0.5, kept.shape) * self.steps / scale
        points, neighbor = kept / self.units, min(_NEIGHBOR, size - 1)
        nearest, farther = np.log(np.clip(KDTree(points).query(points, [2, neighbor + 1])[0], _CLOSEST, 1e30)).T
        count = scipy.special.digamma(size) - scipy.special.digamma(neighbor)
        isolation = np.sort(nearest)[-_STRAYS:].mean() - np.quantile(nearest, 0.9)
        return -(farther.mean() + count / rows.shape[1]), isolation if size >= _LEAST_DENSE_ROWS else np.nan


def repetition(rows: np.ndarray) -> float:
    """By how many deviations more rows occur exactly k times than chance allows, for the worst k; or else -inf.

    Let f(k) count the different rows that occur k times. For independent draws from any distribution, on any grid,
    k! f(k) is log-convex in expectation. Copying rows breaks that, so this needs no reference of the set's size.
    """
    f = np.append(np.bincount(np.unique(rows, axis=0, return_counts=True)[1]), 0)
    k, generous = np.arange(2, len(f) - 1), np.square(np.sqrt(f) + 1)  # The root of a count has deviation 1/2.
    allowed = np.sqrt((k + 1) / k * generous[k - 1] * generous[k + 1])
    excess = 2 * (np.sqrt(f[k]) - np.sqrt(allowed)).max(initial=0)
    return float(excess) if excess > _LEAST_REPETITION else -np.inf
