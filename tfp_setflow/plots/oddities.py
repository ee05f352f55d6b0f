"""The oddest sets beside usual ones. Names and verdicts are the user's text, and never read as formulas."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.plots.clouds import plot_cloud_rows

_ODD, _USUAL, _ACROSS, _POINTS, _BARS = 6, 20, 3, 1500, 8
_GREY, _RED = "0.65", "C3"
_COMPRESSED = 30  # the range, over that in which the scale is linear


def oddest_and_usual(sets: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Places in a table of anomalies. The usual sets are spread over the less odd half."""
    order = np.argsort(-sets["score"].to_numpy(), kind="stable")
    rest = order[len(order) // 2 :]
    return order[: np.clip(len(order) // 2, 1, _ODD)], rest[:: -(-len(rest) // _USUAL)]


def plot_odd_clouds(clouds: Sequence[np.ndarray], sets: pd.DataFrame) -> Figure:
    odd, usual = oddest_and_usual(sets)
    figure = plot_cloud_rows({"oddest": [clouds[at] for at in odd], "usual": [clouds[at] for at in usual[: len(odd)]]})
    for axes, (name, p_value) in zip(figure.axes, sets[["set", "p_value"]].to_numpy(object)[odd], strict=False):
        axes.set_title(f"{str(name)[-24:]}\np = {p_value:.2g}", fontsize=9, parse_math=False)
    return figure


def plot_odd_sets(columns: Sequence[Column], rows: Records, sets: pd.DataFrame) -> Figure:
    """Each panel shows the column that its set's verdict names, with that set in red and usual ones in grey."""
    odd, usual = oddest_and_usual(sets)
    across, names = min(len(odd), _ACROSS), [column.name for column in columns]
    down = -(-len(odd) // across)
    figure = Figure(figsize=(4.4 * across, 3.6 * down), dpi=100, layout="constrained")
    for index, at in enumerate(odd):
        found, axes = sets.iloc[at], figure.add_subplot(down, across, index + 1)
        title = f"{str(found['set'])[-40:]}, p = {found['p_value']:.2g}\n{textwrap.fill(found['verdict'], 56)}"
        axes.set_title(title, fontsize=9, parse_math=False)
        shown, own = [rows.values[rows.rows_of([each])] for each in (*usual, at)], found["column"]
        pairs = (
            (i, j)
            for i, one in enumerate(names)
            if own.startswith(one)
            for j, other in enumerate(names)
            if own == f"{one}, {other}"
        )
        place = names.index(own) if own in names else 0
        if found["fault"] == "size":
            _marked(axes, rows.sizes, at, "rows of a set")
        elif found["fault"] == "gaps":
            _marked(axes, 100 * rows.totals(np.isnan(rows.values[:, place])) / rows.sizes, at, f"% gaps in {own}")
        elif pair := next(pairs, None):
            _scatter(axes, [columns[each] for each in pair], [each[:, pair] for each in shown])
        else:
            (_bars if columns[place].is_listed else _curves)(axes, columns[place], [each[:, place] for each in shown])
    return figure


def _marked(axes: Axes, values: np.ndarray, at: int, label: str) -> None:
    axes.hist(values, 30, color=_GREY, log=True)
    axes.axvline(values[at], color=_RED)
    axes.set_xlabel(label, parse_math=False)
    axes.set_ylabel("sets")


def _scatter(axes: Axes, columns: list[Column], sets: list[np.ndarray]) -> None:
    for points, color in ((np.concatenate(sets[:-1]), _GREY), (sets[-1], _RED)):
        axes.plot(*points[:: len(points) // _POINTS + 1].T, ".", color=color, markersize=3)
    _describe(axes, "x", columns[0])
    _describe(axes, "y", columns[1])


def _bars(axes: Axes, column: Column, sets: list[np.ndarray]) -> None:
    levels = np.arange(len(column.categories))
    usual, own = (
        np.array([np.mean(values == at) for at in levels]) for values in (np.concatenate(sets[:-1]), sets[-1])
    )
    shown = np.sort(np.argsort(-np.maximum(usual, own))[:_BARS])
    axes.bar(np.arange(len(shown)) - 0.2, usual[shown], 0.4, color=_GREY)
    axes.bar(np.arange(len(shown)) + 0.2, own[shown], 0.4, color=_RED)
    axes.set_xticks(range(len(shown)), [column.names[at][:12] for at in shown], rotation=45, parse_math=False)
    axes.set_ylabel(f"share of {column.name}", parse_math=False)


def _curves(axes: Axes, column: Column, sets: list[np.ndarray]) -> None:
    for values in sets:
        if len(known := values[~np.isnan(values)]):
            axes.ecdf(known, color=_RED if values is sets[-1] else _GREY, linewidth=2 if values is sets[-1] else 0.8)
    _describe(axes, "x", column)
    axes.set_ylabel("share of rows up to it")


def _describe(axes: Axes, axis: str, column: Column) -> None:
    """A column that the model compresses, and that spans decades, gets a compressed axis too."""
    getattr(axes, f"set_{axis}label")(column.name, parse_math=False)
    if column.scale and str(column.scale):
        width = np.hypot(column.scale.width, column.scale.center)
        if np.abs(getattr(axes.dataLim, f"interval{axis}")).max() > _COMPRESSED * width:
            getattr(axes, f"set_{axis}scale")("asinh", linear_width=width)
