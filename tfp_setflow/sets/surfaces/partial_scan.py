"""Fills in the side of a shape that a scanner missed.

The search starts from many random hypotheses about the whole shape (see `shape_search.py`). Each round keeps the best
ones and improves them on more of the scan. A draw then picks one by its posterior weight. The missing points come from
the scan's own mirror image where that shape makes it plausible, and from the shape's coarse mixture elsewhere.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import scipy.special
import tensorflow as tf
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.networks.turns import TURNS, on_points
from tfp_setflow.sets.latent_model import IMPOSSIBLE, NETWORK_INPUT_LIMIT
from tfp_setflow.sets.normalization import Frame
from tfp_setflow.sets.posterior import as_entities
from tfp_setflow.sets.surfaces.mixture import SKETCH_POINTS, SurfaceMixture, position_tree, stratified_sample
from tfp_setflow.sets.surfaces.shape_search import MOST_HIDDEN_SHARE, ShapeHypotheses, ShapeSearch
from tfp_setflow.sets.surfaces.surface_model import blocks_of


class _Round(NamedTuple):
    hypotheses: int
    points: int
    steps: int


NO_SURFACE = "a partial scan needs a model of surfaces in space, with the preset default"
_LEAST_POINTS = 32
_HULL_FACES = 24  # A cut is looked for at this many of the hull's largest faces.
_CLEAR_CUT_SHARE = 0.3  # If a face hides this much of the shape, nothing is added in front of it.
_GAP_SPACINGS = 2.0  # A spot that is farther from every scanned point may have been missed.
_BLOCK_HYPOTHESES = 256
_ROUNDS = (_Round(1024, 48, 0), _Round(64, 96, 30), _Round(12, 256, 80))
# A model that normalises its sets must also find the scan's placement, which takes a wider search.
_ROUNDS_WITH_PLACEMENT = (_Round(4096, 32, 0), _Round(256, 48, 40), _Round(48, 96, 40), _Round(12, 256, 80))


class PartialScan:
    """Whole shapes that a scan [n, D] may be one side of."""

    def __init__(
        self, search: ShapeSearch, observed: npt.ArrayLike, condition: tf.Tensor, rng: np.random.Generator
    ) -> None:
        model = search.model
        rows = as_entities(observed, model.flow.entity_size, "observed")
        if len(rows) < _LEAST_POINTS:
            raise ValueError(f"a partial scan needs {_LEAST_POINTS} points, but this one has {len(rows)}")
        self._model = model
        self._condition = condition
        self._rng = rng
        self._frame = model.flow.normalization.of(rows)
        self._standardization = model.standardization()

        rows = self._frame.transform(rows)
        points = self._standardization.transform(rows[shuffled(rows)])
        self._points = np.clip(points, -NETWORK_INPUT_LIMIT, NETWORK_INPUT_LIMIT)
        self._tree = position_tree(self._points)
        sketch = self._points[:SKETCH_POINTS, :3]
        self._faces = _largest_faces(sketch, rng)
        spacings, _ = self._tree.query(sketch, [4])  # to the third neighbour
        self._gap_distance = _GAP_SPACINGS * np.median(spacings)

        self._hypotheses, scores, self._hidden_shares = self._search(search)
        self._weights = scipy.special.softmax(0.5 * scores.astype(float))  # They are tempered, so that draws vary.

    def draw(self, count: int | None) -> np.ndarray:
        """Points on what one of those shapes adds to the scan: `count` of them, or as many as match its density."""
        rng = self._rng
        chosen = rng.choice(len(self._weights), p=self._weights)
        hypothesis = self._hypotheses.take([chosen])
        placement = self._placement(hypothesis)
        shape = self._model.coarse_mixture(hypothesis.noise, self._condition)
        cut = self._faces[self._hidden_shares[chosen].argmax()]
        hidden_share = min(self._hidden_shares[chosen].max(), MOST_HIDDEN_SHARE)

        def is_missed(points: np.ndarray) -> np.ndarray:
            """A point was missed if it is behind the cut. The less the cut hides, the more gaps elsewhere count too."""
            positions = placement.inverse_transform(points)[:, :3]
            distances, _ = self._tree.query(positions, distance_upper_bound=self._gap_distance, workers=-1)
            gap_counts = rng.random(len(points)) > hidden_share / _CLEAR_CUT_SHARE
            is_behind_cut = positions @ cut[:3] + cut[3] > 0
            return is_behind_cut | ((distances > self._gap_distance) & gap_counts)

        scanned = placement.transform(self._points)
        images, is_plausible = self._mirrored(shape, scanned)
        drawn = stratified_sample(shape, round(len(scanned) / (1 - hidden_share)), rng)
        # The scan's images fill the spots whose opposites were scanned, so no drawn point is needed there.
        opposites, has_opposite = self._mirrored(shape, drawn)
        drawn = drawn[is_missed(drawn) & (is_missed(opposites) | ~has_opposite)]
        images = images[is_missed(images) & is_plausible]

        new = rng.permutation(np.concatenate([images, drawn]))
        if count is not None and count > len(new):
            new = np.concatenate([new, self._more_points(scanned, new, count - len(new))])
        new = new[:count]
        for frame in (placement, self._standardization, self._frame):
            new = frame.inverse_transform(new)
        return np.asarray(self._model.graphs.as_values(new))

    def _search(self, search: ShapeSearch) -> tuple[ShapeHypotheses, np.ndarray, np.ndarray]:
        """The hypotheses of the last round, their scores, and the share that each hides behind each face."""
        rounds = _ROUNDS_WITH_PLACEMENT if self._model.flow.normalization.how else _ROUNDS
        faces = self._faces.astype(self._model.dtype)
        hypotheses = self._first_hypotheses(rounds[0].hypotheses)
        scores = np.zeros(rounds[0].hypotheses)
        for count, point_count, steps in rounds:
            hypotheses = hypotheses.take(np.argsort(-scores)[:count])
            points = self._points[:point_count].astype(self._model.dtype)
            if steps:
                hypotheses = search.improve(hypotheses, points, faces, self._condition, steps)
            scored = [
                search.score(hypotheses.take(block), points, faces, self._condition)
                for block in blocks_of(count, _BLOCK_HYPOTHESES)
            ]
            scores = np.nan_to_num(np.concatenate([score for score, _ in scored]), nan=IMPOSSIBLE)
        return hypotheses, scores, np.concatenate([hidden for _, hidden in scored])

    def _first_hypotheses(self, count: int) -> ShapeHypotheses:
        normalization = self._model.flow.normalization
        rng = self._rng
        heading_weights = self._model.turned.headings.shares(tf.float64).numpy() ** 0.5
        turns = TURNS[rng.choice(len(TURNS), count, p=heading_weights / heading_weights.sum())]
        if normalization.how == "pose":  # A part's own pose is often the whole's, but for a turn of the cube.
            cube_turns = TURNS[np.arange(count // 2) % len(TURNS)]
            turns = np.concatenate([cube_turns, Rotation.random(count // 2, rng).as_matrix()])
        # The middle of a part lies off that of the whole, away from the cut, which is likely one of the largest faces.
        cut_normals = self._faces[rng.integers(len(self._faces) // 3, size=count), :3]
        away_from_cut = -np.einsum("gi,gij->gj", cut_normals, turns)
        shift = rng.uniform(0, 0.9, (count, 1)) * away_from_cut
        log_scale = rng.uniform(-0.35, 0, (count, 1))
        hypotheses = ShapeHypotheses(
            noise=0.8 * rng.normal(size=(count, self._model.code_size)),
            shift=shift if normalization.how else np.zeros_like(shift),
            log_scale=log_scale if normalization.scales else np.zeros_like(log_scale),
            tilt=np.zeros((count, 3)),
            turn=turns,
        )
        return ShapeHypotheses(*(part.astype(self._model.dtype) for part in hypotheses))

    def _placement(self, hypothesis: ShapeHypotheses) -> Frame:
        """The map from the standardised scan onto the shape of a single hypothesis."""
        size = self._model.flow.entity_size
        turn = on_points(hypothesis.rotation()[0].numpy().astype(float), size, self._model.decoder.columns.normals)
        scale = np.exp(-np.pad(np.repeat(hypothesis.log_scale[0], 3), (0, size - 3)))
        shift = np.pad(hypothesis.shift[0], (0, size - 3))
        return Frame(-scale * (shift @ turn.T), scale, turn)

    def _mirrored(self, shape: Gaussians, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points' images across the shape's first axis, and whether a Metropolis test accepts each image."""
        size = self._model.flow.entity_size
        flip = on_points(np.diag([-1.0, 1, 1]), size, self._model.decoder.columns.normals)
        means, _ = shape.along(tf.eye(1, 3, [1], shape.offset.dtype))
        plane_origin = np.eye(size)[0] * means.numpy().mean()
        images = points @ flip + 2 * plane_origin
        log_ratio = self._model.log_density(shape, images) - self._model.log_density(shape, points)
        return images, np.log(self._rng.random(len(points))) < log_ratio

    def _more_points(self, scanned: np.ndarray, new: np.ndarray, count: int) -> np.ndarray:
        """More points beside the `new` ones, or anywhere if hardly anything is missing."""
        whole = np.concatenate([new, scanned])
        mixture = SurfaceMixture.of(self._model, self._rng.permutation(whole), self._condition)
        oversampling = min(len(whole) / max(len(new), 1), 10)
        drawn = mixture.sample(round(1.2 * count * oversampling), self._rng)
        _, nearest = position_tree(whole).query(drawn[:, :3], workers=-1)
        is_beside_scanned = nearest >= len(new)
        return drawn[np.argsort(is_beside_scanned, kind="stable")[:count]]


def _largest_faces(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[faces, 4] of the convex hull: a point p is outside a face if p @ face[:3] + face[3] > 0."""
    hull = ConvexHull(points + 1e-4 * rng.normal(size=points.shape))  # With this noise, a flat scan has a hull too.
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    return hull.equations[np.argsort(-areas)[:_HULL_FACES]]
