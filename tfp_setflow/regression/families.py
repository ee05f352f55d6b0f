"""The families of regression flows, each described as plain data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tfp_setflow.arguments import one_of
from tfp_setflow.bijectors import (
    Autoregressive,
    Coupling,
    Diffusion,
    FlowMatching,
    Monotone,
    NeuralODE,
    OptimalTransport,
    Planar,
    TriangularAffine,
)
from tfp_setflow.bijectors.target_map import TargetMap
from tfp_setflow.models.architecture import Layer
from tfp_setflow.networks.encoder import FeatureEncoder

_MOST_DETAILED_FEATURES = 128  # Beyond, the encoder's other views would cost more than the rest of the model.


@dataclasses.dataclass(frozen=True)
class RowArchitecture:
    """The arguments of the features' encoder, and the layers from the targets toward the noise."""

    encoder: dict[str, Any]
    layers: tuple[Layer, ...]
    levels: int = 0  # the body and the atoms of a lone target, if it is observed as cells

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "RowArchitecture":
        return cls(fields["encoder"], tuple(Layer(**layer) for layer in fields["layers"]), fields.get("levels", 0))

    def build(self, feature_size: int, target_size: int, dtype: str) -> TargetMap:
        encoder = FeatureEncoder(feature_size, **self.encoder, dtype=dtype)
        return TargetMap(encoder, [layer.bijector_in(dtype) for layer in self.layers], target_size, dtype)


def _couplings(size: int, **given: Any) -> list[Layer]:
    offsets = [index * (size // 2) for index in range(1 if size == 1 else 4)]
    return [Layer.of(Coupling, "rows", size=size, **given, bins=8, offset=offset) for offset in offsets]


def _field(bijector: type[NeuralODE], size: int, condition_size: int, hidden: Any) -> list[Layer]:
    """The field runs dozens of times a pass, so it is no wider than the targets need."""
    width = min(condition_size, 16 * (size + 1))
    return [Layer.of(bijector, "rows", size=size, condition_size=condition_size, hidden=(width, width))]


# What follows the affine map with which a family starts.
FAMILIES: dict[str, Callable[..., list[Layer]]] = {
    "affine": lambda **given: [],
    "planar": lambda **given: 4 * [Layer.of(Planar, "rows", **{**given, "hidden": ()})],
    "coupling": _couplings,
    "autoregressive": lambda **given: [Layer.of(Autoregressive, "rows", **given)],
    "spline": lambda **given: [
        *[Layer.of(Autoregressive, "rows", **given)] * (given["size"] > 1),
        Layer.of(Autoregressive, "rows", **given, bins=8),
    ],
    "monotone": lambda **given: [Layer.of(Monotone, "rows", **given)],
    "ode": functools.partial(_field, NeuralODE),
    "sde": functools.partial(_field, Diffusion),
    "flow_matching": functools.partial(_field, FlowMatching),
    "ot": lambda **given: [Layer.of(OptimalTransport, "rows", **{**given, "hidden": ()})],
}
MATCHED = ("sde", "flow_matching")  # They learn from draws of the targets, and not by their likelihood.


def family(flow: str, feature_size: int, target_size: int, width: int) -> RowArchitecture:
    is_detailed = feature_size <= _MOST_DETAILED_FEATURES
    encoder = {"width": width, "depth": 3, "frequencies": 4 * is_detailed, "whiten": is_detailed}
    given = {"size": target_size, "condition_size": width}
    # A lone target's layers read only the encoder, so they need no hidden units of their own.
    layers = FAMILIES[one_of(flow, "flow", FAMILIES)](**given, hidden=(width,) * (target_size > 1))
    if flow != "ot":  # After another map it would not be optimal, so it holds one of its own.
        layers.insert(0, Layer.of(TriangularAffine, "rows", **given, hidden=()))
    return RowArchitecture(encoder, tuple(layers))
