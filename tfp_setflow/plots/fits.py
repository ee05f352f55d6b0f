"""The pictures that end a fit. Columns' names are the user's text, and never read as formulas."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

_MOST_COLUMNS, _MOST_POINTS = 6, 300


def plot_set_fit(data: Sequence[np.ndarray], samples: Sequence[np.ndarray], names: Sequence[str]) -> Figure:
    """For the first columns, the data and samples of the same sizes: all rows, and each set's mean and spread."""
    names = names[:_MOST_COLUMNS]
    figure = Figure(figsize=(3.2 * len(names) + 0.4, 5.6), dpi=100, layout="constrained")
    for column, (above, below) in enumerate(figure.subplots(2, len(names), squeeze=False).T):
        values = np.concatenate(data)[:, column]
        distinct, (low, high) = np.unique(values), np.quantile(values, [0.002, 0.998])
        edges = np.linspace(low, high, 31)
        if len(distinct) < len(edges) or low == high:
            step = min(np.diff(distinct), default=1.0)
            edges = np.append(distinct, distinct[-1] + step) - step / 2
        for label, sets, color in (("data", data, "0.45"), ("samples", samples, "C0")):
            shares = np.histogram(np.concatenate(sets)[:, column], edges)[0] / sum(map(len, sets))
            above.stairs(shares, edges, color=color, label=label, fill=sets is data, alpha=0.4 if sets is data else 1)
            summaries = np.transpose([(rows[:, column].mean(), rows[:, column].std()) for rows in sets])
            below.plot(*summaries, ".", color=color, markersize=4, alpha=0.7)
        above.set_title(names[column], parse_math=False)
        below.set_xlabel("a set's mean")
        if column == 0:
            above.set_ylabel("share of rows")
            below.set_ylabel("its standard deviation")
            above.legend(frameon=False)
    return figure


def plot_regression_fit(observed: np.ndarray, quantiles: np.ndarray, names: Sequence[str]) -> Figure:
    """For the first targets, held-out rows [rows, D] against their median and 90% interval [rows, 3, D]."""
    names, shown = names[:_MOST_COLUMNS], slice(None, None, len(observed) // _MOST_POINTS + 1)
    figure = Figure(figsize=(5.5 * len(names), 4), dpi=100, layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(names), squeeze=False)[0]):
        low, median, high = quantiles[shown, :, column].T
        axes.vlines(median, low, high, color="C0", alpha=0.35, label="90% interval")
        axes.plot(median, observed[shown, column], ".", color="0.2", markersize=4, label="observed, held out")
        axes.set_xlabel("predicted median")
        axes.set_ylabel(names[column], parse_math=False)
        axes.legend(frameon=False)
    return figure
