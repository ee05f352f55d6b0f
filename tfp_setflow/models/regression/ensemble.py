"""Everything that a fitted regressor knows, as one Keras model, so that it is saved as the others are."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.columns.encoding import Features
from tfp_setflow.distributions.predictive import Predictive
from tfp_setflow.distributions.support import Support
from tfp_setflow.models.base import StoredModel
from tfp_setflow.models.regression.regression_flow import RegressionFlow


@dataclasses.dataclass(frozen=True)
class Schema:
    """What goes into a regressor and what comes out."""

    features: Features
    support: Support
    targets: list[str]  # what messages call them
    is_scalar: bool

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        parts = Features.from_dict(fields["features"]), Support.from_dict(fields["support"])
        return cls(*parts, fields["targets"], fields["is_scalar"])


@dataclasses.dataclass
class Record:
    """The estimator's own state, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: list[list[float]] = dataclasses.field(default_factory=list)  # sorted scores, [rows][D]


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Ensemble(StoredModel):
    """An even mixture of flows, which read encoded features and model the targets on the real line."""

    def __init__(self, members: Sequence[RegressionFlow], schema: Schema, record: Record) -> None:
        super().__init__("float32", "ensemble")
        self.members, self.schema, self.record = list(members), schema, record

    def distribution(self, numbers: Any, texts: Any) -> Predictive:
        """For rows as `Features.read` returns them."""
        features, flows = self.schema.features.encode(numbers, texts), [member.bijector for member in self.members]
        conditions = tf.stack([flow._condition_tensor(features, tf.float64) for flow in flows], -2)
        return Predictive(flows, conditions, self.schema.support, self.schema.is_scalar)

    def _settings(self) -> dict[str, Any]:
        members = [member.get_config() for member in self.members]
        return {"members": members, "schema": dataclasses.asdict(self.schema), "record": vars(self.record)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "Ensemble":
        members = [RegressionFlow.from_config(member) for member in settings["members"]]
        return cls(members, Schema.from_dict(settings["schema"]), Record(**settings["record"]))
