"""Our figure beside a rival's on the same cases, with two standard errors of their difference."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt


class Duel(NamedTuple):
    task: str
    measure: str
    ours: float
    rival: float
    margin: float

    @property
    def outcome(self) -> str:
        lead = (self.ours - self.rival) * (-1 if self.measure in ("log-loss", "RMSE", "CRPS") else 1)
        if lead > self.margin:
            return "won"
        return "lost" if lead < -self.margin else "level"

    def __str__(self) -> str:
        difference = f"{self.ours - self.rival:+.3f} +- {self.margin:.3f}"
        return f"{self.task:44}{self.measure:10}{self.ours:7.3f} {self.rival:6.3f}  {difference}  {self.outcome}"


def of_means(task: str, measure: str, ours: npt.ArrayLike, theirs: npt.ArrayLike) -> Duel:
    """Of each case's figure."""
    ours = np.asarray(ours, float)
    theirs = np.asarray(theirs, float)
    return Duel(task, measure, ours.mean(), theirs.mean(), 2 * np.std(ours - theirs, ddof=1) / np.sqrt(len(ours)))


def wins(odd: npt.ArrayLike, usual: npt.ArrayLike) -> np.ndarray:
    """[odd, usual]: 1 where the odd case scores higher, and a half for a tie. Their mean is the AUROC."""
    return (np.sign(np.subtract.outer(np.asarray(odd), np.asarray(usual))) + 1) / 2


def placements(whole: npt.ArrayLike, faulty: npt.ArrayLike) -> np.ndarray:
    """Each set's part in the AUROC, from its scores as it is and with a fault. Their spread gives the error."""
    won = wins(faulty, whole)
    return won.mean(0) + won.mean(1) - won.mean()


def of_pairs(task: str, ours: Iterable[npt.ArrayLike], theirs: Iterable[npt.ArrayLike]) -> Duel:
    """The AUROC of scores [2, sets]: of each set as it is, and with a fault."""
    return of_means(task, "AUROC", placements(*ours), placements(*theirs))


def of_ranking(task: str, is_odd: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> Duel:
    """The AUROC, with DeLong's standard error."""
    our_wins = wins(ours[is_odd], ours[~is_odd])
    their_wins = wins(theirs[is_odd], theirs[~is_odd])
    leads_by_case = [(our_wins - their_wins).mean(axis) for axis in (0, 1)]
    variance = sum(leads.var(ddof=1) / len(leads) for leads in leads_by_case)
    return Duel(task, "AUROC", our_wins.mean(), their_wins.mean(), 2 * np.sqrt(variance))
