"""The Gaussian models that a flow is compared with, and a flow that is exactly one of them."""

from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.bijectors.random_effects import RandomEffects
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.models.weights import flat_weights

BASELINES = {
    "Gaussian random effects": GaussianSets.random_effects,
    "independent Gaussian rows": GaussianSets.independent,
}


def baseline_scores(known: list[np.ndarray], new: list[np.ndarray], labels: Any = None) -> pd.DataFrame:
    """Of each new set. With the `labels` of the known sets and of the new ones, there is a mean for each."""
    if labels:
        means = pd.DataFrame([rows.mean(0) for rows in known])
        centers = means.groupby(labels[0]).mean().reindex(range(max(map(max, labels)) + 1)).fillna(means.mean())
        known = list(map(np.subtract, known, centers.to_numpy()[labels[0]]))
        new = list(map(np.subtract, new, centers.to_numpy()[labels[1]]))
    return pd.DataFrame({name: fit(known).log_prob(new) for name, fit in BASELINES.items()})


def gaussian_flow(like: SetFlow, name: str, fits: list[list[np.ndarray]]) -> tuple[SetFlow, list[np.ndarray]]:
    """A flow that reads what `like` reads, and its flat weights as the baseline `name` of each list of sets.

    It ignores a label.
    """
    sizes = {"entity_size": like.entity_size, "global_size": like.entity_size, "entity_hidden": (1,), "set_hidden": ()}
    encoder = Layer.of(RandomEffects, "set", **sizes, condition_size=like._passes.condition.size)
    options = {each: getattr(like, each) for each in ("num_classes", "normalize", "position_columns")}
    model = SetFlow(
        like.entity_size, Architecture(like.entity_size, (encoder,)), **options, dtype=like._passes.dtype.name
    )
    for weight in model.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    scaling, effects, weights = model._passes.scaling, model._passes.members[0], []
    assert isinstance(effects, RandomEffects)
    for sets in fits:
        scaling.adapt(np.concatenate(sets))
        center, scale = scaling.center_and_scale()
        effects.start_as(BASELINES[name]([(rows - center) / scale for rows in sets]), 0)
        weights.append(flat_weights(model))
    model.adapted.assign(1)
    return model, weights
