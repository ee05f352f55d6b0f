"""Presets and their training, each with one idea taken out."""

import contextlib
import dataclasses
import functools
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from experiments.support import clouds
from experiments.support.runs import started
from tfp_setflow.bijectors import BatchNorm
from tfp_setflow.data.shapes import Splits
from tfp_setflow.models.architecture import Architecture, Layer
from tfp_setflow.networks.pooling import DeepSet
from tfp_setflow.sets import presets
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training import cluster
from tfp_setflow.training.loop import Job, train
from tfp_setflow.training.schedule import Schedule
from tfp_setflow.training.weights import seeded


class _ConstantRate(Schedule):
    def rates(self, first: int, seconds: float, most: int) -> np.ndarray:
        return Schedule(self.learning_rate).rates(first, seconds, len(super().rates(first, seconds, most)))


@dataclasses.dataclass(frozen=True)
class Variant:
    architecture: Architecture
    cycle: tuple[tuple[int, int], ...] | None = None  # by default the preset's
    knows_size: bool = True
    decays: bool = True
    clips: bool = True
    soap: bool = True


def variants(preset: str) -> dict[str, Variant]:
    """The preset as it is, and then each ablation that applies to it."""
    whole = presets.PRESETS[preset](3, 0)

    def of(layers: list[Layer]) -> Variant:
        return Variant(dataclasses.replace(whole, layers=tuple(layers)))

    def without(bijector: str, on: str) -> Variant:
        return of([layer for layer in whole.layers if (layer.bijector, layer.on) != (bijector, on)])

    def changing(bijector: str, on: str, **settings: Any) -> Variant:
        def change(layer: Layer) -> Layer:
            return dataclasses.replace(layer, settings={**layer.settings, **settings})

        return of([change(layer) if (layer.bijector, layer.on) == (bijector, on) else layer for layer in whole.layers])

    if preset == "default":
        return {
            "whole": Variant(whole),
            "no_prior": of([layer for layer in whole.layers if layer.on != "global_noise"]),
            "no_headings": Variant(dataclasses.replace(whole, surface=None)),
            "unpaired": changing("NeighborMixture", "set", paired=False),
            "ten_neighbors": changing("NeighborMixture", "set", neighbors=10),
            "adam": Variant(whole, soap=False),
            "mean_pooling": changing("GlobalUpdate", "set", pooling="mean"),
            "constant_rate": Variant(whole, decays=False),
            "no_clipping": Variant(whole, clips=False),
        }
    update, *rest = whole.layers
    batch_norm = Layer.of(BatchNorm, "entities", size=3)
    return {
        "whole": Variant(whole),
        "late_update": of([*rest[:8], update, *rest[8:]]),  # after the first three couplings
        "unconditioned": changing("Coupling", "entities", condition_size=0),
        "affine": changing("Coupling", "entities", bins=0),
        "no_mixing": without("LinearMixing", "entities"),
        "one_size": Variant(whole, cycle=tuple(clouds.Recipe.of(preset).cycle[:1])),
        "no_log_size": Variant(whole, knows_size=False),
        "batch_norm": of([batch_norm if layer.bijector == "ActNorm" else layer for layer in whole.layers]),
    }


def validation_scores(preset: str, variant: Variant, splits: Splits, steps: int, seed: int) -> np.ndarray:
    """Each validation shape's nats a point, after `steps` steps."""
    with cluster.strategy().scope(), seeded(seed):
        model = SetFlow(3, variant.architecture)
    schedule = (Schedule if variant.decays else _ConstantRate)(steps=steps)
    recipe = clouds.Recipe.of(preset)
    draw = functools.partial(recipe._replace(cycle=variant.cycle or recipe.cycle).draw, splits.train, False)
    # A set of any size then passes for one of the usual 128 points.
    blind = mock.patch.object(DeepSet, "log_size", lambda _, mask: np.log(128) + tf.zeros_like(mask[..., :1]))
    with contextlib.nullcontext() if variant.knows_size else blind:
        train(
            started(model, draw, seed, 1.0 if variant.clips else None, variant.soap),
            schedule,
            None,
            Job(),
        )
        return clouds.nats_per_point(model, splits.validation)
