"""Finds the cell that makes a row odd."""

import dataclasses
from typing import NamedTuple

import numpy as np
from sklearn.covariance import ledoit_wolf

from tfp_setflow.anomalies.margins import known_quantile
from tfp_setflow.anomalies.profiler import Profiler
from tfp_setflow.anomalies.summaries import Summaries
from tfp_setflow.columns.records import Records

_MOST_JOINT, _CLIP, _CLEAR = 200, 4.0, 2.0


class Blame(NamedTuple):
    """For each row."""

    column: np.ndarray
    is_high: np.ndarray
    is_alone: np.ndarray  # whether it is odd for its set, whatever the rest of its row is


@dataclasses.dataclass(frozen=True, eq=False)
class CellNorms:
    spreads: np.ndarray  # of the numbers about their sets' medians
    precision: np.ndarray  # of those, in such units; empty for very wide rows
    surprises: np.ndarray  # each column's usual one, if the model gives them

    @classmethod
    def of(cls, profiler: Profiler, rows: Records, surprises: np.ndarray | None) -> "CellNorms":
        residuals = _residuals(profiler, rows)
        spreads = np.maximum(known_quantile(np.abs(residuals), 0.95) / 1.96, 0.05)
        precision, usual = np.zeros((0, 0)), np.zeros(0) if surprises is None else np.median(surprises, 0)
        if 1 < len(spreads) <= _MOST_JOINT:
            covariance = ledoit_wolf(np.nan_to_num(residuals / spreads).clip(-_CLIP, _CLIP), assume_centered=True)[0]
            precision = np.linalg.inv(covariance + 0.01 * np.eye(len(spreads)))
        return cls(spreads, precision, usual)

    def blame(self, profiler: Profiler, rows: Records, surprises: np.ndarray | None) -> Blame:
        """The number that the rest of its row explains least, unless the model is more surprised by something else.

        The model alone would not do, since it blames whichever of two linked columns it reads last.
        """
        alone = _residuals(profiler, rows) / self.spreads
        given, at = np.nan_to_num(alone), np.arange(len(alone))
        if self.precision.size:
            given = given @ self.precision / np.sqrt(np.diag(self.precision)) * ~np.isnan(alone)
        column = np.argmax(np.abs(given) + 0.1 * np.abs(np.nan_to_num(alone)), 1)
        if surprises is not None:  # They are 0 at dates that were not judged.
            models = np.where(rows.is_known & (surprises != 0), surprises - self.surprises, -np.inf).argmax(1)
            column = np.where(np.isnan(alone[at, models]) | (np.abs(given[at, column]) < _CLEAR), models, column)
        is_alone = np.abs(alone[at, column]) >= _CLEAR
        return Blame(column, np.where(is_alone, alone[at, column], given[at, column]) > 0, is_alone)


def _residuals(profiler: Profiler, rows: Records) -> np.ndarray:
    """A set with fewer than three numbers has no median to go by."""
    summaries, at = Summaries(rows, places := profiler.places(rows).numpy()), np.arange(len(profiler.columns))
    return places - np.where(summaries.moments(at)[0] > 2, summaries.quantile(at, np.array([0.5])), 0)[rows.owner]
