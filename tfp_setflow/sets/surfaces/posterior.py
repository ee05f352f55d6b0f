"""What a flow of surfaces believes about a shape, given a random sample of its points.

Its law of the next point is a normalised density. It is not a conditional of the flow's density of a whole set.
"""

import functools
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.sets.latent_model import finite
from tfp_setflow.sets.posterior import Posterior
from tfp_setflow.sets.surfaces.mixture import FARTHEST, SKETCH_POINTS, SurfaceMixture, tree_of
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel
from tfp_setflow.training.batches import Batch

FOLDS, _MANY_POINTS = 6, 20_000  # A larger scan has two folds.
_GROWTH, _PRIOR_DRAWS, REGION_POINTS = 4, 128, 12


class SurfacePosterior(Posterior):
    _factors: SurfaceModel

    def _observe(self, rows: np.ndarray) -> None:
        factors, self._order = self._factors, shuffled(rows)
        self._axes = factors.scaling()
        sketch = np.clip(self._axes.inward(rows[self._order[:SKETCH_POINTS]]), -FARTHEST, FARTHEST)
        self._axes = self._axes._replace(turn=factors.turned.turns[factors.heading(sketch.astype(factors.dtype))])
        self._points = np.clip(self._axes.inward(rows[self._order]), -1e9, 1e9)
        self._log_unit = np.log(self._axes.scale).sum()

    @functools.cached_property
    def embedding(self) -> np.ndarray:  # type: ignore[override]
        return self._mixture_of(self._points[:SKETCH_POINTS]).noise.astype(float)

    @functools.cached_property
    def log_evidence(self) -> float:  # type: ignore[override]
        """The flow's bound for a sketch of the shape, and then each further point's density given those before."""
        first = self._rows[self._order[:SKETCH_POINTS]]
        bound = self._factors.inference.log_prob(Batch(first[None], [len(first)], self._condition), 1, 0)
        total = float(_finite(bound)[0])
        cuts = [count := len(self._points), count // 2]
        while cuts[-1] > SKETCH_POINTS:
            cuts.append(cuts[-1] // _GROWTH)
        for stop, start in itertools.pairwise([*(cut for cut in cuts if cut > SKETCH_POINTS), len(first)]):
            if stop == count > _MANY_POINTS:  # The second half given the first is one of the two folds.
                scores = self._parts[:, start:]
            else:
                scores = self._mixture_of(self._points[:start]).log_parts(self._points[start:stop])
            total += (_finite(np.logaddexp.reduce(scores)) - self._log_unit).sum()
        return total

    @functools.cached_property
    def held_out(self) -> np.ndarray:  # type: ignore[override]
        """Each point is scored with its fold left out."""
        if len(self._rows) == 1:
            return self._prior_log_prob(self._rows)
        return (_finite(np.logaddexp.reduce(self._parts)) - self._log_unit)[np.argsort(self._order)]

    @functools.cached_property
    def regional_surprise(self) -> np.ndarray:
        """How little the shape's code and its other side expect the points around each one.

        A bulge's points vouch for each other, so the Gaussians around a point's own neighbours are left out.
        """
        sketch = self._points[:SKETCH_POINTS]
        if len(sketch) == 1:
            return np.zeros(1)
        coarse, _, images = self._parts if len(sketch) == len(self._points) else self._out_of_fold(sketch)
        near = tree_of(sketch).query(self._points[:, :3], min(REGION_POINTS, len(sketch)), workers=-1)[1]
        return -_finite(np.logaddexp(coarse, images))[near].mean(1)[np.argsort(self._order)]

    @property
    def lopsidedness(self) -> float:
        """How much farther from any point the loneliest mirror images are than most. A missing part raises it."""
        sketch = self._points[:SKETCH_POINTS].astype(self._factors.dtype)
        images = self._factors.mirror(sketch).reflect(sketch[None, :, :3])[0]
        apart = np.sort(tree_of(sketch).query(images)[0]) + 1e-3
        return float(np.log(apart[-1 - len(apart) // 100 :].mean() / np.quantile(apart, 0.8)))

    @functools.cached_property
    def _parts(self) -> np.ndarray:
        return self._out_of_fold(self._points)

    @functools.cached_property
    def _mixture(self) -> SurfaceMixture:
        return self._mixture_of(self._points)

    def _out_of_fold(self, points: np.ndarray) -> np.ndarray:
        folds = min(len(points), 2 if len(points) > _MANY_POINTS else FOLDS)
        ends = len(points) * np.arange(folds + 1) // folds
        held = itertools.starmap(slice, itertools.pairwise(ends))
        return np.hstack([self._mixture_of(np.delete(points, own, 0)).log_parts(points[own]) for own in held])

    def _mixture_of(self, points: np.ndarray) -> SurfaceMixture:
        return SurfaceMixture.of(self._factors, points, self._condition)

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return _finite(self._mixture.log_prob(self._axes.inward(candidates))) - self._log_unit

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        factors, total = self._factors, np.full(len(candidates), -np.inf)
        noise = factors.inference.normal([_PRIOR_DRAWS, factors.code_size + 1], tf.constant(0, tf.int64), 0)
        coarse, _ = factors.coarse(noise[:, :-1], self._condition)
        for at, heading in enumerate(factors.turned.headings.of_number(noise[:, -1])):
            points = self._axes._replace(turn=factors.turned.turns[heading]).inward(candidates)
            total = np.logaddexp(total, factors.log_density(Gaussians(*(each[at : at + 1] for each in coarse)), points))
        return _finite(total) - np.log(_PRIOR_DRAWS) - self._log_unit

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._axes.outward(self._mixture.sample(count, rng))


def _finite(log_densities: Any) -> np.ndarray:
    return finite(log_densities).numpy()
