"""The ways in which a set can be odd, each as one number that grows with it."""

from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.models.sets.surface_posterior import SurfacePosterior
from tfp_setflow.queries.questions import EFFORT_A_SET
from tfp_setflow.queries.spacing import SpacingScale, repetition

# The reason that each of an `Oddity`'s statistics gives. Where several are clear, the first explains the later ones.
REASONS = (
    "too regular",
    "odd group",
    "odd group",
    "odd rows",
    "odd rows",
    "odd group",
    "odd group",
    "odd rows",
    "odd group",
)
USUAL_ROW, OWN = 2, 5  # the places of the surprise at a set's median row, and at its own columns
_MOST_SET_ASIDE, _ASIDE_NATS, _REGION_WEIGHT = 0.1, 8.0, 1.5


class Cells(NamedTuple):
    """A set as it was measured."""

    values: np.ndarray  # [rows, columns]. Those that were not known have been drawn.
    is_known: np.ndarray
    is_usual: np.ndarray  # [rows]
    label: int
    surprises: np.ndarray | None = None  # at each cell of a table
    own: np.ndarray | None = None  # [2, own columns]: their values, and the surprise at each


class Oddity(NamedTuple):
    statistics: np.ndarray  # crowding, embedding's length, usual and oddest row's surprise, isolation; NaN if unknown
    # A table's sets have two more: the surprise of their own columns, and their largest shift in one column.
    # A surface has two after those: its oddest region, and how lopsided it is.
    repetition: float  # in deviations already, at any size
    surprises: np.ndarray  # -log p(row | the rest of its set)
    log_prob: float
    regional: np.ndarray | None = None  # a surface's surprise at the region around each point
    cells: Cells | None = None  # of any set but a surface

    @property
    def row_scores(self) -> np.ndarray:
        """What rows' p-values rank. A surface's are measured from its usual point, so they hold at any density."""
        if self.regional is None:
            return self.surprises
        return (scores := self.surprises + _REGION_WEIGHT * self.regional) - np.median(scores)


def measure(model: SetFlow, spacing: SpacingScale, rows: np.ndarray, condition: Any) -> Oddity:
    posterior = model.posterior(rows, condition, effort=EFFORT_A_SET)
    surprises, embedding = -posterior.held_out, posterior.embedding
    if len(aside := wild_rows(surprises, rows.shape[1])):
        held_out, embedding = posterior.setting_aside(aside)
        surprises = -held_out
    statistics = statistics_of(surprises, embedding, rows.shape[1], *spacing.measure(rows, posterior.frame))
    regional = cells = None
    if isinstance(posterior, SurfacePosterior):
        regional = posterior.regional_surprise
        statistics += [np.nan, np.nan, np.quantile(regional, 0.995) - np.median(regional), posterior.lopsidedness]
    else:
        label, is_usual = int(np.ravel(condition)[0]) if model.num_classes else 0, usual_rows(surprises, aside)
        cells = Cells(posterior.frame.inward(rows), np.ones(rows.shape, bool), is_usual, label)
    return Oddity(np.array(statistics), repetition(rows), surprises, posterior.log_evidence, regional, cells)


def usual_rows(surprises: np.ndarray, aside: np.ndarray) -> np.ndarray:
    """All but the wild ones and the single oddest, since one odd row is not to make an odd group."""
    is_worst = surprises == surprises.max()
    is_usual = ~is_worst | (is_worst.sum() > 1) | (len(surprises) <= 4)
    is_usual[aside] = False
    return is_usual


def wild_rows(surprises: np.ndarray, width: int) -> np.ndarray:
    """Such a row would drag the posterior, and make the rest look odd too. So it is scored from outside the set."""
    worst = np.argsort(-surprises)[: int(np.ceil(_MOST_SET_ASIDE * len(surprises))) * (len(surprises) > 2)]
    return worst[surprises[worst] > np.median(surprises) + _ASIDE_NATS + width]


def statistics_of(
    surprises: np.ndarray, embedding: np.ndarray, width: int, crowding: float, isolation: float
) -> list[Any]:
    usual, size = np.median(surprises), len(surprises)
    # For normal rows, the first root is the oddest one's distance from the centre, and the second what to expect.
    oddest = np.sqrt(2 * (surprises.max() - usual) + width) - np.sqrt(2 * np.log(size) + width)
    return [crowding, np.linalg.norm(embedding), usual, oddest if size > 1 else np.nan, isolation]
