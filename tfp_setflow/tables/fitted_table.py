"""The model of a table as `SetDensity` fits it: with what its file must hold besides its weights."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfp_setflow.columns.records import TableSets
from tfp_setflow.models.folds import Answer, DensityRecord, FoldModel, count_folds, fingerprint
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.tables.table_model import TableModel
from tfp_setflow.training.weights import assign_flat_weights, flat_weights


@dataclasses.dataclass
class TableRecord(DensityRecord):
    numbers: list[str] = dataclasses.field(default_factory=list)  # the columns of an array, in their order
    set_dtype: str = "int64"  # of the set column


def fingerprints(sets: TableSets, ignored_bits: int = 0) -> list[str]:
    """Of each set with its own columns, in any order of its rows."""
    rows, own = (np.where(part.is_known, np.nan_to_num(part.values, nan=np.inf), -np.inf) for part in sets)
    return [
        fingerprint(each, ignored_bits) + fingerprint(its[None], ignored_bits)[:4]
        for each, its in zip(np.split(rows, sets.rows.starts[1:]), own, strict=True)
    ]


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedTable(TableModel):
    """It also holds the weights of one model for each fold, so that it scores its own data without having seen it."""

    record: TableRecord

    @classmethod
    def of(cls, model: TableModel, record: TableRecord, weights: Sequence[np.ndarray]) -> "FittedTable":
        """`weights` are flat: the model's own, and then each fold's."""
        fitted = cls._from_settings(model._settings() | {"record": vars(record)})
        assign_flat_weights(fitted, weights[0])
        fitted.embedding.assign(model.embedding.weight)
        fitted.fold_weights.assign(np.reshape(weights[1:], fitted.fold_weights.weight.shape))
        return fitted

    def without_fold(self, fold: int, ask: Callable[[TableModel], Answer]) -> Answer:
        """What the fit that left out a fold answers."""

        def build() -> TableModel:
            twin = TableModel._from_settings(self._settings())
            twin.embedding.assign(self.embedding.weight)
            return twin

        return self._fold_model.answer(build, self.fold_weights.weight[fold].numpy(), ask)

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "record": vars(self.record)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "FittedTable":
        model = super()._from_settings(settings)
        model.record, model._fold_model = TableRecord(**settings["record"]), FoldModel()
        shape = count_folds(model.record), len(flat_weights(model))
        model.fold_weights, model.trainable = Parameter(np.zeros(shape), "float64", trainable=False), False
        return model
