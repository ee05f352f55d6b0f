"""The size of a `RowModel` and of its training, by the size of the data."""

import dataclasses
from typing import Any

import keras
import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.tables.row_model import RowSizes


@dataclasses.dataclass(frozen=True)
class PartPlan:
    sizes: RowSizes
    steps: int
    batch_rows: int
    learning_rate: float
    weight_decay: float

    @classmethod
    def of(cls, records: Records, has_neighbors: bool = False) -> "PartPlan":
        rows, columns = records.values.shape
        batch_rows = int(np.clip(min(8192 // columns, rows // 2), 16, 256))

        def plan(sizes: tuple[int, int, int, int], passes: int, rate: float, decay: float) -> "PartPlan":
            steps = int(np.clip(passes * rows / batch_rows, 300, 30_000))
            return cls(RowSizes(*sizes, has_neighbors), steps, batch_rows, rate, decay)

        if rows < 3000:
            return plan((24, 1, 2, 0), 80, 3e-3, 0.5)
        if rows < 20_000 or columns > 50:
            return plan((32, 1, 3, 1), 25, 4e-3, 0.2)
        return plan((64, 2, 5, 3), 50, 5e-3, 0.05)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "PartPlan":
        return cls(**{**fields, "sizes": RowSizes(**fields["sizes"])})

    def optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(weight_decay=self.weight_decay, beta_2=0.99, global_clipnorm=1.0)
