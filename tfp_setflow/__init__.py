"""Densities of unordered sets by normalizing flows, on TensorFlow Probability."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfp_setflow import bijectors
    from tfp_setflow.models.loading import load
    from tfp_setflow.models.set_flow import SetFlow
    from tfp_setflow.serving.signatures import export

__version__ = "0.1.0"
__all__ = ["SetFlow", "bijectors", "export", "load"]

# TensorFlow is imported on first use, so that a command's --help does not wait for it.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["bijectors"],
    submod_attrs={"models.loading": ["load"], "models.set_flow": ["SetFlow"], "serving.signatures": ["export"]},
)
