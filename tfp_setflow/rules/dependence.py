"""Finds the columns that are all but a linear function of others, in an array with gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MOST_UNEXPLAINED = 0.1  # of a column's standard deviation
_NEGLIGIBLE = 1e-6  # of the same
_STANDARD_ERRORS = 5  # within which a weight may be moved to a simpler number, or to zero
_MOST_TARGETS = 4  # for which one relation is solved
_MOST_BLOCKS = 30
_LEAST_KEPT_ROWS = 0.1  # of those that a block starts with
_SPARE_ROWS = 10  # that a regression needs beyond two for each column


class Relation(NamedTuple):
    """The target is about a weighted sum of other columns, plus a constant."""

    target: str
    names: list[str]
    weights: np.ndarray
    errors: np.ndarray  # how far each weight may be from the true one


def blocks_without_gaps(is_there: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The rows and the columns of each block, from `is_there` [rows, columns].

    A block starts at the fullest column that is in none yet, and takes in the columns that cost it the fewest rows.
    """
    is_waiting = is_there.sum(0) > _SPARE_ROWS
    for _ in range(_MOST_BLOCKS):
        if not is_waiting.any():
            return
        rows = np.flatnonzero(is_there[:, np.argmax(is_there.sum(0) * is_waiting)])
        least_rows = _LEAST_KEPT_ROWS * len(rows)
        counts = is_there[rows].sum(0)
        while True:
            is_in = counts == len(rows)
            best = np.argmax(counts * ~is_in)
            if is_in[best] or counts[best] <= max(least_rows, 2 * (is_in.sum() + _SPARE_ROWS)):
                break
            is_kept = is_there[rows, best]
            counts -= is_there[rows[~is_kept]].sum(0)
            rows = rows[is_kept]
        is_waiting &= ~is_in
        yield rows, np.flatnonzero(is_in).tolist()


class Basis:
    """Some independent columns of a block, on which the others are regressed. It starts with none."""

    def __init__(self, values: np.ndarray, names: list[str]) -> None:
        self.names = names
        self._rows = len(values)
        self._varies = np.ptp(values, axis=0) > 0
        self._deviations = np.where(self._varies, values.std(0), 1)
        standard = (values - values.mean(0)) / self._deviations
        self._correlations = standard.T @ standard / len(values)
        self._members: list[int] = []
        self._inverse = np.zeros((0, 0))  # of the members' correlations

    def add(self, index: int) -> None:
        """Unless the members explain that column, or there are too few rows for one more."""
        slopes, variance = self._regress(index, self._members, self._inverse)
        if self._varies[index] and variance > _NEGLIGIBLE**2 and 2 * len(self._members) + _SPARE_ROWS < self._rows:
            direction = np.append(slopes, -1)
            self._inverse = np.pad(self._inverse, (0, 1)) + np.outer(direction, direction) / variance
            self._members.append(index)

    def relations(self, index: int) -> list[Relation]:
        """If members all but explain a column: that relation, solved for each of the columns that weigh most in it."""
        slopes, variance = self._regress(index, self._members, self._inverse)
        if not self._varies[index] or variance > MOST_UNEXPLAINED**2:
            return []
        needed = np.array(self._members)[np.abs(slopes) > self._errors(self._inverse, variance)].tolist()
        if not needed:
            return []

        inverse = np.linalg.pinv(self._correlations[np.ix_(needed, needed)], hermitian=True)
        slopes, variance = self._regress(index, needed, inverse)
        columns = np.array([*needed, index])
        weights = np.append(slopes, -1) / self._deviations[columns]  # The columns, so weighted, have a constant sum.
        relative_errors = np.append(self._errors(inverse, variance) / np.abs(slopes).clip(_NEGLIGIBLE), 0)
        relative_errors += _NEGLIGIBLE  # Columns that are nearly alike cost the inverse some of its digits.
        heaviest = np.argsort(-np.abs(slopes))[: _MOST_TARGETS - 1]

        relations = []
        for target in (len(needed), *heaviest):
            solved = np.delete(-weights / weights[target], target)
            errors = np.abs(solved) * (np.delete(relative_errors, target) + relative_errors[target])
            names = [self.names[column] for column in np.delete(columns, target)]
            relations.append(Relation(self.names[columns[target]], names, solved, errors))
        return relations

    def _regress(self, index: int, others: list[int], inverse: np.ndarray) -> tuple[np.ndarray, float]:
        """The standardised slopes, and the share of the variance that is left."""
        correlations = self._correlations[others, index]
        slopes = inverse @ correlations
        return slopes, 1 - slopes @ correlations

    def _errors(self, inverse: np.ndarray, variance: float) -> np.ndarray:
        variances = np.abs(inverse.diagonal()) * max(variance, 0) / (self._rows - len(inverse))
        return _STANDARD_ERRORS * np.sqrt(variances) + _NEGLIGIBLE
