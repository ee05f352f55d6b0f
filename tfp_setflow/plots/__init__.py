"""Figures, from arrays and distributions."""

from tfp_setflow.plots.forecasts import calibration_plot, fan_chart

__all__ = ["calibration_plot", "fan_chart"]
