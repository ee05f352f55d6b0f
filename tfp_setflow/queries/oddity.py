"""The ways in which a set can be odd, each as one number that grows with it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
import tensorflow as tf
from scipy.spatial import KDTree

from tfp_setflow.columns.grids import grid_step
from tfp_setflow.models.sets.framing import frame_of
from tfp_setflow.models.sets.posterior import Posterior, shuffled
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.queries.questions import posterior_of

# The reason that each of an `Oddity`'s statistics gives. Where several are clear, the first explains the later ones.
REASONS = ("too regular", "odd group", "odd group", "odd rows", "odd rows")
_NEIGHBOR, _CLOSEST, _MOST_SPACED_ROWS = 3, 1e-3, 1024
_LEAST_DENSE_ROWS, _STRAYS = 256, 3
_MOST_SET_ASIDE, _ASIDE_NATS = 0.1, 8.0


class Oddity(NamedTuple):
    statistics: np.ndarray  # crowding, embedding's length, usual and oddest row's surprise, isolation; NaN if unknown
    surprises: np.ndarray  # -log p(row | the rest of its set)
    log_prob: float


@dataclasses.dataclass(frozen=True)
class Ruler:
    """Measures the spacing of a set's rows. It uses no model, which could explain copies as a very narrow set."""

    steps: list[float]  # of each column's grid
    units: list[float]
    most_rows: int
    normalize: str | None

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], normalize: str | None) -> "Ruler":
        spreads = np.mean([rows.std(0) / frame_of(rows, normalize)[1] for rows in sets], 0)
        steps = [grid_step(column) for column in np.concatenate(sets).T]
        return cls(
            steps, np.where(spreads > 0, spreads, 1).tolist(), min(max(map(len, sets)), _MOST_SPACED_ROWS), normalize
        )

    def spacing(self, rows: np.ndarray) -> tuple[float, float]:
        """Crowding, which is minus Kozachenko and Leonenko's estimate of the entropy a column, and isolation.

        That is how much farther from any neighbour the loneliest rows are than most. Only a dense set shows it.
        """
        kept = rows[shuffled(rows)[: self.most_rows]]
        if (size := len(kept)) == 1:
            return np.nan, np.nan
        kept = kept + np.random.default_rng(0).uniform(-0.5, 0.5, kept.shape) * self.steps
        points, neighbor = kept / frame_of(rows, self.normalize)[1] / self.units, min(_NEIGHBOR, size - 1)
        nearest, farther = np.log(np.clip(KDTree(points).query(points, [2, neighbor + 1])[0], _CLOSEST, 1e30)).T
        count = scipy.special.digamma(size) - scipy.special.digamma(neighbor)
        isolation = np.sort(nearest)[-_STRAYS:].mean() - np.quantile(nearest, 0.9)
        return -(farther.mean() + count / rows.shape[1]), isolation if size >= _LEAST_DENSE_ROWS else np.nan


def measure(model: SetFlow, ruler: Ruler, rows: np.ndarray, condition: tf.Tensor) -> Oddity:
    whole, center, radius = posterior_of(model, rows, condition)
    posterior, surprises, (size, width) = whole, -whole.held_out, rows.shape
    # A wild row would drag the posterior, and make the rest look odd too. So it is scored from outside the set.
    worst = np.argsort(-surprises)[: int(np.ceil(_MOST_SET_ASIDE * size)) * (size > 2)]
    if len(aside := worst[surprises[worst] > np.median(surprises) + _ASIDE_NATS + width]):
        rest, seen = np.setdiff1d(np.arange(size), aside), (rows - center) / radius
        posterior = Posterior.of(model, seen[rest], condition, whole.draws)
        surprises[rest], surprises[aside] = -posterior.held_out, -posterior.log_prob(seen[aside])
    usual = np.median(surprises)
    # For normal rows, the first root is the oddest one's distance from the centre, and the second what to expect.
    oddest = np.sqrt(2 * (surprises.max() - usual) + width) - np.sqrt(2 * np.log(size) + width)
    crowding, isolation = ruler.spacing(rows)
    statistics = [crowding, np.linalg.norm(posterior.embedding), usual, oddest if size > 1 else np.nan, isolation]
    return Oddity(np.array(statistics), surprises, whole.log_evidence)
