"""The picture that ends the fit of a table. Names and categories are the user's text, and never read as formulas."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.plots.fits import bin_edges

_MOST_ROW_COLUMNS, _MOST_OWN_COLUMNS, _ACROSS, _BARS, _PAIRED_ROWS = 17, 6, 6, 8, 4000
_STYLES = (("data", "0.45", 0.4), ("samples", "C0", 1.0))


def plot_table_fit(schema: Schema, size: Column, data: TableSets, samples: TableSets) -> Figure:
    """Each column's values in the data and in samples, a set's own columns and its size last."""
    panels = [
        (column, "", [each.rows.values[:, at] for each in (data, samples)])
        for at, column in enumerate(schema.columns[:_MOST_ROW_COLUMNS])
    ]
    own = [*list(enumerate(schema.set_columns))[:_MOST_OWN_COLUMNS], (-1, size)]
    panels += [(column, "each set's ", [each.own.values[:, at] for each in (data, samples)]) for at, column in own]
    down = -(-len(panels) // _ACROSS)
    across = -(-len(panels) // down)
    figure = Figure(figsize=(2.9 * across, 2.4 * down + 0.3), dpi=100, layout="constrained")
    for index, (column, prefix, both) in enumerate(panels):
        axes = figure.add_subplot(down, across, index + 1)
        gaps = " and ".join(f"{np.isnan(values).mean():.0%}" for values in both)
        axes.set_title(prefix + column.name + f"\ngaps: {gaps}" * column.has_gaps, fontsize=10, parse_math=False)
        both = [values[~np.isnan(values)] for values in both]
        if all(map(len, both)):
            (_bars if column.is_listed else _histograms)(axes, column, both)
        axes.tick_params(labelsize=8)
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


def _bars(axes: Axes, column: Column, both: list[np.ndarray]) -> None:
    names = [text[:12] for text in column.names[:_BARS]] + ["(others)"] * (len(column.categories) > _BARS)
    for values, (label, color, alpha) in zip(both, _STYLES, strict=True):
        shares = np.bincount(np.minimum(values, len(names) - 1).astype(int), minlength=len(names)) / len(values)
        axes.bar(range(len(names)), shares, fill=alpha < 1, color=color, edgecolor=color, alpha=alpha, label=label)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)


def _histograms(axes: Axes, column: Column, both: list[np.ndarray]) -> None:
    edges = bin_edges(*both)
    shown = (
        edges.round().astype("datetime64[s]")
        if column.kind == "date"
        else edges / (3600 if column.kind == "time" else 1)
    )
    for values, (label, color, alpha) in zip(both, _STYLES, strict=True):
        shares = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] / len(
            values
        )  # The end bars hold the rest.
        axes.stairs(shares, shown, fill=alpha < 1, color=color, alpha=alpha, label=label)
    if column.kind == "date":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def plot_pairs(columns: list[Column], data: np.ndarray, samples: np.ndarray, ticks: list[tuple[Any, Any]]) -> Figure:
    """Places [rows, columns] on the model's scales: the data below the diagonal, and samples mirrored above it.

    `ticks` has some places of each column, and the values that they stand for.
    """
    count = len(columns)
    figure = Figure(figsize=(2.1 * count + 0.6, 2.1 * count + 0.6), dpi=100, layout="constrained")
    figure.suptitle("Data in grey and samples in blue, on the scales of the model", fontsize=10)
    limits = np.nanquantile(np.concatenate([data, samples]), [0.002, 0.998], 0).T + np.array([-0.1, 0.1])
    for (down, across), axes in np.ndenumerate(figure.subplots(count, count)):
        if down == across:
            for places, (_, color, alpha) in zip((data, samples), _STYLES, strict=True):
                shares, edges = np.histogram(places[:, down], 30, limits[down])
                axes.stairs(shares / len(places), edges, fill=alpha < 1, color=color, alpha=alpha)
            axes.set_yticks([])
        else:
            places, (_, color, _) = (data, _STYLES[0]) if down > across else (samples, _STYLES[1])
            shown = places[:: len(places) // _PAIRED_ROWS + 1]
            axes.plot(shown[:, across], shown[:, down], ".", color=color, markersize=1.5, alpha=0.5)
            axes.set_yticks(*ticks[down])
            axes.set_ylim(limits[down])
        axes.set_xticks(*ticks[across])
        axes.set_xlim(limits[across])
        axes.set_xlabel(f"{columns[across].name}\n{columns[across].scale}", fontsize=9, parse_math=False)
        axes.set_ylabel(columns[down].name, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=7)
        axes.label_outer()
    return figure
