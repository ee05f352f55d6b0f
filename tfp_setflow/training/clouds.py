"""Training batches and scores for point clouds, under the protocol."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Shapes
from tfp_setflow.models.set_flow import SetFlow

# (shapes, points a shape), in turn. Many small sets teach the overall shape cheaply; full ones teach the surface.
_BATCH_CYCLE = ((32, 256), (32, 256), (32, 256), (32, 256), (4, protocol.TEST_SET_SIZE))


def training_batches(shapes: Shapes, with_labels: bool, seed: int, first_step: int) -> tf.data.Dataset:
    """Endless augmented batches, each decided by the seed and its step alone."""

    def generate() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for step in itertools.count(first_step):
            rng = np.random.default_rng([seed, step])
            count, set_size = _BATCH_CYCLE[step % len(_BATCH_CYCLE)]
            chosen = rng.integers(len(shapes.points), size=count)
            yield protocol.draw(protocol.augment(shapes.points[chosen], rng), set_size, rng), shapes.labels[chosen]

    signature = (tf.TensorSpec([None, None, 3], tf.float32), tf.TensorSpec([None], tf.int32))
    batches = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return batches if with_labels else batches.map(lambda points, labels: points)


def nats_per_point(model: SetFlow, shapes: Shapes, most: int | None = None) -> np.ndarray:
    """log p(X) / n of each shape, or of `most` evenly spaced ones, on points that are the same for every model."""
    chosen = np.linspace(0, len(shapes.points) - 1, min(most or len(shapes.points), len(shapes.points))).astype(int)
    points = protocol.draw(shapes.points[chosen], protocol.TEST_SET_SIZE, np.random.default_rng(0))
    labels = shapes.labels[chosen] if model.num_classes else None
    return model.log_prob(points, labels).numpy().astype(float) / protocol.TEST_SET_SIZE
