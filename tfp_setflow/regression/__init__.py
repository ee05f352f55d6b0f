"""Predictive distributions of targets: the model, its fitting, its answers and its signatures."""
