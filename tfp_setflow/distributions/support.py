"""The map between targets that have bounds and the whole real line."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

tfb = tfp.bijectors


@dataclasses.dataclass(frozen=True)
class Range:
    """One target's bounds. The map is a logit between two. Beside one it is a logarithm, linear past `softness`."""

    low: float | None = None
    high: float | None = None
    softness: float = 1.0
    # The density is zero on a bound itself, so a value there is scored this far inside. That moves no mass.
    low_margin: float = 0.0
    high_margin: float = 0.0

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def bijector(self) -> tfp.bijectors.Bijector:
        """Increasing, from the real line into the range."""
        if self.low is not None and self.high is not None:
            return tfb.Sigmoid(np.float64(self.low), np.float64(self.high))
        if self.low is not None:
            return tfb.Softplus(np.float64(self.softness), np.float64(self.low))
        if self.high is not None:
            flip = tfb.Scale(np.float64(-1))
            return tfb.Chain([flip, tfb.Softplus(np.float64(self.softness), np.float64(-self.high)), flip])
        return tfb.Identity()

    def free(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        low, high = self.limits
        inside = tf.where(values <= low, np.float64(low + self.low_margin), values)
        inside = tf.where(values >= high, np.float64(high - self.high_margin), inside)
        bijector = self.bijector()
        log_det = bijector.inverse_log_det_jacobian(inside)
        outside = (values < low) | (values > high) | tf.math.is_inf(values)
        return bijector.inverse(inside), tf.where(outside, np.float64(-np.inf), tf.cast(log_det, tf.float64))


@dataclasses.dataclass(frozen=True)
class Support:
    """The range of each of D targets. All values are float64 [..., D]."""

    ranges: list[Range]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Support":
        return cls([Range(**each) for each in fields["ranges"]])

    @property
    def limits(self) -> np.ndarray:
        """[D, 2]."""
        return np.array([each.limits for each in self.ranges])

    @property
    def snapped_within(self) -> np.ndarray:
        """How far in from each bound, [D, 2], training spread the values that lay on it."""
        return self.limits + [[2 * each.low_margin, -2 * each.high_margin] for each in self.ranges]

    def snap(self, targets: Any) -> tf.Tensor:
        """Puts the values that stand for a bound back on it."""
        (low, high), (above_low, below_high) = self.limits.T, self.snapped_within.T
        return tf.where(targets <= above_low, low, tf.where(targets >= below_high, high, targets))

    def free(self, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The targets on the real line, and the log-determinant of that move: -inf for one outside its range."""
        values, log_dets = zip(*(each.free(targets[..., i]) for i, each in enumerate(self.ranges)), strict=True)
        return tf.stack(values, -1), tf.add_n(log_dets)

    def bound(self, values: tf.Tensor) -> tf.Tensor:
        return tf.stack([each.bijector().forward(values[..., i]) for i, each in enumerate(self.ranges)], -1)
