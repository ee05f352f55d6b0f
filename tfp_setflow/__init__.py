"""Densities of unordered sets, and predictive distributions in regression, by normalizing flows."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfp_setflow import bijectors, metrics, plots, queries
    from tfp_setflow.estimators.flow_regressor import FlowRegressor
    from tfp_setflow.estimators.loading import load
    from tfp_setflow.io.streaming import stream_sets
    from tfp_setflow.models.regression.regression_flow import RegressionFlow
    from tfp_setflow.models.sets.set_flow import SetFlow
    from tfp_setflow.queries.interpolation import interpolate
    from tfp_setflow.queries.streaming import BrunoStream
    from tfp_setflow.serving.exporting import export

__version__ = "0.1.0"
__all__ = [
    "BrunoStream",
    "FlowRegressor",
    "RegressionFlow",
    "SetFlow",
    "bijectors",
    "export",
    "interpolate",
    "load",
    "metrics",
    "plots",
    "queries",
    "stream_sets",
]

# TensorFlow is imported on first use, so that a command's --help does not wait for it.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["bijectors", "metrics", "plots", "queries"],
    submod_attrs={
        "io.streaming": ["stream_sets"],
        "estimators.loading": ["load"],
        "models.regression.regression_flow": ["RegressionFlow"],
        "models.sets.set_flow": ["SetFlow"],
        "queries.interpolation": ["interpolate"],
        "queries.streaming": ["BrunoStream"],
        "estimators.flow_regressor": ["FlowRegressor"],
        "serving.exporting": ["export"],
    },
)
