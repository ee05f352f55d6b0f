"""The classical answer for one target, from which a regressor's flows start: a mixed model whose trends go on.

Among the training rows it gives the mean and the deviation that the flows' values count from. For a row unlike those it
gives more: how far each trend has gone on past their end, and the variance that the flows know nothing of, since no
training row lay that far out or belonged to a new entity. `start_fitting.py` fits it.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.regression.design import Design, field_of, filled_shares

_FARTHEST_SHARE = 2.0  # of its range: how far past the training rows a feature counts
_FARTHEST_TIME = 10.0


@dataclasses.dataclass(frozen=True)
class Onward:
    """How the target goes on past the training rows' time. Distances are in shares of that time."""

    earlier_slope: float = 0.0
    later_slope: float = 0.0
    own_share: float = 0.0  # of an entity's own slope, that goes on
    walk: float = 0.0  # the variance that is added for each unit of distance
    drift: float = 0.0  # and for each unit of its square
    slowing: float = 0.0  # the rate at which all later slopes die away


def slowed(distances: tf.Tensor | np.ndarray, rate: float) -> tf.Tensor:
    """How far a slope of 1 leads, if it dies away at that rate past 0."""
    if not rate:
        return tf.convert_to_tensor(distances)
    return tf.minimum(distances, 0) - tf.math.expm1(-rate * tf.maximum(distances, 0)) / rate


@dataclasses.dataclass(frozen=True)
class StartRecord:
    """All of a start but its arrays. Variances are of the standardised target."""

    design: Design
    entities: int
    center: float  # of the target
    deviation: float
    noise: float
    usual_variance: float  # of a training row
    stranger_factor: float  # on the entities' covariance, for a new one
    onward: Onward

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "StartRecord":
        return cls(**{**fields, "design": Design.from_dict(fields["design"]), "onward": Onward(**fields["onward"])})


class Estimate(NamedTuple):
    """Each is [rows], in the target's units."""

    mean: tf.Tensor  # at the nearest point within the training rows' ranges
    deviation: tf.Tensor  # as a training row would have it
    continued: tf.Tensor  # what the trends add past those ranges
    added_variance: tf.Tensor  # 0 for a row like the training rows
    is_known: tf.Tensor  # whether training had the row's entity


class Start(Network):
    """Maps inputs [rows, size] to an `Estimate`, in float64. None of it is trained by gradients."""

    def __init__(self, record: StartRecord) -> None:
        super().__init__("float64")
        self.record = record
        design = record.design
        random_size = design.random_size

        def array(*shape: int) -> Parameter:
            return Parameter(np.zeros(shape), "float64", trainable=False)

        columns = len(design.sharing().blocks) + len(design.tilting)
        self.coefficients = array(columns, 2)  # for known entities, and for new ones
        self.end_slopes = array(2, len(design.axes))  # below and above each axis's range
        self.end_variances = array(2, len(design.axes))  # of those slopes
        # The last entity is any new one.
        self.entity_keys = array(record.entities + 1)  # in ascending order
        self.effects = array(record.entities + 1, random_size)
        self.covariances = array(record.entities + 1, random_size, random_size)

    def call(self, inputs: tf.Tensor) -> Estimate:
        record = self.record
        design = record.design
        entity = self._entity(inputs)
        is_new = (entity == record.entities) & bool(record.entities)
        effects = tf.gather(self.effects(tf.float64), entity)
        random = design.random(inputs)
        fixed = tf.concat([design.fixed(inputs), design.tilts(inputs)], 1)
        of_known, of_new = tf.unstack(fixed @ self.coefficients(tf.float64), 2, 1)
        mean = tf.where(is_new, of_new, of_known) + tf.reduce_sum(random * effects, 1)

        covariances = tf.gather(self.covariances(tf.float64), entity)
        of_effects = tf.reduce_sum(random[:, :, None] * covariances * random[:, None], (1, 2))
        variance = tf.where(is_new, np.float64(record.usual_variance), record.noise + of_effects)
        of_stranger = tf.maximum(record.noise + record.stranger_factor * of_effects - variance, 0)

        continued, added_variance = self._past_ranges(inputs, effects, covariances)
        added_variance += tf.where(is_new, of_stranger, 0)
        return Estimate(
            mean=record.center + record.deviation * mean,
            deviation=record.deviation * tf.sqrt(variance),
            continued=record.deviation * continued,
            added_variance=record.deviation**2 * added_variance,
            is_known=entity < record.entities,
        )

    def held_to_ranges(self, encoded: tf.Tensor) -> tf.Tensor:
        """The encoded features, stopped where this start takes over, so that a network does not go on as well."""
        design = self.record.design
        low = np.full(encoded.shape[1], -np.inf)
        high = np.full(encoded.shape[1], np.inf)
        for axis in (*design.axes, *([design.clock.axis] if design.clock else [])):
            if axis.place < len(low):
                low[axis.place] = axis.low
                high[axis.place] = axis.high
        return tf.where(tf.math.is_finite(encoded), tf.clip_by_value(encoded, low, high), encoded)

    def _entity(self, inputs: tf.Tensor) -> tf.Tensor:
        if not self.record.entities:
            return tf.zeros(tf.shape(inputs)[:1], tf.int32)
        known = self.entity_keys(tf.float64)
        keys = self.record.design.keys(inputs)
        index = tf.searchsorted(known[:-1], keys)
        return tf.where(tf.gather(known, index) == keys, index, self.record.entities)

    def _past_ranges(
        self, inputs: tf.Tensor, effects: tf.Tensor, covariances: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the distances from the training rows add to the mean and to the variance."""
        design = self.record.design
        excess = _excess(filled_shares(design.axes, inputs), _FARTHEST_SHARE) * field_of(design.axes, "goes_on")
        slopes = tf.where(excess < 0, *tf.unstack(self.end_slopes(tf.float64)))
        slope_variances = tf.where(excess < 0, *tf.unstack(self.end_variances(tf.float64)))
        continued = tf.reduce_sum(excess * slopes, 1)
        variance = tf.reduce_sum(excess**2 * slope_variances, 1)
        for column, index in enumerate(design.own_slopes, 1):
            distance = excess[:, index] / field_of(design.axes, "deviation")[index]
            continued += distance * effects[:, column]
            variance += distance**2 * covariances[:, column, column]
        if not design.clock:
            return continued, variance

        onward = self.record.onward
        distance = _excess(design.times(inputs)[:, 0], _FARTHEST_TIME)
        slope = tf.where(distance < 0, np.float64(onward.earlier_slope), np.float64(onward.later_slope))
        drift = onward.drift
        if design.entity_places:
            slope += onward.own_share * effects[:, design.time_slope]
            drift += covariances[:, design.time_slope, design.time_slope]
        continued += slowed(distance, onward.slowing) * slope
        return continued, variance + tf.abs(distance) * onward.walk + distance**2 * drift


def _excess(shares: tf.Tensor, farthest: float) -> tf.Tensor:
    """How far they lie below 0 or above 1. A rounding error does not count."""
    excess = tf.clip_by_value(shares - tf.clip_by_value(shares, 0, 1), -farthest, farthest)
    return tf.where(tf.abs(excess) > 1e-9, excess, 0)
