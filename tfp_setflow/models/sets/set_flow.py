"""The model of sets that users fit, score and sample."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.conditions import Condition, Features, Label
from tfp_setflow.checks import as_float64, as_seed, float_dtype, require, whole_number
from tfp_setflow.distributions.joint_base import joint_base
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.models.sets.batches import as_ragged, as_sizes, in_size_groups, trim
from tfp_setflow.models.sets.framing import NORMALIZATIONS
from tfp_setflow.models.sets.inference import Inference, sample_sizes
from tfp_setflow.models.sets.passes import Flow
from tfp_setflow.models.sets.presets import PRESETS
from tfp_setflow.models.trainer import FlowTrainer

EMBEDDING_SIZE = 10
_MAX_ENTITY_SIZE = 4096
_MAX_IMPORTANCE_SAMPLES = 1_000_000


@keras.saving.register_keras_serializable(package="tfp_setflow")
class SetFlow(FlowTrainer):
    """A normalizing flow over unordered sets of any size, whose entities are vectors of `entity_size` numbers.

    `preset` is "default", "latent", "exact", "sorted", "continuous" or "paper", or one of the baselines "independent",
    "bruno", "pilet" and "pilet_vae". With `num_classes` each set has a class label as its condition; with
    `condition_size`, a vector of features. Sets are an array [sets, n, D], a list of [n_i, D], a ragged tensor, or
    {"values": padded array, "sizes": sizes}. Everything is in the data's own units, unless `normalize` is
    "center" or "scale": the model is then one of sets that are centred, or also scaled to a radius of 1.
    """

    def __init__(
        self,
        entity_size: int,
        preset: str | Architecture = "default",
        *,
        num_classes: int = 0,
        condition_size: int = 0,
        normalize: str | None = None,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        entity_size = whole_number(entity_size, "entity_size", 1, _MAX_ENTITY_SIZE)
        num_classes = whole_number(num_classes, "num_classes", 0, 100_000)
        condition_size = whole_number(condition_size, "condition_size", 0, 100_000)
        if num_classes and condition_size:
            raise ValueError("give num_classes or condition_size, not both; a label can be one-hot among the features")
        if normalize not in NORMALIZATIONS:
            raise ValueError(f"normalize is {normalize!r}, but must be one of {NORMALIZATIONS}")
        dtype = float_dtype(dtype)
        condition = Features(condition_size) if condition_size else Condition()
        if num_classes:
            condition = Label(num_classes, EMBEDDING_SIZE, dtype)
        if not isinstance(preset, Architecture):
            if preset not in PRESETS:
                raise ValueError(f"preset is {preset!r}, but must be one of {', '.join(PRESETS)}")
            preset = PRESETS[preset](entity_size, condition.size)
        super().__init__(Flow(entity_size, preset, condition, dtype, normalize), name)
        self.entity_size, self.global_size = entity_size, preset.global_size
        self.num_classes, self.condition_size, self.normalize = num_classes, condition_size, normalize
        self._architecture, self._inference = preset, Inference(self._flow)

    @property
    def likelihood(self) -> str:
        """What `log_prob` returns: "exact", "lower_bound" (in expectation over its seed) or "estimate"."""
        return "lower_bound" if self.global_size else "exact"

    @property
    def bijector(self) -> Flow:
        """The map from noise to {"global_noise", "entities"}. Bind a condition or mask with `.given(...)`."""
        return self._flow

    def base(self, set_size: Any) -> tfp.distributions.JointDistribution:
        """The noise's distribution. A list of sizes gives a padded batch whose padded rows are ignored."""
        as_sizes(set_size, "set_size")
        return joint_base(self.global_size, self._flow.law, set_size)

    def log_prob(self, sets: Any, condition: Any = None, *, importance_samples: int = 1, seed: int = 0) -> tf.Tensor:
        """Each set's log-density in nats. Where `likelihood` is a bound, more `importance_samples` tighten it."""
        count = whole_number(importance_samples, "importance_samples", 1, _MAX_IMPORTANCE_SAMPLES)
        count, key = count if self.global_size else 1, as_seed(seed)
        return in_size_groups(
            lambda batch, _: self._inference.log_prob(batch, count, key), *self._read(sets, condition)
        )

    def sample(self, num_sets: int, set_size: Any, condition: Any = None, *, seed: int | None = None) -> Any:
        """Float64 sets [num_sets, set_size, D]; a ragged tensor if `set_size` lists unequal sizes."""
        num_sets, sizes = whole_number(num_sets, "num_sets", 1), as_sizes(set_size, "set_size")
        if len(sizes) not in (1, num_sets):
            raise ValueError(f"set_size lists {len(sizes)} sizes, but num_sets is {num_sets}")
        each_size = sample_sizes(num_sets, sizes, self.entity_size)
        values = self._inference.sample(each_size, self._flow.condition.for_sets(condition, num_sets), as_seed(seed))
        return values if len(sizes) == 1 else trim(values, sizes)

    def encode(self, sets: Any, condition: Any = None, *, seed: int = 0) -> dict[str, Any]:
        """The float64 noise {"global_noise", "entities"} of the sets, beside one draw of z."""
        key = as_seed(seed)
        return in_size_groups(lambda batch, _: self._inference.encode(batch, key), *self._read(sets, condition))

    def decode(self, noise: dict[str, Any], condition: Any = None) -> Any:
        """The sets that noise stands for: the inverse of `encode`."""
        if not isinstance(noise, dict) or set(noise) != {"global_noise", "entities"}:
            raise ValueError("noise must be a dict of 'global_noise' and 'entities', as encode returns")
        entities = as_ragged(noise["entities"], self.entity_size)
        condition = self._flow.condition.for_sets(condition, entities.nrows(tf.int32))
        z, expected = as_float64(noise["global_noise"], "global_noise"), [entities.shape[0], self.global_size]
        if not z.shape.is_compatible_with(expected):
            raise ValueError(f"global_noise has shape {z.shape}, but must be {expected}")
        require(tf.reduce_all(tf.math.is_finite(z)), "global_noise holds NaN or infinity")
        return in_size_groups(
            lambda batch, rows: self._inference.decode(batch, tf.gather(z, rows)), entities, condition
        )

    def call(self, sets: Any, condition: Any = None) -> tf.Tensor:
        return self.log_prob(sets, condition)

    def predict(self, x: Any, condition: Any = None, **_: Any) -> np.ndarray:
        """`log_prob`, as an array."""
        return self.log_prob(x, condition).numpy()

    def _settings(self) -> dict[str, Any]:
        return {
            "entity_size": self.entity_size,
            "num_classes": self.num_classes,
            "condition_size": self.condition_size,
            "normalize": self.normalize,
            "dtype": self.dtype,
            "name": self.name,
            "architecture": dataclasses.asdict(self._architecture),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "SetFlow":
        return cls(preset=Architecture.from_dict(settings.pop("architecture")), **settings)

    def _read(self, sets: Any, condition: Any) -> tuple[tf.RaggedTensor, tf.Tensor]:
        sets = self._flow.read(sets)
        return sets, self._flow.condition.for_sets(condition, sets.nrows(tf.int32))
