"""A path from one set to another, through their noise."""

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.arguments import whole_number
from tfp_setflow.metrics.distances import as_clouds, partners
from tfp_setflow.sets.batches import Conditions
from tfp_setflow.sets.graphs import sample_sizes
from tfp_setflow.sets.set_flow import SetFlow


def interpolate(
    model: SetFlow,
    start: npt.ArrayLike,
    end: npt.ArrayLike,
    steps: int = 7,
    condition: Conditions = None,
    *,
    seed: int = 0,
) -> tf.Tensor:
    """Float64 sets [steps, n, D] that lead from `start` to `end`, two sets [n, D] of one size.

    Both are encoded, and their noise is blended along a straight line. Each entity of `start` heads for its
    partner in the matching of least squared movement in the noise, so the order of the rows does not matter.
    `condition` is one for the whole path.
    """
    start, end = as_clouds(start=start, end=end)
    sample_sizes(
        whole_number(steps, "steps", 2), tf.constant([len(start)]), model.entity_size
    )  # It must fit in memory.
    noise = model.encode([start, end], condition, seed=seed)
    start_noise, end_noise = noise["entities"].numpy()
    end_noise = end_noise[partners(start_noise, end_noise, "sqeuclidean")]
    start_z, end_z = noise["global_noise"].numpy()
    path = {"global_noise": np.linspace(start_z, end_z, steps), "entities": np.linspace(start_noise, end_noise, steps)}
    return model.decode(path, condition)
