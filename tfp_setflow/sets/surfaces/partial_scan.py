"""Fills in the side of a shape that a scanner missed.

Given a whole shape that explains the scan, what is missing comes from the scan's own mirror image where that is
plausible, and from that shape's coarse mixture elsewhere.
"""

from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.networks.turns import TURNS, on_points
from tfp_setflow.sets.framing import Frame
from tfp_setflow.sets.posterior import as_entities
from tfp_setflow.sets.surfaces.mixture import FARTHEST, SKETCH_POINTS, SurfaceMixture, draw_from, tree_of
from tfp_setflow.sets.surfaces.shape_search import MOST_HIDDEN, ShapeHypotheses, ShapeSearch

NO_SURFACE = "a partial scan needs a model of surfaces in space, with the preset default"
LEAST_POINTS = 32
_FACES, _CLEAR_CUT = 24, 0.3
_ROUNDS = ((1024, 48, 0), (64, 96, 30), (12, 256, 80))  # guesses, points, steps
_FRAMED_ROUNDS = ((4096, 32, 0), (256, 48, 40), (48, 96, 40), (12, 256, 80))
_SPACINGS = 2.0  # from the nearest scanned point, beyond which a place may have been missed
_BLOCK_GUESSES = 256


class PartialScan:
    """Whole shapes that a scan [n, D] may be one side of."""

    def __init__(self, search: ShapeSearch, observed: Any, condition: tf.Tensor, rng: np.random.Generator) -> None:
        self._factors = factors = search.factors
        self._condition, self._rng, self._dtype = condition, rng, factors.dtype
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
        face, share = self._faces[hidden.argmax()], min(hidden.max(), MOST_HIDDEN)

        def is_missed(points: np.ndarray) -> np.ndarray:
            """Behind the cut; or, the less there is of a cut, anywhere far from the scan."""
            points = place.outward(points)[:, :3]
            is_far = self._tree.query(points, distance_upper_bound=self._reach, workers=-1)[0] > self._reach
            return (points @ face[:3] + face[3] > 0) | (is_far & (rng.random(len(points)) > share / _CLEAR_CUT))

        flip = on_points(np.diag([-1.0, 1, 1]), size, columns.normals)
        plane = np.eye(size)[0] * coarse.along(tf.eye(1, 3, [1], coarse.offset.dtype))[0].numpy().mean()

        def mirrored(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Their images, and whether the shape has each image too."""
            images = points @ flip + 2 * plane
            log_ratio = factors.log_density(coarse, images) - factors.log_density(coarse, points)
            return images, np.log(rng.random(len(points))) < log_ratio

        images, is_plausible = mirrored(scanned := place.inward(self._points))
        opposite, is_mirrored = mirrored(drawn := draw_from(coarse, round(len(scanned) / (1 - share)), rng))
        drawn = drawn[is_missed(drawn) & (is_missed(opposite) | ~is_mirrored)]
        new = rng.permutation(np.concatenate([images[is_missed(images) & is_plausible], drawn]))
        if count is not None and count > len(new):
            new = np.concatenate([new, self._denser(scanned, new, count - len(new))])
        new = self._frame.outward(self._axes.outward(place.outward(new[:count])))
        return np.asarray(factors.inference.as_values(new))

    def _denser(self, scanned: np.ndarray, new: np.ndarray, count: int) -> np.ndarray:
        """More points beside the `new` ones, or anywhere if hardly anything is missing."""
        whole = np.concatenate([new, scanned])
        mixture = SurfaceMixture.of(self._factors, self._rng.permutation(whole), self._condition)
        drawn = mixture.sample(round(1.2 * count * min(len(whole) / max(len(new), 1), 10)), self._rng)
        return drawn[np.argsort(tree_of(whole).query(drawn[:, :3], workers=-1)[1] >= len(new), kind="stable")[:count]]

    def _first_guesses(self, count: int) -> ShapeHypotheses:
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
        return ShapeHypotheses(
            *(each.astype(self._dtype) for each in (noise, shift, log_scale, np.zeros((count, 3)), turns))
        )


def _largest_faces(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[faces, 4] of the convex hull: a point p is outside a face if p @ face[:3] + face[3] > 0."""
    hull = ConvexHull(points + 1e-4 * rng.normal(size=points.shape))  # A flat scan has a hull too.
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    return hull.equations[np.argsort(-areas)[:_FACES]]
