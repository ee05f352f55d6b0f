"""A set flow as `setflow fit` saves it: with its columns' names, and what scoring needs to be fair."""

import dataclasses
import hashlib
from typing import Any

import keras
import numpy as np

from tfp_setflow.io.options import Layout
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.networks.dense import Parameter

IN_SAMPLE = -1


@dataclasses.dataclass
class Origin:
    """What a model knows of the data that it was fitted on."""

    layout: Layout
    set_size: int = 100  # a usual one
    labels: dict[str, int] = dataclasses.field(default_factory=dict)  # each class, and how many sets it has
    grids: list[list[float]] = dataclasses.field(default_factory=list)  # each column's, from `ties.grid_of`
    folds: dict[str, int] = dataclasses.field(default_factory=dict)  # by `fingerprint`: the fold that held a set out
    reference: dict[str, Any] | None = None  # of anomaly scores
    report: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Origin":
        layout = Layout(**{**fields["layout"], "columns": tuple(fields["layout"]["columns"])})
        return cls(**{**fields, "layout": layout})


def fingerprint(rows: np.ndarray) -> str:
    """The same for any order of the rows."""
    return hashlib.sha256((rows[np.lexsort(rows.T)] + 0.0).astype("<f8").tobytes()).hexdigest()[:16]


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FittedFlow(SetFlow):
    """It also holds the weights of one model for each fold, so that it scores its own data without having seen it."""

    def __init__(self, origin: Origin, **settings: Any) -> None:
        super().__init__(**settings)
        count, size = max(origin.folds.values(), default=IN_SAMPLE) + 1, len(flat_weights(self))
        self.origin, self.fold_weights = origin, Parameter(np.zeros((count, size)), "float64", trainable=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.origin.layout.columns

    @classmethod
    def of(cls, model: SetFlow, origin: Origin, fold_weights: np.ndarray) -> "FittedFlow":
        fitted = cls._from_settings({**model._settings(), "origin": dataclasses.asdict(origin)})
        assign_flat_weights(fitted, flat_weights(model))
        fitted.adapted.assign(1)
        fitted.fold_weights.assign(fold_weights.reshape(fitted.fold_weights.weight.shape))
        return fitted

    def blank(self) -> SetFlow:
        """A model that a fold's weights fit."""
        return SetFlow._from_settings(super()._settings())

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "origin": dataclasses.asdict(self.origin)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "FittedFlow":
        origin, preset = Origin.from_dict(settings.pop("origin")), Architecture.from_dict(settings.pop("architecture"))
        return cls(origin, preset=preset, **settings)


def _flow_weights(model: SetFlow) -> list[keras.Variable]:
    return [weight for layer in model.flow_layers for weight in layer.weights]


def flat_weights(model: SetFlow) -> np.ndarray:
    return np.concatenate([weight.numpy().ravel() for weight in _flow_weights(model)], dtype=np.float64)


def assign_flat_weights(model: SetFlow, flat: np.ndarray) -> None:
    weights = _flow_weights(model)
    ends = np.cumsum([np.prod(weight.shape, dtype=int) for weight in weights])
    for weight, values in zip(weights, np.split(flat, ends[:-1]), strict=True):
        weight.assign(values.reshape(weight.shape).astype(weight.dtype))
