"""Scores and improves hypotheses about the whole shape that a partial scan is one side of.

A hypothesis is a shape from the prior and a placement of the scan on it. The shape may hide some of its mass behind
one face of the scan's convex hull, which is where a cut lies. Its log posterior, up to a constant, is

    m * (mean log p(placed point | shape) - log(1 - hidden share)) - |noise|^2 / 2,

where p is the shape's coarse mixture and the scan counts as m points. `partial_scan.py` runs the search.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.networks.turns import turned
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel
from tfp_setflow.tracing import traced

MOST_HIDDEN_SHARE = 0.7
_EFFECTIVE_POINTS = 60.0  # A scan counts as no more, since the coarse mixture is not the true surface.
_LEARNING_RATES = {"noise": 0.08, "shift": 0.03, "log_scale": 0.015, "tilt": 0.015}  # the means over a run

_Parameters: TypeAlias = dict[str, tf.Tensor]


class ShapeHypotheses(NamedTuple):
    """Each places a scan's points p on its shape at exp(log_scale) * p @ turn @ tilt + shift."""

    noise: tf.Tensor  # [hypotheses, code size], which the prior maps to the shape's code
    shift: tf.Tensor  # [hypotheses, 3]
    log_scale: tf.Tensor  # [hypotheses, 1]
    tilt: tf.Tensor  # [hypotheses, 3]: the vector part of a quaternion whose scalar part is 1
    turn: tf.Tensor  # [hypotheses, 3, 3], which stays as it starts

    def rotation(self) -> tf.Tensor:
        """turn @ tilt, by the Cayley transform."""
        shape = tf.shape(self.turn)
        axes = tf.eye(3, dtype=self.tilt.dtype)
        cross = tf.linalg.cross(tf.broadcast_to(self.tilt[:, None], shape), tf.broadcast_to(axes, shape))
        norm = 1 + tf.reduce_sum(tf.square(self.tilt), -1)[:, None, None]
        return self.turn + self.turn @ (2 * (cross + cross @ cross) / norm)

    def take(self, chosen: np.ndarray | list[int] | slice) -> "ShapeHypotheses":
        return ShapeHypotheses(*(np.asarray(part)[chosen] for part in self))


class ShapeSearch:
    """Holds the graphs `score` and `improve`, which are traced once for a model."""

    def __init__(self, model: SurfaceModel) -> None:
        self.model = model
        # Normalising a part gives another frame than normalising the whole, so the search must find what it took out.
        normalization = model.flow.normalization
        self._free_names = ["noise"]
        if normalization.how:
            self._free_names.append("shift")
        if normalization.scales:
            self._free_names.append("log_scale")
        if normalization.how == "pose":
            self._free_names.append("tilt")

        spec = model.spec
        hypotheses = ShapeHypotheses(
            spec(None, model.code_size), spec(None, 3), spec(None, 1), spec(None, 3), spec(None, 3, 3)
        )
        signature = (hypotheses, spec(None, model.flow.entity_size), spec(None, 4), model.condition_spec)
        self.score = traced(self._score, *signature)
        self.improve = traced(self._improve, *signature, tf.TensorSpec([], tf.int32))

    def _score(
        self, hypotheses: ShapeHypotheses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each hypothesis's log posterior, and the share of its mass behind each face [hypotheses, faces]."""
        coarse = self.model.coarse_mixture(hypotheses.noise, condition)
        rotation = hypotheses.rotation()
        scale = tf.exp(hypotheses.log_scale)
        shift = hypotheses.shift[:, None]

        copies = points + 0 * scale[..., None]  # [hypotheses, n, D]
        placed = turned(copies, rotation[:, None], self.model.decoder.columns.normals)
        placed = tf.concat([scale[..., None] * placed[..., :3] + shift, placed[..., 3:]], -1)
        log_probs = tf.reduce_logsumexp(log_terms(coarse, placed), -1)
        mean_log_prob = tf.reduce_mean(log_probs, -1) + 3 * hypotheses.log_scale[:, 0]

        normals = faces[:, :3] @ rotation
        limits = tf.reduce_sum(normals * shift, -1) - scale * faces[:, 3]
        mean, deviation = coarse.along(normals)
        tails = 0.5 * tf.math.erfc((limits[:, None] - mean) / deviation / 2**0.5)  # [hypotheses, components, faces]
        hidden = tf.reduce_sum(tf.exp(coarse.log_weight)[..., None] * tails, 1)
        visible = 1 - tf.minimum(tf.reduce_max(hidden, -1), MOST_HIDDEN_SHARE)

        log_likelihood = _EFFECTIVE_POINTS * (mean_log_prob - tf.math.log(visible))
        return log_likelihood - 0.5 * tf.reduce_sum(tf.square(hypotheses.noise), -1), hidden

    def _improve(
        self, hypotheses: ShapeHypotheses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor, steps: tf.Tensor
    ) -> ShapeHypotheses:
        """Gradient ascent with normalised gradients, momentum, and a rate that falls linearly to 0."""
        start = {name: getattr(hypotheses, name) for name in self._free_names}

        def step(index: tf.Tensor, free: _Parameters, momenta: _Parameters) -> tuple[tf.Tensor, ...]:
            with tf.GradientTape() as tape:
                tape.watch(free)
                score, _ = self._score(hypotheses._replace(**free), points, faces, condition)
            remaining = tf.cast(1 - index / steps, points.dtype)
            new_free = {}
            new_momenta = {}
            for name, gradient in tape.gradient(score, free).items():
                norm = tf.sqrt(tf.reduce_mean(tf.square(gradient), -1, True) + 1e-12)
                momentum = 0.7 * momenta[name] + 0.3 * gradient / norm
                moved = free[name] + 2 * remaining * _LEARNING_RATES[name] * momentum
                new_momenta[name] = tf.ensure_shape(momentum, start[name].shape)
                new_free[name] = tf.ensure_shape(moved, start[name].shape)
            return index + 1, new_free, new_momenta

        at_rest = tf.nest.map_structure(tf.zeros_like, start)
        _, improved, _ = tf.while_loop(lambda index, *_: index < steps, step, (0, start, at_rest))
        return hypotheses._replace(**improved)
