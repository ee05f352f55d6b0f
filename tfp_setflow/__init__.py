"""Densities of unordered sets by normalizing flows, on TensorFlow Probability."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfp_setflow import bijectors, metrics
    from tfp_setflow.models.loading import load
    from tfp_setflow.models.set_flow import SetFlow
    from tfp_setflow.queries.interpolation import interpolate
    from tfp_setflow.queries.streaming import BrunoStream
    from tfp_setflow.serving.signatures import export

__version__ = "0.1.0"
__all__ = ["BrunoStream", "SetFlow", "bijectors", "export", "interpolate", "load", "metrics"]

# TensorFlow is imported on first use, so that a command's --help does not wait for it.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["bijectors", "metrics"],
    submod_attrs={
        "models.loading": ["load"],
        "models.set_flow": ["SetFlow"],
        "queries.interpolation": ["interpolate"],
        "queries.streaming": ["BrunoStream"],
        "serving.signatures": ["export"],
    },
)
