"""Pictures of small sets of points in the plane, and of the circles fitted to them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure


def plot_circles(panels: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """One titled panel for each key. A set [n, 2] has one colour, and a line joins its points around their mean."""
    figure = Figure(figsize=(3.8 * len(panels), 4.3), dpi=110, layout="constrained")
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, sets) in zip(grid, panels.items(), strict=True):
        axes.set_prop_cycle(color=colormaps["tab10"](range(10)))
        for points in sets:
            around = np.argsort(np.arctan2(*(points - points.mean(0)).T))
            axes.plot(*points[[*around, around[0]]].T, "o-", markersize=3.5, linewidth=0.6)
        axes.set(title=title, aspect="equal", xlim=(-14, 14), ylim=(-14, 14))
    return figure


def plot_circle_histograms(fits: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Overlays, for each key, the histograms of (radii, phases). The first is filled."""
    figure = Figure(figsize=(9, 3.2), dpi=110, layout="constrained")
    phase_axes, radius_axes = figure.subplots(1, 2)
    for index, (label, (radii, phases)) in enumerate(fits.items()):
        for axes, values, limits in ((phase_axes, phases.ravel(), (-1.5, 5.7)), (radius_axes, radii, (0, 4))):
            counts, edges = np.histogram(values, 80, limits)
            density = counts / (len(values) * np.diff(edges))  # of all values, so that strays show as missing mass
            axes.stairs(density, edges, label=label, fill=index == 0, alpha=1 if index else 0.4, linewidth=1.4)
    phase_axes.set(xlabel="mean-aligned phase (radians)", ylabel="density")
    radius_axes.set(xlabel="fitted radius")
    radius_axes.legend(frameon=False)
    return figure
