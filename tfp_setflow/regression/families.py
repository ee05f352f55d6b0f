"""The families of regression flows, each described as plain data.

A family is what the argument `flow` names. Its architecture is an encoder of the features, and the layers that map the
targets to noise given the encoder's output. A model file stores that description, so a stored model does not change
when a family does.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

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

Widths: TypeAlias = tuple[int, ...]  # of a layer's hidden units

_MOST_DETAILED_FEATURES = 128  # Beyond, the encoder's other views would cost more than the rest of the model.
_SPLINE_BINS = 8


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


def _layer(bijector: type, size: int, width: int, hidden: Widths, **settings: int) -> Layer:
    """Of `size` targets, given an encoder's output of that `width`."""
    return Layer.of(bijector, "rows", size=size, condition_size=width, hidden=hidden, **settings)


def _spline(size: int, width: int, hidden: Widths) -> list[Layer]:
    spline = _layer(Autoregressive, size, width, hidden, bins=_SPLINE_BINS)
    return [_layer(Autoregressive, size, width, hidden), spline] if size > 1 else [spline]


def _couplings(size: int, width: int, hidden: Widths) -> list[Layer]:
    offsets = [index * (size // 2) for index in range(4 if size > 1 else 1)]
    return [_layer(Coupling, size, width, hidden, bins=_SPLINE_BINS, offset=offset) for offset in offsets]


def _field(bijector: type[NeuralODE], size: int, width: int, hidden: Widths) -> list[Layer]:
    """The field runs dozens of times a pass, so it is no wider than the targets need."""
    field_width = min(width, 16 * (size + 1))
    return [_layer(bijector, size, width, (field_width, field_width))]


# The layers that follow the affine map with which a family starts.
FAMILIES: dict[str, Callable[[int, int, Widths], list[Layer]]] = {
    "affine": lambda size, width, hidden: [],
    "planar": lambda size, width, hidden: [_layer(Planar, size, width, ()) for _ in range(4)],
    "coupling": _couplings,
    "autoregressive": lambda size, width, hidden: [_layer(Autoregressive, size, width, hidden)],
    "spline": _spline,
    "monotone": lambda size, width, hidden: [_layer(Monotone, size, width, hidden)],
    "ode": functools.partial(_field, NeuralODE),
    "sde": functools.partial(_field, Diffusion),
    "flow_matching": functools.partial(_field, FlowMatching),
    "ot": lambda size, width, hidden: [_layer(OptimalTransport, size, width, ())],
}
LEARN_FROM_DRAWS = ("sde", "flow_matching")  # They learn from draws of the targets, and not by their likelihood.


def family(flow: str, feature_size: int, target_size: int, width: int) -> RowArchitecture:
    is_detailed = feature_size <= _MOST_DETAILED_FEATURES
    encoder = {"width": width, "depth": 3, "frequencies": 4 if is_detailed else 0, "whiten": is_detailed}
    # A lone target's layers read only the encoder, so they need no hidden units of their own.
    hidden = (width,) if target_size > 1 else ()
    layers = FAMILIES[one_of(flow, "flow", FAMILIES)](target_size, width, hidden)
    if flow != "ot":  # After another map it would not be optimal, so it holds one of its own.
        layers.insert(0, _layer(TriangularAffine, target_size, width, ()))
    return RowArchitecture(encoder, tuple(layers))
