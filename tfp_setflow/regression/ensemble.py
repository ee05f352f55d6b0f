"""Everything that a fitted regressor knows, as one Keras model, so that it is saved as the other models are.

A row's numbers and texts are encoded by the schema, and then turned into derived features. Each member reads those,
and the classical part says where it stands and how much wider it must be. The even mixture of the members is the row's
predictive distribution.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.models.base import FlowModel
from tfp_setflow.regression.cell_predictive import CellPredictive
from tfp_setflow.regression.classical import Classical, Reading
from tfp_setflow.regression.derived_features import DerivedFeatures, DerivedSizes
from tfp_setflow.regression.placed_flow import PlacedFlow, Placement, center_of, widened
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.questions import Questions
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import TargetCells
from tfp_setflow.tracing import traced

_MOST_PROBED_MEMBERS = 3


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
        classical: The classical part. A file of format 6 or earlier has none.
    """

    classical: Classical | None = None  # A released pickle lacks it.

    def __init__(
        self,
        members: Sequence[RegressionFlow],
        schema: Schema,
        is_scalar: bool,
        record: RegressorRecord,
        derived_features: DerivedFeatures | None = None,
        anchored: Sequence[bool] = (),
        classical: Classical | None = None,
    ) -> None:
        super().__init__("float32", "ensemble")
        self.members = list(members)
        self.schema = schema
        self.is_scalar = is_scalar
        self.record = record
        self.hints = derived_features  # A file stores their weights under this name.
        self.anchored = tuple(anchored)
        self.classical = classical

    @property
    def neighbor_rows(self) -> int:
        """The number of training rows that it keeps."""
        return 0 if self.hints is None else self.hints.sizes.near_rows

    @functools.cached_property
    def questions(self) -> Questions:
        """What asks its `distribution`, and keeps the graphs of that."""
        return Questions(self.distribution_in_graphs)

    def distribution(self, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> Predictive:
        """For rows as `read_features` returns them."""
        return self._distribution_given(self._conditions(numbers, texts))

    def distribution_in_graphs(self, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> Predictive:
        """The `distribution` of any number of rows. All graphs that call it share one trace of the networks."""
        if tf.executing_eagerly():
            return self.distribution(numbers, texts)
        return self._distribution_given(self._traced_conditions(numbers, texts))

    @functools.cached_property
    def _traced_conditions(self) -> tf.types.experimental.PolymorphicFunction:
        numbers = tf.TensorSpec([None, len(self.schema.numeric_features)], tf.float64)
        texts = tf.TensorSpec([None, len(self.schema.text_features)], tf.string)
        return traced(self._conditions, numbers, texts)

    def _conditions(self, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> tf.Tensor:
        """[rows, members, C]: what each member's flow is given."""
        reading = self._read(encode_features(self.schema, numbers, texts))
        column = self.schema.columns[0]
        conditions = []
        for index, member in enumerate(self.members):
            encoded, placement = self._placed(index, reading)
            if self.classical is not None:
                placement = widened(
                    member.bijector, encoded, placement, reading.added_variance, index, len(self.members)
                )
            levels = [member._log_levels(encoded)] if column.scale else []
            conditions.append(tf.concat([placement.beside(encoded), *levels], -1))
        return tf.stack(conditions, -2)

    def _distribution_given(self, conditions: tf.Tensor) -> Predictive:
        column = self.schema.columns[0]
        flows = [PlacedFlow(member.bijector) for member in self.members]
        if not column.scale:
            return Predictive(flows, conditions, Support(self.schema.columns), self.is_scalar)
        return CellPredictive(flows, conditions, TargetCells(column), self.is_scalar)

    def centers(self, encoded: tf.Tensor) -> tf.Tensor:
        """[rows, D]: about the medians of the flows' values, for encoded features, by the first few members."""
        reading = self._read(encoded)
        by_member = []
        for index, member in enumerate(self.members[:_MOST_PROBED_MEMBERS]):
            condition, placement = self._placed(index, reading)
            by_member.append(placement.origin + placement.scale * center_of(member.bijector, condition))
        return tf.reduce_mean(by_member, 0)

    def _read(self, encoded: tf.Tensor) -> Reading:
        return read_rows(encoded, self.hints, self.classical, len(self.schema.columns))

    def _placed(self, index: int, reading: Reading) -> tuple[tf.Tensor, Placement]:
        """The output of a member's encoder, and where its flow stands for rows like the training rows."""
        origin = reading.origin
        if self.anchored and self.anchored[index]:
            origin += reading.scale * reading.features[:, -1:]
        encoded = self.members[index].bijector._condition_tensor(reading.features, tf.float64)
        return encoded, Placement(origin, reading.scale, tf.zeros_like(origin[:, :1]))

    def _settings(self) -> dict[str, Any]:
        return {
            "members": [member.get_config() for member in self.members],
            "schema": dataclasses.asdict(self.schema),
            "is_scalar": self.is_scalar,
            "hints": None if self.hints is None else dataclasses.asdict(self.hints.sizes),
            "anchored": self.anchored,
            "classical": None if self.classical is None else self.classical.as_dict(),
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
            Classical.from_dict(settings["classical"]) if settings.get("classical") else None,
        )


def read_rows(encoded: tf.Tensor, derived: DerivedFeatures | None, classical: Classical | None, size: int) -> Reading:
    """For `size` targets. The models of earlier formats lack some parts."""
    if classical is not None and derived is not None:
        return classical(encoded, derived)
    zeros = tf.zeros([tf.shape(encoded)[0], size], tf.float64)
    return Reading(encoded if derived is None else derived(encoded), zeros, zeros + 1, zeros)
