"""A set flow as `SetDensity` fits it: with its schema, and what scoring needs to be fair."""

import dataclasses
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import on_grids
from tfp_setflow.columns.schema import Schema
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.models.weights import assign_flat_weights, flat_weights
from tfp_setflow.networks.dense import Parameter

IN_SAMPLE = -1
Answer = TypeVar("Answer")


@dataclasses.dataclass
class DensityRecord:
    """What a fit of sets leaves besides its weights and its schema, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # the estimator's
    set_size: int = 100  # a usual one
    classes: list[Any] = dataclasses.field(default_factory=list)  # the schema's, as the user gave them
    class_sizes: list[int] = dataclasses.field(default_factory=list)  # in sets
    folds: dict[str, int] = dataclasses.field(default_factory=dict)  # by `fingerprint`: the fold that held a set out
    reference: dict[str, Any] | None = None  # of anomaly scores
    report: dict[str, Any] = dataclasses.field(default_factory=dict)
    array_width: int | None = None  # of the arrays that were fitted, some of whose columns may have been left out


def fingerprint(rows: np.ndarray) -> str:
    """The same for any order of the rows."""
    return hashlib.sha256((rows[np.lexsort(rows.T)] + 0.0).astype("<f8").tobytes()).hexdigest()[:16]


@dataclasses.dataclass
class _FoldModel:
    """One model takes each fold's weights in turn, so that it is traced once. Keras does not look inside this."""

    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    model: SetFlow | None = None


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedFlow(SetFlow):
    """It also holds the weights of one model for each fold, so that it scores its own data without having seen it."""

    def __init__(self, schema: Schema, record: DensityRecord, **settings: Any) -> None:
        super().__init__(**settings)
        count, size = max(record.folds.values(), default=IN_SAMPLE) + 1, len(flat_weights(self))
        self.schema, self.record, self._fold_model = schema, record, _FoldModel()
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
        with self._fold_model.lock:
            if self._fold_model.model is None:
                self._fold_model.model = SetFlow._from_settings(super()._settings())
            assign_flat_weights(self._fold_model.model, self.fold_weights.weight[fold].numpy())
            return ask(self._fold_model.model)

    def _as_values(self, drawn: tf.Tensor) -> tf.Tensor:
        return on_grids(self.schema, drawn)

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "schema": dataclasses.asdict(self.schema), "record": vars(self.record)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "FittedFlow":
        schema, record = Schema.from_dict(settings.pop("schema")), DensityRecord(**settings.pop("record"))
        return cls(schema, record, preset=Architecture.from_dict(settings.pop("architecture")), **settings)
