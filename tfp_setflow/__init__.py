"""Densities of unordered sets, and predictive distributions in regression, by normalizing flows."""

import os
import sys
from typing import TYPE_CHECKING

import lazy_loader
import wrapt

from tfp_setflow.moved import MovedModules
from tfp_setflow.registering import register_stand_ins

if TYPE_CHECKING:
    from tfp_setflow import bijectors, callbacks, metrics, plots, queries
    from tfp_setflow.comparison.comparing import compare
    from tfp_setflow.density.estimator import SetDensity
    from tfp_setflow.distributions.vector_flow import flow
    from tfp_setflow.exporting import export
    from tfp_setflow.io.streaming import stream_sets
    from tfp_setflow.loading import load
    from tfp_setflow.regression.estimator import FlowRegressor
    from tfp_setflow.regression.flow_head import FlowHead
    from tfp_setflow.regression.regression_flow import RegressionFlow
    from tfp_setflow.sets.bruno_stream import BrunoStream
    from tfp_setflow.sets.interpolation import interpolate
    from tfp_setflow.sets.set_flow import SetFlow

__version__ = "0.1.0"
__all__ = [
    "BrunoStream",
    "FlowHead",
    "FlowRegressor",
    "RegressionFlow",
    "SetDensity",
    "SetFlow",
    "bijectors",
    "callbacks",
    "compare",
    "export",
    "flow",
    "interpolate",
    "load",
    "metrics",
    "plots",
    "queries",
    "stream_sets",
]

sys.meta_path.insert(0, MovedModules())
wrapt.register_post_import_hook(register_stand_ins, "keras")  # It runs at once if Keras has been imported.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Otherwise TensorFlow takes all of a GPU's memory at once.

# TensorFlow is imported on first use, so that a command's --help does not wait for it.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["bijectors", "callbacks", "metrics", "plots", "queries"],
    submod_attrs={
        "distributions.vector_flow": ["flow"],
        "io.streaming": ["stream_sets"],
        "loading": ["load"],
        "regression.flow_head": ["FlowHead"],
        "regression.regression_flow": ["RegressionFlow"],
        "sets.set_flow": ["SetFlow"],
        "sets.interpolation": ["interpolate"],
        "sets.bruno_stream": ["BrunoStream"],
        "regression.estimator": ["FlowRegressor"],
        "density.estimator": ["SetDensity"],
        "exporting": ["export"],
        "comparison.comparing": ["compare"],
    },
)
