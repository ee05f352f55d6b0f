"""Figures, from arrays and distributions."""

from tfp_setflow.plots.contributions import contribution_plot
from tfp_setflow.plots.forecasts import calibration_plot, fan_chart, survival_plot

__all__ = ["calibration_plot", "contribution_plot", "fan_chart", "survival_plot"]
