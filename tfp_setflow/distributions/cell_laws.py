"""Means, quantiles and likeliest values of one column's cells, given that they are not gaps."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.special

from tfp_setflow.columns.scales import BODY, FIRST_LISTED, Scales

_PART_ROWS, _NODES, _HALVINGS = 4096, 48, 44
_STRATA = scipy.special.ndtri((np.arange(_NODES) + 0.5) / _NODES)
_STRATA /= _STRATA.std()


class CellLaws:
    """`scales` has that one column. The rest is [rows, levels] and, for the body on its scale, [rows, components]."""

    def __init__(
        self, scales: Scales, log_levels: np.ndarray, log_weights: np.ndarray, means: np.ndarray, deviations: np.ndarray
    ) -> None:
        self._scales, self._column, self._means, self._deviations = scales, scales.columns[0], means, deviations
        shares = scipy.special.softmax(np.delete(log_levels, range(BODY + 1, FIRST_LISTED), 1).astype(float), 1)
        self._listed, self._weights = shares[:, 1:], shares[:, :1] * np.exp(log_weights)
        self._atoms = np.array(self._column.atoms, float)

    @classmethod
    def in_parts(cls, scales: Scales, *parameters: np.ndarray) -> Iterator[tuple[slice, "CellLaws"]]:
        for part in (slice(at, at + _PART_ROWS) for at in range(0, len(parameters[0]), _PART_ROWS)):
            yield part, cls(scales, *(each[part] for each in parameters))

    def mean(self) -> np.ndarray:
        """By evenly likely points of each component."""
        nodes = self._values(self._means[..., None] + self._deviations[..., None] * _STRATA)
        return (self._weights * nodes.mean(2)).sum(1) + self._listed @ self._atoms

    def likeliest(self) -> np.ndarray:
        """Of the atoms and the components' middles. Without a grid, a value stands for a fiftieth of the spread."""
        if self._column.is_listed:
            return self._listed.argmax(1).astype(float) if self._listed.size else np.full(len(self._listed), np.nan)
        middles = (self._means[..., None] + self._deviations[..., None] * [0, -1, -0.5, 0.5, 1]).reshape(
            len(self._means), -1
        )
        values = np.hstack([np.broadcast_to(self._atoms, self._listed.shape), self._values(middles)])
        cells = self._scales.cells(values.reshape(1, -1), np.ones((1, values.size), bool))
        interval = self._scales.interval(cells)
        lower, upper, log_width, in_body, level = (
            np.reshape(each, values.shape) for each in (*interval[:4], cells.level)
        )
        if not self._scales.has_cells.all():
            half = np.exp(log_width - np.median(log_width[:, len(self._atoms) :], 1, keepdims=True)) / 100
            lower, upper = lower - half, upper + half
        own = np.take_along_axis(np.pad(self._listed, [(0, 0), (FIRST_LISTED, 0)]), level, 1)
        best = (own + in_body * (self._below(upper) - self._below(lower))).argmax(1)
        return values[np.arange(len(values)), best]

    def quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """[rows, levels]: the least value that has that much of the law at or below it."""
        reach = 10 * self._deviations
        low, high = (
            np.tile(each[:, None], len(levels)) for each in ((self._means - reach).min(1), (self._means + reach).max(1))
        )
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_enough = self._below(middle) + self._atoms_to(self._values(middle)) >= levels
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        found = self._values(high)
        if not len(self._atoms):
            return found
        # An atom may lie beyond the body, and the search only comes near one that lies within it.
        cells = self._scales.cells(self._atoms[None], np.ones((1, len(self._atoms)), bool))
        places = np.where(
            cells.is_number,
            self._scales.interval(cells).upper,
            np.where(self._atoms <= self._column.limits[0], -np.inf, np.inf),
        )
        atoms = np.broadcast_to(self._atoms, self._listed.shape)
        reached = self._below(np.broadcast_to(places, atoms.shape)) + self._atoms_to(atoms)
        first_atom = np.where(reached[..., None] >= levels, atoms[..., None], np.inf).min(1)
        is_found = self._below(high) + self._atoms_to(found) >= levels
        return np.where(is_found | np.isinf(first_atom), np.minimum(found, first_atom), first_atom)

    def _below(self, places: np.ndarray) -> np.ndarray:
        """The body's mass below places [rows, count]."""
        standard = (places[..., None] - self._means[:, None]) / self._deviations[:, None]
        return (self._weights[:, None] * scipy.special.ndtr(standard)).sum(2)

    def _atoms_to(self, values: np.ndarray) -> np.ndarray:
        return (self._listed[:, None] * (self._atoms <= values[..., None])).sum(2)

    def _values(self, places: np.ndarray) -> np.ndarray:
        flat = places.reshape(1, -1)
        return np.reshape(self._scales.values(np.full(flat.shape, BODY, np.int32), flat), places.shape)
