"""The mixture that a flow of surfaces puts around any number of known points, in the model's own axes."""

import numpy as np
import scipy.special
import tensorflow as tf
from scipy.spatial import KDTree

from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel, blocks_of

SKETCH_POINTS = 1024  # that show a shape as a whole
FARTHEST = 30.0  # deviations, for what a network reads
LEAST_KNOWN = 32
_NEAR_COMPONENTS, _COMPONENTS_A_HUB, _TILE_ROWS, _BLOCK_TERMS = 512, 48, 24, 2**18
_MOST_CANDIDATES, _LARGEST_GROUP = 2**20, 16
MOST_SHARP, _PROBES, _BLURS = 2048, 256, np.array([0.15, 0.3, 0.5, 0.8, 1.3])  # in spacings
_MOST_MIRRORED = 4096  # points. A denser scan shows more detail than its mirror image can be trusted with.


class SurfaceMixture:
    """The law of a shape's next point: the coarse Gaussians, and one around each known point and its image.

    `known` is in a random order. Neighbours come from k-d trees, and in a dense scan a density sums only the
    nearer components, which makes it a little too low.
    """

    def __init__(self, factors: SurfaceModel, known: np.ndarray, condition: tf.Tensor) -> None:
        self._factors, self._dtype = factors, factors.dtype
        known = np.clip(known, -FARTHEST, FARTHEST).astype(self._dtype)
        noise, self._coarse, description = factors.encode(known[:SKETCH_POINTS], condition)
        self.noise, self.count, self._local = noise[0].numpy(), len(known), None
        if len(known) >= LEAST_KNOWN and (most := factors.decoder.most_known()):
            self._local = self._surround(known, description, most)
        log_weights = [each.log_weight[0].numpy() for each in (self._coarse, self._local) if each]
        self._log_total = scipy.special.logsumexp(np.concatenate(log_weights, dtype=float))

    @classmethod
    def of(cls, factors: SurfaceModel, known: np.ndarray, condition: tf.Tensor) -> "SurfaceMixture":
        """A scan that is denser than the network knows holds some points back, and never does worse than its sketch."""
        if len(known) <= MOST_SHARP:
            return cls(factors, known, condition)
        dense, sketch = (cls(factors, known[:count], condition) for count in (-_PROBES, SKETCH_POINTS))
        if dense._local:
            dense._blur(known[-_PROBES:])
        return max(dense, sketch, key=lambda mixture: mixture.log_prob(known[-_PROBES:]).sum())

    def log_parts(self, rows: np.ndarray) -> np.ndarray:
        """[3, rows]: what the coarse Gaussians, those around known points and those around images add to a density."""
        rows, parts = np.clip(rows, -1e9, 1e9).astype(self._dtype), np.full((3, len(rows)), -np.inf)
        parts[0] = self._factors.log_density(self._coarse, rows)
        if self._local:
            parts[1:] = self._local_parts(rows).T
        return parts - self._log_total

    def log_prob(self, rows: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_parts(rows))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        gaussians = self._coarse.join(self._local) if self._local else self._coarse
        return draw_from(gaussians, count, rng)

    def _blur(self, probes: np.ndarray) -> None:
        """Widens the local Gaussians for as long as that suits the `probes`.

        A scanner's noise is small beside the spacing of the points that the network was trained on, but not of these.
        """
        sharp, best = self._local, self.log_prob(probes).sum()
        for width in np.median(self._tree.query(probes[:, :3])[0]) * _BLURS:
            kept, self._local = self._local, self._factors.blurred(sharp, self._dtype(width**2))
            if not (score := self.log_prob(probes).sum()) > best:
                self._local = kept
                return
            best = score

    def _local_parts(self, rows: np.ndarray) -> np.ndarray:
        """In a dense scan, each row goes to the nearest hub, whose rows share a list of the components around it."""
        centers = self._tree.data
        if self.count <= _MOST_MIRRORED:
            hubs, lists = np.zeros(len(rows), int), np.arange(len(centers))[None]
        else:
            used, hubs = np.unique(
                tree_of(centers[::_COMPONENTS_A_HUB]).query(rows[:, :3], workers=-1)[1], return_inverse=True
            )
            lists = self._tree.query(centers[_COMPONENTS_A_HUB * used], _NEAR_COMPONENTS, workers=-1)[1]
        # Each hub's rows fill tiles of one width, so that many hubs are scored in one call.
        width, sizes, order = _TILE_ROWS, np.bincount(hubs), np.argsort(hubs, kind="stable")
        spare = -sizes % width
        slots, owners = np.empty(len(rows), int), np.repeat(np.arange(len(sizes)), (sizes + spare) // width)
        slots[order] = np.arange(len(rows)) + np.repeat(np.cumsum(spare) - spare, sizes)
        tiles = np.zeros((len(owners), width, rows.shape[1]), rows.dtype)
        tiles.reshape(-1, rows.shape[1])[slots] = rows
        parts = [
            self._factors.near_terms(self._local, tiles[block], lists[owners[block]].astype(np.int32), self.count)
            for block in blocks_of(len(tiles), _BLOCK_TERMS // (width * lists.shape[1]))
        ]
        return np.concatenate(parts).reshape(-1, 2)[slots]

    def _surround(self, known: np.ndarray, description: tf.Tensor, most: int) -> Gaussians:
        factors, count = self._factors, len(known)
        mirror = factors.mirror(known[:SKETCH_POINTS])
        images = factors.decoder.columns.reflect(mirror, known[None, : count * (count <= _MOST_MIRRORED)])[0]
        self._tree = tree_of(both := np.concatenate([known, images]))
        density = np.array([min(count, most), np.sqrt(max(len(both) / 2 / most, 1))], self._dtype)
        parts = []
        for block in blocks_of(count):
            places = self._tree.query(known[block, :3], factors.decoder.neighbors + 1, workers=-1)[1][:, 1:]
            parts.append(
                factors.local(known[block], both[places], places >= count, self._coarse, description, mirror, density)
            )
        # Each block has its images last.
        halves = [
            Gaussians(*each) for part in parts for each in zip(*(tf.split(own, 2, 1) for own in part), strict=True)
        ]
        return Gaussians.join(*halves[::2], *halves[1::2] * (len(both) > count))


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points[:, :3], balanced_tree=False)


def draw_from(gaussians: Gaussians, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of one set's mixture. Each point has its law, but together they cover it more evenly than independent ones.

    Several times as many are drawn and split into compact groups, each of which gives one.
    """
    group = int(np.clip(_MOST_CANDIDATES // max(count, 1), 1, _LARGEST_GROUP))
    log_weight, matrix, offset = (np.asarray(each[0], float) for each in gaussians)
    chosen = rng.choice(len(log_weight), count * group, p=scipy.special.softmax(log_weight))
    drawn = offset[chosen] + rng.normal(size=(len(chosen), offset.shape[1]))
    for axis in range(offset.shape[1]):
        row = matrix[chosen, axis]
        drawn[:, axis] = (drawn[:, axis] - (row[:, :axis] * drawn[:, :axis]).sum(1)) / row[:, axis]
    order = KDTree(drawn[:, :3], leafsize=group).indices if count and group > 1 else np.arange(len(drawn))
    return rng.permutation(drawn[order[group * np.arange(count) + rng.integers(group, size=count)]])
