"""The classical part of a regressor, which says where its flows stand for each row, and how much wider they must be.

It has a `Start` for each target, and the `Gaps`. Where the table has entities or a time that matters, the flows are
anchored: they model the start's standardised errors, and read its mean and deviation as features. Elsewhere they model
the targets themselves, and the start only carries them on past the training rows.

A known entity's own history often says more than a filled gap does, or than features that have left their range. So
there is a second start for each target, which reads no feature but time, and such rows lean on it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import Network
from tfp_setflow.regression.derived_features import DerivedFeatures
from tfp_setflow.regression.gaps import GapRecord, Gaps
from tfp_setflow.regression.start import Estimate, Start, StartRecord


@dataclasses.dataclass(frozen=True)
class Anchoring:
    """Each list has a number for each target."""

    lowest: list[float]  # of the means that the flows read
    highest: list[float]
    history_variances: list[float]  # of the difference between a start's means and its history's

    def features(self, means: tf.Tensor | np.ndarray, deviations: tf.Tensor | np.ndarray) -> tf.Tensor:
        held = tf.clip_by_value(means, np.array(self.lowest), np.array(self.highest))
        return tf.concat([held, tf.math.log(deviations)], 1)


class Reading(NamedTuple):
    """What the members need to know of each row. All but the features are [rows, D]."""

    features: tf.Tensor
    origin: tf.Tensor
    scale: tf.Tensor
    added_variance: tf.Tensor


class Classical(Network):
    """There may be no `starts`, as for very few rows, and `histories` only if there are entities."""

    def __init__(
        self, gaps: Gaps, starts: Sequence[Start], histories: Sequence[Start], anchoring: Anchoring | None
    ) -> None:
        super().__init__("float64")
        self.gaps = gaps
        self.starts = list(starts)
        self.histories = list(histories)
        self.anchoring = anchoring

    def call(self, encoded: tf.Tensor, derived_features: DerivedFeatures) -> Reading:
        filled, gap_variance = self.gaps(encoded)
        zeros = tf.zeros_like(gap_variance)
        if not self.starts:
            return Reading(derived_features(filled), zeros, zeros + 1, gap_variance)
        features = derived_features(self.starts[0].held_to_ranges(filled))
        inputs = tf.concat([filled, features[:, derived_features.sizes.plain :]], 1)
        estimate = _of_all(self.starts, inputs)
        if self.anchoring is None:
            return Reading(features, estimate.continued, zeros + 1, estimate.added_variance + gap_variance)

        if self.histories:
            estimate, gap_variance = self._with_histories(estimate, gap_variance, inputs, encoded, self.anchoring)
        return Reading(
            features=tf.concat([self.anchoring.features(estimate.mean, estimate.deviation), features], 1),
            origin=estimate.mean + estimate.continued,
            scale=estimate.deviation,
            added_variance=estimate.added_variance + gap_variance,
        )

    def _with_histories(
        self, estimate: Estimate, gap_variance: tf.Tensor, inputs: tf.Tensor, encoded: tf.Tensor, anchoring: Anchoring
    ) -> tuple[Estimate, tf.Tensor]:
        """The estimate moved toward the entity's history, and what is then left of the gaps' variance."""
        history = _of_all(self.histories, inputs)
        clock = self.histories[0].record.design.clock
        is_told = estimate.is_known
        if clock:
            is_told &= ~tf.math.is_nan(encoded[:, clock.axis.place, None])
        difference_variance = history.added_variance + np.array(anchoring.history_variances)
        for_gaps = tf.where(is_told, gap_variance / (gap_variance + difference_variance), 0)
        # Far past the training rows, this tends to a mean of the two forecasts that is weighted by their precisions.
        both_variances = sum(each.deviation**2 + each.added_variance for each in (estimate, history))
        for_distance = tf.where(is_told, estimate.added_variance / both_variances, 0)

        share = for_gaps + (1 - for_gaps) * for_distance
        mean = estimate.mean + share * (history.mean - estimate.mean)
        continued = estimate.continued + share * (history.continued - estimate.continued)
        return estimate._replace(mean=mean, continued=continued), (1 - for_gaps) * gap_variance

    def as_dict(self) -> dict[str, Any]:
        """All but the weights."""
        return {
            "gaps": dataclasses.asdict(self.gaps.record),
            "starts": [dataclasses.asdict(start.record) for start in self.starts],
            "histories": [dataclasses.asdict(history.record) for history in self.histories],
            "anchoring": self.anchoring and dataclasses.asdict(self.anchoring),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Classical":
        return cls(
            Gaps(GapRecord.from_dict(fields["gaps"])),
            [Start(StartRecord.from_dict(start)) for start in fields["starts"]],
            [Start(StartRecord.from_dict(history)) for history in fields["histories"]],
            fields["anchoring"] and Anchoring(**fields["anchoring"]),
        )


def _of_all(starts: Sequence[Start], inputs: tf.Tensor) -> Estimate:
    """With an axis for the targets."""
    estimates = [start(inputs) for start in starts]
    return Estimate(*(tf.stack(parts, 1) for parts in zip(*estimates, strict=True)))
