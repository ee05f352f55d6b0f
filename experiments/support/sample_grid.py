"""A grid of samples: one row for each problem, and one column for the truth and each model."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure


def plot_sample_grid(rows: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """Each panel scatters points [count, 2], within the limits of its row's first."""
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(1.9 * columns, 1.8 * len(rows)), dpi=90, layout="constrained")
    for line, (name, panels) in zip(figure.subplots(len(rows), columns, squeeze=False), rows.items(), strict=True):
        low, high = np.quantile(next(iter(panels.values())), [0.001, 0.999], axis=0)
        limits = np.stack([low - 0.1 * (high - low), high + 0.1 * (high - low)], 1)
        for axes, (title, points) in zip(line, panels.items(), strict=True):
            axes.plot(*points.T, ".", markersize=1, color="0.2" if axes is line[0] else "C0", rasterized=True)
            axes.set(xlim=limits[0], ylim=limits[1], xticks=[], yticks=[])
            axes.set_title(title, fontsize=9)
        line[0].set_ylabel(name)
    return figure
