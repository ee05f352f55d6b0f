"""The pictures that end the fit of a table, which set its data beside samples of its model.

Names and categories are the user's text, and are never read as formulas.
"""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.plots.fits import bin_edges

_MOST_ROW_COLUMNS = 17
_MOST_OWN_COLUMNS = 6
_MOST_PANELS_ACROSS = 6
_MOST_BARS = 8
_MOST_SCATTERED_ROWS = 4000
_SECONDS_AN_HOUR = 3600


class Ticks(NamedTuple):
    positions: np.ndarray
    labels: list[str]


class _Style(NamedTuple):
    label: str
    color: str
    alpha: float
    fill: bool


_DATA = _Style("data", "0.45", alpha=0.4, fill=True)
_SAMPLES = _Style("samples", "C0", alpha=1.0, fill=False)


class _Panel(NamedTuple):
    title: str
    column: Column
    data: np.ndarray
    samples: np.ndarray


def plot_table_fit(schema: Schema, size: Column, data: TableSets, samples: TableSets) -> Figure:
    """Each column's values in the data and in samples, a set's own columns and its size last."""
    panels = [
        _Panel(column.name, column, data.rows.values[:, index], samples.rows.values[:, index])
        for index, column in enumerate(schema.columns[:_MOST_ROW_COLUMNS])
    ]
    panels += [
        _Panel(f"each set's {column.name}", column, data.own.values[:, index], samples.own.values[:, index])
        for index, column in [*enumerate(schema.set_columns[:_MOST_OWN_COLUMNS]), (-1, size)]
    ]
    down = math.ceil(len(panels) / _MOST_PANELS_ACROSS)
    across = math.ceil(len(panels) / down)
    figure = Figure(figsize=(2.9 * across, 2.4 * down + 0.3), dpi=100, layout="constrained")
    for number, panel in enumerate(panels, 1):
        _plot_panel(figure.add_subplot(down, across, number), panel)
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


def plot_pairs(columns: list[Column], data: np.ndarray, samples: np.ndarray, ticks: list[Ticks]) -> Figure:
    """Values [rows, columns] on the model's scales: the data below the diagonal, and samples mirrored above it."""
    count = len(columns)
    figure = Figure(figsize=(2.1 * count + 0.6, 2.1 * count + 0.6), dpi=100, layout="constrained")
    figure.suptitle("Data in grey and samples in blue, on the scales of the model", fontsize=10)
    limits = np.nanquantile(np.concatenate([data, samples]), [0.002, 0.998], 0).T + np.array([-0.1, 0.1])
    for (down, across), axes in np.ndenumerate(figure.subplots(count, count)):
        if down == across:
            for values, style in ((data, _DATA), (samples, _SAMPLES)):
                counts, edges = np.histogram(values[:, down], 30, limits[down])
                axes.stairs(counts / len(values), edges, **style._asdict())
            axes.set_yticks([])
        else:
            values, style = (data, _DATA) if down > across else (samples, _SAMPLES)
            shown = values[:: len(values) // _MOST_SCATTERED_ROWS + 1]
            axes.plot(shown[:, across], shown[:, down], ".", color=style.color, markersize=1.5, alpha=0.5)
            axes.set_yticks(*ticks[down])
            axes.set_ylim(limits[down])
        axes.set_xticks(*ticks[across])
        axes.set_xlim(limits[across])
        axes.set_xlabel(f"{columns[across].name}\n{columns[across].scale}", fontsize=9, parse_math=False)
        axes.set_ylabel(columns[down].name, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=7)
        axes.label_outer()
    return figure


def _plot_panel(axes: Axes, panel: _Panel) -> None:
    title = panel.title
    if panel.column.has_gaps:
        title += f"\ngaps: {np.isnan(panel.data).mean():.0%} and {np.isnan(panel.samples).mean():.0%}"
    axes.set_title(title, fontsize=10, parse_math=False)
    data = panel.data[~np.isnan(panel.data)]
    samples = panel.samples[~np.isnan(panel.samples)]
    if len(data) and len(samples):
        plot = _plot_bars if panel.column.is_listed else _plot_histograms
        plot(axes, panel.column, data, samples)
    axes.tick_params(labelsize=8)


def _plot_bars(axes: Axes, column: Column, data: np.ndarray, samples: np.ndarray) -> None:
    names = [name[:12] for name in column.names[:_MOST_BARS]]
    if len(column.categories) > _MOST_BARS:
        names.append("(others)")
    for values, style in ((data, _DATA), (samples, _SAMPLES)):
        bars = np.minimum(values, len(names) - 1).astype(int)
        shares = np.bincount(bars, minlength=len(names)) / len(values)
        axes.bar(range(len(names)), shares, edgecolor=style.color, **style._asdict())
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)


def _plot_histograms(axes: Axes, column: Column, data: np.ndarray, samples: np.ndarray) -> None:
    edges = bin_edges(data, samples)
    shown_edges = edges
    if column.kind == "date":
        shown_edges = edges.round().astype("datetime64[s]")
    elif column.kind == "time":
        shown_edges = edges / _SECONDS_AN_HOUR
    for values, style in ((data, _DATA), (samples, _SAMPLES)):
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges)  # The end bars hold the rest.
        axes.stairs(counts / len(values), shown_edges, **style._asdict())
    if column.kind == "date":
        locator = AutoDateLocator(minticks=2, maxticks=6)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
