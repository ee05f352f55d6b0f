"""Pictures of predictive distributions of one target: ours, or any of TFP's with one batch member a row.

Each function draws on the given Matplotlib axes, or on new ones, and returns those.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from tensorflow_probability.python.distributions import Distribution


def fan_chart(
    x: npt.ArrayLike,
    distribution: "Distribution",
    observed: tuple[npt.ArrayLike, npt.ArrayLike] | None = None,
    levels: Sequence[float] = (0.5, 0.8, 0.95),
    axes: Axes | None = None,
) -> Axes:
    """The median and central intervals of one target along `x`, which has one value for each of its rows.

    `observed` is the (x, y) of points to draw beneath them.
    """
    x = np.asarray(x)
    if list(x.shape) != list(distribution.batch_shape) or x.ndim != 1:
        raise ValueError(
            f"x has shape {list(x.shape)}, but needs one value for each of {distribution.batch_shape} rows"
        )
    axes = axes or _new_axes()
    order = np.argsort(x)
    widest_first = np.sort(levels)[::-1]
    probabilities = np.concatenate([[0.5], (1 - widest_first) / 2, (1 + widest_first) / 2])
    quantiles = np.reshape(distribution.quantile(probabilities[:, None]), (-1, len(x)))[:, order]
    median = quantiles[0]
    lowers, uppers = np.split(quantiles[1:], 2)
    if observed is not None:
        axes.plot(*observed, ".", color="0.25", markersize=3, zorder=3)
    for index, level in enumerate(widest_first):
        shade = (index + 1) / (len(levels) + 1)
        color = (1 - 0.85 * shade, 1 - 0.55 * shade, 1 - 0.25 * shade)
        axes.fill_between(x[order], lowers[index], uppers[index], color=color, label=f"{100 * level:g}%")
    axes.plot(x[order], median, color="navy", label="median")
    axes.legend(frameon=False)
    return axes


def survival_plot(
    times: npt.ArrayLike, distribution: "Distribution", labels: Sequence[str] | None = None, axes: Axes | None = None
) -> Axes:
    """For each of a distribution's rows, the probability that its one target is greater than each of the `times`."""
    times = np.sort(np.ravel(times)).astype(distribution.dtype.as_numpy_dtype)
    events = times[:, None, None] if distribution.event_shape.rank else times[:, None]
    curves = np.reshape(distribution.survival_function(events), (len(times), -1))
    if labels is not None and len(labels) != curves.shape[1]:
        raise ValueError(f"there are {len(labels)} labels, but the distribution has {curves.shape[1]} rows")
    axes = axes or _new_axes()
    lines = axes.plot(times, curves, drawstyle="steps-post")
    axes.set(xlabel="time", ylabel="probability of lasting longer", ylim=(0, 1.02))
    if labels is not None:
        legend = axes.legend(lines, list(map(str, labels)), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)  # A label may hold dollar signs.
    return axes


def calibration_plot(pit: npt.ArrayLike, axes: Axes | None = None) -> Axes:
    """The share of values below each predicted quantile, from `metrics.pit`.

    A calibrated model stays inside the grey band 95 times in 100.
    """
    values = np.sort(np.ravel(pit))
    if not (values.size and values[0] >= 0 and values[-1] <= 1):
        raise ValueError("pit must hold probabilities from 0 to 1, as metrics.pit returns")
    axes = axes or _new_axes()
    ends = np.array([0, 1])
    band = scipy.stats.kstwo.ppf(0.95, len(values))
    axes.fill_between(ends, ends - band, ends + band, color="0.88")
    axes.plot(ends, ends, color="0.5", linewidth=0.8)
    axes.step([0, *values, 1], [*np.linspace(0, 1, len(values) + 1), 1], where="post", color="navy")
    axes.set(xlabel="predicted probability", ylabel="observed share", xlim=ends, ylim=ends, aspect="equal")
    return axes


def _new_axes() -> Axes:
    return Figure(figsize=(5.5, 4), dpi=110, layout="constrained").subplots()
