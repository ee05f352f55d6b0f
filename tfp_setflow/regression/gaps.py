"""Gaps in features that had none in training, of which the flows have learned nothing.

Such a gap is filled with its mean given the row's other features, as if they were jointly normal. The variance that is
left of it, times what that feature is worth to the fitted model, is added to the prediction's. A category that is new
to a one-hot column is such a gap too.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.networks.standardizing import exposed_rows
from tfp_setflow.regression.design import Axis, field_of, shares_of, values_at
from tfp_setflow.regression.start_design import axis_of
from tfp_setflow.regression.structure import Feature

_MOST_AXES = 128
_MOST_ROWS = 10_000  # that the correlations are taken from
_LEAST_VARIANCE = 1e-4
_BLOCK_ROWS = 256
_PROBED_ROWS = 400  # for each feature
_MOST_PROBED_ROWS = 8000  # for all features together


@dataclasses.dataclass(frozen=True)
class GapRecord:
    axes: list[Axis]
    features: list[int]  # a number for each axis, which those of one feature share
    targets: int

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "GapRecord":
        return cls(**{**fields, "axes": [Axis(**axis) for axis in fields["axes"]]})


class Gaps(Network):
    """None of it is trained by gradients."""

    def __init__(self, record: GapRecord) -> None:
        super().__init__("float64")
        self.record = record
        size = len(record.axes)
        self.precision = Parameter(np.eye(size), "float64", trainable=False)  # of the standardised axes
        # The variance of each target for a unit of each axis's, and the most that all together can add.
        self.costs = Parameter(np.zeros((size, record.targets)), "float64", trainable=False)
        self.most_variance = Parameter(np.zeros(record.targets), "float64", trainable=False)

    def call(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoded features with those gaps filled, and the variance [rows, targets] that they add."""
        filled, variances = self.fill(encoded)
        return filled, tf.minimum(variances @ self.costs(tf.float64), self.most_variance(tf.float64))

    def fill(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The filled features, and the variances [rows, axes] of what was filled in."""
        axes = self.record.axes
        standard = _standardized(axes, encoded)

        def of_gaps() -> list[tf.Tensor]:
            rows = tf.where(tf.reduce_any(tf.math.is_nan(standard), 1))
            found = in_blocks(self._given_the_rest, [tf.gather_nd(standard, rows)], 0, _BLOCK_ROWS)
            return [tf.tensor_scatter_nd_update(tf.zeros_like(standard), rows, part) for part in found]

        has_gaps = tf.reduce_any(tf.math.is_nan(standard))
        means, variances = tf.cond(has_gaps, of_gaps, lambda: [tf.zeros_like(standard)] * 2)
        shares = tf.clip_by_value(field_of(axes, "center") + field_of(axes, "deviation") * means, 0, 1)
        axis_of_place = np.full(encoded.shape[1], len(axes))
        axis_of_place[[axis.place for axis in axes]] = np.arange(len(axes))
        values = tf.pad(values_at(axes, shares), [(0, 0), (0, 1)], constant_values=np.nan)
        return tf.where(tf.math.is_nan(encoded), tf.gather(values, axis_of_place, axis=1), encoded), variances

    def _given_the_rest(self, standard: tf.Tensor) -> list[tf.Tensor]:
        """The means and the variances of the gaps, and zeros elsewhere."""
        precision = self.precision(tf.float64)
        is_gap = tf.math.is_nan(standard)
        mask = tf.cast(is_gap, tf.float64)
        covariance = tf.linalg.inv(precision * mask[:, :, None] * mask[:, None] + tf.linalg.diag(1 - mask))
        pull = mask * (tf.where(is_gap, np.float64(0), standard) @ precision)
        return [-tf.linalg.matvec(covariance, pull), mask * tf.linalg.diag_part(covariance)]


def _standardized(axes: list[Axis], encoded: tf.Tensor | np.ndarray) -> tf.Tensor:
    shares = shares_of(axes, encoded)
    shares = tf.where(tf.math.is_nan(shares), shares, tf.clip_by_value(shares, -1, 2))
    return (shares - field_of(axes, "center")) / field_of(axes, "deviation")


def fit_gaps(features: list[Feature], encoded: np.ndarray, targets: int) -> Gaps:
    """Without its costs, which need the trained model. The `features` come in the order of their use."""
    axes: list[Axis] = []
    numbers = []
    for number, feature in enumerate(features):
        has_room = len(axes) + len(feature.places) <= _MOST_AXES
        if has_room and not feature.is_code and not np.isnan(encoded[:, feature.places]).any():
            own = list(filter(None, (axis_of(encoded, place) for place in feature.places)))
            axes += own
            numbers += [number] * len(own)
    gaps = Gaps(GapRecord(axes, numbers, targets))
    sample = encoded[np.random.default_rng(0).permutation(len(encoded))[:_MOST_ROWS]]
    standard = _standardized(axes, sample).numpy()
    standard = standard[~exposed_rows(standard)]
    # One more row, in which no two axes are related, keeps few rows from explaining everything.
    covariance = (standard.T @ standard + np.eye(len(axes))) / (len(standard) + 1)
    gaps.precision.assign(np.linalg.inv(covariance + _LEAST_VARIANCE * np.eye(len(axes))))
    return gaps


def measure_costs(gaps: Gaps, encoded: np.ndarray, centers: Callable[[tf.Tensor], tf.Tensor]) -> None:
    """Blanks each feature in turn, and finds how far that moves the `centers` [rows, targets] of the predictions."""
    features, feature_of_axis = np.unique(gaps.record.features, return_inverse=True)
    if not len(features):
        return
    count = min(_PROBED_ROWS, _MOST_PROBED_ROWS // len(features))
    rows = encoded[np.random.default_rng(0).permutation(len(encoded))[:count]]
    blanked = np.tile(rows, (len(features) + 1, 1, 1))  # The last copy stays whole.
    blanked[feature_of_axis, :, [axis.place for axis in gaps.record.axes]] = np.nan
    filled, variances = gaps.fill(tf.constant(blanked.reshape(-1, rows.shape[1])))

    found = centers(filled).numpy().reshape(len(blanked), len(rows), -1)
    moved = np.square(found[:-1] - found[-1]).mean(1)  # [features, targets]
    unexplained = variances.numpy().reshape(len(blanked), len(rows), -1)[:-1, 0].sum(1)
    gaps.costs.assign((moved / unexplained[:, None])[feature_of_axis])
    gaps.most_variance.assign(np.maximum(found[-1].var(0), moved.max(0)))
