"""Everything that a fitted regressor knows, as one Keras model, so that it is saved as the others are."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.models.base import FlowModel
from tfp_setflow.regression.cell_predictive import CellPredictive
from tfp_setflow.regression.hints import Hints, HintSizes
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import TargetCells


@dataclasses.dataclass
class RegressorRecord:
    """The estimator's own state, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: list[list[float]] = dataclasses.field(default_factory=list)  # sorted reaches: [rows][D], or two sides
    report: dict[str, Any] = dataclasses.field(default_factory=dict)


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Ensemble(FlowModel):
    """An even mixture of flows, which read encoded features through `hints` and model the targets on the real line.

    A lone target whose column has a scale follows `target_cells`. Several targets have a `Support`, as has a lone one
    in a file of format 1, which has no hints either. An `anchored` member models how far the target's place is
    from the local estimate, which is the last of the hints.
    """

    def __init__(
        self,
        members: Sequence[RegressionFlow],
        schema: Schema,
        is_scalar: bool,
        record: RegressorRecord,
        hints: Hints | None = None,
        anchored: Sequence[bool] = (),
    ) -> None:
        super().__init__("float32", "ensemble")
        self.members, self.schema, self.is_scalar, self.record = list(members), schema, is_scalar, record
        self.hints, self.anchored = hints, tuple(anchored)

    def distribution(self, numbers: Any, texts: Any) -> Predictive:
        """For rows as `read_features` returns them."""
        features, flows = encode_features(self.schema, numbers, texts), [member.bijector for member in self.members]
        features = features if self.hints is None else self.hints(features)
        conditions = [flow._condition_tensor(features, tf.float64) for flow in flows]
        if not (column := self.schema.columns[0]).scale:
            return Predictive(flows, tf.stack(conditions, -2), Support(self.schema.columns), self.is_scalar)
        parts = zip(self.members, conditions, self.anchored, strict=True)
        origins = tf.zeros_like(features[:, -1:]), features[:, -1:]
        conditions = [tf.concat([own, member._log_levels(own), origins[on]], -1) for member, own, on in parts]
        return CellPredictive(flows, tf.stack(conditions, -2), TargetCells(column), self.is_scalar)

    def _settings(self) -> dict[str, Any]:
        described = {"schema": dataclasses.asdict(self.schema), "is_scalar": self.is_scalar}
        described |= {"hints": None if self.hints is None else dataclasses.asdict(self.hints.sizes)}
        described |= {"anchored": self.anchored}
        return {"members": [member.get_config() for member in self.members], **described, "record": vars(self.record)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "Ensemble":
        members = [RegressionFlow.from_config(member) for member in settings["members"]]
        schema, record = Schema.from_dict(settings["schema"]), RegressorRecord(**settings["record"])
        hints = Hints(HintSizes.from_dict(settings["hints"])) if settings.get("hints") else None
        return cls(members, schema, settings["is_scalar"], record, hints, settings.get("anchored", ()))
