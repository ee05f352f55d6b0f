"""The mixture of Gaussians that a flow of surfaces puts around any number of known points.

It is the distribution of a shape's next point. It has three parts: the coarse Gaussians of the whole shape, a local
Gaussian around each known point, and one around each known point's mirror image. Points are standardised, at the
standard heading and in a random order. The leading ones are the sketch, which shows the shape as a whole.
"""

import numpy as np
import scipy.special
import tensorflow as tf
from scipy.spatial import KDTree

from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.sets.surfaces.surface_model import COORDINATE_LIMIT, SurfaceModel, blocks_of

SKETCH_POINTS = 1024
LEAST_KNOWN_POINTS = 32  # Fewer have no useful neighbours, and get the coarse Gaussians alone.
MOST_UNBLURRED_POINTS = 2048  # A denser scan may need wider local Gaussians than the network gives.
_BLUR_VALIDATION_POINTS = 256
_BLUR_WIDTHS = np.array([0.15, 0.3, 0.5, 0.8, 1.3])  # in spacings of the points
_MOST_MIRRORED_POINTS = 4096  # A denser scan shows more detail than its mirror image can be trusted with.

# In such a scan, a point's density sums only the Gaussians around the nearest hub. The hubs are some of the centres.
_COMPONENTS_A_HUB = 48
_NEAR_COMPONENTS = 512
_TILE_POINTS = 24
_BLOCK_TERMS = 2**18  # points times components, in one call of a graph

_MOST_OVERSAMPLING = 16
_MOST_CANDIDATES = 2**20


class SurfaceMixture:
    """Neighbours come from k-d trees. In a dense scan a density leaves out far components, so it is a little too low.

    Attributes:
        noise: The standard normal noise that the prior maps to the shape's code.
    """

    def __init__(self, model: SurfaceModel, known: np.ndarray, condition: tf.Tensor) -> None:
        self._model = model
        self._known_count = len(known)
        known = model.as_network_input(known)
        noise, self._coarse, description = model.encode(known[:SKETCH_POINTS], condition)
        self.noise = noise[0].numpy()

        self._local: Gaussians | None = None
        log_weights = [self._coarse.log_weight[0].numpy()]
        if len(known) >= LEAST_KNOWN_POINTS and model.decoder.most_known():
            self._local = self._local_gaussians(known, description)
            log_weights.append(self._local.log_weight[0].numpy())
        self._log_total = scipy.special.logsumexp(np.concatenate(log_weights, dtype=float))

    @classmethod
    def of(cls, model: SurfaceModel, known: np.ndarray, condition: tf.Tensor) -> "SurfaceMixture":
        """A dense scan holds some points out. They choose its blur, and its sketch's mixture if that does better."""
        if len(known) <= MOST_UNBLURRED_POINTS:
            return cls(model, known, condition)
        validation = known[-_BLUR_VALIDATION_POINTS:]
        dense = cls(model, known[:-_BLUR_VALIDATION_POINTS], condition)
        sketch = cls(model, known[:SKETCH_POINTS], condition)
        if dense._local is not None:
            dense._blur(validation)
        return max(dense, sketch, key=lambda mixture: mixture.log_prob(validation).sum())

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """[3, points]: what the coarse Gaussians, those of known points and those of images add to the density."""
        points = np.clip(points, -COORDINATE_LIMIT, COORDINATE_LIMIT).astype(self._model.dtype)
        parts = np.full((3, len(points)), -np.inf)
        parts[0] = self._model.log_density(self._coarse, points)
        if self._local is not None:
            parts[1:] = self._local_log_sums(points).T
        return parts - self._log_total

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_parts(points))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        gaussians = self._coarse if self._local is None else self._coarse.join(self._local)
        return stratified_sample(gaussians, count, rng)

    def _local_gaussians(self, known: np.ndarray, description: tf.Tensor) -> Gaussians:
        """The Gaussians of the known points, and then those of their images. It also builds the tree of both."""
        model = self._model
        count = len(known)
        mirror = model.mirror(known[:SKETCH_POINTS])
        is_mirrored = count <= _MOST_MIRRORED_POINTS
        centers = known
        if is_mirrored:
            centers = np.concatenate([known, model.decoder.columns.reflect(mirror, known[None])[0]])
        self._tree = position_tree(centers)

        most_trained = model.decoder.most_known()
        zoom = np.sqrt(max(len(centers) / 2 / most_trained, 1))
        density = np.array([min(count, most_trained), zoom], model.dtype)
        of_points = []
        of_images = []
        for block in blocks_of(count):
            _, nearest = self._tree.query(known[block, :3], model.decoder.neighbors + 1, workers=-1)
            neighbors = nearest[:, 1:]  # The nearest is the point itself.
            gaussians = model.local_gaussians(
                known[block], centers[neighbors], neighbors >= count, self._coarse, description, mirror, density
            )
            halves = [tf.split(part, 2, 1) for part in gaussians]
            of_points.append(Gaussians(*(first for first, _ in halves)))
            if is_mirrored:
                of_images.append(Gaussians(*(second for _, second in halves)))
        return Gaussians.join(*of_points, *of_images)

    def _blur(self, validation: np.ndarray) -> None:
        """Widens the local Gaussians for as long as that raises the likelihood of the `validation` points.

        A scanner's noise is small beside the spacing of the points that the network was trained on, but not of these.
        """
        sharp = self._local
        best_score = self.log_prob(validation).sum()
        distances, _ = self._tree.query(validation[:, :3])
        for width in np.median(distances) * _BLUR_WIDTHS:
            previous = self._local
            self._local = self._model.blurred(sharp, self._model.dtype(width**2))
            score = self.log_prob(validation).sum()
            if not score > best_score:
                self._local = previous
                return
            best_score = score

    def _local_log_sums(self, points: np.ndarray) -> np.ndarray:
        """[points, 2]: what the Gaussians of known points add to the density, and what those of images do."""
        hubs, components = self._nearest_hubs(points)
        # Each hub's points fill tiles of one width, so that many hubs are scored in one call.
        hub_sizes = np.bincount(hubs)
        padding = -hub_sizes % _TILE_POINTS
        tile_hubs = np.repeat(np.arange(len(hub_sizes)), (hub_sizes + padding) // _TILE_POINTS)
        padding_before = np.repeat(np.cumsum(padding) - padding, hub_sizes)
        slots = np.empty(len(points), int)
        slots[np.argsort(hubs, kind="stable")] = np.arange(len(points)) + padding_before
        tiles = np.zeros((len(tile_hubs), _TILE_POINTS, points.shape[1]), points.dtype)
        tiles.reshape(-1, points.shape[1])[slots] = points

        sums = []
        for block in blocks_of(len(tiles), _BLOCK_TERMS // (_TILE_POINTS * components.shape[1])):
            listed = components[tile_hubs[block]].astype(np.int32)
            sums.append(self._model.near_log_sums(self._local, tiles[block], listed, self._known_count))
        return np.concatenate(sums).reshape(-1, 2)[slots]

    def _nearest_hubs(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's hub, and each hub's list of components. A sparse scan has one hub, which lists them all."""
        centers = self._tree.data
        if self._known_count <= _MOST_MIRRORED_POINTS:
            return np.zeros(len(points), int), np.arange(len(centers))[None]
        _, nearest = position_tree(centers[::_COMPONENTS_A_HUB]).query(points[:, :3], workers=-1)
        used, hubs = np.unique(nearest, return_inverse=True)
        _, components = self._tree.query(centers[_COMPONENTS_A_HUB * used], _NEAR_COMPONENTS, workers=-1)
        return hubs, components


def position_tree(points: np.ndarray) -> KDTree:
    return KDTree(points[:, :3], balanced_tree=False)


def stratified_sample(gaussians: Gaussians, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points of one shape's mixture. Each has its law, but together they cover it more evenly than independent ones.

    Several times as many are drawn and split into compact groups, each of which gives one.
    """
    group_size = int(np.clip(_MOST_CANDIDATES // max(count, 1), 1, _MOST_OVERSAMPLING))
    log_weight, matrix, offset = (np.asarray(part[0], float) for part in gaussians)
    chosen = rng.choice(len(log_weight), count * group_size, p=scipy.special.softmax(log_weight))
    drawn = offset[chosen] + rng.normal(size=(len(chosen), offset.shape[1]))
    for axis in range(offset.shape[1]):  # Forward substitution solves matrix @ point = offset + noise.
        row = matrix[chosen, axis]
        drawn[:, axis] = (drawn[:, axis] - (row[:, :axis] * drawn[:, :axis]).sum(1)) / row[:, axis]
    # A k-d tree lists near points together.
    order = KDTree(drawn[:, :3], leafsize=group_size).indices if count and group_size > 1 else np.arange(len(drawn))
    one_a_group = group_size * np.arange(count) + rng.integers(group_size, size=count)
    return rng.permutation(drawn[order[one_a_group]])
