"""Sets of mixed rows as arrays of numbers."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True)
class Records:
    """A value is a number, seconds, a category's place in its list or NaN for a gap. Each set's rows are together.

    A cell that is not known, as in a column that a file lacks, says nothing; a gap says that there was no value.
    """

    values: np.ndarray  # float64 [rows, columns]
    is_known: np.ndarray
    sizes: np.ndarray  # [sets]

    @classmethod
    def of(cls, values: np.ndarray, sizes: np.ndarray | None = None) -> "Records":
        """All known. Without `sizes`, each row is a set."""
        return cls(values, np.ones(values.shape, bool), np.ones(len(values), int) if sizes is None else sizes)

    @classmethod
    def of_sets(cls, sets: list[np.ndarray]) -> "Records":
        return cls.of(np.concatenate(sets), np.array([len(rows) for rows in sets]))

    @classmethod
    def unknown(cls, sizes: np.ndarray, columns: int) -> "Records":
        return cls(np.full((sizes.sum(), columns), np.nan), np.zeros((sizes.sum(), columns), bool), sizes)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def rows_of(self, sets: Any, sizes: np.ndarray | None = None) -> np.ndarray:
        """All their rows, or the first `sizes` of each."""
        sizes = self.sizes[sets] if sizes is None else sizes
        return np.arange(sizes.sum()) + np.repeat(self.starts[sets] - (np.cumsum(sizes) - sizes), sizes)

    def take(self, sets: Any, sizes: np.ndarray | None = None) -> "Records":
        rows = self.rows_of(sets, sizes)
        return Records(self.values[rows], self.is_known[rows], self.sizes[sets] if sizes is None else sizes)

    def showing(self, is_shown: Any) -> "Records":
        return Records(self.values, self.is_known & is_shown, self.sizes)

    def without_gaps(self) -> "Records":
        return self.showing(~np.isnan(self.values))

    def followed_by(self, more: "Records") -> tuple["Records", np.ndarray]:
        """Each set with its rows of `more`, and which rows those are."""
        order = np.argsort(np.concatenate([self.owner, more.owner]), kind="stable")
        values, is_known = np.concatenate([self.values, more.values]), np.concatenate([self.is_known, more.is_known])
        return Records(values[order], is_known[order], self.sizes + more.sizes), order >= len(self.values)

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Of each set, along the first axis."""
        return np.add.reduceat(terms, self.starts, dtype=float)


class TableSets(NamedTuple):
    rows: Records
    own: Records  # one row for each set: its label, its other own columns and, last, its size

    def take(self, sets: Any) -> "TableSets":
        return TableSets(self.rows.take(sets), self.own.take(sets))

    def without_gaps(self) -> "TableSets":
        return TableSets(self.rows.without_gaps(), self.own.without_gaps())
