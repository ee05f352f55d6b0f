"""Sets as a fit sees them: normalised if it asks for that, with each value standing for a small interval."""

from collections.abc import Sequence

import numpy as np

from tfp_setflow.columns.grids import tie_widths
from tfp_setflow.models.sets.batches import Batch
from tfp_setflow.models.sets.framing import frame_of

# In spreads within a set. The least keeps the density finite on flat faces, and on a column that is a sum of others.
_LEAST_WIDTH, _WIDEST_SCALED = 0.01, 0.25
_CANDIDATES, _MOST_BATCH_SETS = 1024, 128


class Corpus:
    def __init__(self, sets: Sequence[np.ndarray], labels: np.ndarray | None, normalize: str | None) -> None:
        self.sizes, self.normalize = np.array([len(rows) for rows in sets]), normalize
        self.conditions = np.zeros((len(sets), 0)) if labels is None else labels.astype(np.float64)
        self._starts = np.cumsum(self.sizes) - self.sizes
        centers, radii = map(np.array, zip(*(frame_of(rows, normalize) for rows in sets), strict=True))
        values, radius = np.concatenate(sets), np.repeat(radii, self.sizes)[:, None]
        self.rows = (values - np.repeat(centers, self.sizes, 0)) / radius

        variances = np.array([rows.var(0) for rows in sets]) / radii[:, None] ** 2
        self.spread = np.sqrt(self.sizes @ variances / (self.sizes - 1).sum())  # within a set
        weights, spreads = np.ones(len(values)), self.spread * np.median(radii)
        ties = [tie_widths(column, weights, np.zeros(0), own) for column, own in zip(values.T, spreads, strict=True)]
        widest = _WIDEST_SCALED * self.spread if normalize == "scale" else np.inf  # Sets may differ in their units.
        self._widths = np.clip(np.column_stack(ties) / radius, _LEAST_WIDTH * self.spread, widest)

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

    def batch(self, chosen: np.ndarray, most_rows: int, rng: np.random.Generator) -> Batch:
        sizes = np.minimum(self.sizes[chosen], most_rows).astype(np.int32)
        values = np.zeros((len(chosen), sizes.max(), len(self.spread)))
        values[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(self.draw(chosen, most_rows, rng))
        return Batch(values, sizes, self.conditions[chosen])

    def held_out(self, chosen: np.ndarray, most_rows: int) -> list[np.ndarray]:
        """One fixed draw, normalised again as a model would, so that every model scores the same numbers."""
        sets = self.draw(chosen, most_rows, np.random.default_rng(0))
        frames = (frame_of(rows, self.normalize) for rows in sets)
        return [(rows - center) / radius for rows, (center, radius) in zip(sets, frames, strict=True)]
