"""A flow described as plain data, which is what a saved model stores.

An `Architecture` names its bijectors and its base distribution, with their arguments. Building it looks those names up
among the package's own classes, so a model file never brings code of its own.
"""

import dataclasses
import inspect
from typing import Any, Literal

from tfp_setflow import bijectors
from tfp_setflow.bijectors.base import FusedBijector, SetBijector
from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.distributions.sorted_scan import SortedScan
from tfp_setflow.distributions.student_t_process import StudentTProcess

Part = Literal["entities", "global_noise", "set", "rows"]

_LAWS = {law.__name__: law for law in (EntityLaw, SortedScan, StudentTProcess)}
_ENCODER_ROLES = {"GlobalUpdate": {"encoder"}, "RandomEffects": {"encoder", "decoder"}}


@dataclasses.dataclass(frozen=True)
class Layer:
    """One of the package's bijectors, the part of the state that it maps, and every argument that it takes."""

    bijector: str
    on: Part
    settings: dict[str, Any]

    @classmethod
    def of(cls, bijector: type[FusedBijector], on: Part, **settings: Any) -> "Layer":
        return cls(bijector.__name__, on, _with_defaults(bijector, settings))

    def bijector_in(self, dtype: str) -> Any:
        """The bare bijector. Whether it maps rows or sets depends on the stored name."""
        if self.bijector not in bijectors.__all__:
            raise ValueError(f"{self.bijector!r} is not one of this release's bijectors")
        return getattr(bijectors, self.bijector)(**self.settings, dtype=dtype)

    def build(self, global_size: int, dtype: str) -> SetBijector:
        bijector = self.bijector_in(dtype)
        if self.on == "entities":
            return bijectors.OnEntities(bijector, global_size)
        if self.on == "global_noise":
            return bijectors.OnGlobalNoise(bijector)
        return bijector


@dataclasses.dataclass(frozen=True)
class Base:
    """The law of the entities' noise, and every argument that it takes besides their size."""

    law: str
    settings: dict[str, Any]

    @classmethod
    def of(cls, law: type[EntityLaw], **settings: Any) -> "Base":
        return cls(law.__name__, _with_defaults(law, settings))

    def build(self, entity_size: int, dtype: str) -> EntityLaw:
        if self.law not in _LAWS:
            raise ValueError(f"{self.law!r} is not one of this release's base distributions")
        return _LAWS[self.law](entity_size, **self.settings, dtype=dtype)


@dataclasses.dataclass(frozen=True)
class Surface:
    """Says that entities are points in space, whose first three columns are their position."""

    normals: int | None = None  # the first of the three columns of a point's normal


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The layers of a flow, from the data toward the noise. Without global noise, its likelihood is exact.

    The layers of a `surface` see each shape turned to a standard heading, which takes one more number of global noise.
    With `stratified_draws`, queries take fewer draws of the global noise, and spread them evenly.
    """

    global_size: int
    layers: tuple[Layer, ...]
    base: Base = dataclasses.field(default_factory=lambda: Base.of(EntityLaw))
    surface: Surface | None = None
    stratified_draws: bool = False

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Architecture":
        surface = fields.get("surface")
        return cls(
            global_size=fields["global_size"],
            layers=tuple(Layer(**layer) for layer in fields["layers"]),
            base=Base(**fields["base"]),
            surface=Surface(**surface) if surface else None,
            stratified_draws=fields.get("stratified_draws", False),
        )

    def build(self, dtype: str) -> list[SetBijector]:
        return [layer.build(self.global_size, dtype) for layer in self.layers]

    def factor_roles(self) -> list[set[str]] | None:
        """Each layer's roles, if the flow is an encoder, a decoder of single entities and a prior, in that order.

        Only then is the density of n entities a marginal of the density of n + 1.
        """
        encoder = [_ENCODER_ROLES[layer.bijector] for layer in self.layers[:1] if layer.bijector in _ENCODER_ROLES]
        parts = [layer.on for layer in self.layers[len(encoder) :]]
        decoder_layers = parts.count("entities")
        prior_layers = parts.count("global_noise")
        is_in_order = parts == ["entities"] * decoder_layers + ["global_noise"] * prior_layers
        has_marginals = self.base.law == "EntityLaw" or (self.base.law == "StudentTProcess" and not self.global_size)
        if not (is_in_order and has_marginals):
            return None
        return encoder + [{"decoder"}] * decoder_layers + [{"prior"}] * prior_layers


def _with_defaults(built: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Writes the defaults out too, so that changing one does not change a saved model."""
    bound = inspect.signature(built).bind_partial(**settings)
    bound.apply_defaults()
    return {key: value for key, value in bound.arguments.items() if key not in ("dtype", "name")}
