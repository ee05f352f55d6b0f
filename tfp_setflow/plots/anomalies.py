"""Pictures of the oddest sets, in red, beside usual ones in grey.

Each function takes `sets`, the table of the sets' anomalies. Names and verdicts are the user's text, so they are never
read as formulas.
"""

import itertools
import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.plots.clouds import plot_cloud_rows

_MOST_ODD_SETS = 6
_MOST_USUAL_SETS = 20
_PANELS_ACROSS = 3
_MOST_POINTS = 1500
_MOST_BARS = 8
_GREY = "0.65"
_RED = "C3"
_MOST_LINEAR_WIDTHS = 30  # An axis is compressed if it spans more than so many of its scale's linear part.


def oddest_and_usual(sets: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Their positions in the table. The usual sets are spread over the less odd half."""
    order = np.argsort(-sets["score"].to_numpy(), kind="stable")
    half = len(order) // 2
    less_odd = order[half:]
    return order[: np.clip(half, 1, _MOST_ODD_SETS)], less_odd[:: math.ceil(len(less_odd) / _MOST_USUAL_SETS)]


def plot_odd_clouds(clouds: Sequence[np.ndarray], sets: pd.DataFrame) -> Figure:
    odd, usual = oddest_and_usual(sets)
    figure = plot_cloud_rows({"oddest": [clouds[at] for at in odd], "usual": [clouds[at] for at in usual[: len(odd)]]})
    for axes, (name, p_value) in zip(figure.axes, sets[["set", "p_value"]].to_numpy(object)[odd], strict=False):
        axes.set_title(f"{str(name)[-24:]}\np = {p_value:.2g}", fontsize=9, parse_math=False)
    return figure


def plot_odd_sets(columns: Sequence[Column], rows: Records, sets: pd.DataFrame) -> Figure:
    """Each panel shows the column that its set's verdict names."""
    odd, usual = oddest_and_usual(sets)
    usual_sets = [rows.take([at]).values for at in usual]
    across = min(len(odd), _PANELS_ACROSS)
    down = math.ceil(len(odd) / across)
    figure = Figure(figsize=(4.4 * across, 3.6 * down), dpi=100, layout="constrained")
    for panel, at in enumerate(odd, 1):
        found = sets.iloc[at]
        axes = figure.add_subplot(down, across, panel)
        title = f"{str(found['set'])[-40:]}, p = {found['p_value']:.2g}\n{textwrap.fill(found['verdict'], 56)}"
        axes.set_title(title, fontsize=9, parse_math=False)
        named = _named_columns(columns, found["column"])
        first = named[0]
        odd_set = rows.take([at]).values
        if found["fault"] == "size":
            _histogram(axes, rows.sizes, at, "rows of a set")
        elif found["fault"] == "gaps":
            percents = 100 * rows.totals(np.isnan(rows.values[:, first])) / rows.sizes
            _histogram(axes, percents, at, f"% gaps in {found['column']}")
        elif len(named) == 2:
            _scatter(axes, [columns[each] for each in named], np.concatenate(usual_sets)[:, named], odd_set[:, named])
        elif columns[first].is_listed:
            _bars(axes, columns[first], np.concatenate(usual_sets)[:, first], odd_set[:, first])
        else:
            _cumulative_curves(axes, columns[first], [each[:, first] for each in usual_sets], odd_set[:, first])
    return figure


def _named_columns(columns: Sequence[Column], text: str) -> list[int]:
    """The one or two that a verdict names, or else the first. A name may have commas of its own."""
    names = [column.name for column in columns]
    if text in names:
        return [names.index(text)]
    mentioned = [at for at, name in enumerate(names) if name in text]
    for first, second in itertools.permutations(mentioned, 2):
        if text == f"{names[first]}, {names[second]}":
            return [first, second]
    return [0]


def _histogram(axes: Axes, values: np.ndarray, marked: int, label: str) -> None:
    axes.hist(values, 30, color=_GREY, log=True)
    axes.axvline(values[marked], color=_RED)
    axes.set_xlabel(label, parse_math=False)
    axes.set_ylabel("sets")


def _scatter(axes: Axes, columns: list[Column], usual: np.ndarray, odd: np.ndarray) -> None:
    for points, color in ((usual, _GREY), (odd, _RED)):
        shown = points[:: len(points) // _MOST_POINTS + 1]
        axes.plot(*shown.T, ".", color=color, markersize=3)
    _set_up_axis(axes, "x", columns[0])
    _set_up_axis(axes, "y", columns[1])


def _bars(axes: Axes, column: Column, usual: np.ndarray, odd: np.ndarray) -> None:
    categories = range(len(column.categories))
    usual_shares = np.array([np.mean(usual == category) for category in categories])
    odd_shares = np.array([np.mean(odd == category) for category in categories])
    shown = np.sort(np.argsort(-np.maximum(usual_shares, odd_shares))[:_MOST_BARS])
    ticks = np.arange(len(shown))
    axes.bar(ticks - 0.2, usual_shares[shown], 0.4, color=_GREY)
    axes.bar(ticks + 0.2, odd_shares[shown], 0.4, color=_RED)
    axes.set_xticks(ticks, [column.names[at][:12] for at in shown], rotation=45, parse_math=False)
    axes.set_ylabel(f"share of {column.name}", parse_math=False)


def _cumulative_curves(axes: Axes, column: Column, usual_sets: list[np.ndarray], odd: np.ndarray) -> None:
    def draw(values: np.ndarray, color: str, width: float) -> None:
        known = values[~np.isnan(values)]
        if len(known):
            axes.ecdf(known, color=color, linewidth=width)

    for values in usual_sets:
        draw(values, _GREY, 0.8)
    draw(odd, _RED, 2)
    _set_up_axis(axes, "x", column)
    axes.set_ylabel("share of rows up to it")


def _set_up_axis(axes: Axes, axis: str, column: Column) -> None:
    """A column that the model compresses, and that spans decades, gets a compressed axis too."""
    getattr(axes, f"set_{axis}label")(column.name, parse_math=False)
    if column.scale and str(column.scale):
        linear_width = np.hypot(column.scale.width, column.scale.center)
        farthest = np.abs(getattr(axes.dataLim, f"interval{axis}")).max()
        if farthest > _MOST_LINEAR_WIDTHS * linear_width:
            getattr(axes, f"set_{axis}scale")("asinh", linear_width=linear_width)
