"""Everything that a fitted regressor knows, as one Keras model, so that it is saved as the others are."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.distributions.predictive import Predictive
from tfp_setflow.distributions.support import Support
from tfp_setflow.models.base import FlowModel
from tfp_setflow.models.regression.regression_flow import RegressionFlow


@dataclasses.dataclass
class RegressorRecord:
    """The estimator's own state, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: list[list[float]] = dataclasses.field(default_factory=list)  # sorted scores, [rows][D]
    report: dict[str, Any] = dataclasses.field(default_factory=dict)


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Ensemble(FlowModel):
    """An even mixture of flows, which read encoded features and model the targets on the real line."""

    def __init__(
        self, members: Sequence[RegressionFlow], schema: Schema, is_scalar: bool, record: RegressorRecord
    ) -> None:
        super().__init__("float32", "ensemble")
        self.members, self.schema, self.is_scalar, self.record = list(members), schema, is_scalar, record

    def distribution(self, numbers: Any, texts: Any) -> Predictive:
        """For rows as `read_features` returns them."""
        features, flows = encode_features(self.schema, numbers, texts), [member.bijector for member in self.members]
        conditions = tf.stack([flow._condition_tensor(features, tf.float64) for flow in flows], -2)
        return Predictive(flows, conditions, Support(self.schema.columns), self.is_scalar)

    def _settings(self) -> dict[str, Any]:
        described = {"schema": dataclasses.asdict(self.schema), "is_scalar": self.is_scalar}
        return {"members": [member.get_config() for member in self.members], **described, "record": vars(self.record)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "Ensemble":
        members = [RegressionFlow.from_config(member) for member in settings["members"]]
        schema, record = Schema.from_dict(settings["schema"]), RegressorRecord(**settings["record"])
        return cls(members, schema, settings["is_scalar"], record)
