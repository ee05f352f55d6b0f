"""A set flow as `SetDensity` fits it: with the schema of its columns, the record of its fit, and its folds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import on_grids
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.folds import DensityRecord, HasFolds
from tfp_setflow.sets.batches import Sets, as_ragged
from tfp_setflow.sets.set_flow import SetFlow

UNCALIBRATED_SAMPLES = 16  # of z, in the bounds from which Bayes' rule alone gives classes


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedFlow(HasFolds[SetFlow], SetFlow):
    """Its samples keep to the grids and bounds of its columns."""

    def __init__(self, schema: Schema, record: DensityRecord, **settings: Any) -> None:
        super().__init__(**settings)
        self.schema = schema
        self._keep_record(record)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @classmethod
    def of(cls, model: SetFlow, schema: Schema, record: DensityRecord, weights: Sequence[np.ndarray]) -> "FittedFlow":
        """`weights` are flat: the model's own, and then each fold's."""
        fitted = cls._from_settings(model._settings() | {"schema": dataclasses.asdict(schema), "record": vars(record)})
        fitted.assign_fits(weights)
        fitted.adapted.assign(1)
        return fitted

    def _new_network(self) -> SetFlow:
        return SetFlow._from_settings(SetFlow._settings(self))

    @property
    def _is_reparameterized(self) -> bool:
        is_rounded = any(column.grid or column.low for column in self.schema.columns)
        return super()._is_reparameterized and not is_rounded

    def _as_values(self, drawn: tf.Tensor) -> tf.Tensor:
        columns = self.schema.columns
        # A point's attributes, such as its colour, keep to their range.
        attributes = range(3, self.entity_size) if self.is_surface else ()
        is_bounded = np.array([column.low is not None for column in columns])
        if not is_bounded.any():
            return super()._as_values(on_grids(self.schema, drawn, attributes))

        # The flow's density reaches below 0 also where no value did. Such a draw becomes 0 in a column that had zeros,
        # and elsewhere its mirror image.
        has_zeros = np.array([column.low is not None and column.low.is_atom for column in columns])
        drawn = tf.where(is_bounded & (drawn < 0), tf.where(has_zeros, np.float64(0), -drawn), drawn)
        drawn = on_grids(self.schema, drawn, attributes)
        is_rounded_out = is_bounded & ~has_zeros & (drawn <= 0)
        least_values = np.array([_least_positive(column) for column in columns])
        return super()._as_values(tf.where(is_rounded_out, least_values, drawn))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"schema": dataclasses.asdict(self.schema), "record": self._record_settings()}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "FittedFlow":
        if settings.get("table"):
            raise ValueError("this file holds the model of a table too: open it with tfp_setflow.load")
        settings.pop("table", None)
        schema = Schema.from_dict(settings.pop("schema"))
        record = DensityRecord(**settings.pop("record"))
        return cls(schema, record, preset=Architecture.from_dict(settings.pop("architecture")), **settings)


def schema_of(flow: SetFlow) -> Schema:
    """A flow that was trained by hand knows no names, and calls its classes 0, 1 and so on."""
    if isinstance(flow, FittedFlow):
        return flow.schema
    columns = tuple(map(Column, default_names(flow.entity_size)))
    if not flow.num_classes:
        return Schema(columns)
    label = Column("class", "category", categories=tuple(map(str, range(flow.num_classes))))
    return Schema(columns, (label,))


def record_of(flow: SetFlow) -> DensityRecord:
    """A flow that was trained by hand has no folds, and takes its classes to be equally common."""
    if isinstance(flow, FittedFlow):
        return flow.record
    return DensityRecord(classes=list(range(flow.num_classes)), class_sizes=[1] * flow.num_classes)


def framed(flow: SetFlow, sets: Sequence[np.ndarray]) -> Records:
    """The rows as the flow sees them, after any normalising."""
    return Records.of_sets([flow.normalization.of(rows).transform(rows) for rows in sets])


def calibrated_samples(flow: SetFlow) -> int:
    """Of z, in the bounds that a classifier is calibrated on."""
    return 1 if flow.is_surface else 4


def class_samples(flow: SetFlow) -> int:
    """Of z, in the bounds that a fitted flow gives its classes by."""
    return calibrated_samples(flow) if record_of(flow).head else UNCALIBRATED_SAMPLES


def class_log_likelihoods(flow: SetFlow, sets: Sets, importance_samples: int) -> np.ndarray:
    """Each set's log-likelihood under each class, [sets, classes]."""
    sets = as_ragged(sets, flow.entity_size)
    scores = [flow.log_prob(sets, label, importance_samples=importance_samples) for label in range(flow.num_classes)]
    remote = np.flatnonzero(np.isinf(scores).all(0))
    if len(remote):
        raise ValueError(f"set {remote[0]} is too far from every class to be classified")
    return np.transpose(scores)


def _least_positive(column: Column) -> float:
    """On the column's grid, if it has one."""
    if not column.grid:
        return float(np.finfo(float).tiny)
    steps = np.ceil(column.grid.least / column.grid.step - 1e-6) - 1
    return float(f"{column.grid.least - steps * column.grid.step:.12g}")
