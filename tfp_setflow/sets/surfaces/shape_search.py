"""Searches for whole shapes that explain a partial scan, each a code and a placement.

A guess may hide some of its mass behind one face of the scan's convex hull, which is where a cut lies.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.networks.turns import turned
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel

MOST_HIDDEN = 0.7
_EVIDENCE = 60.0  # points that a scan counts as, since the coarse mixture is not the true surface
_RATES = {"noise": 0.08, "shift": 0.03, "log_scale": 0.015, "tilt": 0.015}


class ShapeHypotheses(NamedTuple):
    """A guess takes a scan's points p to exp(log_scale) p @ turn @ tilt + shift."""

    noise: Any  # [guesses, G], under the prior
    shift: Any  # [guesses, 3]
    log_scale: Any  # [guesses, 1]
    tilt: Any  # [guesses, 3]: the vector part of a quaternion whose scalar part is 1
    turn: Any  # [guesses, 3, 3]

    def rotation(self) -> tf.Tensor:
        shape, axes = tf.shape(self.turn), tf.eye(3, dtype=self.tilt.dtype)
        cross = tf.linalg.cross(tf.broadcast_to(self.tilt[:, None], shape), tf.broadcast_to(axes, shape))
        norm = 1 + tf.reduce_sum(tf.square(self.tilt), -1)[:, None, None]
        return self.turn + self.turn @ (2 * (cross + cross @ cross) / norm)

    def only(self, chosen: Any) -> "ShapeHypotheses":
        return ShapeHypotheses(*(np.asarray(each)[chosen] for each in self))


class ShapeSearch:
    """Scores guesses and improves them. It is traced once for a model."""

    def __init__(self, factors: SurfaceModel) -> None:
        self.factors, how, dtype = factors, factors.passes.framing, factors.passes.dtype
        self._free = ["noise", *["shift"] * bool(how.how), *["log_scale"] * how.scales, *["tilt"] * (how.how == "pose")]
        guesses = ShapeHypotheses(
            *(tf.TensorSpec([None, *own], dtype) for own in ([factors.code_size], [3], [1], [3], [3, 3]))
        )
        given = [
            guesses,
            *(tf.TensorSpec([None, size], dtype) for size in (factors.passes.entity_size, 4)),
            factors.condition_spec,
        ]
        self.judge = tf.function(self._judge, input_signature=given, autograph=False)
        self.improve = tf.function(
            self._improve, input_signature=[*given, tf.TensorSpec([], tf.int32)], autograph=False
        )

    def _judge(
        self, guesses: ShapeHypotheses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each guess's log posterior, and the share of its mass behind each face."""
        coarse, _ = self.factors.coarse(guesses.noise, condition)
        rotation, scale, shift = guesses.rotation(), tf.exp(guesses.log_scale), guesses.shift[:, None]
        placed = turned(points + 0 * scale[..., None], rotation[:, None], self.factors.decoder.columns.normals)
        placed = tf.concat([scale[..., None] * placed[..., :3] + shift, placed[..., 3:]], -1)
        fit = tf.reduce_mean(tf.reduce_logsumexp(log_terms(coarse, placed), -1), -1) + 3 * guesses.log_scale[:, 0]
        normals = faces[:, :3] @ rotation
        limits = tf.reduce_sum(normals * shift, -1) - scale * faces[:, 3]
        mean, deviation = coarse.along(normals)
        behind = 0.5 * tf.math.erfc((limits[:, None] - mean) / deviation / 2**0.5)
        hidden = tf.reduce_sum(tf.exp(coarse.log_weight)[..., None] * behind, 1)
        seen = 1 - tf.minimum(tf.reduce_max(hidden, -1), MOST_HIDDEN)
        return _EVIDENCE * (fit - tf.math.log(seen)) - 0.5 * tf.reduce_sum(tf.square(guesses.noise), -1), hidden

    def _improve(
        self, guesses: ShapeHypotheses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor, steps: tf.Tensor
    ) -> ShapeHypotheses:
        """Steps of one length along each guess's mean gradient, which shrink to nothing."""

        def step(index: tf.Tensor, free: dict[str, tf.Tensor], means: dict[str, tf.Tensor]) -> tuple[Any, ...]:
            with tf.GradientTape() as tape:
                tape.watch(free)
                score, _ = self._judge(guesses._replace(**free), points, faces, condition)
            gradients, left = tape.gradient(score, free), tf.cast(1 - index / steps, points.dtype)
            length = {
                name: tf.sqrt(tf.reduce_mean(tf.square(own), -1, True) + 1e-12) for name, own in gradients.items()
            }
            means = {name: 0.7 * means[name] + 0.3 * gradients[name] / length[name] for name in free}
            free = {name: free[name] + 2 * left * _RATES[name] * means[name] for name in free}
            return index + 1, *(
                {name: tf.ensure_shape(own[name], start[name].shape) for name in own} for own in (free, means)
            )

        start = {name: getattr(guesses, name) for name in self._free}
        state = 0, start, tf.nest.map_structure(tf.zeros_like, start)
        return guesses._replace(**tf.while_loop(lambda index, *_: index < steps, step, state)[1])
