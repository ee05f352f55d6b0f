"""A path from one set to another, through their noise."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.arguments import whole_number
from tfp_setflow.metrics.distances import as_clouds, partners
from tfp_setflow.sets.inference import sample_sizes
from tfp_setflow.sets.set_flow import SetFlow


def interpolate(
    model: SetFlow, start: Any, end: Any, steps: int = 7, condition: Any = None, *, seed: int = 0
) -> tf.Tensor:
    """Float64 sets [steps, n, D] that lead from `start` to `end`, two sets [n, D] of one size.

    Both are encoded, and their noise is blended along a straight line. Each entity of `start` heads for its
    partner in the matching of least squared movement in the noise, so the order of the rows does not matter.
    `condition` is one for the whole path.
    """
    start, end = as_clouds(start=start, end=end)
    sample_sizes(whole_number(steps, "steps", 2), tf.constant([len(start)]), model.entity_size)
    noise = model.encode([start, end], condition, seed=seed)
    first, second = (noise["entities"][index].numpy() for index in range(2))
    second = second[partners(first, second, "sqeuclidean")]
    z = noise["global_noise"].numpy()
    blended = {"global_noise": np.linspace(z[0], z[1], steps), "entities": np.linspace(first, second, steps)}
    return model.decode(blended, condition)
