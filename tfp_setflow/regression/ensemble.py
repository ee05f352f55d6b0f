"""Everything that a fitted regressor knows, as one Keras model, so that it is saved as the other models are.

A row's numbers and texts are encoded by the schema, and then turned into derived features. Each member reads those,
and the even mixture of the members is the row's predictive distribution.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.models.base import FlowModel
from tfp_setflow.regression.cell_predictive import CellPredictive
from tfp_setflow.regression.derived_features import DerivedFeatures, DerivedSizes
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import TargetCells


@dataclasses.dataclass
class RegressorRecord:
    """The estimator's own state, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)  # the fitted ones, such as `n_steps_`
    calibration: list[list[float]] = dataclasses.field(default_factory=list)  # as `summaries.calibration` gives it
    report: dict[str, Any] = dataclasses.field(default_factory=dict)


@keras.saving.register_keras_serializable(package="tfp_setflow")
class Ensemble(FlowModel):
    """An even mixture of flows.

    Args:
        members: The flows.
        schema: The features and the targets. A lone target whose column has a scale follows `target_cells`. Several
            targets have a `Support`, as has a lone one in a file of format 1.
        is_scalar: Whether a row's target is a scalar, and not a vector.
        record: The estimator's own state.
        derived_features: What makes the features that members read. In a file of format 1 they read the encoded ones.
        anchored: For each member, whether it models how far the target's position is from the local estimate, which
            is the last derived feature.
    """

    def __init__(
        self,
        members: Sequence[RegressionFlow],
        schema: Schema,
        is_scalar: bool,
        record: RegressorRecord,
        derived_features: DerivedFeatures | None = None,
        anchored: Sequence[bool] = (),
    ) -> None:
        super().__init__("float32", "ensemble")
        self.members = list(members)
        self.schema = schema
        self.is_scalar = is_scalar
        self.record = record
        self.hints = derived_features  # A file stores their weights under this name.
        self.anchored = tuple(anchored)

    @property
    def neighbor_rows(self) -> int:
        """The number of training rows that it keeps."""
        return 0 if self.hints is None else self.hints.sizes.near_rows

    def distribution(self, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> Predictive:
        """For rows as `read_features` returns them."""
        features = encode_features(self.schema, numbers, texts)
        if self.hints is not None:
            features = self.hints(features)
        flows = [member.bijector for member in self.members]
        encodings = [flow._condition_tensor(features, tf.float64) for flow in flows]
        column = self.schema.columns[0]
        if not column.scale:
            return Predictive(flows, tf.stack(encodings, -2), Support(self.schema.columns), self.is_scalar)

        estimate = features[:, -1:]
        conditions = []
        for member, encoded, is_anchored in zip(self.members, encodings, self.anchored, strict=True):
            origin = estimate if is_anchored else tf.zeros_like(estimate)
            conditions.append(tf.concat([encoded, member._log_levels(encoded), origin], -1))
        return CellPredictive(flows, tf.stack(conditions, -2), TargetCells(column), self.is_scalar)

    def _settings(self) -> dict[str, Any]:
        return {
            "members": [member.get_config() for member in self.members],
            "schema": dataclasses.asdict(self.schema),
            "is_scalar": self.is_scalar,
            "hints": None if self.hints is None else dataclasses.asdict(self.hints.sizes),
            "anchored": self.anchored,
            "record": vars(self.record),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "Ensemble":
        return cls(
            [RegressionFlow.from_config(member) for member in settings["members"]],
            Schema.from_dict(settings["schema"]),
            settings["is_scalar"],
            RegressorRecord(**settings["record"]),
            DerivedFeatures(DerivedSizes.from_dict(settings["hints"])) if settings.get("hints") else None,
            settings.get("anchored", ()),
        )
