"""A set flow as `SetDensity` fits it: with its schema, and what scoring needs to be fair."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import on_grids
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.folds import Answer, DensityRecord, FoldModel, count_folds
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.training.weights import assign_flat_weights, flat_weights


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedFlow(SetFlow):
    """It also holds the weights of one model for each fold, so that it scores its own data without having seen it.

    If its columns are the numbers of a table, it carries the model of that whole `table`, and one file holds both.
    """

    def __init__(self, schema: Schema, record: DensityRecord, table: FittedTable | None, **settings: Any) -> None:
        super().__init__(**settings)
        count, size = count_folds(record), len(flat_weights(self))
        self.schema, self.record, self.table, self._fold_model = schema, record, table, FoldModel()
        self.fold_weights = Parameter(np.zeros((count, size)), "float64", trainable=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @classmethod
    def of(cls, model: SetFlow, schema: Schema, record: DensityRecord, weights: Sequence[np.ndarray]) -> "FittedFlow":
        """`weights` are flat: the model's own, and then each fold's."""
        fitted = cls._from_settings(model._settings() | {"schema": dataclasses.asdict(schema), "record": vars(record)})
        assign_flat_weights(fitted, weights[0])
        fitted.adapted.assign(1)
        fitted.fold_weights.assign(np.reshape(weights[1:], fitted.fold_weights.weight.shape))
        return fitted

    def without_fold(self, fold: int, ask: Callable[[SetFlow], Answer]) -> Answer:
        """What the fit that left out a fold answers."""
        settings, weights = super()._settings(), self.fold_weights.weight[fold].numpy()
        return self._fold_model.answer(lambda: SetFlow._from_settings(settings), weights, ask)

    def _as_values(self, drawn: tf.Tensor) -> tf.Tensor:
        # A point's attributes, such as its colour, keep to their range.
        attributes = range(3, self.entity_size) if self.is_surface else ()
        if not any(column.low for column in self.schema.columns):
            return super()._as_values(on_grids(self.schema, drawn, attributes))
        # The flow's density reaches below 0 also where no value did. Such a draw becomes 0 in a column that had zeros,
        # and elsewhere its mirror image.
        is_bounded = np.array([column.low is not None for column in self.schema.columns])
        has_zeros = np.array([bool(column.low and column.low.is_atom) for column in self.schema.columns])
        drawn = tf.where(is_bounded & (drawn < 0), tf.where(has_zeros, np.float64(0), -drawn), drawn)
        drawn = on_grids(self.schema, drawn, attributes)
        is_rounded_out = is_bounded & ~has_zeros & (drawn <= 0)
        return super()._as_values(
            tf.where(is_rounded_out, np.array(list(map(_least_positive, self.schema.columns))), drawn)
        )

    def _settings(self) -> dict[str, Any]:
        own = {"schema": dataclasses.asdict(self.schema), "record": vars(self.record)}
        return super()._settings() | own | {"table": self.table and self.table._settings()}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "FittedFlow":
        schema, record = Schema.from_dict(settings.pop("schema")), DensityRecord(**settings.pop("record"))
        table = (stored := settings.pop("table", None)) and FittedTable._from_settings(stored)
        return cls(schema, record, table, preset=Architecture.from_dict(settings.pop("architecture")), **settings)


def _least_positive(column: Column) -> float:
    """On the column's grid, if it has one."""
    if not column.grid:
        return float(np.finfo(float).tiny)
    steps = np.ceil(column.grid.least / column.grid.step - 1e-6) - 1
    return float(f"{column.grid.least - steps * column.grid.step:.12g}")
