"""Fills in the side of a shape that a scanner missed.

It searches for whole shapes that explain the scan, each a code and a placement. A guess may hide some of its mass
behind one face of the scan's convex hull, which is where a cut lies. What is missing then comes from the scan's own
mirror image where that is plausible, and from the guess's coarse mixture elsewhere.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.special
import tensorflow as tf
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from tfp_setflow.bijectors.gaussian_mixture import log_terms
from tfp_setflow.models.sets.framing import Frame
from tfp_setflow.models.sets.posterior import as_entities, shuffled
from tfp_setflow.models.sets.surface_factors import (
    FARTHEST,
    SKETCH_POINTS,
    SurfaceFactors,
    SurfaceMixture,
    draw_from,
    tree_of,
)
from tfp_setflow.networks.turns import TURNS, on_points, turned

NO_SURFACE = "a partial scan needs a model of surfaces in space, with the preset default"
LEAST_POINTS = 32
_FACES, _MOST_HIDDEN, _CLEAR_CUT = 24, 0.7, 0.3
_EVIDENCE = 60.0  # points that a scan counts as, since the coarse mixture is not the true surface
_ROUNDS = ((1024, 48, 0), (64, 96, 30), (12, 256, 80))  # guesses, points, steps
_FRAMED_ROUNDS = ((4096, 32, 0), (256, 48, 40), (48, 96, 40), (12, 256, 80))
_RATES = {"noise": 0.08, "shift": 0.03, "log_scale": 0.015, "tilt": 0.015}
_SPACINGS = 2.0  # from the nearest scanned point, beyond which a place may have been missed
_BLOCK_GUESSES = 256


class Guesses(NamedTuple):
    """A guess takes a scan's points p to exp(log_scale) p @ turn @ tilt + shift."""

    noise: Any  # [guesses, G], under the prior
    shift: Any  # [guesses, 3]
    log_scale: Any  # [guesses, 1]
    tilt: Any  # [guesses, 3]: the vector part of a quaternion whose scalar part is 1
    turn: Any  # [guesses, 3, 3]

    def rotation(self) -> tf.Tensor:
        cross = tf.linalg.cross(
            *(
                tf.broadcast_to(each, tf.shape(self.turn))
                for each in (self.tilt[:, None], tf.eye(3, dtype=self.tilt.dtype))
            )
        )
        norm = 1 + tf.reduce_sum(tf.square(self.tilt), -1)[:, None, None]
        return self.turn + self.turn @ (2 * (cross + cross @ cross) / norm)

    def only(self, chosen: Any) -> "Guesses":
        return Guesses(*(np.asarray(each)[chosen] for each in self))


class Search:
    """Scores guesses and improves them. It is traced once for a model."""

    def __init__(self, factors: SurfaceFactors) -> None:
        self.factors, how, dtype = factors, factors.passes.framing, factors.passes.dtype
        self._free = ["noise", *["shift"] * bool(how.how), *["log_scale"] * how.scales, *["tilt"] * (how.how == "pose")]
        guesses = Guesses(*(tf.TensorSpec([None, *own], dtype) for own in ([factors.code_size], [3], [1], [3], [3, 3])))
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
        self, guesses: Guesses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor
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
        seen = 1 - tf.minimum(tf.reduce_max(hidden, -1), _MOST_HIDDEN)
        return _EVIDENCE * (fit - tf.math.log(seen)) - 0.5 * tf.reduce_sum(tf.square(guesses.noise), -1), hidden

    def _improve(
        self, guesses: Guesses, points: tf.Tensor, faces: tf.Tensor, condition: tf.Tensor, steps: tf.Tensor
    ) -> Guesses:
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


class PartialScan:
    """Whole shapes that a scan [n, D] may be one side of."""

    def __init__(self, search: Search, observed: Any, condition: tf.Tensor, rng: np.random.Generator) -> None:
        self._factors = factors = search.factors
        self._condition, self._rng, self._dtype = condition, rng, factors.passes.dtype.as_numpy_dtype
        if len(rows := as_entities(factors.passes.entity_size, observed=observed)) < LEAST_POINTS:
            raise ValueError(f"a partial scan needs {LEAST_POINTS} points, but this one has {len(rows)}")
        self._frame, self._axes = factors.passes.framing.of(rows), factors.scaling()
        rows = self._frame.inward(rows)
        self._points = np.clip(self._axes.inward(rows[shuffled(rows)]), -FARTHEST, FARTHEST)
        self._tree, self._faces = tree_of(self._points), _largest_faces(self._points[:SKETCH_POINTS, :3], rng)
        self._reach = _SPACINGS * np.median(self._tree.query(self._points[:SKETCH_POINTS, :3], [4])[0])

        rounds = _FRAMED_ROUNDS if factors.passes.framing.how else _ROUNDS
        guesses, scores = self._first_guesses(rounds[0][0]), np.zeros(rounds[0][0])
        for count, points, steps in rounds:
            guesses = guesses.only(np.argsort(-scores)[:count])
            given = self._points[:points].astype(self._dtype), self._faces.astype(self._dtype), condition
            guesses = search.improve(guesses, *given, steps) if steps else guesses
            blocks = (guesses.only(slice(start, start + _BLOCK_GUESSES)) for start in range(0, count, _BLOCK_GUESSES))
            scores, hidden = map(np.concatenate, zip(*(search.judge(block, *given) for block in blocks), strict=True))
            scores = np.nan_to_num(scores, nan=-1e30)
        self._guesses, self._hidden, self._shares = guesses, hidden, scipy.special.softmax(0.5 * scores.astype(float))

    def draw(self, count: int | None) -> np.ndarray:
        """Points on what one of those shapes adds to the scan: `count` of them, or as many as match its density."""
        factors, rng = self._factors, self._rng
        guess, hidden = self._guesses.only([at := rng.choice(len(self._shares), p=self._shares)]), self._hidden[at]
        size, columns = factors.passes.entity_size, factors.decoder.columns
        turn = on_points(guess.rotation()[0].numpy().astype(float), size, columns.normals)
        scale = np.exp(-np.pad(np.repeat(guess.log_scale[0], 3), (0, size - 3)))
        place = Frame(-scale * (np.pad(guess.shift[0], (0, size - 3)) @ turn.T), scale, turn)
        coarse, _ = factors.coarse(guess.noise, self._condition)
        face, share = self._faces[hidden.argmax()], min(hidden.max(), _MOST_HIDDEN)

        def is_missed(points: np.ndarray) -> np.ndarray:
            """Behind the cut; or, the less there is of a cut, anywhere far from the scan."""
            points = place.outward(points)[:, :3]
            is_far = self._tree.query(points, distance_upper_bound=self._reach, workers=-1)[0] > self._reach
            return (points @ face[:3] + face[3] > 0) | (is_far & (rng.random(len(points)) > share / _CLEAR_CUT))

        flip = on_points(np.diag([-1.0, 1, 1]), size, columns.normals)
        plane = np.eye(size)[0] * coarse.along(tf.eye(1, 3, [1], coarse.offset.dtype))[0].numpy().mean()
        scanned = place.inward(self._points)
        images = scanned @ flip + 2 * plane
        is_plausible = np.log(rng.random(len(images))) < factors.log_density(coarse, images) - factors.log_density(
            coarse, scanned
        )
        drawn = draw_from(coarse, round(len(scanned) / (1 - share)), rng)
        opposite = drawn @ flip + 2 * plane
        is_mirrored = np.log(rng.random(len(drawn))) < factors.log_density(coarse, opposite) - factors.log_density(
            coarse, drawn
        )
        drawn = drawn[is_missed(drawn) & (is_missed(opposite) | ~is_mirrored)]
        new = rng.permutation(np.concatenate([images[is_missed(images) & is_plausible], drawn]))
        if count is not None and count > len(new):
            new = np.concatenate([new, self._denser(scanned, new, count - len(new))])
        return np.asarray(
            factors.inference.as_values(self._frame.outward(self._axes.outward(place.outward(new[:count]))))
        )

    def _denser(self, scanned: np.ndarray, new: np.ndarray, count: int) -> np.ndarray:
        """More points beside the `new` ones, or anywhere if hardly anything is missing."""
        whole = np.concatenate([new, scanned])
        mixture = SurfaceMixture(self._factors, self._rng.permutation(whole), self._condition)
        drawn = mixture.sample(round(1.2 * count * min(len(whole) / max(len(new), 1), 10)), self._rng)
        return drawn[np.argsort(tree_of(whole).query(drawn[:, :3], workers=-1)[1] >= len(new), kind="stable")[:count]]

    def _first_guesses(self, count: int) -> Guesses:
        framing, rng = self._factors.passes.framing, self._rng
        shares = self._factors.turned.headings.shares(tf.float64).numpy() ** 0.5
        turns = TURNS[rng.choice(len(TURNS), count, p=shares / shares.sum())]
        if framing.how == "pose":  # A part's own pose is often the whole's, but for a turn of the cube.
            turns = np.concatenate(
                [TURNS[np.arange(count // 2) % len(TURNS)], Rotation.random(count // 2, rng).as_matrix()]
            )
        # The middle of a part lies off that of the whole, away from the cut.
        away = -np.einsum("gi,gij->gj", self._faces[rng.integers(len(self._faces) // 3, size=count), :3], turns)
        shift = bool(framing.how) * rng.uniform(0, 0.9, (count, 1)) * away
        log_scale = framing.scales * rng.uniform(-0.35, 0, (count, 1))
        noise = 0.8 * rng.normal(size=(count, self._factors.code_size))
        return Guesses(*(each.astype(self._dtype) for each in (noise, shift, log_scale, np.zeros((count, 3)), turns)))


def _largest_faces(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[faces, 4] of the convex hull: a point p is outside a face if p @ face[:3] + face[3] > 0."""
    hull = ConvexHull(points + 1e-4 * rng.normal(size=points.shape))  # A flat scan has a hull too.
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    return hull.equations[np.argsort(-areas)[:_FACES]]
