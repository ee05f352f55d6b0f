"""The Gaussian models that a flow is compared with, and a flow that is exactly one of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.bijectors.random_effects import RandomEffects
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training.weights import flat_weights

BASELINES = {
    "Gaussian random effects": GaussianSets.random_effects,
    "independent Gaussian rows": GaussianSets.independent,
}


class Labelled(NamedTuple):
    sets: list[np.ndarray]
    labels: np.ndarray | None

    def less(self, means: np.ndarray) -> list[np.ndarray]:
        """Each set less the mean of its class."""
        return self.sets if self.labels is None else list(map(np.subtract, self.sets, means[self.labels]))

    def class_means(self, classes: int) -> np.ndarray:
        """[classes, D], less the mean of all. A class of one or two sets has 0, since its mean would be theirs."""
        means = np.array([rows.mean(0) for rows in self.sets])
        means -= means.mean(0)
        if self.labels is None:
            return means[:0]
        is_member = np.arange(classes)[:, None] == self.labels
        counts = is_member.sum(1, keepdims=True)
        return np.where(counts >= LEAST_OWNERS, is_member @ means / np.maximum(counts, 1), 0)


def baseline_scores(known: Labelled, new: Labelled, classes: int) -> pd.DataFrame:
    """Of each new set. Each of the `classes` has a mean of its own."""
    means = known.class_means(classes)
    return pd.DataFrame({name: fit(known.less(means)).log_prob(new.less(means)) for name, fit in BASELINES.items()})


def gaussian_flow(like: SetFlow, name: str, fits: list[Labelled]) -> tuple[SetFlow, list[np.ndarray]]:
    """A flow that reads what `like` reads, and its flat weights as the baseline `name` of each of the `fits`."""
    size, has_classes = like.entity_size, bool(like.num_classes)
    sizes = {"entity_size": size, "global_size": size, "entity_hidden": (1,), "set_hidden": ()}
    encoder = Layer.of(RandomEffects, "set", **sizes, condition_size=size * has_classes)
    options = {each: getattr(like, each) for each in ("num_classes", "normalize", "position_columns")}
    architecture = Architecture(size, (encoder,))
    model = SetFlow(size, architecture, **options, shifts_by_class=has_classes, dtype=like._passes.dtype.name)
    for weight in model.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    scaling, effects, weights = model._passes.scaling, model._passes.members[-1], []
    assert isinstance(effects, RandomEffects)
    for known in fits:
        scaling.adapt(np.concatenate(known.sets))
        center, scale = scaling.center_and_scale()
        means = known.class_means(like.num_classes)
        for embedding in model._passes.condition.layers:
            embedding.assign(means / scale)
        effects.start_as(BASELINES[name]([(rows - center) / scale for rows in known.less(means)]), 0)
        weights.append(flat_weights(model))
    model.adapted.assign(1)
    return model, weights
