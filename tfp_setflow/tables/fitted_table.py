"""The model of a table as `SetDensity` fits it: with the record of its fit, and its folds."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from tfp_setflow.models.folds import DensityRecord, HasFolds
from tfp_setflow.tables.table_model import TableModel


@dataclasses.dataclass
class TableRecord(DensityRecord):
    numbers: list[str] = dataclasses.field(default_factory=list)  # the columns of an array, in their order
    set_dtype: str = "int64"  # of the set column
    time_column: int | None = None  # its index among the columns of the rows
    time_step: dict[str, Any] | None = None  # the fields of a `TimeStep`


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedTable(HasFolds[TableModel], TableModel):
    record: TableRecord

    @classmethod
    def of(cls, model: TableModel, record: TableRecord, weights: Sequence[np.ndarray]) -> Self:
        """`weights` are flat: the model's own, and then each fold's."""
        fitted = cls._from_settings(model._settings() | {"record": vars(record)})
        fitted.assign_fits(weights)
        fitted.embedding.assign(model.embedding.weight)
        return fitted

    def _new_network(self) -> TableModel:
        network = TableModel._from_settings(TableModel._settings(self))
        network.embedding.assign(self.embedding.weight)
        return network

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"record": self._record_settings()}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        model = super()._from_settings(settings)
        model._keep_record(TableRecord(**settings["record"]))
        model.trainable = False
        return model
