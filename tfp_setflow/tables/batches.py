"""The batches that a `RowModel` learns from.

Every other step shows sets in sequence, as they are scored and drawn. The steps between show each row among the rest of
its set, with the columns in a random order and some cells hidden, as gaps are filled and rows are judged.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.io.portions import spilled
from tfp_setflow.training.graph_steps import Drawn

MOST_ROWS = 256  # of a set in a batch
_LENGTHS = (32, 32, 64, MOST_ROWS)
_LACKING, _SPOTTY, _SUBSETS = 0.15, 0.15, 0.3  # shares of the sets that lack columns, lack cells, and lack rows


class BatchSampler:
    def __init__(
        self, records: Records, conditions: np.ndarray, sources: np.ndarray, is_own: bool, batch_rows: int
    ) -> None:
        """`sources` has the column of the other model that each entry of a condition is about."""
        self.records, self.conditions, self._sources = records, conditions, sources
        self._is_own, self._batch_rows = is_own, batch_rows

    def followed_by(self, rest: Iterable[tuple[Records, np.ndarray]]) -> "BatchSampler":
        """With further sets and their conditions. The rows of all are then on the disk."""
        parts = itertools.chain([(self.records, self.conditions)], rest)
        values, is_known, sizes, conditions = spilled(
            (rows.values, rows.is_known, rows.sizes, own) for rows, own in parts
        )
        return BatchSampler(Records(values, is_known, sizes), conditions, self._sources, self._is_own, self._batch_rows)

    def conditions_for(self, sets: np.ndarray, in_sequence: bool) -> np.ndarray:
        """Own columns come before the rows in a sequence. Out of it, rows are not told their set's size."""
        is_size = self._sources == self._sources.max(initial=0)
        return self.conditions[sets] * (not in_sequence if self._is_own else in_sequence | ~is_size)

    def batch(self, among: np.ndarray, has_key: bool, step: int, rng: np.random.Generator) -> Drawn:
        records, in_sequence = self.records, step % 2 == 0
        sets = rng.choice(among, min(len(among), self._batch_rows), replace=False)
        sizes = np.minimum(records.sizes[sets], MOST_ROWS if has_key else _LENGTHS[step // 2 % len(_LENGTHS)])
        if not in_sequence:
            sizes = np.where(rng.random(len(sets)) < _SUBSETS, rng.integers(sizes) + 1, sizes)
        sets, sizes = self._filling_a_batch(sets, sizes, has_key)
        whole = records.sizes[sets]
        if (is_cut := sizes < whole).any():
            rows = [
                rng.choice(n, size, replace=False) if cut else np.arange(n)
                for n, size, cut in zip(whole, sizes, is_cut, strict=True)
            ]
            values = records.values[np.concatenate(rows) + np.repeat(records.starts[sets], sizes)]
        else:
            values = records.values[records.rows_of(sets)]

        def shown(share: float, columns: int, counts: int | np.ndarray = 1) -> np.ndarray:
            rates = (rng.random((len(sets), 1)) < share) * rng.uniform(0, 0.6, (len(sets), 1)) ** 1.5
            rates = np.repeat(rates, counts, 0)
            return rng.random((len(rates), columns)) >= rates

        is_known = np.repeat(shown(_LACKING, values.shape[1]), sizes, 0)
        conditions = self.conditions_for(sets, in_sequence)
        conditions *= shown(_LACKING, self._sources.max(initial=0) + 1)[:, self._sources]
        conditions *= rng.random((len(sets), 1)) > (0.3 if self._is_own else 0.05)
        if not in_sequence:
            hides_gaps = np.repeat(rng.random((len(sets), 1)) < 0.5, sizes, 0)
            is_known &= shown(_SPOTTY, values.shape[1], sizes) & ~(hides_gaps & np.isnan(values))
        rows = np.split(np.hstack([values, is_known]), np.cumsum(sizes)[:-1])
        return rows, np.column_stack([conditions, whole, np.full(len(sets), in_sequence)])

    def _filling_a_batch(self, sets: np.ndarray, sizes: np.ndarray, keeps_whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """Batches have one number of rows where they can, since oneDNN compiles its products anew for each shape."""
        if not (count := np.searchsorted(np.cumsum(sizes), self._batch_rows)):
            return sets[:1], sizes[:1]
        room = self._batch_rows - sizes[:count].sum()
        last = count + np.flatnonzero(sizes[count:] == room if keeps_whole else sizes[count:] >= room)[:1]
        return np.append(sets[:count], sets[last]), np.append(sizes[:count], np.full(len(last), room))
