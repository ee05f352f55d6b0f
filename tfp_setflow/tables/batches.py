"""The batches that a `RowModel` learns from.

Every other step shows sets in sequence, as they are scored and drawn. The steps between show each row among the rest of
its set, with the columns in a random order and some cells hidden, as gaps are filled and rows are judged. Any step
hides some columns and some of the condition, since a later table may lack them.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.io.portions import spilled
from tfp_setflow.training.graph_steps import Drawn

MOST_ROWS = 256  # of a set in a batch
_ROW_LIMITS = (32, 32, 64, MOST_ROWS)  # in turn. Most steps cut large sets short, so that a batch has several.

# Shares of the sets in a batch.
_LACKING_COLUMNS = 0.15
_LACKING_CELLS = 0.15
_LACKING_ROWS = 0.3
_HIDING_GAPS = 0.5
_UNCONDITIONED_ROWS = 0.05
_UNCONDITIONED_OWN = 0.3


class BatchSampler:
    """Draws batches of sets, each with its condition.

    `sources` has the column of the table's other model that each entry of a condition describes. `is_own` says that
    the records are the sets' own columns, whose conditions are summaries of their rows.
    """

    def __init__(
        self, records: Records, conditions: np.ndarray, sources: np.ndarray, is_own: bool, batch_rows: int
    ) -> None:
        self.records = records
        self.conditions = conditions
        self._sources = sources
        self._is_own = is_own
        self._batch_rows = batch_rows

    def followed_by(self, rest: Iterable[tuple[Records, np.ndarray]]) -> "BatchSampler":
        """With further sets and their conditions. The rows of all are then on the disk."""
        parts = itertools.chain([(self.records, self.conditions)], rest)
        arrays = ((records.values, records.is_known, records.sizes, conditions) for records, conditions in parts)
        values, is_known, sizes, conditions = spilled(arrays)
        return BatchSampler(Records(values, is_known, sizes), conditions, self._sources, self._is_own, self._batch_rows)

    def conditions_for(self, sets: np.ndarray, in_sequence: bool) -> np.ndarray:
        """The sets' conditions, with 0 for what the model is not told."""
        if self._is_own:  # In a sequence the own columns come before the rows, so they know nothing of them.
            return self.conditions[sets] * (not in_sequence)
        is_size = self._sources == self._sources.max(initial=0)  # Only rows in a sequence are told their set's size.
        return self.conditions[sets] * (in_sequence | ~is_size)

    def batch(self, among: np.ndarray, is_ordered: bool, step: int, rng: np.random.Generator) -> Drawn:
        """Some of the sets `among`, for a model that has an order column or not.

        A row is its values followed by whether each is shown. A condition is followed by the size of the whole set and
        by whether the batch is in sequence.
        """
        in_sequence = step % 2 == 0
        sets = rng.choice(among, min(len(among), self._batch_rows), replace=False)
        row_limit = MOST_ROWS if is_ordered else _ROW_LIMITS[step // 2 % len(_ROW_LIMITS)]
        sizes = np.minimum(self.records.sizes[sets], row_limit)
        if not in_sequence:
            lacks_rows = rng.random(len(sets)) < _LACKING_ROWS
            sizes = np.where(lacks_rows, rng.integers(sizes) + 1, sizes)
        sets, sizes = self._fill_batch(sets, sizes, may_cut=not is_ordered)
        values = self._random_rows(sets, sizes, rng)

        columns = values.shape[1]
        is_shown = np.repeat(_random_mask(rng, _LACKING_COLUMNS, np.ones_like(sizes), columns), sizes, 0)
        conditions = self._partly_told(self.conditions_for(sets, in_sequence), rng)
        if not in_sequence:
            hides_gaps = np.repeat(rng.random((len(sets), 1)) < _HIDING_GAPS, sizes, 0)
            is_shown &= _random_mask(rng, _LACKING_CELLS, sizes, columns)
            is_shown &= ~(hides_gaps & np.isnan(values))
        rows = np.split(np.hstack([values, is_shown]), np.cumsum(sizes)[:-1])
        return rows, np.column_stack([conditions, self.records.sizes[sets], np.full(len(sets), in_sequence)])

    def _fill_batch(self, sets: np.ndarray, sizes: np.ndarray, may_cut: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first sets that fit a batch, and a later one that fills it exactly, with their sizes.

        Batches have one number of rows where they can, since oneDNN compiles its products anew for each shape.
        """
        count = np.searchsorted(np.cumsum(sizes), self._batch_rows)
        if count == 0:
            return sets[:1], sizes[:1]
        room = self._batch_rows - sizes[:count].sum()
        fills_room = sizes[count:] >= room if may_cut else sizes[count:] == room
        if not fills_room.any():
            return sets[:count], sizes[:count]
        last = count + fills_room.argmax()
        return np.append(sets[:count], sets[last]), np.append(sizes[:count], room)

    def _random_rows(self, sets: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The values of that many rows of each set."""
        whole_sizes = self.records.sizes[sets]
        if (sizes == whole_sizes).all():
            return self.records.values[self.records.rows_of(sets)]
        chosen = [
            rng.choice(whole, size, replace=False) if size < whole else np.arange(whole)
            for whole, size in zip(whole_sizes, sizes, strict=True)
        ]
        return self.records.values[np.concatenate(chosen) + np.repeat(self.records.starts[sets], sizes)]

    def _partly_told(self, conditions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Hides some sources of some conditions, and all of a few."""
        count = len(conditions)
        is_source_told = _random_mask(rng, _LACKING_COLUMNS, np.ones(count, int), self._sources.max(initial=0) + 1)
        is_set_told = rng.random((count, 1)) > (_UNCONDITIONED_OWN if self._is_own else _UNCONDITIONED_ROWS)
        return conditions * (is_source_told[:, self._sources] & is_set_told)


def _random_mask(rng: np.random.Generator, share: float, sizes: np.ndarray, columns: int) -> np.ndarray:
    """Which cells of sets of those sizes are shown. That `share` of the sets hide cells, each at a rate of its own."""
    is_affected = rng.random((len(sizes), 1)) < share
    rates = is_affected * rng.uniform(0, 0.6, (len(sizes), 1)) ** 1.5
    return rng.random((sizes.sum(), columns)) >= np.repeat(rates, sizes, 0)
