"""A flow described as plain data, which is what a saved model stores."""

import dataclasses
import inspect
from typing import Any, Literal

from tfp_setflow import bijectors
from tfp_setflow.bijectors.base import FusedBijector, SetBijector

Part = Literal["entities", "global_noise", "set"]


@dataclasses.dataclass(frozen=True)
class Layer:
    """One of the package's bijectors, the part of the state that it maps, and every argument that it takes."""

    bijector: str
    on: Part
    settings: dict[str, Any]

    @classmethod
    def of(cls, bijector: type[FusedBijector], on: Part, **settings: Any) -> "Layer":
        """Writes the defaults out too, so that changing one does not change a saved model."""
        bound = inspect.signature(bijector.__init__).bind(None, **settings)
        bound.apply_defaults()
        resolved = {key: value for key, value in bound.arguments.items() if key not in ("self", "dtype", "name")}
        return cls(bijector.__name__, on, resolved)

    def build(self, global_size: int, dtype: str) -> SetBijector:
        if self.bijector not in bijectors.__all__:
            raise ValueError(f"{self.bijector!r} is not one of this release's bijectors")
        bijector = getattr(bijectors, self.bijector)(**self.settings, dtype=dtype)
        if self.on == "entities":
            return bijectors.OnEntities(bijector, global_size)
        return bijectors.OnGlobalNoise(bijector) if self.on == "global_noise" else bijector


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The layers of a flow, from the data toward the noise."""

    global_size: int
    layers: tuple[Layer, ...]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Architecture":
        return cls(fields["global_size"], tuple(Layer(**layer) for layer in fields["layers"]))

    def build(self, dtype: str) -> list[SetBijector]:
        return [layer.build(self.global_size, dtype) for layer in self.layers]
