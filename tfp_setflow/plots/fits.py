"""The pictures that end a fit. Columns' names are the user's text, and never read as formulas."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_setflow.columns.grids import grid_step

_MOST_COLUMNS = 6
_MOST_POINTS = 300
_BINS = 30
_NOTICEABLE_SHARE = 0.002  # of the samples, beyond the range of the data
_DATA_COLOR = "0.45"
_SAMPLE_COLOR = "C0"


def plot_set_fit(data: Sequence[np.ndarray], samples: Sequence[np.ndarray], names: Sequence[str]) -> Figure:
    """For the first columns, the data and samples of the same sizes: all rows, and each set's mean and spread."""
    names = names[:_MOST_COLUMNS]
    figure = Figure(figsize=(3.2 * len(names) + 0.4, 5.6), dpi=100, layout="constrained")
    for column, (above, below) in enumerate(figure.subplots(2, len(names), squeeze=False).T):
        _draw_histograms(above, np.concatenate(data)[:, column], np.concatenate(samples)[:, column])
        above.set_title(names[column], parse_math=False)
        for sets, color in ((data, _DATA_COLOR), (samples, _SAMPLE_COLOR)):
            means = [rows[:, column].mean() for rows in sets]
            deviations = [rows[:, column].std() for rows in sets]
            below.plot(means, deviations, ".", color=color, markersize=4, alpha=0.7)
        below.set_xlabel("a set's mean")
        if column == 0:
            above.set_ylabel("share of rows")
            below.set_ylabel("its standard deviation")
    return figure


def _draw_histograms(axes: Axes, values: np.ndarray, drawn: np.ndarray) -> None:
    """The data's and the samples', with a line at each end of the data that noticeably many samples pass."""
    edges = bin_edges(values, drawn)

    def shares(numbers: np.ndarray) -> np.ndarray:
        counts, _ = np.histogram(np.clip(numbers, edges[0], edges[-1]), edges)  # The end bars hold the rest.
        return counts / len(numbers)

    axes.stairs(shares(values), edges, color=_DATA_COLOR, label="data", fill=True, alpha=0.4)
    axes.stairs(shares(drawn), edges, color=_SAMPLE_COLOR, label="samples", fill=False, alpha=1)
    ends = [
        ("below", values.min(), np.mean(drawn < values.min())),
        ("above", values.max(), np.mean(drawn > values.max())),
    ]
    for side, end, share in ends:
        if share > max(_NOTICEABLE_SHARE, 5 / len(values)):
            label = f"{share:.1%} of samples {side} all data"
            axes.axvline(np.clip(end, edges[0], edges[-1]), color="C3", linestyle=":", label=label)
    axes.legend(frameon=False, fontsize=8)


def bin_edges(values: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Bins that span the samples too. On a grid each holds equally many of its values."""
    ends = np.concatenate([np.quantile(each, [0.002, 0.998], method="nearest") for each in (values, drawn)])
    low = ends.min()
    high = ends.max()
    step = grid_step(np.concatenate([values, drawn]))
    if not step and low < high:
        return np.linspace(low, high, _BINS + 1)
    step = step or 1.0
    span = high - low + step
    width = step * np.ceil(span / step / _BINS)
    bins = np.ceil(span / width - 1e-6)
    return low - step / 2 + width * np.arange(bins + 1)


def plot_regression_fit(ends: np.ndarray, quantiles: np.ndarray, names: Sequence[str]) -> Figure:
    """For the first targets, held-out rows' ends [rows, D, 2] against their median and 90% interval [rows, 3, D]."""
    names = names[:_MOST_COLUMNS]
    shown = slice(None, None, len(ends) // _MOST_POINTS + 1)
    figure = Figure(figsize=(5.5 * len(names), 4), dpi=100, layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(names), squeeze=False)[0]):
        low, median, high = quantiles[shown, :, column].T
        axes.vlines(median, low, high, color="C0", alpha=0.35, label="90% interval")
        lower, upper = ends[shown, column].T
        marks = (
            (lower == upper, lower, ".", "0.2", "observed, held out"),
            ((lower < upper) & np.isfinite(lower), lower, "^", "C1", "censored: above this"),
            ((lower < upper) & np.isfinite(upper), upper, "v", "C1", "censored: at most this"),
        )
        for chosen, values, marker, color, label in marks:
            if chosen.any():
                axes.plot(median[chosen], values[chosen], marker, color=color, markersize=4, label=label)
        if (lower < upper).any():  # Intervals may reach far past all that a study saw.
            seen = ends[np.isfinite(ends)]
            bottom, top = axes.get_ylim()
            axes.set_ylim(max(bottom, seen.min() - np.ptp(seen)), min(top, seen.max() + np.ptp(seen)))
        axes.set_xlabel("predicted median")
        axes.set_ylabel(names[column], parse_math=False)
        axes.legend(frameon=False)
    return figure
