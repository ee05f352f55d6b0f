"""Sets of mixed rows as NumPy arrays: the form in which models of tables take their data.

A value is a float64: a number, seconds, a category's index in its list, or NaN for a gap. A gap says that there was
no value. A cell that is not known, as in a column that a file lacks, says nothing.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

SetIndex = np.ndarray | slice | list[int]  # whatever picks some sets from an array [sets]


@dataclasses.dataclass(frozen=True)
class Records:
    """The rows of several sets, each set's together. `segments.Rows` is the same in tensors."""

    values: np.ndarray  # float64 [rows, columns]
    is_known: np.ndarray  # [rows, columns]
    sizes: np.ndarray  # [sets]

    @classmethod
    def of(cls, values: np.ndarray, sizes: np.ndarray | None = None) -> "Records":
        """All known. Without `sizes`, each row is a set."""
        if sizes is None:
            sizes = np.ones(len(values), int)
        return cls(values, np.ones(values.shape, bool), sizes)

    @classmethod
    def of_sets(cls, sets: list[np.ndarray]) -> "Records":
        return cls.of(np.concatenate(sets), np.array([len(rows) for rows in sets]))

    @classmethod
    def unknown(cls, sizes: np.ndarray, columns: int) -> "Records":
        shape = (sizes.sum(), columns)
        return cls(np.full(shape, np.nan), np.zeros(shape, bool), sizes)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each set's first row."""
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """The index of each row's set."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def rows_of(self, sets: SetIndex, sizes: np.ndarray | None = None) -> np.ndarray:
        """The indices of all their rows, or of the first `sizes` of each."""
        if sizes is None:
            sizes = self.sizes[sets]
        new_starts = np.cumsum(sizes) - sizes
        return np.arange(sizes.sum()) + np.repeat(self.starts[sets] - new_starts, sizes)

    def take(self, sets: SetIndex, sizes: np.ndarray | None = None) -> "Records":
        """Some sets, with all their rows or the first `sizes` of each."""
        if sizes is None:
            sizes = self.sizes[sets]
        rows = self.rows_of(sets, sizes)
        return Records(self.values[rows], self.is_known[rows], sizes)

    def showing(self, is_shown: npt.ArrayLike) -> "Records":
        """With all other cells unknown."""
        return Records(self.values, self.is_known & np.asarray(is_shown), self.sizes)

    def without_gaps(self) -> "Records":
        """With unknown cells in the place of gaps."""
        return self.showing(~np.isnan(self.values))

    def followed_by(self, more: "Records") -> tuple["Records", np.ndarray]:
        """Each set with its rows of `more`, and which rows those are."""
        order = np.argsort(np.concatenate([self.owner, more.owner]), kind="stable")
        values = np.concatenate([self.values, more.values])
        is_known = np.concatenate([self.is_known, more.is_known])
        return Records(values[order], is_known[order], self.sizes + more.sizes), order >= len(self.values)

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Each set's sum of `terms` [rows, ...]."""
        return np.add.reduceat(terms, self.starts, dtype=float)


class TableSets(NamedTuple):
    """A grouped table's values."""

    rows: Records
    own: Records  # one row for each set: its label, its other own columns and, last, its size

    def take(self, sets: SetIndex) -> "TableSets":
        return TableSets(self.rows.take(sets), self.own.take(sets))

    def without_gaps(self) -> "TableSets":
        return TableSets(self.rows.without_gaps(), self.own.without_gaps())
