"""A member's flow, moved and stretched for each row: value = origin + scale * flow(noise).

A row that is unlike the training rows has a variance that the flow knows nothing of, and `widened` stretches the flow
by that. The flow's shape is that of the usual errors, and would be a caricature if it were magnified much. So as the
stretch grows, one member after another gives way to a normal distribution with the same centre and spread.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result
from tfp_setflow.bijectors.target_map import TargetMap

_MATCHED_SCORE = 1.645  # A flow's spread is that of a normal distribution with the same 90% interval.
_MOST_STRETCH = 2.0  # past which every member is normal
_VARIANCE_DOUBT = 0.7  # the deviation of the logarithm of an added variance, which gives the mixture longer tails


class Placement(NamedTuple):
    """Float64 [..., D], and [..., 1] for the last."""

    origin: tf.Tensor
    scale: tf.Tensor
    is_normal: tf.Tensor  # 1 where the noise itself stands for the flow, and else 0

    def beside(self, encoded: tf.Tensor) -> tf.Tensor:
        """The condition of a `PlacedFlow`, from its encoder's output."""
        return tf.concat([encoded, *self], -1)


class PlacedFlow:
    """It has as much of a `TargetMap` as a `Predictive` uses."""

    def __init__(self, flow: TargetMap) -> None:
        self._flow = flow
        self.size = flow.size
        self.tolerance = flow.tolerance
        self.has_sde = flow.has_sde

    def sketch(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        encoded, (origin, scale, is_normal) = self._split(condition)
        return origin + scale * tf.where(is_normal > 0, noise, self._flow.sketch(noise, encoded))

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        encoded, (origin, scale, is_normal) = self._split(context.condition)
        inner = value if forward else (value - origin) / scale
        moved, log_det = self._flow._pass(forward, inner, dataclasses.replace(context, condition=encoded))
        moved = tf.where(is_normal > 0, inner, moved)
        log_det = tf.where(is_normal[..., 0] > 0, np.float64(0), log_det)
        log_scale = tf.reduce_sum(tf.math.log(scale), -1)
        return (origin + scale * moved, log_det + log_scale) if forward else (moved, log_det - log_scale)

    def _split(self, condition: tf.Tensor) -> tuple[tf.Tensor, Placement]:
        sizes = [self._flow.encoder.width, self.size, self.size, 1]
        encoded, *parts = tf.split(condition, sizes, -1)
        return encoded, Placement(*parts)


def center_of(flow: TargetMap, encoded: tf.Tensor) -> tf.Tensor:
    """[rows, D]: where the flow takes noise of 0, which for one target is its median."""
    return flow.sketch(tf.zeros([flow.size], tf.float64), encoded)


def widened(
    flow: TargetMap, encoded: tf.Tensor, usual: Placement, variance: tf.Tensor, member: int, members: int
) -> Placement:
    """With a `variance` [rows, D] added. The first members take more than their share, and are the soonest normal."""
    factors = np.exp(-_VARIANCE_DOUBT * scipy.special.ndtri((np.arange(members) + 0.5) / members))
    own_variance = variance * factors[member] / factors.mean()

    def stretched() -> Placement:
        steps = _MATCHED_SCORE * np.eye(flow.size)
        noise = np.concatenate([np.zeros((1, flow.size)), steps, -steps])
        center, above, below = tf.split(flow.sketch(noise[:, None], encoded), [1, flow.size, flow.size])
        spread = tf.maximum(tf.norm(above - below, axis=0) / (2 * _MATCHED_SCORE), 1e-30)
        stretch = tf.sqrt(1 + own_variance / tf.square(usual.scale * spread))
        is_normal = tf.reduce_max(stretch, -1, keepdims=True) > _MOST_STRETCH ** ((member + 1) / members)
        return Placement(
            origin=usual.origin + usual.scale * center[0] * tf.where(is_normal, np.float64(1), 1 - stretch),
            scale=usual.scale * stretch * tf.where(is_normal, spread, 1),
            is_normal=tf.cast(is_normal, tf.float64),
        )

    return tf.cond(tf.reduce_any(variance > 0), stretched, lambda: usual)
