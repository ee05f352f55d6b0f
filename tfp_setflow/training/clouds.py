"""Training batches and scores for point clouds, under the protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Shapes
from tfp_setflow.models.set_flow import SetFlow
from tfp_setflow.training.batches import endless

# (shapes, points a shape), in turn. Many small sets teach the overall shape cheaply; full ones teach the surface.
BATCH_CYCLE = (*5 * [(48, 128)], (3, protocol.TEST_SET_SIZE))
_MATCHING_CYCLE = ((48, 256),)  # Flow matching reads few entities of a set, and only one time, so it needs many sets.
_VALIDATION_SHAPES, _SOLVED_VALIDATION_SHAPES = 80, 10  # A solver takes a second for each.


def cycle_of(preset: str) -> Sequence[tuple[int, int]]:
    return _MATCHING_CYCLE if preset == "continuous" else BATCH_CYCLE


def training_batches(
    shapes: Shapes, with_labels: bool, seed: int, first_step: int, cycle: Sequence[tuple[int, int]] = BATCH_CYCLE
) -> tf.data.Dataset:
    def draw(step: int, rng: np.random.Generator) -> Any:
        count, set_size = cycle[step % len(cycle)]
        chosen = rng.integers(len(shapes.points), size=count)
        points = protocol.draw(protocol.augment(shapes.points[chosen], rng), set_size, rng)
        return (points, shapes.labels[chosen]) if with_labels else points

    return endless(draw, seed, first_step)


def nats_per_point(model: SetFlow, shapes: Shapes, most: int | None = None, **options: int) -> np.ndarray:
    """log p(X) / n of each shape, or of `most` evenly spaced ones, on points that are the same for every model."""
    points, labels = protocol.fixed_sets(shapes, most)
    scores = model.log_prob(points, labels if model.num_classes else None, **options)
    return scores.numpy().astype(float) / protocol.TEST_SET_SIZE


def validation_score(model: SetFlow, shapes: Shapes) -> float:
    most = _SOLVED_VALIDATION_SHAPES if model.bijector.tolerance else _VALIDATION_SHAPES
    return float(nats_per_point(model, shapes, most).mean())
