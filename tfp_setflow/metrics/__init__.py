"""Distances between point clouds, and how well generated clouds stand in for real ones."""

from tfp_setflow.metrics.distances import chamfer, emd
from tfp_setflow.metrics.quality import SampleQuality, sample_quality

__all__ = ["SampleQuality", "chamfer", "emd", "sample_quality"]
