"""The size of a `RowModel` and of its training, which follow the size of the table.

Each setting is given for a small, a medium and a large table, and moves smoothly between those. A checkpoint stores the
plan, so a fit that is resumed keeps the one that it began with.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.training.sizing import by_size

_SMALL_ROWS = 1500
_MEDIUM_ROWS = 8000
_LARGE_ROWS = 22_000
# A step's cost grows with the columns, so a wide table is planned as if it had no more rows than this.
_MOST_ROWS_BY_COLUMNS: dict[float, float] = {32: _LARGE_ROWS, 80: _MEDIUM_ROWS}
_BATCH_CELLS = 8192
_WIDTH_MULTIPLE = 8
# In the mixed model a row costs the cube of its numbers. Small tables can afford more, and rely on it most.
_MOST_MIXED_NUMBERS_BY_ROWS: dict[float, float] = {2000: 64, 16_000: 32}
_MIXED_BATCH_COST = 256 * 24**3  # Up to 24 numbers, a batch keeps its rows.
_LEAST_BATCH_ROWS = 16
# The mixed model has won only on sets that are ordered or no larger than this. On the schools, whose median is 47
# rows, the network reaches the same likelihood from the simpler start, and ranks the extreme schools as odder.
_MOST_UNORDERED_MIXED_ROWS = 32


@dataclasses.dataclass(frozen=True)
class PartPlan:
    """The plan of one of a table's two parts: the model of its rows, or that of its sets' own columns."""

    sizes: RowSizes
    steps: int
    batch_rows: int
    learning_rate: float
    weight_decay: float

    @classmethod
    def of(cls, records: Records, has_neighbors: bool = False) -> "PartPlan":
        rows, columns = records.values.shape
        planned_rows = min(rows, by_size(columns, _MOST_ROWS_BY_COLUMNS))

        def setting(small: float, medium: float, large: float) -> float:
            return by_size(planned_rows, {_SMALL_ROWS: small, _MEDIUM_ROWS: medium, _LARGE_ROWS: large})

        sizes = RowSizes(
            width=_WIDTH_MULTIPLE * round(setting(24, 32, 64) / _WIDTH_MULTIPLE),
            depth=round(setting(1, 1, 2)),
            components=round(setting(2, 3, 5)),
            waves=round(setting(0, 1, 3)),
            has_neighbors=has_neighbors,
        )
        batch_rows = int(np.clip(min(_BATCH_CELLS // columns, rows // 2), _LEAST_BATCH_ROWS, 256))
        epochs = setting(80, 25, 50)
        return cls(
            sizes,
            steps=int(np.clip(epochs * rows / batch_rows, 300, 30_000)),
            batch_rows=batch_rows,
            learning_rate=setting(3e-3, 4e-3, 5e-3),
            weight_decay=setting(0.5, 0.2, 0.05),
        )

    def for_columns(self, columns: Sequence[Column], set_sizes: np.ndarray | None = None) -> "PartPlan":
        """With a mixed model for rows that have numbers, if those are few and the sets are small or ordered.

        The part of the own columns has no `set_sizes`, and no mixed model.
        """
        numbers = sum(not column.is_listed for column in columns)
        has_mixed_model = False
        if set_sizes is not None and 0 < numbers <= by_size(set_sizes.sum(), _MOST_MIXED_NUMBERS_BY_ROWS):
            has_mixed_model = self.sizes.has_neighbors or bool(np.median(set_sizes) <= _MOST_UNORDERED_MIXED_ROWS)
        sizes = dataclasses.replace(self.sizes, has_mixed_model=has_mixed_model, keeps_to_range=True)
        if not has_mixed_model:
            return dataclasses.replace(self, sizes=sizes)
        affordable_rows = max(_MIXED_BATCH_COST // numbers**3, _LEAST_BATCH_ROWS)
        return dataclasses.replace(self, sizes=sizes, batch_rows=min(self.batch_rows, affordable_rows))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "PartPlan":
        return cls(**{**fields, "sizes": RowSizes(**fields["sizes"])})

    def optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(weight_decay=self.weight_decay, beta_2=0.99, global_clipnorm=1.0)
