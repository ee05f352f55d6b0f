"""Training batches and scores for point clouds, under the protocol."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Shapes
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training.graph_steps import Drawn

# (shapes, points a shape), in turn. Many small sets teach the overall shape cheaply; full ones teach the surface.
BATCH_CYCLE = (*5 * [(48, 128)], (3, protocol.TEST_SET_SIZE))
_VALIDATION_SHAPES, _SOLVED_VALIDATION_SHAPES = 80, 10  # A solver takes a second for each.


class CloudBatches(NamedTuple):
    cycle: Sequence[tuple[int, int]] = BATCH_CYCLE
    augmented: bool = True
    turned: bool = True

    @classmethod
    def of(cls, preset: str) -> "CloudBatches":
        # Flow matching reads few entities of a set, at one time, so it needs many sets. And it is for samples, which
        # would show the augmentation's stretches.
        if preset == "continuous":
            return cls([(48, 256)], False)
        # The default turns each shape to one heading by itself, and gains most from full clouds.
        return cls([(64, 128), (3, protocol.TEST_SET_SIZE)], turned=False) if preset == "default" else cls()

    def draw(self, shapes: Shapes, with_labels: bool, step: int, rng: np.random.Generator) -> Drawn:
        count, set_size = self.cycle[step % len(self.cycle)]
        chosen = rng.integers(len(shapes.points), size=count)
        stored = protocol.augment(shapes.points[chosen], rng, self.turned) if self.augmented else shapes.points[chosen]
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


def validation_score(model: SetFlow, shapes: Shapes) -> float:
    most = _SOLVED_VALIDATION_SHAPES if model.bijector.tolerance else _VALIDATION_SHAPES
    return float(nats_per_point(model, shapes, most).mean())
