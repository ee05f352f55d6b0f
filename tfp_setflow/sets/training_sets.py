"""Sets as a fit sees them: normalised if it asks for that, with each value standing for a small interval."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfp_setflow.columns.grids import tie_widths
from tfp_setflow.io.portions import spilled
from tfp_setflow.sets.framing import Frame, Framing

# In spreads within a set. The least keeps the density finite on flat faces, and on a column that is a sum of others.
_LEAST_WIDTH, _WIDEST_SCALED = 0.01, 0.25
_CANDIDATES, _MOST_BATCH_SETS = 1024, 128
_SMALL_SUBSETS, _SAMPLE_SETS = (1, 2, 4, 8, 16, 32, 64), 512


class TrainingSets:
    def __init__(
        self, sets: Sequence[np.ndarray], labels: np.ndarray | None, framing: Framing, spread: Any = None
    ) -> None:
        self.sizes, self.labels, self.framing = np.array([len(rows) for rows in sets]), labels, framing
        self._starts = np.cumsum(self.sizes) - self.sizes
        frames = list(map(framing.of, sets))
        framed, radii = list(map(Frame.inward, frames, sets)), np.array([frame.scale for frame in frames])
        self.rows, values, radius = np.concatenate(framed), np.concatenate(sets), np.repeat(radii, self.sizes, 0)

        variances = np.array([rows.var(0) for rows in framed])
        self.spread = np.sqrt(self.sizes @ variances / (self.sizes - 1).sum()) if spread is None else spread  # in a set
        weights, spreads = np.ones(len(values)), self.spread * np.median(radii, 0)
        ties = [tie_widths(column, weights, np.zeros(0), own) for column, own in zip(values.T, spreads, strict=True)]
        is_scaled = framing.moves(len(self.spread)) & framing.scales  # Sets may differ in their units.
        widest = np.where(is_scaled, _WIDEST_SCALED * self.spread, np.inf)
        self._widths = np.clip(np.column_stack(ties) / radius, _LEAST_WIDTH * self.spread, widest)

    def followed_by(self, rest: Iterable[tuple[list[np.ndarray], Any]]) -> "TrainingSets":
        """With further sets and their labels. The rows of all are then on the disk."""
        more = (TrainingSets(sets, labels, self.framing, self.spread) for sets, labels in rest)
        parts = (
            (each.rows, each._widths, each.sizes, np.zeros(0, int) if each.labels is None else each.labels)
            for each in itertools.chain([self], more)
        )
        whole = copy.copy(self)
        whole.rows, whole._widths, whole.sizes, labels = spilled(parts)
        whole._starts, whole.labels = np.cumsum(whole.sizes) - whole.sizes, None if self.labels is None else labels
        return whole

    def choose(self, among: np.ndarray, most_rows: int, batch_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Sets of like size, about `batch_rows` rows of them, and every row about as often as any other."""
        drawn = rng.choice(among, min(len(among), _CANDIDATES), replace=False)
        sizes = np.minimum(self.sizes[drawn], most_rows)
        order = np.argsort(sizes * rng.uniform(1, 1.15, len(sizes)))  # The noise varies a set's company.
        drawn, sizes = drawn[order], sizes[order]
        ends = np.cumsum(sizes)
        batches = np.clip(round(ends[-1] / batch_rows), -(-len(drawn) // _MOST_BATCH_SETS), max(len(drawn) // 2, 1))
        places = (ends - 1) * batches // ends[-1]
        return drawn[places == rng.choice(places, p=sizes / ends[-1])][-2 * _MOST_BATCH_SETS :]

    def draw(self, chosen: np.ndarray, most_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The `chosen` sets, or random subsets of the larger ones, with each value drawn within its interval."""
        sizes = np.minimum(self.sizes[chosen], most_rows)
        subsets = zip(self._starts[chosen], self.sizes[chosen], sizes, strict=True)
        at = np.concatenate([start + rng.choice(size, kept, replace=False) for start, size, kept in subsets])
        rows = self.rows[at] + self._widths[at] * rng.uniform(-0.5, 0.5, (len(at), len(self.spread)))
        return np.split(rows, np.cumsum(sizes)[:-1])

    def batch(
        self, among: np.ndarray, most_rows: int, batch_rows: int, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Any]:
        """With `most_rows` of 0, each set gives a few rows."""
        most = most_rows or rng.choice(_SMALL_SUBSETS)
        chosen = self.choose(among, most, batch_rows, rng)
        return self.draw(chosen, most, rng), self.labels_of(chosen)

    def sample(self, among: np.ndarray, most_rows: int, seed: int) -> tuple[list[np.ndarray], Any]:
        """The sets that a model takes its statistics from."""
        chosen = (rng := np.random.default_rng(seed)).permutation(among)[:_SAMPLE_SETS]
        return self.draw(chosen, most_rows, rng), self.labels_of(chosen)

    def held_out(self, chosen: np.ndarray, most_rows: int) -> list[np.ndarray]:
        """One fixed draw, normalised again as a model would, so that every model scores the same numbers."""
        return [self.framing.of(rows).inward(rows) for rows in self.draw(chosen, most_rows, np.random.default_rng(0))]

    def labels_of(self, chosen: Any) -> Any:
        return None if self.labels is None else self.labels[chosen]
