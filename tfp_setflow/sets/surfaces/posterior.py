"""The posterior of one shape under a flow of surfaces, given a random sample of its points.

The law of the next point is the `SurfaceMixture` around the observed ones. That is a normalised density, but it is
not a conditional of the flow's density of a whole set. Each attribute is computed when it is first asked for, since
a large scan takes seconds.
"""

import functools
import itertools

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.sets.latent_model import finite
from tfp_setflow.sets.posterior import Posterior
from tfp_setflow.sets.surfaces.mixture import SKETCH_POINTS, SurfaceMixture, position_tree
from tfp_setflow.sets.surfaces.surface_model import COORDINATE_LIMIT, SurfaceModel
from tfp_setflow.training.batches import Batch

FOLDS = 6
REGION_POINTS = 12  # of the sketch, around a point, over which its regional surprise is averaged
_LARGE_SCAN_POINTS = 20_000  # A larger scan has only two folds, to save time.
_STAGE_GROWTH = 4  # In the evidence, each stage of points ends this many times later than the one before.
_PRIOR_DRAWS = 128


class SurfacePosterior(Posterior):
    def __init__(self, model: SurfaceModel, observed: npt.ArrayLike, condition: tf.Tensor) -> None:
        super().__init__(model.flow, model.graphs, observed, condition)
        self._model = model
        self._order = shuffled(self._rows)
        rows = self._rows[self._order]
        standardization = model.standardization()
        heading = model.heading(model.as_network_input(standardization.transform(rows[:SKETCH_POINTS])))
        self._model_frame = standardization._replace(turn=model.turned.turns[heading])
        self._log_scale = np.log(standardization.scale).sum()
        self._points = np.clip(self._model_frame.transform(rows), -COORDINATE_LIMIT, COORDINATE_LIMIT)
        self._sketch = self._points[:SKETCH_POINTS]

    @functools.cached_property
    def embedding(self) -> np.ndarray:  # type: ignore[override]
        return self._mixture_of(self._sketch).noise.astype(float)

    @functools.cached_property
    def log_evidence(self) -> float:  # type: ignore[override]
        """The flow's bound for the sketch, plus each later stage's log-density given the points before it."""
        sketch_rows = self._rows[self._order[:SKETCH_POINTS]]
        bound = self._graphs.log_prob(Batch(sketch_rows[None], [len(sketch_rows)], self._condition), 1, 0)
        total = float(finite(bound)[0])
        count = len(self._points)
        for stop, start in itertools.pairwise(_stage_ends(count)):
            if stop == count and count > _LARGE_SCAN_POINTS:  # The second half given the first is one of two folds.
                parts = self._held_out_parts[:, start:]
            else:
                parts = self._mixture_of(self._points[:start]).log_parts(self._points[start:stop])
            total += self._in_set_units(np.logaddexp.reduce(parts)).sum()
        return total

    @functools.cached_property
    def held_out(self) -> np.ndarray:  # type: ignore[override]
        """Each point's log-density, with its fold left out."""
        if len(self._rows) == 1:
            return self._prior_log_prob(self._rows)
        log_probs = self._in_set_units(np.logaddexp.reduce(self._held_out_parts))
        return log_probs[np.argsort(self._order)]

    @functools.cached_property
    def regional_surprise(self) -> np.ndarray:
        """How little the shape's code and its other side expect the points around each one.

        A bulge's points vouch for each other, so the Gaussians around a point's own neighbours are left out.
        """
        sketch = self._sketch
        if len(sketch) == 1:
            return np.zeros(1)
        coarse, _, images = self._held_out_parts if len(sketch) == len(self._points) else self._out_of_fold(sketch)
        surprises = -finite(np.logaddexp(coarse, images)).numpy()
        _, regions = position_tree(sketch).query(self._points[:, :3], min(REGION_POINTS, len(sketch)), workers=-1)
        return surprises[regions].mean(1)[np.argsort(self._order)]

    @property
    def lopsidedness(self) -> float:
        """How much farther from any point the loneliest mirror images are than most. A missing part raises it."""
        sketch = self._sketch.astype(self._model.dtype)
        images = self._model.mirror(sketch).reflect(sketch[None, :, :3])[0]
        distances, _ = position_tree(sketch).query(images)
        distances = np.sort(distances) + 1e-3
        loneliest = distances[-1 - len(distances) // 100 :]
        return float(np.log(loneliest.mean() / np.quantile(distances, 0.8)))

    @functools.cached_property
    def _held_out_parts(self) -> np.ndarray:
        return self._out_of_fold(self._points)

    @functools.cached_property
    def _mixture(self) -> SurfaceMixture:
        return self._mixture_of(self._points)

    def _out_of_fold(self, points: np.ndarray) -> np.ndarray:
        """The `log_parts` [3, points] of each fold under the mixture of the other folds."""
        folds = min(len(points), 2 if len(points) > _LARGE_SCAN_POINTS else FOLDS)
        parts = []
        for start, stop in itertools.pairwise(len(points) * np.arange(folds + 1) // folds):
            others = np.delete(points, slice(start, stop), 0)
            parts.append(self._mixture_of(others).log_parts(points[start:stop]))
        return np.hstack(parts)

    def _mixture_of(self, points: np.ndarray) -> SurfaceMixture:
        return SurfaceMixture.of(self._model, points, self._condition)

    def _in_set_units(self, log_densities: np.ndarray) -> np.ndarray:
        return finite(log_densities).numpy() - self._log_scale

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._in_set_units(self._mixture.log_prob(self._model_frame.transform(candidates)))

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        """The mean density under the coarse mixtures of shapes from the prior, each at its own heading."""
        model = self._model
        noise = model.graphs.normal([_PRIOR_DRAWS, model.code_size + 1], tf.constant(0, tf.int64), 0)
        coarse = model.coarse_mixture(noise[:, :-1], self._condition)
        total = np.full(len(candidates), -np.inf)
        for index, heading in enumerate(model.turned.headings.of_number(noise[:, -1])):
            points = self._model_frame._replace(turn=model.turned.turns[heading]).transform(candidates)
            shape = Gaussians(*(part[index : index + 1] for part in coarse))
            total = np.logaddexp(total, model.log_density(shape, points))
        return self._in_set_units(total) - np.log(_PRIOR_DRAWS)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._model_frame.inverse_transform(self._mixture.sample(count, rng))


def _stage_ends(count: int) -> list[int]:
    """Where the stages of a scan of `count` points end, from the last down to the sketch."""
    ends = [count, count // 2]
    while ends[-1] > SKETCH_POINTS:
        ends.append(ends[-1] // _STAGE_GROWTH)
    return [*(end for end in ends if end > SKETCH_POINTS), min(count, SKETCH_POINTS)]
