"""The Gaussian models that a fit's report compares a flow with, and a flow that is exactly one of them.

On few sets of many columns a flow can lose to these baselines. The fit then saves the best baseline instead, as a
`SetFlow`, so that every query and export works as usual.
"""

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


class LabelledSets(NamedTuple):
    """Sets, and each one's class if they have classes."""

    sets: list[np.ndarray]
    labels: np.ndarray | None

    def without_class_means(self, means: np.ndarray) -> list[np.ndarray]:
        if self.labels is None:
            return self.sets
        return [rows - mean for rows, mean in zip(self.sets, means[self.labels], strict=True)]

    def class_means(self, num_classes: int) -> np.ndarray:
        """[classes, D], less the mean of all. A class of one or two sets has 0, since its mean would reveal theirs."""
        set_means = np.array([rows.mean(0) for rows in self.sets])
        set_means -= set_means.mean(0)
        if self.labels is None:
            return set_means[:0]
        is_member = np.arange(num_classes)[:, None] == self.labels
        counts = is_member.sum(1, keepdims=True)
        return np.where(counts >= LEAST_OWNERS, is_member @ set_means / np.maximum(counts, 1), 0)


def baseline_scores(known: LabelledSets, new: LabelledSets, num_classes: int) -> pd.DataFrame:
    """Each new set's log-density under each baseline, fitted to the known sets with a mean for each class."""
    means = known.class_means(num_classes)
    training = known.without_class_means(means)
    scored = new.without_class_means(means)
    return pd.DataFrame({name: fit(training).log_prob(scored) for name, fit in BASELINES.items()})


def gaussian_flow(like: SetFlow, name: str, fits: list[LabelledSets]) -> tuple[SetFlow, list[np.ndarray]]:
    """A flow that reads what `like` reads, and its flat weights as the baseline `name` of each of the `fits`."""
    model = _random_effects_flow(like)
    flow = model._padded_flow
    effects = flow.members[-1]
    assert isinstance(effects, RandomEffects)
    weights = []
    for known in fits:
        flow.scaling.adapt(np.concatenate(known.sets))
        center, scale = flow.scaling.center_and_scale()
        means = known.class_means(like.num_classes)
        for embedding in flow.condition.layers:
            embedding.assign(means / scale)
        standardized = [(rows - center) / scale for rows in known.without_class_means(means)]
        effects.start_as(BASELINES[name](standardized), 0)
        weights.append(flat_weights(model))
    model.adapted.assign(1)
    return model, weights


def _random_effects_flow(like: SetFlow) -> SetFlow:
    """A flow of one `RandomEffects` layer, whose networks are zero and so add nothing to the Gaussian."""
    size = like.entity_size
    has_classes = like.num_classes > 0
    layer = Layer.of(
        RandomEffects,
        "set",
        entity_size=size,
        global_size=size,
        entity_hidden=(1,),
        set_hidden=(),
        condition_size=size if has_classes else 0,
    )
    model = SetFlow(
        size,
        Architecture(size, (layer,)),
        num_classes=like.num_classes,
        normalize=like.normalize,
        position_columns=like.position_columns,
        shifts_by_class=has_classes,
        dtype=like._padded_flow.dtype.name,
    )
    for weight in model.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    return model
