"""Scores of generated point clouds, and of predictive distributions."""

from tfp_setflow.metrics.distances import chamfer, emd
from tfp_setflow.metrics.forecasts import crps, energy_score, interval_coverage, likelihood_scorer, nll, pit
from tfp_setflow.metrics.quality import SampleQuality, sample_quality

__all__ = [
    "SampleQuality",
    "chamfer",
    "crps",
    "emd",
    "energy_score",
    "interval_coverage",
    "likelihood_scorer",
    "nll",
    "pit",
    "sample_quality",
]
