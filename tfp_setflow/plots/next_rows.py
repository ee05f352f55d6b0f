"""The picture of a forecast: some sets' numbers over time, and the quantiles of their next rows.

Names are the user's text, and are never read as formulas.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column

MOST_PLOTTED_SETS = 4
_MOST_NUMBERS = 6
_SECONDS_AN_HOUR = 3600


def plot_forecast(
    columns: Sequence[Column],
    time_column: int,
    names: Sequence[object],
    earlier: Records,
    new: Records,
    quantiles: Mapping[str, np.ndarray],
    levels: Sequence[float],
) -> Figure:
    """A panel for each set and number. The `quantiles` [new rows, 3] are at a low level, at 0.5 and at a high one."""
    numbers = [at for at, column in enumerate(columns) if column.kind == "number" and at != time_column][:_MOST_NUMBERS]
    if not numbers:
        raise ValueError("the rows have no numbers besides their time, so there is nothing to plot")
    time = columns[time_column]
    sets = len(new.sizes)
    figure = Figure(figsize=(max(3.2 * sets, 5), 2.1 * len(numbers) + 0.8), dpi=100, layout="constrained")
    panels = figure.subplots(len(numbers), sets, sharex="col", squeeze=False)
    for (down, across), axes in np.ndenumerate(panels):
        column = columns[numbers[down]]
        past = earlier.take([across]).values
        past = past[np.argsort(past[:, time_column])]
        past = past[~np.isnan(past[:, time_column]) & ~np.isin(past[:, numbers[down]], column.codes)]
        axes.plot(_shown(time, past[:, time_column]), past[:, numbers[down]], ".-", color="0.35", label="data")

        times = _shown(time, new.values[new.owner == across, time_column])
        low, median, high = quantiles[column.name][new.owner == across].T
        axes.fill_between(times, low, high, color="C0", alpha=0.2, linewidth=0)
        axes.vlines(times, low, high, color="C0", alpha=0.4, label=f"quantiles {levels[0]:g} to {levels[-1]:g}")
        axes.plot(times, median, ".-", color="C0", label="median")
        axes.tick_params(labelsize=8)
        if across == 0:
            axes.set_ylabel(column.name, parse_math=False)

    for name, top, bottom in zip(names, panels[0], panels[-1], strict=False):
        top.set_title(str(name), fontsize=10, parse_math=False)
        bottom.set_xlabel(time.name, parse_math=False)
        if time.kind == "date":
            locator = AutoDateLocator(minticks=2, maxticks=6)
            bottom.xaxis.set_major_locator(locator)
            bottom.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            bottom.xaxis.set_major_locator(MaxNLocator(5, integer=time.is_discrete))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


def _shown(time: Column, values: np.ndarray) -> np.ndarray:
    """Dates as such, and times of day in hours."""
    if time.kind == "date":
        return values.round().astype("datetime64[s]")
    return values / _SECONDS_AN_HOUR if time.kind == "time" else values
