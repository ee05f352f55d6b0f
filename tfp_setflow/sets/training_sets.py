"""The sets that `SetDensity` trains a flow on, and the random batches that it draws from them.

A column of whole numbers, or one with many ties, has no density. So each value stands for a small interval, and every
draw takes a uniform point of that interval, which is known as dequantisation. The sets are normalised first if the
model asks for that.
"""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tfp_setflow.columns.grids import tie_widths
from tfp_setflow.io.portions import spilled
from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.sets.subsets import A_FEW_ROWS, SMALL_SIZES

SetsAndLabels: TypeAlias = tuple[list[np.ndarray], np.ndarray | None]

# The widths of intervals are in spreads within a set. The least keeps the density finite on flat faces, and on a
# column that is a sum of others.
_LEAST_WIDTH = 0.01
_MOST_SCALED_WIDTH = 0.25  # Sets that are scaled may differ in their units, which would make some ties too wide.
_CANDIDATE_SETS = 1024  # A batch is cut from this many random sets.
_MOST_MEAN_BATCH_SETS = 128
_ADAPTATION_SETS = 512


class TrainingSets:
    """Holds the rows of all sets end to end. Its methods name sets by their indices.

    Attributes:
        rows: The normalised rows, [rows, D].
        sizes: The number of rows of each set.
        spread: Each column's pooled standard deviation within a set, unless it is given.
    """

    def __init__(
        self,
        sets: Sequence[np.ndarray],
        labels: np.ndarray | None,
        normalization: Normalization,
        spread: np.ndarray | None = None,
    ) -> None:
        self.sizes = np.array([len(rows) for rows in sets])
        self.labels = labels
        self.normalization = normalization
        self._starts = np.cumsum(self.sizes) - self.sizes

        frames = [normalization.of(rows) for rows in sets]
        normalized = [frame.transform(rows) for frame, rows in zip(frames, sets, strict=True)]
        self.rows = np.concatenate(normalized)
        if spread is None:
            variances = np.array([rows.var(0) for rows in normalized])
            spread = np.sqrt(self.sizes @ variances / (self.sizes - 1).sum())
        self.spread = spread
        self._widths = self._interval_widths(np.concatenate(sets), np.array([frame.scale for frame in frames]))

    def followed_by(self, rest: Iterable[SetsAndLabels]) -> "TrainingSets":
        """These sets and further ones, which come in portions. The rows of all are then on the disk."""
        further = (TrainingSets(sets, labels, self.normalization, self.spread) for sets, labels in rest)
        portions = (portion._arrays() for portion in itertools.chain([self], further))
        whole = copy.copy(self)
        whole.rows, whole._widths, whole.sizes, labels = spilled(portions)
        whole.labels = None if self.labels is None else labels
        whole._starts = np.cumsum(whole.sizes) - whole.sizes
        return whole

    def choose(self, among: np.ndarray, most_rows: int, batch_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Sets of like size with about `batch_rows` rows together. Every row is chosen about as often as any other.

        Random candidates are sorted by size and cut into batches of equally many rows, and one of those is taken.
        """
        candidates = rng.choice(among, min(len(among), _CANDIDATE_SETS), replace=False)
        sizes = np.minimum(self.sizes[candidates], most_rows)
        order = np.argsort(sizes * rng.uniform(1, 1.15, len(sizes)))  # The noise varies a set's company.
        candidates = candidates[order]
        sizes = sizes[order]

        ends = np.cumsum(sizes)
        total = ends[-1]
        fewest_batches = math.ceil(len(candidates) / _MOST_MEAN_BATCH_SETS)
        most_batches = max(len(candidates) // 2, 1)
        batch_count = np.clip(round(total / batch_rows), fewest_batches, most_batches)
        batch_of_set = (ends - 1) * batch_count // total
        chosen_batch = rng.choice(batch_of_set, p=sizes / total)
        return candidates[batch_of_set == chosen_batch][-2 * _MOST_MEAN_BATCH_SETS :]

    def draw(self, chosen: np.ndarray, most_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The `chosen` sets, or random subsets of the larger ones, with each value drawn within its interval."""
        kept_sizes = np.minimum(self.sizes[chosen], most_rows)
        subsets = []
        for start, size, kept in zip(self._starts[chosen], self.sizes[chosen], kept_sizes, strict=True):
            subsets.append(start + rng.choice(size, kept, replace=False))
        indices = np.concatenate(subsets)
        jitter = rng.uniform(-0.5, 0.5, (len(indices), len(self.spread)))
        rows = self.rows[indices] + self._widths[indices] * jitter
        return np.split(rows, np.cumsum(kept_sizes)[:-1])

    def batch(self, among: np.ndarray, most_rows: int, batch_rows: int, rng: np.random.Generator) -> SetsAndLabels:
        """The sets of one training step."""
        if most_rows == A_FEW_ROWS:
            most_rows = rng.choice(SMALL_SIZES)
        chosen = self.choose(among, most_rows, batch_rows, rng)
        return self.draw(chosen, most_rows, rng), self.labels_of(chosen)

    def sample(self, among: np.ndarray, most_rows: int, seed: int) -> SetsAndLabels:
        """The sets that a model takes its statistics from."""
        rng = np.random.default_rng(seed)
        chosen = rng.permutation(among)[:_ADAPTATION_SETS]
        return self.draw(chosen, most_rows, rng), self.labels_of(chosen)

    def held_out(self, chosen: np.ndarray, most_rows: int) -> list[np.ndarray]:
        """One fixed draw, normalised again as a model would, so that every model scores the same numbers."""
        drawn = self.draw(chosen, most_rows, np.random.default_rng(0))
        return [self.normalization.of(rows).transform(rows) for rows in drawn]

    def labels_of(self, chosen: np.ndarray) -> np.ndarray | None:
        return None if self.labels is None else self.labels[chosen]

    def _interval_widths(self, raw_rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """[rows, D], in normalised units. Ties are looked for in the raw rows, since normalising hides them."""
        raw_spreads = self.spread * np.median(scales, 0)
        weights = np.ones(len(raw_rows))
        raw_widths = [
            tie_widths(column, weights, np.zeros(0), spread)
            for column, spread in zip(raw_rows.T, raw_spreads, strict=True)
        ]
        widths = np.column_stack(raw_widths) / np.repeat(scales, self.sizes, 0)
        is_scaled = self.normalization.moves(len(self.spread)) & self.normalization.scales
        most = np.where(is_scaled, _MOST_SCALED_WIDTH * self.spread, np.inf)
        return np.clip(widths, _LEAST_WIDTH * self.spread, most)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        labels = np.zeros(0, int) if self.labels is None else self.labels
        return self.rows, self._widths, self.sizes, labels
