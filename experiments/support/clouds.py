"""Training batches and scores for point clouds, under the protocol."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Shapes
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training.graph_steps import Drawn

_VALIDATION_SHAPES, _SOLVED_VALIDATION_SHAPES = 80, 10  # A solver takes a second for each.


class Recipe(NamedTuple):
    """How a preset is trained. Many small sets teach the overall shape cheaply, and full ones teach the surface."""

    cycle: Sequence[tuple[int, int]] = (*3 * [(12, 256)], (3, protocol.TEST_SET_SIZE))  # (shapes, points), in turn
    is_stretched: bool = True
    soap: bool = True

    @classmethod
    def of(cls, preset: str) -> "Recipe":
        # Flow matching reads few entities of a set, at one time, so it needs many sets. And it is for samples, which
        # would show the stretches.
        if preset == "continuous":
            return cls([(48, 256)], is_stretched=False, soap=False)
        if preset == "default":  # Its small sets are cheap, since they end before the search for neighbours.
            return cls([(64, 128), (2, protocol.TEST_SET_SIZE), (64, 128), (4, 512)])
        return cls()

    def draw(self, shapes: Shapes, with_labels: bool, step: int, rng: np.random.Generator) -> Drawn:
        count, set_size = self.cycle[step % len(self.cycle)]
        chosen = rng.integers(len(shapes.points), size=count)
        stored = shapes.points[chosen]
        if self.is_stretched:
            stored = protocol.augment(stored, rng, turns=False)
        return protocol.draw(stored, set_size, rng), shapes.labels[chosen] if with_labels else None


def nats_per_point(
    model: SetFlow, shapes: Shapes, most: int | None = None, under: str = "default", seed: int = 0
) -> np.ndarray:
    """log p(X) / n of each shape, or of `most` evenly spaced ones, on points that are the same for every model.

    `under` names the protocol.
    """
    points, labels = protocol.fixed_sets(shapes, most, under)
    scores = model.log_prob(points, labels if model.num_classes else None, seed=seed)
    return scores.numpy().astype(float) / points.shape[1]


def scoring_seconds(preset: str) -> float:
    """About how long one test shape takes on a CPU."""
    return {"continuous": 1, "default": 0.04}.get(preset, 0.01)


def validation_score(model: SetFlow, shapes: Shapes) -> float:
    most = _SOLVED_VALIDATION_SHAPES if model.bijector.tolerance else _VALIDATION_SHAPES
    return float(nats_per_point(model, shapes, most).mean())
